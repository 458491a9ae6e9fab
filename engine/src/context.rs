//! What statements work with: the engine's shared parts, and one statement's view of them.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use chrono::{DateTime, Utc};
use cubegate_conf::{ComputeMode, Dialect, DoubleQuotes, Settings, StringFunctions, keys};
use cubegate_protocol::audit::Audit;
use cubegate_protocol::{Directory, ErrorKind, Principal, Statement, User};
use datafusion::arrow::array::RecordBatch;
use futures::FutureExt;
use parking_lot::Mutex;
use uuid::Uuid;

use crate::Identity;
use crate::access::{Rights, retire_predecessors};
use crate::catalog::{
    Catalog, CatalogLog, Change, Cube, Name, Object, Origin, SqlDialect, SqlSetting, Table,
};
use crate::compute::{Compute, Runner};
use crate::cube::{CubeCache, Options};
use crate::design::Workload;
use crate::error::{Result, bail, for_client, wrap};
use crate::foreign::ForeignServer;
use crate::history::History;
use crate::job::Jobs;
use crate::operation::Operation;
use crate::results::ResultCache;
use crate::scan::ScanCache;
use crate::session::{Session, SessionState, refused};
use crate::source::database::Snapshot;
use crate::source::{Source, SourceCache};
use crate::sql::{PlanCache, Planner};
use crate::startup::Preparation;
use crate::stream::Streams;
use crate::transaction::Claim;
use crate::turns::Turns;
use crate::warehouse::{Area, Draft, Pins, Warehouse};

pub struct Shared {
    pub identity: Identity,
    pub started: DateTime<Utc>,
    /// With the overlay of the engine's owner.
    pub settings: Settings,
    pub warehouse: Warehouse,
    pub log: CatalogLog,
    pub compute: Compute,
    pub cubes: CubeCache,
    pub sources: Arc<SourceCache>,
    pub streams: Streams,
    pub scans: Arc<ScanCache>,
    pub plans: PlanCache,
    pub results: ResultCache,
    pub workload: Workload,
    pub pins: Pins,
    pub jobs: Jobs,
    pub history: History,
    pub preparation: Preparation,
    pub directory: Arc<Directory>,
    pub audit: Audit,
    pub private_paths: Vec<PathBuf>,
    pub secret_files: Vec<PathBuf>,
    pub turns: Turns,
    /// Set if another server runs this engine's statements.
    pub foreign: Option<ForeignServer>,
}

pub struct Context {
    pub engine: Arc<Shared>,
    pub session: Arc<Session>,
    pub operation: Arc<Operation>,
    /// The session's user.
    pub who: Arc<Principal>,
    /// As of the statement's start, with its transaction's writes.
    pub catalog: Arc<Catalog>,
    pub started: DateTime<Utc>,
    /// How old that catalog, and tables' listings, may be if they are from S3.
    pub listing_lifetime: Duration,
    /// The session's as of then, with the statement's own settings on top.
    pub state: SessionState,
    pub sql_setting: SqlSetting,
    pub parameters: Option<RecordBatch>,
    pub describe_only: bool,
    /// Set for a job's steps.
    pub job: Option<Uuid>,
    /// Then no cube answers as built: a write would make its stale rows last.
    pub needs_exact_rows: AtomicBool,
    /// Says where its last plan was sent, if it was meant for the cluster.
    pub whereabouts: Mutex<Option<String>>,
    sources: Mutex<HashMap<SourceKey, Arc<Source>>>,
    principals: Mutex<HashMap<String, Arc<Principal>>>,
    /// By the names of connections.
    snapshots: Mutex<HashMap<String, Arc<Snapshot>>>,
    /// The objects by which the statement was allowed, with their ids.
    relied_on: Mutex<Vec<(Object, Option<Uuid>)>>,
}

/// A table's id, and for a view the users whose row filters apply within it.
type SourceKey = (Uuid, Vec<User>);

/// The answer is almost always at hand, and only LDAP makes it wait.
fn look_up(engine: &Shared, operation: &Operation, user: &User) -> Result<Arc<Principal>> {
    // As Unavailable it would be taken for this engine's failure.
    let asking = engine
        .directory
        .principal(user)
        .map(|found| found.map_err(|error| wrap(ErrorKind::Forbidden.error(error.message))));
    let mut asking = Box::pin(asking);
    asking.as_mut().now_or_never().unwrap_or_else(|| operation.wait_for(asking)).map(Arc::new)
}

impl Context {
    /// The session's, with the statement's own settings on top.
    pub fn state_for(session: &Session, statement: &Statement) -> Result<SessionState> {
        let mut state = session.current();
        for (key, value) in &statement.settings {
            state.settings.set(key, value).map_err(refused)?;
        }
        Ok(state)
    }

