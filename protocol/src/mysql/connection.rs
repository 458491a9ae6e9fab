//! Holds one MySQL client's session on the backend, and the state that MySQL's replies report.

use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::{Schema, SchemaRef};
use mysql_common::constants::StatusFlags;
use tokio_util::sync::CancellationToken;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::CONNECTION_ID;
use super::agenda::Agenda;
use super::failure::{Failure, Outcome};
use super::login::{Claim, Handshake};
use super::prepared::PreparedStatements;
use super::processes::Registration;
use super::wire::Wire;
use crate::gate::{Visit, before};
use crate::{
    ErrorKind, Fetch, OperationHandle, Result, Server, SessionHandle, Started, State, Statement, User,
};

pub const PAGE: Fetch = Fetch::next(32_768);
const STATUS_WAIT: Duration = Duration::from_secs(5);
const NEW_SESSION: StatusFlags = StatusFlags::SERVER_STATUS_AUTOCOMMIT;

pub struct Connection {
    pub server: Arc<Server>,
    pub wire: Wire,
    pub handshake: Handshake,
    pub process: Registration,
    pub user: User,
    pub agenda: Agenda,
    pub prepared: PreparedStatements,
    /// The warnings of the last statement. `error` is that statement's too.
    pub warnings: Vec<Failure>,
    pub error: Option<Failure>,
    visit: Visit,
    session: SessionHandle,
    transaction: StatusFlags,
    /// The last statement's operation, which is closed after its reply has gone out.
    operation: Option<OperationHandle>,
    interrupted: CancellationToken,
    holds_up_draining: Option<TaskTrackerToken>,
}

