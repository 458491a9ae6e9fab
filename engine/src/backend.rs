use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use chrono::Utc;
use cubegate_conf::{Settings, keys};
use cubegate_protocol::{
    Backend, EngineTag, ErrorKind, Fetch, Handle, OpenSession, OperationHandle, Page, Request, Result,
    Secret, SessionHandle, Statement, Status, User,
};
use dashmap::DashMap;
use datafusion::arrow::datatypes::SchemaRef;
use tokio::runtime::Runtime;
use uuid::Uuid;

use crate::catalog::CatalogLog;
use crate::compute::Compute;
use crate::context::{Context, Shared};
use crate::error::{for_client, on_file};
use crate::execute::{Outcome, execute};
use crate::history::PastQuery;
use crate::metadata;
use crate::operation::Operation;
use crate::session::Session;
use crate::storage::Warehouse;

/// Plans are walked recursively. Only the pages that are touched take memory.
const STACK_BYTES: usize = 256 << 20;
/// How long stopping waits for statements to remove what they have half written.
const STOP_WAIT: Duration = Duration::from_secs(2);

/// The row of `system.engine`.
pub struct Identity {
    pub id: String,
    pub share_level: &'static str,
    pub owner: String,
}

pub struct EngineSetup {
    pub identity: Identity,
    pub tag: EngineTag,
    pub secret: Secret,
    pub settings: Settings,
    pub warehouse: PathBuf,
    /// For spilling. It is removed when the engine stops.
    pub scratch: PathBuf,
}

pub struct Engine {
    shared: Arc<Shared>,
    tag: EngineTag,
    secret: Secret,
    settings: Settings,
    scratch: PathBuf,
    /// Statements have their own threads, so that a busy engine still hears a cancel.
    workers: tokio::runtime::Handle,
    runtime: parking_lot::Mutex<Option<Runtime>>,
    sessions: DashMap<Uuid, Arc<Session>>,
    operations: DashMap<Uuid, Arc<Operation>>,
}

impl Engine {
    pub fn open(setup: EngineSetup) -> Result<Self> {
        Self::assemble(setup).map_err(|error| for_client(&error))
    }

    fn assemble(setup: EngineSetup) -> crate::error::Result<Self> {
        let EngineSetup { identity, tag, secret, settings, warehouse, scratch } = setup;
        let threads = match settings.get(&keys::ENGINE_THREADS) {
            0 => std::thread::available_parallelism().map_or(1, usize::from),
            threads => threads.into(),
        };
        let warehouse = Warehouse::open(&warehouse)?;
        let log = CatalogLog::open(&warehouse)?;
        std::fs::create_dir_all(&scratch).map_err(on_file("create", &scratch))?;
        let compute = Compute::new(settings.get(&keys::ENGINE_MEMORY).as_u64(), threads, &scratch)?;
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(threads)
            .thread_name("compute")
            .thread_stack_size(STACK_BYTES)
            // One poll of a query can take long, so look for timeouts and new work after each.
            .event_interval(1)
            .global_queue_interval(1)
            .enable_time()
            .build()?;
        let (cubes, history) = Default::default();
        Ok(Self {
            shared: Arc::new(Shared {
                identity,
                started: Utc::now(),
                warehouse,
                log,
                compute,
                cubes,
                history,
            }),
            workers: runtime.handle().clone(),
            runtime: Some(runtime).into(),
            sessions: DashMap::new(),
            operations: DashMap::new(),
            tag,
            secret,
            settings,
            scratch,
        })
    }

    /// Abandons all statements and removes the scratch folder.
    pub async fn stop(&self) {
        let runtime = self.runtime.lock().take();
        let _ =
            tokio::task::spawn_blocking(|| runtime.map(|runtime| runtime.shutdown_timeout(STOP_WAIT))).await;
        let _ = std::fs::remove_dir_all(&self.scratch);
    }

    fn find<T>(
        &self,
        among: &DashMap<Uuid, Arc<T>>,
        what: &str,
        caller: &User,
        handle: Handle,
    ) -> Result<Arc<T>> {
        let id = handle.verify(caller, &self.secret)?;
        let closed = || {
            ErrorKind::UnknownHandle.error(format!("{what} {id} is closed, or ended with an earlier engine"))
        };
        among.get(&id).map(|found| found.clone()).ok_or_else(closed)
    }