    pub fn new(engine: Arc<Shared>, operation: Arc<Operation>, statement: &Statement) -> Result<Self> {
        Self::with_lifetime(engine, operation, statement, Duration::ZERO)
    }

    /// For a client's statement, which may be a query. If it is not, it goes on with [`Context::afresh`].
    pub fn for_client(engine: Arc<Shared>, operation: Arc<Operation>, statement: &Statement) -> Result<Self> {
        let settings = operation.session.settings();
        let lifetime = settings.get(&keys::LISTING_LIFETIME).min(settings.get(&keys::CLEANUP_GRACE).0 / 4);
        Self::with_lifetime(engine, operation, statement, lifetime)
    }

    /// None if this one is fresh.
    pub fn afresh(&self) -> Result<Option<Self>> {
        (!self.listing_lifetime.is_zero()).then(|| self.renewed(|_| ())).transpose()
    }

    /// For the same statement as of now, once `change` has been made to its state.
    pub fn renewed(&self, change: impl FnOnce(&mut SessionState)) -> Result<Self> {
        let mut state = self.state.clone();
        change(&mut state);
        let catalog = Catalog::clone(&*state.view(self.engine.log.current()?)?);
        let (parameters, started) = (self.parameters.clone(), Utc::now());
        Ok(Self {
            parameters,
            state,
            started,
            listing_lifetime: Duration::ZERO,
            ..self.with_catalog(catalog)
        })
    }

    fn with_lifetime(
        engine: Arc<Shared>,
        operation: Arc<Operation>,
        statement: &Statement,
        listing_lifetime: Duration,
    ) -> Result<Self> {
        let session = operation.session.clone();
        let mut state = Self::state_for(&session, statement)?;
        let (dialect, double_quoted_strings) = match state.settings.get(&keys::DIALECT) {
            Dialect::Hive => {
                (SqlDialect::Hive, state.settings.get(&keys::DOUBLE_QUOTES) == DoubleQuotes::String)
            }
            Dialect::Mysql => (SqlDialect::Mysql, !state.mysql.quotes_names()),
        };
        let postgres_strings = state.settings.get(&keys::STRING_FUNCTIONS) == StringFunctions::Postgres;
        let (database, time_zone) = (state.database.clone(), state.settings.get(&keys::TIME_ZONE).0);
        let (who, mut committed) =
            (look_up(&engine, &operation, &session.user)?, engine.log.recent(listing_lifetime)?);
        match retire_predecessors(&engine, &committed) {
            Ok(false) => {}
            Ok(true) => committed = engine.log.current()?,
            Err(error) if session.succession.is_some() => return Err(error),
            // Everybody else must be able to query a full disk, and to empty it.
            Err(error) => tracing::warn!("cannot set a removed user's objects aside: {}", for_client(&error)),
        }
        let catalog = state.view(committed)?;
        state.settings.is_discreet = !who.is_administrator;
        operation.hold(engine.pins.hold(catalog.version));
        Ok(Self {
            who,
            catalog,
            started: Utc::now(),
            listing_lifetime,
            sql_setting: SqlSetting { database, double_quoted_strings, time_zone, dialect, postgres_strings },
            parameters: statement.parameters.clone(),
            describe_only: statement.describe_only,
            job: None,
            needs_exact_rows: false.into(),
            whereabouts: Mutex::default(),
            sources: Mutex::default(),
            principals: Mutex::default(),
            snapshots: Mutex::default(),
            relied_on: Mutex::default(),
            engine,
            session,
            operation,
            state,
        })
    }

    /// For work that no client waits for.
    pub fn in_background(engine: &Arc<Shared>, user: &str) -> Result<Self> {
        let session = Session::of_engine(User::new(user).map_err(wrap)?, engine.settings.clone());
        let (operation, _) = Operation::new(Uuid::new_v4(), Arc::new(session), "", None);
        Self::new(engine.clone(), operation, &Statement::default())?.without_tails()
    }

    /// Streams then have only their stored events, and no broker is asked.
    pub fn without_tails(mut self) -> Result<Self> {
        self.state.settings.impose(&keys::STREAM_TAIL, "false").map_err(refused)?;
        Ok(self)
    }

    /// The same statement's view of another catalog.
    pub fn with_catalog(&self, catalog: Catalog) -> Self {
        Self {
            engine: self.engine.clone(),
            session: self.session.clone(),
            operation: self.operation.clone(),
            who: self.who.clone(),
            catalog: catalog.into(),
            state: self.state.clone(),
            sql_setting: self.sql_setting.clone(),
            parameters: None,
            needs_exact_rows: false.into(),
            whereabouts: Mutex::default(),
            sources: Mutex::default(),
            principals: Mutex::default(),
            snapshots: Mutex::default(),
            relied_on: Mutex::default(),
            ..*self
        }
    }

