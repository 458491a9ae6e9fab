//! Identifies the user of a request, and runs statements for that user.

use std::sync::{Arc, Weak};
use std::time::Duration;

use arrow::array::{AsArray, RecordBatch};
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{StatusCode, Version};
use axum::middleware::Next;
use axum::response::Response;
use cubegate_ha::Entry;
use cubegate_protocol::documents::Subject;
use cubegate_protocol::http::Connection;
use cubegate_protocol::report::{OperationReport, Route};
use cubegate_protocol::{
    Backend, EngineReport, EngineTag, Error, ErrorKind, Fetch, Handle, Metadata, OpenSession,
    OperationHandle, Page, Principal, Request, SessionHandle, State, Status, Topic, User,
};
use serde::de::DeserializeOwned;
use tokio::sync::Mutex;
use tokio_util::task::task_tracker::TaskTrackerToken;
use uuid::Uuid;

use super::Api;
use super::failure::{Answer, Failure};
use crate::link::Link;

const STATUS_WAIT: Duration = Duration::from_secs(60);
const PAGE_ROWS: usize = 65_536;

#[derive(Clone)]
pub struct Caller {
    pub(super) api: Arc<Api>,
    pub user: User,
    connection: Arc<Connection>,
    /// The session that the request's calls share. The reference is weak, since the errand in it holds the caller.
    common: Weak<Mutex<Option<Errand>>>,
    /// HTTP/1.0 ends a body by hanging up, and so cannot show that it broke off.
    pub can_stream: bool,
}

/// Lets all statements and catalog calls of one request share a session, since opening one can launch an engine.
pub async fn with_common_session(mut request: axum::extract::Request, next: Next) -> Response {
    let common = Arc::<Mutex<Option<Errand>>>::default();
    request.extensions_mut().insert(Arc::downgrade(&common));
    let response = next.run(request).await;
    if let Some(errand) = common.lock().await.take() {
        errand.finish().await;
    }
    response
}

impl FromRequestParts<Arc<Api>> for Caller {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Answer<Self> {
        let connection: Arc<Connection> =
            parts.extensions.get().cloned().expect("each request comes with its connection");
        let user = connection.log_in(&parts.headers).await.map_err(Failure::of_login)?;
        let (common, can_stream) =
            (parts.extensions.get().cloned().unwrap_or_default(), parts.version > Version::HTTP_10);
        Ok(Self { api: api.clone(), user, connection, common, can_stream })
    }
}

fn internal(cause: impl ToString) -> Failure {
    ErrorKind::Internal.error(cause.to_string()).into()
}

impl Caller {
    pub fn backend(&self) -> &dyn Backend {
        self.api.gateway.as_ref()
    }

    pub async fn principal(&self) -> Answer<Principal> {
        Ok(self.api.gateway.directory.principal(&self.user).await?)
    }

    pub async fn require_administrator(&self, action: &str) -> Answer<()> {
        match self.principal().await?.is_administrator {
            true => Ok(()),
            false => Err(ErrorKind::Forbidden.error(format!("only an administrator can {action}")).into()),
        }
    }

    async fn issuer(&self, what: &str, id: Uuid) -> Answer<Arc<Link>> {
        let found = self.api.gateway.engines.issuer(EngineTag::within(id)).await?;
        found.map_err(|fate| ErrorKind::UnknownHandle.error(format!("{what} {id} not found: {fate}")).into())
    }

    /// An engine that turns out to be gone gives the same error as one that was known to be.
    async fn ask_issuer(&self, what: &str, id: Uuid, topic: Topic) -> Answer<(Arc<Link>, EngineReport)> {
        let link = self.issuer(what, id).await?;
        match link.guard(link.client.report(&User::operator(), &topic)).await {
            Ok(report) => Ok((link, report)),
            Err(error) => self.issuer(what, id).await.and(Err(error.into())),
        }
    }

    /// Signs the id for the caller; the engine checks who owns it. Asking the engine first tells one that was lost
    /// before the request from one that is lost in the middle of it.
    async fn handle(&self, what: &str, id: Uuid) -> Answer<Handle> {
        let nothing = Topic::Operation(Uuid::nil());
        self.ask_issuer(what, id, nothing).await?;
        Ok(Handle::sign(id, &self.user, &self.api.control.secret))
    }

    pub async fn session(&self, id: Uuid) -> Answer<SessionHandle> {
        self.handle("session", id).await.map(SessionHandle)
    }

    pub async fn operation(&self, id: Uuid) -> Answer<OperationHandle> {
        self.handle("operation", id).await.map(OperationHandle)
    }

    /// Returns the engine's report. Fails unless that has the session or operation, and the caller owns it.
    async fn report(&self, what: &str, id: Uuid, topic: Topic) -> Answer<(Entry, EngineReport)> {
        let (link, report) = self.ask_issuer(what, id, topic).await?;
        let login =
            report.sessions.first().map(|it| &it.login).or(report.operations.first().map(|it| &it.login));
        if login.is_none_or(|login| login != self.user.name()) {
            return Err(ErrorKind::UnknownHandle.error(format!("{what} {id} not found")).into());
        }
        Ok((link.entry.clone(), report))
    }

