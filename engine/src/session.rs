use cubegate_conf::{Declared, Scope, Settings, is_foreign};
use cubegate_protocol::{OpenSession, User};
use parking_lot::Mutex;
use uuid::Uuid;

use crate::catalog::{Catalog, DEFAULT_DATABASE};
use crate::error::{Result, failure};

pub struct Session {
    pub id: Uuid,
    pub user: User,
    /// The database and the settings.
    opened_with: (String, Settings),
    current: Mutex<(String, Settings)>,
}

impl Session {
    pub fn open(
        id: Uuid,
        user: User,
        request: OpenSession,
        mut settings: Settings,
        catalog: &Catalog,
    ) -> Result<Self> {
        let database = request.database.map_or(DEFAULT_DATABASE.to_owned(), |name| name.to_lowercase());
        catalog.require_database(&database)?;
        for (key, value) in &request.settings {
            apply_setting(&mut settings, key, value)?;
        }
        let opened_with = (database, settings);
        Ok(Self { id, user, current: Mutex::new(opened_with.clone()), opened_with })
    }

    pub fn current(&self) -> (String, Settings) {
        self.current.lock().clone()
    }

    pub fn use_database(&self, database: String) {
        self.current.lock().0 = database;
    }

    pub fn set(&self, key: &str, value: &str) -> Result<Option<&'static Declared>> {
        apply_setting(&mut self.current.lock().1, key, value)
    }

    pub fn reset(&self) {
        *self.current.lock() = self.opened_with.clone();
    }
}

/// Sets what a client asks for. Returns none for another product's key, which has no effect here.
pub fn apply_setting(settings: &mut Settings, key: &str, value: &str) -> Result<Option<&'static Declared>> {
    if is_foreign(key) {
        return Ok(None);
    }
    settings.set(Scope::Session, key, value).map(Some).map_err(|error| failure!(Invalid, "{error}"))
}
