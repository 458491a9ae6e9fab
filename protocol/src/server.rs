//! Holds what all fronts share: a backend, a gate, the loop that accepts connections, and draining.

use std::sync::Arc;
use std::time::Duration;

use cubegate_conf::{Settings, keys};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::gate::Visit;
use crate::socket::Socket;
use crate::{Backend, ErrorKind, Gate, Result};

const CLOSING_TIMEOUT: Duration = Duration::from_secs(2);
/// Accepting fails while descriptors are used up, and would otherwise spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

pub struct Server {
    pub(crate) backend: Arc<dyn Backend>,
    gate: Arc<Gate>,
    /// The most bytes that a Thrift message may have.
    pub(crate) max_message: usize,
    /// How long a status call is held while its operation runs.
    pub(crate) status_wait: Duration,
    pub(crate) draining: CancellationToken,
    pub(crate) stopping: CancellationToken,
    /// Sessions that would end with their connections, and HTTP connections.
    pub(crate) dependents: TaskTracker,
}

pub async fn bind(host: &str, port: u16) -> Result<TcpListener> {
    let listener = TcpListener::bind((host, port)).await;
    listener.map_err(|cause| ErrorKind::Unavailable.error(format!("cannot listen on {host}:{port}: {cause}")))
}

impl Server {
    pub fn new(backend: Arc<dyn Backend>, gate: Gate, settings: &Settings) -> Arc<Self> {
        let max_message = settings.get(&keys::THRIFT_MAX_MESSAGE).as_u64().try_into().unwrap_or(usize::MAX);
        let status_wait = settings.get(&keys::STATUS_POLL);
        let (draining, stopping, dependents) = Default::default();
        Arc::new(Self {
            backend,
            gate: gate.into(),
            max_message,
            status_wait,
            draining,
            stopping,
            dependents,
        })
    }

    /// Runs `converse` for each connection, until this future is dropped.
    pub(crate) async fn accept<F>(
        &self,
        listener: TcpListener,
        front: &'static str,
        converse: impl Fn(Socket, Visit) -> F,
    ) where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        loop {
            match listener.accept().await {
                Ok((stream, peer)) => {
                    let visit = stream.local_addr().ok().and_then(|own| self.gate.visit(front, peer, own));
                    let (Ok(socket), Some(visit)) = (Socket::new(stream), visit) else { continue };
                    let conversation = converse(socket, visit);
                    tokio::spawn(async move {
                        if let Err(error) = conversation.await {
                            tracing::debug!("connection from {peer} ended: {error}");
                        }
                    });
                }
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    }

    /// Admits a new session unless the server drains. Draining waits until the returned token is dropped.
    pub(crate) fn admit(&self) -> Result<TaskTrackerToken> {
        let hold = self.dependents.token();
        match self.draining.is_cancelled() {
            true => Err(ErrorKind::Draining.error("this gateway is stopping; connect to another")),
            false => Ok(hold),
        }
    }

    /// Refuses new sessions, and completes when nothing is left that depends on this server.
    pub async fn drain(&self) {
        self.draining.cancel();
        self.dependents.close();
        self.dependents.wait().await;
    }

    /// Hangs up on clients, and closes the sessions that would otherwise stay in their engines.
    pub async fn close_sessions(&self) {
        self.stopping.cancel();
        let _ = tokio::time::timeout(CLOSING_TIMEOUT, self.drain()).await;
    }
}
