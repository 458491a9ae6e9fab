//! A session holds what lasts between a client's statements: its user, database, settings, variables and transaction.

mod activity;
mod initialization;
mod variables;
mod workers;

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};

use chrono::{DateTime, Utc};
use cubegate_base::error::{Result, bail, invalid_setting};
use cubegate_conf::{Effect, Settings};
use cubegate_protocol::audit::without_secrets;
use cubegate_protocol::{OpenSession, SessionStatus, User};
use cubegate_storage::catalog::{Catalog, DEFAULT_DATABASE};
use cubegate_storage::transaction::Transaction;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

pub use activity::Activity;
pub use initialization::Initialization;
pub use variables::{CHARACTER_SET, COLLATION};
pub use workers::Workers;

use self::variables::Variables;
use self::workers::Threads;
use crate::foreign::ForeignSession;

/// The most bytes that the names and values of a session's variables may have together.
const VARIABLE_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub struct SessionState {
    pub database: String,
    pub settings: Settings,
    /// The values that are substituted for `${name}`.
    pub variables: BTreeMap<String, String>,
    pub mysql: Variables,
    pub transaction: Option<Arc<Transaction>>,
}

/// How a session began, for listings.
#[derive(Default)]
pub struct Opening {
    pub time: DateTime<Utc>,
    pub front: String,
    pub address: String,
    /// The id of the gateway that has the session's connection. It is empty if the session depends on no gateway.
    pub gateway: Mutex<String>,
    pub settings: BTreeMap<String, String>,
}

pub struct Session {
    pub id: Uuid,
    pub user: User,
    /// The user who logged in and holds the handle. This differs from `user` if the one acts as the other.
    pub login: User,
    pub opening: Opening,
    /// When the session's user took over the name of a removed user.
    pub succession: Option<DateTime<Utc>>,
    pub started_statements: AtomicU64,
    /// The threads that run the session's statements, or None for the engine's own sessions.
    pub threads: Option<Arc<Threads>>,
    pub activity: Activity,
    pub initialization: Initialization,
    pub closed: CancellationToken,
    /// The session's counterpart on the foreign server, if the engine has one.
    pub foreign: OnceLock<Arc<ForeignSession>>,
    opened_with: Mutex<SessionState>,
    current: Mutex<SessionState>,
}

impl SessionState {
    fn new(database: String, settings: Settings, variables: BTreeMap<String, String>) -> Self {
        Self { database, settings, variables, mysql: Variables::default(), transaction: None }
    }

    /// Returns the catalog with the writes of the session's transaction laid over it.
    pub fn view(&self, committed: Arc<Catalog>) -> Result<Arc<Catalog>> {
        match &self.transaction {
            Some(open) => open.view(committed),
            None => Ok(committed),
        }
    }

    fn require_room(&self) -> Result<()> {
        let bytes: usize = self.variables.iter().map(|(name, value)| name.len() + value.len()).sum();
        if bytes + self.mysql.bytes() > VARIABLE_BYTES {
            bail!(Exhausted, "a session's variables hold at most {VARIABLE_BYTES} bytes");
        }
        Ok(())
    }

    /// Sets a setting or a `hivevar:` variable. Returns a warning, if there is one.
    pub fn set(&mut self, key: &str, value: &str) -> Result<Option<String>> {
        if let Some(name) = key.strip_prefix("hivevar:") {
            self.variables.insert(name.to_owned(), value.to_owned());
            return Ok(None);
        }
        Ok(match self.settings.set(key, value).map_err(invalid_setting)? {
            Effect::Set => None,
            Effect::Ignored(reason) => Some(format!("{key} {reason}, and has no effect")),
        })
    }
}

impl Session {
    pub fn open(
        id: Uuid,
        login: User,
        user: User,
        request: OpenSession,
        configured: &Settings,
    ) -> Result<Self> {
        let settings = configured
            .for_login(user.name(), &request.settings, &request.variables)
            .map_err(invalid_setting)?;
        let database = request.database.map_or(DEFAULT_DATABASE.to_owned(), |name| name.to_lowercase());
        let state = SessionState::new(database, settings, request.variables);
        let settings = request.settings.into_iter().map(|(key, value)| {
            let setting = format!("SET {key}={value}");
            let is_harmless = excerpt(&setting) == setting;
            (key, if is_harmless { value } else { "***".to_owned() })
        });
        let opening = Opening {
            time: Utc::now(),
            front: request.front,
            address: request.address,
            gateway: request.gateway.into(),
            settings: settings.collect(),
        };
        state.require_room().map(|()| Self { login, opening, ..Self::with_state(id, user, state) })
    }

    /// Makes a session of the engine's own, for its initial SQL or for background work.
    pub fn of_engine(owner: User, settings: Settings) -> Self {
        Self::with_state(
            Uuid::new_v4(),
            owner,
            SessionState::new(DEFAULT_DATABASE.to_owned(), settings, BTreeMap::new()),
        )
    }

    fn with_state(id: Uuid, user: User, state: SessionState) -> Self {
        Self {
            id,
            login: user.clone(),
            user,
            opening: Opening::default(),
            started_statements: AtomicU64::default(),
            succession: None,
            threads: None,
            activity: Activity::new(),
            initialization: Initialization::default(),
            closed: CancellationToken::new(),
            foreign: OnceLock::new(),
            opened_with: state.clone().into(),
            current: state.into(),
        }
    }

    pub fn current(&self) -> SessionState {
        self.current.lock().clone()
    }

    pub fn settings(&self) -> Settings {
        self.current.lock().settings.clone()
    }

    pub fn use_database(&self, database: String) {
        self.current.lock().database = database;
    }

    pub fn status(&self) -> SessionStatus {
        let SessionState { database, mysql, transaction, .. } = &*self.current.lock();
        SessionStatus {
            database: database.clone(),
            autocommit: mysql.autocommit(),
            in_transaction: transaction.is_some(),
        }
    }

    /// Changes the session's state. If `change` fails, the state stays as it was.
    pub fn change<T>(&self, change: impl FnOnce(&mut SessionState) -> Result<T>) -> Result<T> {
        let mut current = self.current.lock();
        let mut changed = current.clone();
        let outcome = change(&mut changed)?;
        changed.require_room()?;
        *current = changed;
        Ok(outcome)
    }

    /// Makes the present state the one that a reset restores.
    pub fn keep_as_opened(&self) {
        *self.opened_with.lock() = SessionState { transaction: None, ..self.current() };
    }

    pub fn reset(&self) {
        let opened_with = self.opened_with.lock().clone();
        *self.current.lock() = opened_with;
    }
}

const KEPT_STATEMENT_BYTES: usize = 8 << 10;

/// Returns a statement or an error as listings show it: shortened, and without secrets.
pub fn excerpt(statement: &str) -> String {
    without_secrets(&statement[..statement.floor_char_boundary(KEPT_STATEMENT_BYTES)]).into_owned()
}
