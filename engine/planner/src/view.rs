//! A [`StatementView`] is what one statement sees: its snapshot of the catalog, its user, its settings, and the tables
//! that it has opened.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use cubegate_base::dialect::SqlSetting;
use cubegate_base::error::{Result, wrap};
use cubegate_base::notes::Notes;
use cubegate_base::work::Cancellation;
use cubegate_connectors::database::DatabaseSnapshots;
use cubegate_connectors::registry::{Connectors, Opener};
use cubegate_connectors::source::{Connector, Source};
use cubegate_exec::compute::Compute;
use cubegate_protocol::{Directory, ErrorKind, Principal, User};
use cubegate_storage::access::Rights;
use cubegate_storage::catalog::{Catalog, Content, Name, Table};
use cubegate_storage::ids::TableId;
use datafusion::arrow::array::RecordBatch;
use datafusion::scalar::ScalarValue;
use futures::FutureExt;
use parking_lot::Mutex;

/// The parts of an engine that planning needs.
pub struct PlannerServices {
    pub compute: Arc<Compute>,
    pub connectors: Connectors,
    pub directory: Arc<Directory>,
}

/// What only the layers above the planner know of a statement's session.
pub trait SessionObjects: Send + Sync {
    /// Returns the value of `@name` or `@@name`.
    fn variable(&self, name: &str) -> Result<ScalarValue>;

    fn connection_id(&self) -> Option<i64>;

    /// Returns the rows of the system table with that name, if there is one.
    fn system_table(&self, view: &StatementView, name: &Name) -> Option<Result<RecordBatch>>;

    fn stream(&self, view: &StatementView, table: &Table) -> Result<Arc<dyn Connector>>;
}

#[derive(Clone)]
pub struct StatementView {
    /// The catalog as of the statement's start, with its transaction's writes.
    pub catalog: Arc<Catalog>,
    /// The session's user.
    pub who: Arc<Principal>,
    pub started: DateTime<Utc>,
    /// How old the catalog and tables' listings may be if they are from S3.
    pub listing_lifetime: Duration,
    pub sql_setting: SqlSetting,
    pub parameters: Option<RecordBatch>,
    pub describe_only: bool,
    pub services: Arc<PlannerServices>,
    pub session: Arc<dyn SessionObjects>,
    pub notes: Arc<Notes>,
    pub cancellation: Cancellation,
    pub opened: Arc<Lookups>,
}

/// What a statement has looked up. It does so only once, so that routing and reading agree.
#[derive(Default)]
pub struct Lookups {
    sources: Mutex<HashMap<SourceKey, Arc<Source>>>,
    principals: Mutex<HashMap<String, Arc<Principal>>>,
    snapshots: DatabaseSnapshots,
}

/// A table's id, and for a view the users whose row filters apply within it.
type SourceKey = (TableId, Vec<User>);

impl PlannerServices {
    /// Returns a user with their groups. The answer is almost always at hand, and only LDAP makes this wait.
    pub fn principal(&self, user: &User, cancellation: &Cancellation) -> Result<Arc<Principal>> {
        // The error becomes Forbidden, since Unavailable would be taken for this engine's failure.
        let asking = self
            .directory
            .principal(user)
            .map(|found| found.map_err(|error| wrap(ErrorKind::Forbidden.error(error.message))));
        let mut asking = Box::pin(asking);
        asking.as_mut().now_or_never().unwrap_or_else(|| cancellation.wait_for(asking)).map(Arc::new)
    }
}

impl StatementView {
    /// Returns the same statement's view of another catalog, which opens each table anew.
    pub fn with_catalog(&self, catalog: Arc<Catalog>) -> Self {
        Self { catalog, parameters: None, opened: Arc::default(), ..self.clone() }
    }

    pub fn rights(&self) -> Rights<'_> {
        Rights { catalog: &self.catalog, who: &self.who }
    }

    /// Looks up another user, such as an object's owner.
    pub fn principal(&self, name: &str) -> Result<Arc<Principal>> {
        let principals = &self.opened.principals;
        let known =
            principals.lock().get(name).or((name == self.who.user.name()).then_some(&self.who)).cloned();
        let look_up = || self.services.principal(&User::new(name).map_err(wrap)?, &self.cancellation);
        let found = known.map_or_else(look_up, Ok)?;
        Ok(principals.lock().entry(name.to_owned()).or_insert(found).clone())
    }

    /// Returns the session's user, and those whom the statement has asked about.
    pub(crate) fn principals_so_far(&self) -> Vec<Arc<Principal>> {
        self.opened.principals.lock().values().chain([&self.who]).cloned().collect()
    }

    pub(crate) fn open_once(
        &self,
        table: &Table,
        viewers: Vec<User>,
        open: impl FnOnce() -> Result<Source>,
    ) -> Result<Arc<Source>> {
        let key = (table.id(), viewers);
        let known = self.opened.sources.lock().get(&key).cloned();
        // Opening a view opens its tables, so the lock cannot be held.
        let source = known.map_or_else(|| open().map(Arc::new), Ok)?;
        Ok(self.opened.sources.lock().entry(key).or_insert(source).clone())
    }

    pub(crate) fn connect(&self, table: &Arc<Table>) -> Result<Arc<dyn Connector>> {
        if table.stream().is_some() {
            return self.session.stream(self, table);
        }
        let opener = Opener {
            catalog: &self.catalog,
            owner: &|| self.principal(&table.origin.owner),
            snapshots: &self.opened.snapshots,
            listing_lifetime: self.listing_lifetime,
        };
        self.services.connectors.connect(&opener, table)
    }

    /// Whether this statement has referred to the table.
    pub fn has_read(&self, table: &Table) -> bool {
        self.opened.sources.lock().keys().any(|(id, _)| *id == table.id())
    }

    /// Notes that the statement reads more of the table than its user may see.
    pub(crate) fn conceal(&self, table: &Table) {
        let location =
            if let Content::External { location, .. } = &table.content { location.to_str() } else { None };
        self.notes
            .conceal(location.map(str::to_owned).into_iter().chain([format!("table {}: ", table.name)]));
    }
}
