//! Makes a client's connections, logs them in, probes the server, and keeps idle connections for the next call.

use std::time::Duration;

use tokio::net::TcpStream;

use super::{Client, Login};
use crate::hive::transport::{Transport, sasl};
use crate::socket::Socket;
use crate::tls::{self, Trust};
use crate::{ErrorKind, Result, User};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
/// Pages are a few megabytes, but one row can be far larger.
const LONGEST_REPLY: usize = i32::MAX as usize;
const IDLE_CONNECTIONS: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Probe {
    Answers,
    /// Nothing listens at the address, or something else does.
    Absent,
    Silent,
    /// The fault may be ours, such as a lack of file descriptors.
    Unknown,
}

impl Client {
    async fn connect(&self, user: &User) -> Result<Transport> {
        let unreachable = |cause: &dyn std::fmt::Display| {
            ErrorKind::Unavailable.error(format!("cannot connect to {}: {cause}", self.address))
        };
        let connect = async {
            let socket = TcpStream::connect(&self.address).await.map_err(|cause| unreachable(&cause))?;
            self.log_in(socket, user).await.map_err(|error| match self.login {
                Login::Password(_) if error.kind == ErrorKind::Denied => error,
                // Whoever refuses a gateway is not the engine that it wants.
                _ => unreachable(&error),
            })
        };
        let timed = tokio::time::timeout(CONNECT_TIMEOUT, connect).await;
        timed.unwrap_or_else(|_| Err(unreachable(&"it does not answer")))
    }

    async fn log_in(&self, stream: TcpStream, user: &User) -> Result<Transport> {
        let is_local = stream.peer_addr().is_ok_and(|peer| peer.ip().to_canonical().is_loopback());
        let (password, trust) = match &self.login {
            Login::Password(password) => (password.clone(), self.trust.clone()),
            Login::Gateway { engine_id, secret, always_encrypts } => (
                secret.engine_password(engine_id, user),
                (*always_encrypts || !is_local).then(|| Trust::in_engine(secret, engine_id)).transpose()?,
            ),
        };
        let mut transport = Transport::new(Socket::new(stream)?, LONGEST_REPLY);
        if let Some(Trust(config)) = trust {
            transport.socket.connect_tls(&config.into(), tls::host_in(&self.address)?).await?;
        }
        transport.write_sasl(sasl::START, b"PLAIN").await?;
        transport.write_sasl(sasl::COMPLETE, format!("\0{user}\0{password}").as_bytes()).await?;
        match transport.read_sasl().await? {
            (sasl::COMPLETE, _) => Ok(transport),
            (_, reason) => Err(ErrorKind::Denied.error(String::from_utf8_lossy(&reason))),
        }
    }

    /// Logs in on a new connection, which touches no session.
    pub async fn probe(&self, patience: Duration) -> Probe {
        use std::io::ErrorKind::{ConnectionRefused, ConnectionReset, HostUnreachable, TimedOut};
        let probe = async {
            match TcpStream::connect(&self.address).await.map_err(|cause| cause.kind()) {
                Ok(socket) => match self.log_in(socket, &User::operator()).await {
                    Ok(_) => Probe::Answers,
                    Err(error) if error.kind == ErrorKind::Denied => Probe::Absent,
                    Err(_) => Probe::Silent,
                },
                Err(ConnectionRefused) => Probe::Absent,
                Err(ConnectionReset | HostUnreachable | TimedOut) => Probe::Silent,
                Err(_) => Probe::Unknown,
            }
        };
        tokio::time::timeout(patience, probe).await.unwrap_or(Probe::Silent)
    }

    pub fn close_idle_connections(&self) {
        self.idle.lock().clear();
    }

    pub(super) async fn connection(&self, user: &User) -> Result<Transport> {
        let idle = self.idle.lock().get_mut(user).and_then(|idle| {
            std::iter::from_fn(|| idle.pop()).find_map(|mut it| (!it.socket.is_stale()).then_some(it))
        });
        match idle {
            Some(transport) => Ok(transport),
            None => self.connect(user).await,
        }
    }

    pub(super) fn release(&self, user: &User, transport: Transport) {
        let mut idle = self.idle.lock();
        let idle = idle.entry(user.clone()).or_default();
        if idle.len() < IDLE_CONNECTIONS {
            idle.push(transport);
        }
    }
}
