//! Implements [`Backend`] for the engine: the calls by which a gateway opens sessions, runs statements and fetches
//! rows.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use cubegate_base::error::{bail, for_client, wrap};
use cubegate_base::rows::Outcome;
use cubegate_conf::keys;
use cubegate_protocol::report::Usage;
use cubegate_protocol::{
    Backend, EngineReport, ErrorKind, Fetch, Handle, OpenSession, OperationHandle, Page, Request, Result,
    SessionHandle, Status, Topic, User,
};
use datafusion::arrow::datatypes::SchemaRef;
use tracing::Instrument;

use super::Engine;
use super::startup::prepare_session;
use crate::context::StatementContext;
use crate::operation::Operation;
use crate::session::Session;
use crate::statement::execute;
use crate::system::metadata;

impl Engine {
    fn session(&self, caller: &User, session: SessionHandle) -> Result<Arc<Session>> {
        let session = self.sessions.session(session.0.verify(caller, &self.secret)?, caller)?;
        drop(session.activity.call());
        Ok(session)
    }

    fn threads_of(&self, session: &Session) -> tokio::runtime::Handle {
        session.threads.as_ref().unwrap_or(&self.workers.common).handle.clone()
    }

    async fn with_operation<T>(
        &self,
        caller: &User,
        handle: OperationHandle,
        call: impl AsyncFnOnce(&Operation) -> T,
    ) -> Result<T> {
        let operation = self.sessions.operation(handle.0.verify(caller, &self.secret)?, caller)?;
        let _in_use = (operation.activity.call(), operation.session.activity.call());
        Ok(call(&operation).await)
    }
}

#[async_trait]
impl Backend for Engine {
    async fn open_session(&self, caller: &User, request: OpenSession) -> Result<SessionHandle> {
        let is_starting = self.shared.initialization.outcome().transpose()?.is_none();
        let handle = Handle::issue(self.tag, caller, &self.secret);
        let user = self.shared.directory.session_user(caller, &request).await?.user;
        let session = Session::open(handle.id, caller.clone(), user, request.clone(), &self.settings);
        let mut session = session.map_err(|error| for_client(&error))?;
        if session.settings().other_engine_type().as_ref()
            != self.shared.foreign.as_ref().map(|server| &server.name)
        {
            return Err(ErrorKind::Invalid.error("only a gateway can give a session another engine.type"));
        }
        session.succession = self.shared.directory.successions()?.get(session.user.name()).copied();
        session.threads = Some(self.workers.of(&session.user).map_err(|error| for_client(&error))?);
        let session = Arc::new(session);
        let is_first = self.sessions.admit(session.clone())?;
        let initialization =
            prepare_session(self.shared.clone(), session.clone(), request, is_first || is_starting);
        let settings = session.settings();
        if !is_starting && settings.get(&keys::SESSION_SQL).is_empty() && self.shared.foreign.is_none() {
            // This initialization takes no time, so it runs here: the compute threads may all be busy.
            initialization.await;
        } else {
            self.threads_of(&session).spawn(initialization);
        }
        if !(is_starting && settings.get(&keys::LAUNCH_ASYNC)) {
            let _in_use = session.activity.call();
            session.initialization.follow(|_| ()).await.inspect_err(|_| self.sessions.close(session.id))?;
        }
        Ok(SessionHandle(handle))
    }

    async fn ping(&self, caller: &User, session: SessionHandle) -> Result<()> {
        self.session(caller, session).map(drop)
    }

    async fn reset_session(&self, caller: &User, session: SessionHandle) -> Result<()> {
        let session = self.session(caller, session)?;
        self.sessions.close_operations_of(session.id);
        session.reset();
        Ok(())
    }

    async fn close_session(&self, caller: &User, session: SessionHandle) -> Result<()> {
        if let Ok(session) = self.sessions.session(session.0.verify(caller, &self.secret)?, caller) {
            self.sessions.close(session.id);
        }
        Ok(())
    }

