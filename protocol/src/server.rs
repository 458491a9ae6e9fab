//! What all fronts share: a backend, an authenticator, and a way to drain.

use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::{Authenticator, Backend, ErrorKind, Result};

const LOGIN_TIMEOUT: Duration = Duration::from_secs(60);
const CLOSING_TIMEOUT: Duration = Duration::from_secs(2);
/// Accepting fails while descriptors are used up, and would otherwise spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

pub struct Server {
    pub backend: Arc<dyn Backend>,
    pub authenticator: Arc<dyn Authenticator>,
    /// Of Thrift.
    pub max_message: usize,
    /// How long a status call is held while its operation runs.
    pub status_wait: Duration,
    pub draining: CancellationToken,
    pub stopping: CancellationToken,
    /// Sessions that would end with their connections, and HTTP connections.
    pub dependents: TaskTracker,
}

pub async fn bind(host: &str, port: u16) -> Result<TcpListener> {
    let listener = TcpListener::bind((host, port)).await;
    listener.map_err(|cause| ErrorKind::Unavailable.error(format!("cannot listen on {host}:{port}: {cause}")))
}

/// Runs `converse` for each connection, until this future is dropped.
pub(crate) async fn accept<F>(listener: TcpListener, converse: impl Fn(TcpStream) -> F)
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    loop {
        match listener.accept().await {
            Ok((socket, peer)) => {
                let conversation = converse(socket);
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

/// Keeps a client that never finishes its login from holding a connection.
pub(crate) async fn in_login_time<T, E: From<crate::Error>>(
    login: impl Future<Output = std::result::Result<T, E>>,
) -> std::result::Result<T, E> {
    let outcome = tokio::time::timeout(LOGIN_TIMEOUT, login).await;
    outcome.unwrap_or_else(|_| Err(ErrorKind::TimedOut.error("the login took too long").into()))
}

impl Server {
    /// A new session's hold on draining.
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
