//! A [`StatementContext`] is all that a statement works with. It hands each lower layer the part which that layer
//! needs.

mod changes;
mod jobs;
mod shared;

use std::sync::Arc;
use std::time::Duration;

use chrono::Utc;
use cubegate_base::dialect::{SqlDialect, SqlSetting};
use cubegate_base::error::{Result, for_client, invalid_setting, wrap};
use cubegate_conf::{ComputeMode, Dialect, DoubleQuotes, Setting, StringFunctions, Value, keys};
use cubegate_connectors::source::Connector;
use cubegate_cubes::context::CubeContext;
use cubegate_cubes::journal::Journal;
use cubegate_exec::runner::Runner;
use cubegate_planner::view::{SessionObjects, StatementView};
use cubegate_protocol::mysql::CONNECTION_ID;
use cubegate_protocol::{Statement, User};
use cubegate_storage::access::retire_predecessors;
use cubegate_storage::catalog::{BUILT_IN_DATABASES, Catalog, Name, Object, Table};
use cubegate_storage::ids::{JobId, ObjectId};
use datafusion::arrow::array::RecordBatch;
use datafusion::scalar::ScalarValue;
use parking_lot::Mutex;
use uuid::Uuid;

pub use jobs::Jobs;
pub use shared::EngineState;

use crate::cluster;
use crate::kafka::StreamTable;
use crate::operation::Operation;
use crate::session::{Session, SessionState};

#[derive(Clone)]
pub struct StatementContext {
    pub engine: Arc<EngineState>,
    pub session: Arc<Session>,
    pub operation: Arc<Operation>,
    /// The session's state as of the statement's start, with the statement's own settings on top.
    pub state: Arc<SessionState>,
    pub view: Arc<StatementView>,
    /// The job, if this context is for one of its steps.
    pub job: Option<JobId>,
    /// Whether a cube must not answer with stale rows. A statement that writes sets this, since they would then last.
    pub needs_exact_rows: bool,
    /// The objects by which the statement was allowed, with their ids.
    relied_on: Arc<Mutex<Vec<Identified>>>,
}

/// An object with its id, or None if there is no such object.
type Identified = (Object, Option<ObjectId>);

/// Answers the planner's questions about a session.
struct Objects {
    engine: Arc<EngineState>,
    operation: Arc<Operation>,
    state: Arc<SessionState>,
}

impl SessionObjects for Objects {
    fn variable(&self, name: &str) -> Result<ScalarValue> {
        self.state.variable(name)
    }

    fn connection_id(&self) -> Option<i64> {
        self.state.variables.get(CONNECTION_ID)?.parse().ok()
    }

    fn system_table(&self, view: &StatementView, name: &Name) -> Option<Result<RecordBatch>> {
        // Most names are of other databases, and need no context.
        BUILT_IN_DATABASES[1..].contains(&name.database.as_str()).then_some(())?;
        (self.engine.system_table)(&self.context(view.clone()), name)
    }

    fn stream(&self, view: &StatementView, table: &Table) -> Result<Arc<dyn Connector>> {
        let has_tail = self.state.settings.get(&keys::STREAM_TAIL);
        Ok(Arc::new(StreamTable::new(view, table, &self.engine.streams, has_tail)?))
    }
}

impl Objects {
    fn context(&self, view: StatementView) -> StatementContext {
        StatementContext {
            engine: self.engine.clone(),
            session: self.operation.session.clone(),
            operation: self.operation.clone(),
            state: self.state.clone(),
            view: view.into(),
            job: None,
            needs_exact_rows: false,
            relied_on: Arc::default(),
        }
    }
}

fn sql_setting_of(state: &SessionState) -> SqlSetting {
    let (dialect, double_quoted_strings) = match state.settings.get(&keys::DIALECT) {
        Dialect::Hive => (SqlDialect::Hive, state.settings.get(&keys::DOUBLE_QUOTES) == DoubleQuotes::String),
        Dialect::Mysql => (SqlDialect::Mysql, !state.mysql.quotes_names()),
    };
    SqlSetting {
        database: state.database.clone(),
        double_quoted_strings,
        time_zone: state.settings.get(&keys::TIME_ZONE).0,
        dialect,
        postgres_strings: state.settings.get(&keys::STRING_FUNCTIONS) == StringFunctions::Postgres,
    }
}

impl StatementContext {
    /// Returns the session's state, with the statement's own settings on top.
    pub fn state_for(session: &Session, statement: &Statement) -> Result<SessionState> {
        let mut state = session.current();
        for (key, value) in &statement.settings {
            state.settings.set(key, value).map_err(invalid_setting)?;
        }
        Ok(state)
    }

    pub fn new(engine: Arc<EngineState>, operation: Arc<Operation>, statement: &Statement) -> Result<Self> {
        Self::with_lifetime(engine, operation, statement, Duration::ZERO)
    }

    /// Makes the context of a client's statement, which may be a query and so may use a recent catalog and listings.
    /// Any other statement goes on with [`StatementContext::afresh`].
    pub fn for_client(
        engine: Arc<EngineState>,
        operation: Arc<Operation>,
        statement: &Statement,
    ) -> Result<Self> {
        let settings = operation.session.settings();
        let lifetime = settings.get(&keys::LISTING_LIFETIME).min(settings.get(&keys::CLEANUP_GRACE).0 / 4);
        Self::with_lifetime(engine, operation, statement, lifetime)
    }