    pub fn source(&self, name: &Name) -> Result<Arc<Source>> {
        Planner::new(self).source(self.catalog.table(name)?)
    }

    pub fn open_once(
        &self,
        table: &Table,
        viewers: Vec<User>,
        open: impl FnOnce() -> Result<Source>,
    ) -> Result<Arc<Source>> {
        let key = (table.origin.id, viewers);
        let known = self.sources.lock().get(&key).cloned();
        // Opening a view opens its tables, so the lock cannot be held.
        let source = known.map_or_else(|| open().map(Arc::new), Ok)?;
        Ok(self.sources.lock().entry(key).or_insert(source).clone())
    }

    pub fn snapshot_of(&self, connection: &str) -> Arc<Snapshot> {
        self.snapshots.lock().entry(connection.to_owned()).or_default().clone()
    }

    pub fn rights(&self) -> Rights<'_> {
        Rights { catalog: &self.catalog, who: &self.who }
    }

    /// Such as an object's owner.
    pub fn principal(&self, name: &str) -> Result<Arc<Principal>> {
        let known =
            self.principals.lock().get(name).or((name == self.who.user.name()).then_some(&self.who)).cloned();
        let found = known
            .map_or_else(|| look_up(&self.engine, &self.operation, &User::new(name).map_err(wrap)?), Ok)?;
        Ok(self.principals.lock().entry(name.to_owned()).or_insert(found).clone())
    }

    /// The session's user, and those whom the statement has asked about.
    pub fn principals_so_far(&self) -> Vec<Arc<Principal>> {
        self.principals.lock().values().chain([&self.who]).cloned().collect()
    }

    /// The statement's commits then fail if the name has come to mean another object.
    pub fn rely_on<'a>(&self, object: &'a Object) -> &'a Object {
        self.operation.note_use(object);
        if !self.who.is_administrator {
            self.relied_on.lock().push((object.clone(), self.catalog.id_of(object)));
        }
        object
    }

    pub fn commit(
        &self,
        drafts: impl IntoIterator<Item = Draft>,
        mut decide: impl FnMut(&Catalog) -> Result<Vec<Change>>,
    ) -> Result<()> {
        self.engine
            .log
            .commit(drafts, |catalog| self.require_same_objects(catalog).and_then(|()| decide(catalog)))
    }

    /// The same for a change to the rows of one table, which waits in the session's transaction if there is one.
    pub fn write(
        &self,
        table: &Table,
        claim: Option<Claim>,
        draft: Option<Draft>,
        mut decide: impl FnMut(&Catalog) -> Result<Vec<Change>>,
    ) -> Result<()> {
        let Some(transaction) = &self.state.transaction else { return self.commit(draft, decide) };
        let pin = self.engine.pins.hold(self.catalog.version);
        transaction.write(&self.engine, (table, claim), (draft, pin), |catalog| {
            self.require_same_objects(catalog).and_then(|()| decide(catalog))
        })
    }

    fn require_same_objects(&self, catalog: &Catalog) -> Result<()> {
        if let Some((object, _)) =
            self.relied_on.lock().iter().find(|(object, id)| catalog.id_of(object) != *id)
        {
            bail!(Conflict, "{object} was dropped, renamed or replaced meanwhile; try again");
        }
        Ok(())
    }

    /// A row filter must judge the rows as they are now, and a transaction must see its own.
    pub fn takes_as_built(&self, cube: &Cube) -> bool {
        Options::serves_as_built(&cube.options)
            && !self.needs_exact_rows.load(Ordering::Relaxed)
            && !self.operation.is_concealed()
            && !self.state.transaction.as_ref().is_some_and(|open| open.has_written())
    }

    pub fn is_on_cluster(&self) -> bool {
        self.state.settings.get(&keys::COMPUTE) == ComputeMode::Cluster
    }

    pub fn runner(&self) -> Result<Box<dyn Runner + '_>> {
        if self.is_on_cluster() { crate::cluster::runner(self) } else { Ok(Box::new(&self.engine.compute)) }
    }

    pub fn draft(&self, area: Area) -> Result<Draft> {
        self.engine.warehouse.draft(area, self.catalog.version)
    }

    /// For the rare query that planning needs, since DataFusion plans without awaiting.
    pub fn wait_for<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.operation.wait_for(work)
    }

    /// Whether this statement has referred to the table.
    pub fn has_read(&self, table: &Table) -> bool {
        self.sources.lock().keys().any(|(id, _)| *id == table.origin.id)
    }

    /// For an object that this statement creates.
    pub fn origin(&self) -> Origin {
        Origin { id: Uuid::new_v4(), owner: self.session.user.to_string(), created: Utc::now() }
    }
}
