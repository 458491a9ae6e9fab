//! Keeps the history, which counts how often queries have each need. Each engine writes a file of its own for each day,
//! and reads the files of all.

mod needs;

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::time::Duration;

use chrono::{NaiveDate, Utc};
use cubegate_base::error::Result;
use cubegate_storage::store::Found;
use cubegate_storage::warehouse::Warehouse;
use parking_lot::Mutex;
use uuid::Uuid;

pub use needs::{CubeSuggestion, DimensionUsage, Need};

const FOLDER: &str = "history";
/// The most different needs that one engine counts on one day. New ones that come later are not counted.
const MOST_NEEDS: usize = 10_000;
const LONGEST_OUTLINE: usize = 8 << 10;

pub struct Workload {
    warehouse: Warehouse,
    retention: Duration,
    today: Mutex<Day>,
    /// This lock is held while saving, so that older counts never replace newer ones.
    saving: Mutex<()>,
}

struct Day {
    date: NaiveDate,
    file: PathBuf,
    counts: HashMap<Need, u64>,
    is_saved: bool,
}

impl Day {
    fn new(warehouse: &Warehouse) -> Self {
        let date = Utc::now().date_naive();
        let file = warehouse.path(FOLDER).join(format!("{date}-{}.json", Uuid::new_v4()));
        Self { date, file, counts: HashMap::new(), is_saved: true }
    }
}

impl Workload {
    /// With a `retention` of zero, nothing is counted.
    pub fn new(warehouse: &Warehouse, retention: Duration) -> Self {
        Self {
            today: Day::new(warehouse).into(),
            warehouse: warehouse.clone(),
            retention,
            saving: Mutex::default(),
        }
    }

    pub fn note(&self, needs: impl Iterator<Item = Need>) {
        let is_short = |need: &Need| !matches!(need, Need::Cube { outline, .. } if outline.create_cube("").len() > LONGEST_OUTLINE);
        for need in needs.filter(|need| !self.retention.is_zero() && is_short(need)) {
            let mut today = self.today.lock();
            if today.counts.len() < MOST_NEEDS || today.counts.contains_key(&need) {
                *today.counts.entry(need).or_default() += 1;
                today.is_saved = false;
            }
        }
    }

    pub fn has_news(&self) -> bool {
        !self.today.lock().is_saved
    }

    /// Writes today's counts if they have changed. After a failure, the next need that is noted makes it try again.
    pub fn save(&self) -> Result<()> {
        let (_saving, mut today) = (self.saving.lock(), self.today.lock());
        if std::mem::replace(&mut today.is_saved, true) {
            return Ok(());
        }
        let (file, counts) = (today.file.clone(), Vec::from_iter(today.counts.clone()));
        if today.date != Utc::now().date_naive() {
            *today = Day::new(&self.warehouse);
        }
        drop(today);
        self.warehouse.create_folder(FOLDER)?;
        self.warehouse.stores.replace_json(&file, &counts)
    }

    /// Returns the counts of all engines, within the retention.
    pub fn all(&self) -> Result<BTreeMap<Need, u64>> {
        let today = self.today.lock();
        let (own, mut all) = (today.file.clone(), BTreeMap::from_iter(today.counts.clone()));
        drop(today);
        let is_others =
            |file: &Found| file.path != own && file.is_json() && !file.is_older_than(self.retention);
        for file in self.warehouse.stores.list(&self.warehouse.path(FOLDER))?.into_iter().filter(is_others) {
            // The history only guides a choice, which can do without one file.
            let counts = self
                .warehouse
                .stores
                .read_json::<Vec<(Need, u64)>>(&file.path)
                .inspect_err(|error| tracing::warn!("{error}"));
            for (need, count) in counts.into_iter().flatten().flatten() {
                let sum = all.entry(need).or_default();
                *sum = sum.saturating_add(count);
            }
        }
        Ok(all)
    }

    pub fn expired_files(&self) -> Result<Vec<Found>> {
        let files = self.warehouse.stores.list(&self.warehouse.path(FOLDER))?;
        Ok(files.into_iter().filter(|file| file.is_older_than(self.retention)).collect())
    }
}
