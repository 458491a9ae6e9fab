//! Accepts connections, logs them in and feeds their messages to [`Calls`].

use std::sync::Arc;

use tokio::net::TcpListener;

use super::calls::{Calls, exception};
use super::transport::{THRIFT_MARK, Transport, sasl};
use crate::gate::{Visit, before};
use crate::socket::Socket;
use crate::{Credential, ErrorKind, Result, Server, User};

/// The longest message from a client that has not logged in.
const LONGEST_LOGIN: usize = 2 << 20;

impl Server {
    /// Accepts connections until this future is dropped.
    pub async fn serve_thrift(self: Arc<Self>, listener: TcpListener) {
        self.accept(listener, "thrift", |socket, visit| self.clone().converse(socket, visit)).await;
    }

    async fn converse(self: Arc<Self>, mut socket: Socket, mut visit: Visit) -> Result<()> {
        visit.secure_if_asked(&mut socket).await?;
        let mut transport = Transport::new(socket, self.max_message);
        let outcome = match before(visit.deadline, Self::log_in(&mut transport, &visit)).await {
            Ok(user) => {
                let mut calls = Calls::new(&self, &visit, user);
                let outcome = self
                    .stopping
                    .run_until_cancelled(answer_calls(&mut calls, &mut transport, &visit))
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
    async fn log_in(transport: &mut Transport, visit: &Visit) -> Result<Option<User>> {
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
        let user = visit.log_in(name, Credential::Password(password)).await?;
        transport.write_sasl(sasl::COMPLETE, &[]).await?;
        Ok(Some(user))
    }
}

async fn answer_calls(calls: &mut Calls<'_>, transport: &mut Transport, visit: &Visit) -> Result<()> {
    let max_message = transport.max_message;
    loop {
        let is_stranger = calls.user().is_err();
        transport.max_message = if is_stranger { max_message.min(LONGEST_LOGIN) } else { max_message };
        let message = transport.read_message();
        let reply = match if is_stranger { before(visit.deadline, message).await } else { message.await } {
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
