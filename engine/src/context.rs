//! What statements work with: the engine's shared parts, and one statement's view of them.

use std::collections::HashMap;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use cubegate_conf::{Dialect, DoubleQuotes, Settings, StringFunctions, keys};
use cubegate_protocol::Statement;
use datafusion::arrow::array::RecordBatch;
use parking_lot::Mutex;
use uuid::Uuid;

use crate::Identity;
use crate::catalog::{Catalog, CatalogLog, Origin, SqlDialect, SqlSetting, Table};
use crate::compute::Compute;
use crate::cube::CubeCache;
use crate::error::Result;
use crate::history::History;
use crate::operation::Operation;
use crate::session::{Session, SessionState, refused};
use crate::source::Source;
use crate::startup::Preparation;
use crate::storage::Warehouse;

pub struct Shared {
    pub identity: Identity,
    pub started: DateTime<Utc>,
    /// With the overlay of the engine's owner.
    pub settings: Settings,
    pub warehouse: Warehouse,
    pub log: CatalogLog,
    pub compute: Compute,
    pub cubes: CubeCache,
    pub history: History,
    pub preparation: Preparation,
}

pub struct Context {
    pub engine: Arc<Shared>,
    pub session: Arc<Session>,
    pub operation: Arc<Operation>,
    /// As of the statement's start.
    pub catalog: Arc<Catalog>,
    pub started: DateTime<Utc>,
    /// The session's as of then, with the statement's own settings on top.
    pub state: SessionState,
    pub sql_setting: SqlSetting,
    pub parameters: Option<RecordBatch>,
    pub describe_only: bool,
    sources: Mutex<HashMap<Uuid, Arc<Source>>>,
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
        let session = operation.session.clone();
        let state = Self::state_for(&session, statement)?;
        let (dialect, double_quoted_strings) = match state.settings.get(&keys::DIALECT) {
            Dialect::Hive => {
                (SqlDialect::Hive, state.settings.get(&keys::DOUBLE_QUOTES) == DoubleQuotes::String)
            }
            Dialect::Mysql => (SqlDialect::Mysql, !state.mysql.quotes_names()),
        };
        let postgres_strings = state.settings.get(&keys::STRING_FUNCTIONS) == StringFunctions::Postgres;
        let (database, time_zone) = (state.database.clone(), state.settings.get(&keys::TIME_ZONE).0);
        Ok(Self {
            catalog: engine.log.current()?,
            started: Utc::now(),
            sql_setting: SqlSetting { database, double_quoted_strings, time_zone, dialect, postgres_strings },
            parameters: statement.parameters.clone(),
            describe_only: statement.describe_only,
            sources: Mutex::default(),
            engine,
            session,
            operation,
            state,
        })
    }

    pub fn source(&self, table: &Arc<Table>) -> Arc<Source> {
        let open = || Arc::new(Source::new(table.clone(), self.engine.warehouse.clone()));
        self.sources.lock().entry(table.origin.id).or_insert_with(open).clone()
    }

    /// Whether this statement has referred to the table.
    pub fn has_read(&self, table: &Table) -> bool {
        self.sources.lock().contains_key(&table.origin.id)
    }

    /// For an object that this statement creates.
    pub fn origin(&self) -> Origin {
        Origin { id: Uuid::new_v4(), owner: self.session.user.to_string(), created: Utc::now() }
    }
}
