//! What an engine keeps of its sources between statements.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use dashmap::DashMap;
use parking_lot::Mutex;
use uuid::Uuid;

use super::database::Link;
use super::delta::Snapshot;
use super::{Endpoint, FileVersion, Listing};
use crate::catalog::Table;

const UNUSED_FOR: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct SourceCache {
    /// Logins to databases that nobody is using.
    pub(super) links: Mutex<Vec<(Endpoint, Link, Instant)>>,
    /// By the table's location, with the files of the log that it was read from.
    pub(super) snapshots: DashMap<PathBuf, (Vec<FileVersion>, Arc<Snapshot>, Instant)>,
    /// By the table's id, with the time at which it was asked for.
    pub(super) listings: DashMap<Uuid, (Arc<Table>, Arc<Listing>, Instant)>,
}

impl SourceCache {
    pub fn forget_listing(&self, table: &Table) {
        self.listings.remove(&table.origin.id);
    }

    pub fn trim(&self, longest_lifetime: Duration) {
        self.listings.retain(|_, (.., asked)| asked.elapsed() < longest_lifetime);
        self.links.lock().retain(|(.., used)| used.elapsed() < UNUSED_FOR);
        self.snapshots.retain(|_, (.., used)| used.elapsed() < 10 * UNUSED_FOR);
    }
}