    /// Makes a context for work that no client waits for.
    pub fn in_background(engine: &Arc<EngineState>, user: &str) -> Result<Self> {
        let session = Session::of_engine(User::new(user).map_err(wrap)?, engine.settings.clone());
        let (operation, _) = Operation::new(Uuid::new_v4(), Arc::new(session), "", None);
        Self::new(engine.clone(), operation, &Statement::default())?.without_tails()
    }

    fn with_lifetime(
        engine: Arc<EngineState>,
        operation: Arc<Operation>,
        statement: &Statement,
        listing_lifetime: Duration,
    ) -> Result<Self> {
        let session = &operation.session;
        let mut state = Self::state_for(session, statement)?;
        let who = engine.planning.principal(&session.user, &operation.cancellation)?;
        let mut committed = engine.log.recent(listing_lifetime)?;
        match retire_predecessors(&engine.directory, &engine.log, &committed) {
            Ok(false) => {}
            Ok(true) => committed = engine.log.current()?,
            Err(error) if session.succession.is_some() => return Err(error),
            // Everybody else must be able to query a full disk, and to empty it.
            Err(error) => tracing::warn!("cannot set a removed user's objects aside: {}", for_client(&error)),
        }
        let catalog = state.view(committed)?;
        state.settings.hides_server_values = !who.is_administrator;
        operation.hold(engine.pins.hold(catalog.version));
        let objects = Arc::new(Objects { engine, operation, state: state.into() });
        Ok(objects.context(StatementView {
            who,
            catalog,
            started: Utc::now(),
            listing_lifetime,
            sql_setting: sql_setting_of(&objects.state),
            parameters: statement.parameters.clone(),
            describe_only: statement.describe_only,
            services: objects.engine.planning.clone(),
            session: objects.clone(),
            notes: objects.operation.notes.clone(),
            cancellation: objects.operation.cancellation.clone(),
            opened: Arc::default(),
        }))
    }

    /// Returns the context as of now, or None if its catalog and listings are fresh already.
    pub fn afresh(&self) -> Result<Option<Self>> {
        (!self.view.listing_lifetime.is_zero()).then(|| self.renewed(|_| ())).transpose()
    }

    /// Returns the statement's context as of now, once `change` has been made to its state.
    pub fn renewed(&self, change: impl FnOnce(&mut SessionState)) -> Result<Self> {
        let mut state = SessionState::clone(&self.state);
        change(&mut state);
        let view = StatementView {
            parameters: self.view.parameters.clone(),
            started: Utc::now(),
            listing_lifetime: Duration::ZERO,
            ..self.view.with_catalog(state.view(self.engine.log.current()?)?)
        };
        Ok(self.with(state.into(), view))
    }

    /// Returns the statement's context with a setting that its session does not have.
    pub fn with_setting<T: Value>(&self, key: &Setting<T>, value: &str) -> Result<Self> {
        let mut state = SessionState::clone(&self.state);
        state.settings.impose(key, value).map_err(invalid_setting)?;
        Ok(self
            .with(state.into(), StatementView { opened: Arc::default(), ..StatementView::clone(&self.view) }))
    }

    /// Returns a context in which streams have only their stored events, so that no broker is asked.
    pub fn without_tails(&self) -> Result<Self> {
        self.with_setting(&keys::STREAM_TAIL, "false")
    }

    /// Returns the statement's context with a view of another catalog.
    pub fn with_catalog(&self, catalog: Catalog) -> Self {
        self.with(self.state.clone(), self.view.with_catalog(catalog.into()))
    }

    fn with(&self, state: Arc<SessionState>, view: StatementView) -> Self {
        let objects =
            Objects { engine: self.engine.clone(), operation: self.operation.clone(), state: state.clone() };
        let view = StatementView { session: Arc::new(objects), ..view }.into();
        Self { state, view, relied_on: Arc::default(), ..self.clone() }
    }

    pub fn runner(&self) -> Runner {
        let Self { engine, view, state, .. } = self;
        let on_cluster = || {
            let journal = self.job.map(|job| Journal::of(&engine.warehouse, job));
            cluster::executor(&engine.compute, &engine.settings, &state.settings, &self.operation, journal)
        };
        Runner {
            compute: engine.compute.clone(),
            cluster: (state.settings.get(&keys::COMPUTE) == ComputeMode::Cluster).then(on_cluster),
            cancellation: view.cancellation.clone(),
            notes: view.notes.clone(),
        }
    }

    pub fn cubes(&self) -> CubeContext {
        let has_written = self.state.transaction.as_ref().is_some_and(|open| open.has_written());
        CubeContext {
            view: self.view.clone(),
            runner: self.runner(),
            store: self.engine.cubes.clone(),
            job: self.job,
            routing: self.state.settings.get(&keys::CUBE_ROUTING),
            optimizer: self.state.settings.get(&keys::OPTIMIZER),
            needs_exact_rows: self.needs_exact_rows || has_written,
        }
    }
}
