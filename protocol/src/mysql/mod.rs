//! Serves the MySQL protocol for any [`crate::Backend`].
//!
//! opensrv-mysql dispatches queries and prepared statements, and lays out result sets. It trusts its input and
//! leaves fields of its replies blank, so it never touches the socket: [`guard`] checks what goes in, and
//! [`outbox`] completes what comes out.

mod agenda;
mod cells;
mod columns;
mod connection;
mod failure;
mod guard;
mod lexer;
mod login;
mod outbox;
mod own_statements;
mod parameters;
mod prepared;
mod processes;
mod shim;
mod wire;

use std::sync::Arc;

use opensrv_mysql::AsyncMysqlIntermediary;
use tokio::net::TcpListener;
use tokio::sync::Mutex;

use self::connection::Connection;
use self::processes::Processes;
use self::shim::Shim;
use self::wire::Wire;
use crate::gate::Visit;
use crate::socket::Socket;
use crate::{ErrorKind, Result, Server};

/// The version that the server announces, by which clients choose their dialect.
pub const SERVER_VERSION: &str = "8.0.40-Cubegate";
/// The longest packet that a client may send, which is below the size from which a packet is sent in parts.
pub const LONGEST_PACKET: usize = 16_000_000;
/// The variable of [`crate::OpenSession`] that holds the connection's id.
pub const CONNECTION_ID: &str = "@@pseudo_thread_id";

impl Server {
    /// Accepts connections until this future is dropped.
    pub async fn serve_mysql(self: Arc<Self>, listener: TcpListener) {
        let processes = Arc::new(Processes::new());
        self.accept(listener, "mysql", |socket, visit| {
            converse(self.clone(), processes.clone(), socket, visit)
        })
        .await;
    }
}

async fn converse(
    server: Arc<Server>,
    processes: Arc<Processes>,
    socket: Socket,
    visit: Visit,
) -> Result<()> {
    let process = processes.register(visit.peer.to_string());
    let (killed, stopping) = (process.killed.clone(), server.stopping.clone());
    let connection = Connection::open(server, process, Wire::new(socket), visit).await?;
    let (outbox, connection) = (connection.wire.outbox.clone(), Arc::new(Mutex::new(connection)));
    let commands = AsyncMysqlIntermediary::run_on(
        Shim(connection.clone()),
        guard::checked_commands(connection.clone()),
        outbox,
    );
    let outcome = tokio::select! {
        outcome = commands => outcome,
        () = killed.cancelled() => Ok(()),
        () = stopping.cancelled() => Ok(()),
    };
    connection.lock().await.close().await;
    outcome.map_err(|cause| ErrorKind::Unavailable.error(cause.to_string()))
}
