use std::collections::BTreeMap;

use cubegate_conf::{ConfError, Effect, Settings};
use cubegate_protocol::{OpenSession, User};
use datafusion::error::DataFusionError;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use crate::activity::Activity;
use crate::catalog::DEFAULT_DATABASE;
use crate::error::{Result, bail, failure};
use crate::startup::Preparation;

/// Of all names and values together.
const VARIABLE_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub struct SessionState {
    pub database: String,
    pub settings: Settings,
    pub variables: BTreeMap<String, String>,
}

pub struct Session {
    pub id: Uuid,
    pub user: User,
    pub activity: Activity,
    pub preparation: Preparation,
    pub closed: CancellationToken,
    opened_with: Mutex<SessionState>,
    current: Mutex<SessionState>,
}

pub fn refused(error: ConfError) -> DataFusionError {
    failure!(Invalid, "{error}")
}

fn require_room(variables: &BTreeMap<String, String>) -> Result<()> {
    if variables.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>() > VARIABLE_BYTES {
        bail!(Exhausted, "a session's variables hold at most {VARIABLE_BYTES} bytes");
    }
    Ok(())
}

impl Session {
    pub fn open(id: Uuid, user: User, request: OpenSession, configured: &Settings) -> Result<Self> {
        require_room(&request.variables)?;
        let state = SessionState {
            database: request.database.map_or(DEFAULT_DATABASE.to_owned(), |name| name.to_lowercase()),
            settings: configured
                .for_login(user.name(), &request.settings, &request.variables)
                .map_err(refused)?,
            variables: request.variables,
        };
        Ok(Self::with_state(id, user, state))
    }

    /// The one in which an engine runs its initial SQL.
    pub fn of_engine(owner: User, settings: Settings) -> Self {
        Self::with_state(
            Uuid::new_v4(),
            owner,
            SessionState { database: DEFAULT_DATABASE.to_owned(), settings, variables: BTreeMap::new() },
        )
    }

    fn with_state(id: Uuid, user: User, state: SessionState) -> Self {
        Self {
            id,
            user,
            activity: Activity::new(),
            preparation: Preparation::default(),
            closed: CancellationToken::new(),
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

    pub fn set(&self, key: &str, value: &str) -> Result<Effect> {
        let mut state = self.current.lock();
        let Some(name) = key.strip_prefix("hivevar:") else {
            return state.settings.set(key, value).map_err(refused);
        };
        let mut variables = state.variables.clone();
        variables.insert(name.to_owned(), value.to_owned());
        require_room(&variables)?;
        state.variables = variables;
        Ok(Effect::Set)
    }

    /// Makes the present state the one that a reset restores.
    pub fn keep_as_opened(&self) {
        *self.opened_with.lock() = self.current();
    }

    pub fn reset(&self) {
        let opened_with = self.opened_with.lock().clone();
        *self.current.lock() = opened_with;
    }
}
