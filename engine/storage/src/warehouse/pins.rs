//! Tells the clean-up which version of the catalog an engine's oldest running statement reads.
//!
//! The clean-up's grace protects a statement at first, so a pin need only be written now and then. It expires with
//! the grace unless it is renewed.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use cubegate_base::error::Result;
use parking_lot::Mutex;
use uuid::Uuid;

use super::{Warehouse, numbered};
use crate::store::Stores;

pub struct Pins {
    stores: Stores,
    folder: PathBuf,
    /// How many statements read each version.
    readers: Arc<Mutex<BTreeMap<u64, usize>>>,
    /// The path of this engine's pin, which is an empty file whose name starts with the version.
    published: Mutex<Option<PathBuf>>,
}

pub struct Pin(Arc<Mutex<BTreeMap<u64, usize>>>, u64);

impl Pins {
    pub fn new(warehouse: &Warehouse) -> Self {
        Self {
            stores: warehouse.stores.clone(),
            folder: warehouse.path("pins"),
            readers: Arc::default(),
            published: Mutex::default(),
        }
    }

    pub fn hold(&self, version: u64) -> Pin {
        *self.readers.lock().entry(version).or_default() += 1;
        Pin(self.readers.clone(), version)
    }

    pub fn renew(&self) -> Result<()> {
        let mut published = self.published.lock();
        let oldest = self.readers.lock().keys().next().copied();
        let pin = oldest.map(|version| self.folder.join(format!("{version}-{}", Uuid::new_v4())));
        if let Some(pin) = &pin {
            self.stores.of(pin).overwrite(pin, Default::default())?;
        }
        // The previous pin is left to expire, since a listing that runs at this moment could miss both.
        if let Some(last) = std::mem::replace(&mut *published, pin).filter(|_| oldest.is_none()) {
            let _ = self.stores.remove(&last);
        }
        Ok(())
    }

    /// Returns the oldest version that any engine has pinned, and removes the pins that have expired.
    pub fn oldest(&self, grace: Duration) -> Result<Option<u64>> {
        let (expired, live): (Vec<_>, Vec<_>) =
            self.stores.list(&self.folder)?.into_iter().partition(|pin| pin.is_older_than(grace));
        expired.iter().for_each(|pin| _ = self.stores.remove(&pin.path));
        let own = self.readers.lock().keys().next().copied();
        Ok(live.iter().filter_map(|pin| Some(numbered(&pin.path)?.0)).chain(own).min())
    }
}

impl Pin {
    pub fn version(&self) -> u64 {
        self.1
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        let mut readers = self.0.lock();
        readers.entry(self.1).and_modify(|count| *count -= 1);
        readers.retain(|_, count| *count > 0);
    }
}
