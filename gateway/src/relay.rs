//! Implements [`Backend`] for the gateway: a new session goes to its key's engine, and every later call to the engine
//! that issued the handle.

use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use cubegate_ha::{Entry, Registry};
use cubegate_protocol::{
    Backend, Directory, EngineReport, ErrorKind, Fetch, OpenSession, OperationHandle, Page, Request, Result,
    Secret, SessionHandle, Started, Statement, Status, Topic, User,
};

use crate::Launcher;
use crate::engines::Engines;
use crate::placement::key_for;

/// How many engines a login tries, when one after another turns out to be dead or draining.
const LOGIN_ATTEMPTS: usize = 4;

pub struct Gateway {
    pub(crate) engines: Arc<Engines>,
    pub(crate) directory: Arc<Directory>,
}

impl Gateway {
    pub fn new(
        entry: Entry,
        registry: Arc<dyn Registry>,
        launcher: Launcher,
        secret: Secret,
        directory: Arc<Directory>,
    ) -> Self {
        Self { engines: Arc::new(Engines::new(entry, registry, launcher, secret)), directory }
    }
}

/// The engine's log, the audit log and the history have the same ids.
fn log_start(caller: &User, session: SessionHandle, operation: OperationHandle) {
    tracing::info!(operation = %operation.0.id, session = %session.0.id, user = caller.name(), "statement relayed");
}

/// Makes the same call on the engine that issued the handle.
macro_rules! relay {
    ($gateway:ident.$call:ident($caller:ident, $handle:ident $(, $argument:ident)*)) => {{
        $handle.0.verify($caller, &$gateway.engines.secret)?;
        let link = $gateway.engines.issuer($handle.0.engine()).await??;
        link.guard(link.client.$call($caller, $handle $(, $argument)*)).await
    }};
}

#[async_trait]
impl Backend for Gateway {
    async fn open_session(&self, caller: &User, mut request: OpenSession) -> Result<SessionHandle> {
        request.gateway =
            if request.front == "http" { String::new() } else { self.engines.gateway.id.clone() };
        let (engines, who) = (&self.engines, self.directory.session_user(caller, &request).await?);
        let settings =
            engines.launcher.settings.for_login(who.user.name(), &request.settings, &request.variables);
        let settings = settings.map_err(|error| ErrorKind::Invalid.error(error.to_string()))?;
        if let Some(name) = settings.other_engine_type().filter(|_| request.front == "mysql") {
            return Err(ErrorKind::Unsupported
                .error(format!("the engine.type {name} is not served on the MySQL port")));
        }
        let mut attempts = 1..=LOGIN_ATTEMPTS;
        loop {
            let link = engines.find_or_launch(&key_for(engines, &who, &settings).await?, &who.user).await?;
            match link.guard(link.client.open_session(caller, request.clone())).await {
                outcome if attempts.next() == Some(LOGIN_ATTEMPTS) => return outcome,
                Err(error) if error.kind == ErrorKind::Draining => engines.pass_over(&link.entry).await?,
                Err(error) if error.kind == ErrorKind::Unavailable => {}
                outcome => return outcome,
            }
        }
    }

    async fn ping(&self, caller: &User, session: SessionHandle) -> Result<()> {
        relay!(self.ping(caller, session))
    }

    async fn reset_session(&self, caller: &User, session: SessionHandle) -> Result<()> {
        relay!(self.reset_session(caller, session))
    }

    async fn close_session(&self, caller: &User, session: SessionHandle) -> Result<()> {
        relay!(self.close_session(caller, session))
    }

    async fn start(
        &self,
        caller: &User,
        session: SessionHandle,
        request: Request,
    ) -> Result<OperationHandle> {
        relay!(self.start(caller, session, request))
            .inspect(|operation| log_start(caller, session, *operation))
    }

    async fn start_and_fetch(
        &self,
        caller: &User,
        session: SessionHandle,
        statement: Statement,
        fetch: Fetch,
    ) -> Result<Started> {
        relay!(self.start_and_fetch(caller, session, statement, fetch))
            .inspect(|started| log_start(caller, session, started.operation))
    }

    async fn status(&self, caller: &User, operation: OperationHandle, wait: Duration) -> Result<Status> {
        relay!(self.status(caller, operation, wait))
    }

    async fn schema(&self, caller: &User, operation: OperationHandle) -> Result<SchemaRef> {
        relay!(self.schema(caller, operation))
    }

    async fn fetch(&self, caller: &User, operation: OperationHandle, fetch: Fetch) -> Result<Page> {
        relay!(self.fetch(caller, operation, fetch))
    }

    async fn fetch_log(
        &self,
        caller: &User,
        operation: OperationHandle,
        fetch: Fetch,
    ) -> Result<Vec<String>> {
        relay!(self.fetch_log(caller, operation, fetch))
    }

    async fn cancel(&self, caller: &User, operation: OperationHandle) -> Result<()> {
        relay!(self.cancel(caller, operation))
    }

    async fn close_operation(&self, caller: &User, operation: OperationHandle) -> Result<()> {
        relay!(self.close_operation(caller, operation))
    }

    async fn confirm_page(&self, caller: &User, operation: OperationHandle, fetcher: i64) -> Result<()> {
        relay!(self.confirm_page(caller, operation, fetcher))
    }

    async fn report(&self, _: &User, _: &Topic) -> Result<EngineReport> {
        Err(ErrorKind::Denied.error("only engines report, to callers that hold the deployment's secret"))
    }
}