    /// Returns the session's engine, and a report that has only this session.
    pub async fn session_report(&self, id: Uuid) -> Answer<(Entry, EngineReport)> {
        self.report("session", id, Topic::Session(id)).await
    }

    pub async fn operation_report(&self, id: Uuid) -> Answer<OperationReport> {
        Ok(self.report("operation", id, Topic::Operation(id)).await?.1.operations.remove(0))
    }

    /// Starts an errand in a session of its own.
    pub async fn errand(&self, request: OpenSession) -> Answer<Errand> {
        let caller = self.clone();
        // Opening is a task of its own, so that a session which opens after its client has left is closed too.
        let open = tokio::spawn(async move {
            let (session, hold) = caller.connection.open_session(&caller.user, request).await?;
            Ok::<_, Error>(Errand { caller, session, own_session: Some(hold), operation: None })
        });
        open.await.map_err(internal)?.map_err(|error| match error.kind {
            ErrorKind::Exhausted => Failure { status: StatusCode::TOO_MANY_REQUESTS, ..error.into() },
            _ => error.into(),
        })
    }

    pub async fn errand_in(&self, session: Uuid) -> Answer<Errand> {
        Ok(Errand {
            caller: self.clone(),
            session: self.session(session).await?,
            own_session: None,
            operation: None,
        })
    }

    /// Runs a request in the shared session and collects all its rows, so the result must be small.
    pub async fn rows(&self, request: Request) -> Answer<Vec<RecordBatch>> {
        let common = self.common.upgrade().unwrap_or_default();
        let mut common = common.lock().await;
        match &mut *common {
            Some(errand) => errand.rows(request).await,
            None => common.insert(self.errand(OpenSession::default()).await?).rows(request).await,
        }
    }

    /// Returns the first column of the result, which must be text.
    pub async fn texts(&self, request: Request) -> Answer<Vec<String>> {
        let batches = self.rows(request).await?;
        let columns = batches.iter().filter_map(|batch| batch.columns().first()?.as_string_opt::<i32>());
        Ok(columns.flatten().flatten().map(str::to_owned).collect())
    }

    pub async fn run(&self, sql: &str) -> Answer<Vec<String>> {
        self.texts(Request::Statement(sql.into())).await
    }

    pub async fn documents<T: DeserializeOwned>(&self, subject: Subject) -> Answer<Vec<T>> {
        let texts = self.texts(Request::Metadata(Metadata::Documents(subject))).await?;
        texts.iter().map(|text| serde_json::from_str(text).map_err(internal)).collect()
    }
}

/// Runs statements for one request. Dropping it, as when the client hangs up, closes what it has opened.
pub struct Errand {
    pub caller: Caller,
    session: SessionHandle,
    own_session: Option<TaskTrackerToken>,
    operation: Option<OperationHandle>,
}

impl Errand {
    /// Waits until the statement has a result.
    pub async fn run(&mut self, request: Request) -> Answer<(OperationHandle, Status)> {
        let (backend, user) = (self.caller.backend(), &self.caller.user);
        let operation = *self.operation.insert(backend.start(user, self.session, request).await?);
        loop {
            let status = backend.status(user, operation, STATUS_WAIT).await?;
            match status.state {
                State::Running => {}
                State::Finished => return Ok((operation, status)),
                State::Failed(error) => return Err(error.into()),
            }
        }
    }

    pub async fn fetch(&self, operation: OperationHandle, most_rows: usize) -> Answer<Page> {
        Ok(self
            .caller
            .backend()
            .fetch(&self.caller.user, operation, Fetch::next(most_rows.min(PAGE_ROWS)))
            .await?)
    }

    pub async fn route(&self, operation: OperationHandle) -> Answer<Option<Route>> {
        Ok(self.caller.operation_report(operation.0.id).await?.route)
    }

    async fn rows(&mut self, request: Request) -> Answer<Vec<RecordBatch>> {
        let (operation, _) = self.run(request).await?;
        let mut batches = Vec::new();
        loop {
            let page = self.fetch(operation, usize::MAX).await?;
            batches.extend(page.batches);
            if page.last {
                return Ok(batches);
            }
        }
    }

    /// Leaves the session and the statement open, for the client to go on with.
    pub fn hand_over(mut self) -> SessionHandle {
        (self.own_session, self.operation) = (None, None);
        self.session
    }

    fn closing(&mut self) -> Option<tokio::task::JoinHandle<()>> {
        let (caller, session, hold, operation) =
            (self.caller.clone(), self.session, self.own_session.take(), self.operation.take());
        let is_needed = hold.is_some() || operation.is_some();
        let close = async move {
            // What cannot be closed has ended with its engine, or will expire.
            let _ = match operation.filter(|_| hold.is_none()) {
                Some(operation) => caller.backend().close_operation(&caller.user, operation).await,
                None => caller.backend().close_session(&caller.user, session).await,
            };
        };
        is_needed.then(|| tokio::spawn(close))
    }

    pub async fn finish(mut self) {
        if let Some(closing) = self.closing() {
            let _ = closing.await;
        }
    }
}

impl Drop for Errand {
    fn drop(&mut self) {
        self.closing();
    }
}