    fn session(&self, caller: &User, session: SessionHandle) -> Result<Arc<Session>> {
        self.find(&self.sessions, "session", caller, session.0)
    }

    fn operation(&self, caller: &User, operation: OperationHandle) -> Result<Arc<Operation>> {
        self.find(&self.operations, "operation", caller, operation.0)
    }

    fn close_operations_of(&self, session: Uuid) {
        self.operations.retain(|_, operation| {
            if operation.session == session {
                operation.abandon();
            }
            operation.session != session
        });
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.get_mut().take() {
            runtime.shutdown_background();
        }
    }
}

#[async_trait]
impl Backend for Engine {
    async fn open_session(&self, caller: &User, request: OpenSession) -> Result<SessionHandle> {
        let handle = Handle::issue(self.tag, caller, &self.secret);
        let open = |catalog: Arc<_>| {
            Session::open(handle.id, caller.clone(), request, self.settings.clone(), &catalog)
        };
        let session = self.shared.log.current().and_then(open).map_err(|error| for_client(&error))?;
        self.sessions.insert(handle.id, Arc::new(session));
        Ok(SessionHandle(handle))
    }

    async fn ping(&self, caller: &User, session: SessionHandle) -> Result<()> {
        self.session(caller, session).map(drop)
    }

    async fn reset_session(&self, caller: &User, session: SessionHandle) -> Result<()> {
        let session = self.session(caller, session)?;
        self.close_operations_of(session.id);
        session.reset();
        Ok(())
    }

    async fn close_session(&self, caller: &User, session: SessionHandle) -> Result<()> {
        let id = session.0.verify(caller, &self.secret)?;
        self.sessions.remove(&id);
        self.close_operations_of(id);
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
            Request::Metadata(question) => (Statement::default(), Some(question)),
        };
        let cap = Some(self.settings.get(&keys::QUERY_TIMEOUT)).filter(|cap| !cap.is_zero());
        let handle = Handle::issue(self.tag, caller, &self.secret);
        let (operation, producer) =
            Operation::new(handle.id, session.id, statement.timeout.into_iter().chain(cap).min());
        self.operations.insert(handle.id, operation.clone());
        if !self.sessions.contains_key(&session.id) {
            self.close_operations_of(session.id);
        }
        let (shared, started, clock) = (self.shared.clone(), Utc::now(), Instant::now());
        self.workers.spawn(async move {
            let work = Box::pin(async {
                let context = Context::new(shared.clone(), session.clone(), operation.clone(), &statement)?;
                match question {
                    Some(question) => metadata::answer(&context, question).map(Outcome::from),
                    None => execute(&context, &statement.sql).await,
                }
            });
            let record = |outcome| {
                if let Some(route) = operation.route.get().cloned() {
                    let (id, user, statement) = (operation.id, session.user.clone(), statement.sql.clone());
                    let duration = clock.elapsed();
                    shared.history.record(PastQuery {
                        id,
                        session: session.id,
                        user,
                        statement,
                        started,
                        duration,
                        route,
                        outcome,
                    });
                }
            };
            producer.run(work, record).await;
        });
        Ok(OperationHandle(handle))
    }

    async fn status(&self, caller: &User, operation: OperationHandle, wait: Duration) -> Result<Status> {
        Ok(self.operation(caller, operation)?.status(wait).await)
    }

    async fn schema(&self, caller: &User, operation: OperationHandle) -> Result<SchemaRef> {
        self.operation(caller, operation)?.schema().await
    }

    async fn fetch(&self, caller: &User, operation: OperationHandle, fetch: Fetch) -> Result<Page> {
        self.operation(caller, operation)?.fetch(fetch).await
    }

    async fn fetch_log(
        &self,
        caller: &User,
        operation: OperationHandle,
        fetch: Fetch,
    ) -> Result<Vec<String>> {
        Ok(self.operation(caller, operation)?.fetch_log(fetch))
    }

    async fn cancel(&self, caller: &User, operation: OperationHandle) -> Result<()> {
        self.operation(caller, operation)?.cancel().await;
        Ok(())
    }

    async fn close_operation(&self, caller: &User, operation: OperationHandle) -> Result<()> {
        if let Some((_, operation)) = self.operations.remove(&operation.0.verify(caller, &self.secret)?) {
            operation.abandon();
        }
        Ok(())
    }
}
