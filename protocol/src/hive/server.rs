//! Accepts connections, logs them in and feeds their messages to [`Calls`].

use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::calls::{Calls, exception};
use super::transport::{THRIFT_MARK, Transport, sasl};
use crate::{Authenticator, Backend, ErrorKind, Result, User};

const LOGIN_TIMEOUT: Duration = Duration::from_secs(60);
const CLOSING_TIMEOUT: Duration = Duration::from_secs(2);
/// Accepting fails while descriptors are used up, and would otherwise spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

pub struct Server {
    pub backend: Arc<dyn Backend>,
    pub authenticator: Arc<dyn Authenticator>,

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
pub(super) async fn accept<F>(listener: TcpListener, converse: impl Fn(TcpStream) -> F)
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

impl Server {
    /// Accepts connections until this future is dropped.
    pub async fn serve(self: Arc<Self>, listener: TcpListener) {
        accept(listener, |socket| self.clone().converse(socket)).await;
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

    async fn converse(self: Arc<Self>, socket: TcpStream) -> Result<()> {
        let mut transport = Transport::new(socket, self.max_message)?;
        let login = tokio::time::timeout(LOGIN_TIMEOUT, self.log_in(&mut transport)).await;
        let outcome =
            match login.unwrap_or_else(|_| Err(ErrorKind::TimedOut.error("the login took too long"))) {
                Ok(user) => {
                    let mut calls = Calls::new(&self, user);
                    let outcome = self
                        .stopping
                        .run_until_cancelled(answer_calls(&mut calls, &mut transport))
                        .await
                        .unwrap_or(Ok(()));
                    calls.close_sessions().await;
                    outcome
                }
                Err(error) => transport.write_sasl(sasl::BAD, error.message.as_bytes()).await.and(Err(error)),
            };
        transport.hang_up().await;
        outcome
    }

    /// Returns the SASL user, or none for a client that will name itself in OpenSession.
    async fn log_in(&self, transport: &mut Transport) -> Result<Option<User>> {
        let refuse = |reason: &str| Err(ErrorKind::Denied.error(reason));
        match transport.first_byte().await? {
            THRIFT_MARK => {
                transport.framed = false;
                return Ok(None);
            }
            sasl::START => {}
            _ => {
                return refuse(
                    "this port speaks HiveServer2's binary Thrift, with SASL PLAIN or without SASL",
                );
            }
        }
        let (_, mechanism) = transport.read_sasl().await?;
        if mechanism != "PLAIN" {
            return refuse("the only SASL mechanism here is PLAIN");
        }
        let (status, payload) = transport.read_sasl().await?;
        let parts: Vec<_> = str::from_utf8(&payload).unwrap_or_default().splitn(3, '\0').collect();
        let (sasl::OK | sasl::COMPLETE, [_, name, password]) = (status, parts.as_slice()) else {
            return refuse("malformed SASL PLAIN message: expected a user name and a password in UTF-8");
        };
        let user = User::new(name)?;
        self.authenticator.authenticate(&user, password).await?;
        transport.write_sasl(sasl::COMPLETE, &[]).await?;
        Ok(Some(user))
    }
}

async fn answer_calls(calls: &mut Calls<'_>, transport: &mut Transport) -> Result<()> {
    loop {
        let reply = match transport.read_message().await {
            Ok(message) => calls.answer(&message, transport.closed()).await,
            Err(error) => Err(error),
        };
        match reply {
            Ok(reply) => transport.write_message(reply).await?,
            Err(error) => {
                let last_words =
                    exception("", 0, thrift::ApplicationErrorKind::ProtocolError, &error.message)?;
                return transport.write_message(last_words).await.and(Err(error));
            }
        }
    }
}