pub fn quoted_name(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

async fn log_in(
    (server, visit): (&Server, &Visit),
    wire: &mut Wire,
    process: &Registration,
    handshake: &Handshake,
    claim: Claim,
) -> Outcome<(User, SessionHandle)> {
    let (user, mut request) = before(visit.deadline, handshake.verify(wire, claim, visit)).await?;
    request.variables.insert(CONNECTION_ID.to_owned(), process.id.to_string());
    let database = request.database.clone();
    let session = visit.open_session(server.backend.as_ref(), &user, request).await?;
    let mut activity = process.activity.lock();
    (activity.user, activity.database) = (Some(user.clone()), database);
    wire.ok(0, NEW_SESSION, 0);
    Ok((user, session))
}

impl Connection {
    pub async fn open(
        server: Arc<Server>,
        process: Registration,
        mut wire: Wire,
        mut visit: Visit,
    ) -> Result<Self> {
        let login = async {
            let (handshake, claim) =
                before(visit.deadline, Handshake::greet(&mut wire, process.id, &mut visit)).await?;
            let hold = server.admit()?;
            Outcome::Ok((
                log_in((&server, &visit), &mut wire, &process, &handshake, claim).await?,
                handshake,
                hold,
            ))
        };
        match login.await {
            Ok(((user, session), handshake, hold)) => {
                // If this fails, so does the next read, which closes the session.
                let _ = wire.flush().await;
                Ok(Self {
                    server,
                    wire,
                    handshake,
                    process,
                    user,
                    agenda: Agenda::default(),
                    prepared: PreparedStatements::default(),
                    warnings: Vec::new(),
                    error: None,
                    visit,
                    session,
                    transaction: NEW_SESSION,
                    operation: None,
                    interrupted: CancellationToken::new(),
                    holds_up_draining: Some(hold),
                })
            }
            Err(failure) => {
                wire.error(&failure);
                wire.flush().await?;
                wire.hang_up().await;
                Err(ErrorKind::Denied.error(failure.message))
            }
        }
    }

    pub async fn close(&mut self) {
        self.process.activity.lock().user = None;
        let _ = self.server.backend.close_session(&self.user, self.session).await;
        self.holds_up_draining = None;
        self.wire.hang_up().await;
    }

    /// A refusal leaves the present user logged in.
    pub async fn change_user(&mut self, body: &[u8]) -> Outcome<()> {
        let claim = self.handshake.new_claim(body)?;
        self.visit.restart_clock();
        let (user, session) =
            log_in((&self.server, &self.visit), &mut self.wire, &self.process, &self.handshake, claim)
                .await?;
        let _ = self.server.backend.close_session(&self.user, self.session).await;
        (self.user, self.session, self.transaction) = (user, session, NEW_SESSION);
        Ok(())
    }

    /// As in MySQL, the current database stays.
    pub async fn reset(&mut self) -> Outcome<()> {
        self.server.backend.reset_session(&self.user, self.session).await?;
        self.transaction = NEW_SESSION;
        if let Some(database) = self.database() {
            self.run(format!("USE {}", quoted_name(&database)).as_str().into()).await?;
        }
        Ok(())
    }

    pub async fn ping(&self) -> Result<()> {
        self.server.backend.ping(&self.user, self.session).await
    }

    pub fn database(&self) -> Option<String> {
        self.process.activity.lock().database.clone()
    }

    pub fn status_flags(&self) -> StatusFlags {
        let mut flags = self.transaction;
        flags.set(StatusFlags::SERVER_MORE_RESULTS_EXISTS, self.agenda.has_more_statements());
        flags
    }

    fn warning_count(&self) -> u16 {
        self.warnings.len().try_into().unwrap_or(u16::MAX)
    }

    pub fn reply_done(&self, affected_rows: u64) {
        self.wire.ok(affected_rows, self.status_flags(), self.warning_count());
    }

    pub fn reply_end_of_rows(&self) {
        self.wire.end_of_rows(self.status_flags(), self.warning_count());
    }

    /// The statements after a failed one do not run.
    pub fn reply_failure(&mut self, failure: Failure) {
        self.wire.error(&failure);
        self.agenda.drop_statements();
        self.error = Some(failure);
    }

    pub fn turn_to(&mut self, sql: &str) {
        self.interrupted = self.process.turn_to(Some(sql));
    }

    pub fn clear_conditions(&mut self) {
        (self.warnings, self.error) = (Vec::new(), None);
    }

    /// Waits until the statement has its first rows, or is done.
    pub async fn run(&mut self, statement: Statement) -> Outcome<Started> {
        self.close_operation().await;
        let (backend, user) = (self.server.backend.clone(), self.user.clone());
        let started = backend.start_and_fetch(&user, self.session, statement, PAGE).await?;
        self.operation = (!started.is_closed()).then_some(started.operation);
        let Started { operation, mut status, page } = started;
        while status.state == State::Running {
            status = self.attend(backend.status(&user, operation, STATUS_WAIT)).await?;
        }
        self.warnings.extend(status.warnings.iter().cloned().map(Failure::from));
        if let Some(session) = &status.session {
            self.transaction.set(StatusFlags::SERVER_STATUS_AUTOCOMMIT, session.autocommit);
            self.transaction.set(StatusFlags::SERVER_STATUS_IN_TRANS, session.in_transaction);
            self.process.activity.lock().database = Some(session.database.clone());
        }
        match status.state {
            State::Failed(error) => Err(error.into()),
            _ => Ok(Started { operation, status, page }),
        }
    }

    /// The columns that a statement would give.
    pub async fn describe(&mut self, sql: &str) -> Outcome<SchemaRef> {
        match self.run(Statement { describe_only: true, ..sql.into() }).await? {
            Started { page: Some(page), .. } => Ok(page.schema),
            Started { operation, status, .. } if status.has_result => {
                Ok(self.server.backend.schema(&self.user, operation).await?)
            }
            _ => Ok(Arc::new(Schema::empty())),
        }
    }

    /// Awaits a call about the running statement. Meanwhile it passes on a `KILL QUERY`, and notices a hang-up.
    pub async fn attend<T>(&mut self, call: impl Future<Output = Result<T>>) -> Result<T> {
        let mut call = std::pin::pin!(call);
        loop {
            tokio::select! {
                biased;
                () = self.interrupted.cancelled() => {}
                outcome = &mut call => return outcome,
                () = self.wire.closed() => return Err(ErrorKind::Unavailable.error("the client hung up")),
            }
            self.interrupted = CancellationToken::new();
            // The engine says whether the cancel came in time: a write may have committed.
            if let Some(operation) = self.operation {
                self.server.backend.cancel(&self.user, operation).await?;
            }
        }
    }

    pub async fn close_operation(&mut self) {
        if let Some(operation) = self.operation.take() {
            let _ = self.server.backend.close_operation(&self.user, operation).await;
        }
    }
}
