//! Listens for the signals that tell a server to stop.

use anyhow::Result;
use tokio::signal::unix::{Signal, SignalKind, signal};

#[derive(PartialEq)]
pub enum Stop {
    /// SIGTERM lets a gateway drain first.
    Gracefully,
    /// SIGINT skips the draining.
    AtOnce,
}

pub struct Signals {
    terminate: Signal,
    interrupt: Signal,
}

impl Signals {
    pub fn listen() -> Result<Self> {
        Ok(Self { terminate: signal(SignalKind::terminate())?, interrupt: signal(SignalKind::interrupt())? })
    }

    pub async fn next(&mut self) -> Stop {
        tokio::select! {
            _ = self.terminate.recv() => Stop::Gracefully,
            _ = self.interrupt.recv() => Stop::AtOnce,
        }
    }
}
