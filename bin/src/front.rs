//! What a gateway and an engine share as servers: a Thrift port, a log, and a way to be stopped.

use std::io::IsTerminal;
use std::sync::Arc;

use anyhow::Result;
use cubegate_conf::{Settings, keys};
use cubegate_protocol::hive::Server;
use cubegate_protocol::{Authenticator, Backend};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::task::AbortOnDropHandle;

/// Starts the log, and takes all the file descriptors allowed: each session needs some.
pub fn prepare_process() {
    let log = tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false);
    log.with_ansi(std::io::stderr().is_terminal()).init();
    if let Ok((_, most)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, most, most);
    }
}

/// Accepts clients until the handle is dropped.
pub fn serve_thrift(
    listener: TcpListener,
    backend: Arc<dyn Backend>,
    authenticator: Arc<dyn Authenticator>,
    settings: &Settings,
) -> AbortOnDropHandle<()> {
    let max_message = settings.get(&keys::THRIFT_MAX_MESSAGE).as_u64().try_into().unwrap_or(usize::MAX);
    let server =
        Server { backend, authenticator, max_message, status_wait: settings.get(&keys::STATUS_POLL) };
    AbortOnDropHandle::new(tokio::spawn(server.serve(listener)))
}

/// Completes on SIGTERM or SIGINT. It hears them from this call on, not from its first poll.
pub fn stop_signal() -> Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