    async fn start(
        &self,
        caller: &User,
        session: SessionHandle,
        request: Request,
    ) -> Result<OperationHandle> {
        let session = self.session(caller, session)?;
        let (statement, question) = match request {
            Request::Statement(statement) => (statement, None),
            Request::Metadata(question) => (format!("{question:?}").as_str().into(), Some(question)),
        };
        let state = StatementContext::state_for(&session, &statement).map_err(|error| for_client(&error))?;
        let cap = Some(state.settings.get(&keys::QUERY_TIMEOUT)).filter(|cap| !cap.is_zero());
        let handle = Handle::issue(self.tag, caller, &self.secret);
        let (operation, mut producer) = Operation::new(
            handle.id,
            session.clone(),
            &statement.sql,
            statement.timeout.into_iter().chain(cap).chain(state.mysql.timeout()).min(),
        );
        producer.max_rows = statement.max_rows.map_or(u64::MAX, |rows| rows.max(1));
        self.sessions.add_operation(operation.clone())?;
        let shared = self.shared.clone();
        let clock = Instant::now();
        let threads = self.threads_of(&session);
        // The span has the error level, so that warnings keep the ids whatever log.level is.
        let ids = tracing::error_span!("statement", operation = %handle.id, session = %session.id);
        let run = async move {
            operation.record_start(&shared.audit, &statement.sql);
            let work = Box::pin(async {
                session.initialization.report_to(&operation.notes).await.map_err(wrap)?;
                let context = StatementContext::for_client(shared.clone(), operation.clone(), &statement)?;
                if !context.view.who.exists
                    || context.view.catalog.succession(session.user.name()) > session.succession
                {
                    bail!(Forbidden, "user {} has been removed", session.user);
                }
                match (question, session.foreign.get()) {
                    (Some(question), Some(foreign)) if question.is_standard() => {
                        foreign.answer(&context.view, Request::Metadata(question)).await
                    }
                    (Some(question), _) => {
                        metadata::answer(context.afresh()?.as_ref().unwrap_or(&context), question)
                            .map(Outcome::from)
                    }
                    (None, _) => execute(&context, &statement.sql).await,
                }
            });
            producer
                .run((&shared.admission, &shared.log), work, |outcome| {
                    operation.record_end((&shared.audit, &shared.history), clock.elapsed(), outcome)
                })
                .await;
        };
        threads.spawn(run.instrument(ids));
        Ok(OperationHandle(handle))
    }

    async fn status(&self, caller: &User, operation: OperationHandle, wait: Duration) -> Result<Status> {
        self.with_operation(caller, operation, async |operation| operation.status(wait).await).await
    }

    async fn schema(&self, caller: &User, operation: OperationHandle) -> Result<SchemaRef> {
        self.with_operation(caller, operation, async |operation| operation.schema().await).await?
    }

    async fn fetch(&self, caller: &User, operation: OperationHandle, fetch: Fetch) -> Result<Page> {
        self.with_operation(caller, operation, async |operation| operation.fetch(fetch).await).await?
    }

    async fn confirm_page(&self, caller: &User, operation: OperationHandle, fetcher: i64) -> Result<()> {
        self.with_operation(caller, operation, async |operation| operation.confirm_page(fetcher)).await
    }

    async fn fetch_log(
        &self,
        caller: &User,
        operation: OperationHandle,
        fetch: Fetch,
    ) -> Result<Vec<String>> {
        self.with_operation(caller, operation, async |operation| operation.fetch_log(fetch)).await
    }

    async fn cancel(&self, caller: &User, operation: OperationHandle) -> Result<()> {
        self.with_operation(caller, operation, async |operation| operation.cancel().await).await
    }

    async fn close_operation(&self, caller: &User, operation: OperationHandle) -> Result<()> {
        if let Ok(operation) = self.sessions.operation(operation.0.verify(caller, &self.secret)?, caller) {
            self.sessions.close_operation(operation.id);
        }
        Ok(())
    }

    async fn report(&self, caller: &User, topic: &Topic) -> Result<EngineReport> {
        let (shared, sessions) = (&self.shared, &self.sessions);
        if !shared.directory.principal(caller).await?.is_administrator {
            return Err(ErrorKind::Forbidden.error("only an administrator can list sessions"));
        }
        let (is_starting, is_draining) = (shared.initialization.outcome().is_none(), sessions.is_draining());
        let mut report = EngineReport { is_starting, is_draining, ..EngineReport::default() };
        match topic {
            Topic::Sessions => report.sessions = sessions.report(|_| true),
            Topic::Session(id) => {
                report.sessions = sessions.report(|session| session.id == *id);
                report.operations = sessions.report_operations(|operation| operation.session.id == *id);
            }
            Topic::Operations => report.operations = sessions.report_all_operations(),
            Topic::Operation(id) => {
                report.operations = sessions.report_operations(|operation| operation.id == *id)
            }
            Topic::Queries { user, most } => report.queries = shared.history.latest(user.as_deref(), *most),
            Topic::Usage => {
                let (sessions, running_statements) = sessions.counts();
                report.usage = Usage {
                    sessions,
                    running_statements,
                    jobs: shared.jobs.count(),
                    vacant_for: self.sessions.vacant_for().filter(|_| !is_starting && !self.has_jobs()),
                    memory: shared.compute.memory_in_use(),
                    memory_limit: shared.compute.memory(),
                    statements: shared.history.timings(),
                    streams: shared.log.current().map(|it| shared.streams.usage(&it)).unwrap_or_default(),
                };
            }
        }
        Ok(report)
    }
}
