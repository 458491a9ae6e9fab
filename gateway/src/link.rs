//! Holds a gateway's connections to one engine, and what it knows of the engine's health.

use std::time::Duration;

use cubegate_ha::Entry;
use cubegate_protocol::hive::{Client, Probe};
use cubegate_protocol::{Error, ErrorKind, Result, Secret};
use tokio::sync::{Notify, watch};

/// How long a call that has failed waits to learn what became of the engine.
const DIAGNOSIS: Duration = Duration::from_secs(2);
/// A dead engine's parent learns why a moment after the port closes.
const EXIT_NOTICE: Duration = Duration::from_millis(200);

pub struct Link {
    pub entry: Entry,
    pub client: Client,
    /// The error that says what became of the engine, once it has been given up.
    fate: watch::Sender<Option<Error>>,
    suspicion: Notify,
}

pub enum Unreachable {
    Gone,
    Hung,
}

impl Link {
    pub fn new(entry: Entry, secret: Secret, always_encrypts: bool) -> Self {
        let client = Client::for_engine(&entry.address, &entry.id, secret, always_encrypts);
        Self { entry, client, fate: watch::Sender::default(), suspicion: Notify::new() }
    }

    /// Fails all calls, now and later. The first cause stands.
    pub fn give_up(&self, fate: Error) {
        self.fate.send_modify(|known| _ = known.get_or_insert(fate));
    }

    pub async fn fate(&self) -> Error {
        let mut fates = self.fate.subscribe();
        loop {
            if let Some(fate) = fates.borrow_and_update().clone() {
                return fate;
            }
            let _ = fates.changed().await;
        }
    }

    /// Runs a call to the engine, but no longer than the engine lives.
    pub async fn guard<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        let outcome = tokio::select! {
            biased;
            outcome = call => outcome,
            fate = self.fate() => return Err(fate),
        };
        match outcome {
            Err(error) if error.kind == ErrorKind::Unavailable => {
                self.suspicion.notify_one();
                Err(tokio::time::timeout(DIAGNOSIS, self.fate()).await.unwrap_or(error))
            }
            outcome => outcome,
        }
    }

    /// Probes until the engine fails to answer.
    pub async fn examine(&self, interval: Duration, timeout: Duration) -> Unreachable {
        loop {
            let _ = tokio::time::timeout(interval, self.suspicion.notified()).await;
            // A silent engine is probed twice, since one timeout may show only that this gateway was stopped meanwhile.
            let mut probe = self.client.probe(timeout / 2).await;
            if probe == Probe::Silent {
                probe = self.client.probe(timeout / 2).await;
            }
            match probe {
                Probe::Answers | Probe::Unknown => self.client.close_idle_connections(),
                Probe::Silent => return Unreachable::Hung,
                Probe::Absent => {
                    tokio::time::sleep(EXIT_NOTICE).await;
                    return Unreachable::Gone;
                }
            }
        }
    }
}
