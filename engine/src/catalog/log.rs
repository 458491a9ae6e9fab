//! The catalog as numbered commits. Whoever creates the next number has committed; the loser looks again.
//!
//! The clean-up removes the commits up to a checkpoint, but first publishes that as the floor. A number at or below
//! it looks free, so readers check the floor after each probe, and writers after each commit.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use cubegate_protocol::{Error, ErrorKind};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Catalog, Change};
use crate::error::{Result, about, bail, on_file, wrap};
use crate::storage::{
    Draft, Warehouse, create_json_as, entries_of, is_older_than, numbered, read_json, sync_folder,
};

/// Commits between checkpoints, which bounds the files that a starting engine reads.
const CHECKPOINT_INTERVAL: u64 = 100;
/// Each lost race is somebody else's commit, so only a flood of writers reaches this.
const COMMIT_ATTEMPTS: usize = 1000;
const COMMIT: &str = ".json";
const CHECKPOINT: &str = ".checkpoint.json";

#[derive(Serialize, Deserialize)]
struct Commit {
    changes: Vec<Change>,
}

impl Commit {
    fn create(&self, path: &Path) -> Result<bool> {
        create_json_as(self.changes.iter().map(Change::format).max().unwrap_or(1), path, self)
    }
}

pub struct CatalogLog {
    folder: PathBuf,
    /// It has an empty file named for the floor. Rivals cannot lower it, since the greatest counts.
    floors: PathBuf,
    latest: Mutex<Arc<Catalog>>,
}

pub fn outlived_grace() -> Error {
    ErrorKind::Conflict.error("this engine stood still for longer than cleanup.grace, and lost the statement's files; nothing was written, so try again")
}

/// The greatest number, up to `most`, of the files with this ending.
fn last(files: &[PathBuf], ending: &str, most: u64) -> u64 {
    let numbers = files.iter().filter_map(|file| numbered(file));
    numbers
        .filter(|(number, rest)| *rest == ending && *number <= most)
        .map(|(number, _)| number)
        .max()
        .unwrap_or(0)
}

impl CatalogLog {
    /// It changes nothing, and creates no folder.
    pub fn open(warehouse: &Warehouse) -> Result<Self> {
        let log = Self::at(warehouse);
        let files = entries_of(&log.folder)?;
        *log.latest.lock() = log.checkpoint(last(&files, CHECKPOINT, u64::MAX))?.into();
        let reached = log.current()?.version;
        if reached < last(&files, COMMIT, u64::MAX) {
            // Going on would write that number again, under commits that were made for another.
            bail!(Storage, "the catalog is damaged: {} is missing", log.path(reached + 1, COMMIT).display());
        }
        Ok(log)
    }

    fn at(warehouse: &Warehouse) -> Self {
        Self {
            folder: warehouse.path("catalog"),
            floors: warehouse.path("catalog/floor"),
            latest: Mutex::default(),
        }
    }

    /// Starts the log of a new warehouse at `catalog`.
    pub fn create(warehouse: &Warehouse, catalog: &Catalog) -> Result<()> {
        let log = Self::at(warehouse);
        warehouse.create_folder("catalog")?;
        log.write_checkpoint(catalog)?;
        log.publish_floor(catalog.version)
    }

    fn path(&self, version: u64, ending: &str) -> PathBuf {
        self.folder.join(format!("{version:020}{ending}"))
    }

    fn floor(&self) -> Result<u64> {
        Ok(last(&entries_of(&self.floors)?, "", u64::MAX))
    }

    /// The empty catalog if there is none of that version.
    fn checkpoint(&self, version: u64) -> Result<Catalog> {
        let (mut catalog, path) = (Catalog::default(), self.path(version, CHECKPOINT));
        if let Some(commit) = read_json(&path)? {
            apply(&mut catalog, commit, version, &path)?;
        }
        Ok(catalog)
    }

    /// Applies the commits that follow, up to `most`. `hear` gets each first.
    fn replay(&self, catalog: &mut Catalog, most: u64, mut hear: impl FnMut(&[Change])) -> Result<()> {
        while catalog.version < most {
            let (version, path) = (catalog.version + 1, self.path(catalog.version + 1, COMMIT));
            let Some(commit) = read_json::<Commit>(&path)? else { break };
            hear(&commit.changes);
            apply(catalog, commit, version, &path)?;
        }
        Ok(())
    }

    /// The catalog with everything that any engine has committed.
    pub fn current(&self) -> Result<Arc<Catalog>> {
        let mut latest = self.latest.lock();
        let mut catalog = Catalog::clone(&latest);
        loop {
            let from = catalog.version;
            let (replayed, floor) = (self.replay(&mut catalog, u64::MAX, |_| ()), self.floor()?);
            if floor <= from {
                replayed?;
                break;
            }
            catalog = self.checkpoint(floor)?;
            if catalog.version < floor && self.floor()? == floor {
                bail!(
                    Storage,
                    "the catalog is damaged: {} is missing",
                    self.path(floor, CHECKPOINT).display()
                );
            }
        }
        if catalog.version > latest.version {
            *latest = catalog.into();
        }
        Ok(latest.clone())
    }

    /// Commits what `decide` makes of the current catalog, asking it again after each lost race.
    /// `draft` holds the files that the changes name, and is removed if nothing is committed.
    pub fn commit(
        &self,
        draft: Option<Draft>,
        mut decide: impl FnMut(&Catalog) -> Result<Vec<Change>>,
    ) -> Result<()> {
        for _ in 0..COMMIT_ATTEMPTS {
            let catalog = self.current()?;
            let commit = Commit { changes: decide(&catalog)? };
            if commit.changes.is_empty() {
                return Ok(());
            } else if draft.as_ref().is_some_and(|draft| draft.base < catalog.swept) {
                return Err(wrap(outlived_grace()));
            }
            // One commit that cannot be read would stop every engine for good.
            if let Err(cause) =
                serde_json::to_string(&commit).and_then(|text| serde_json::from_str::<Commit>(&text))
            {
                bail!(Invalid, "the catalog cannot store this change: {cause}");
            }
            draft.as_ref().map(Draft::sync).transpose()?;
            let version = catalog.version + 1;
            if commit.create(&self.path(version, COMMIT))? {
                if let Some(draft) = draft {
                    draft.keep();
                }
                return self.confirm(version);
            }
        }
        bail!(Conflict, "the catalog is changing too fast: {COMMIT_ATTEMPTS} other commits came first")
    }

    fn confirm(&self, version: u64) -> Result<()> {
        sync_folder(&self.folder).map_err(on_file("sync", &self.folder))?;
        // Either the number had been cleared away, or the commit has been since. Trying again could apply it twice.
        if self.floor()? >= version {
            bail!(
                Unavailable,
                "this engine stood still for longer than cleanup.grace while it committed; check whether the statement took effect"
            );
        }
        if version.is_multiple_of(CHECKPOINT_INTERVAL)
            && let Err(error) = self.current().and_then(|catalog| self.write_checkpoint(&catalog))
        {
            tracing::warn!("cannot write a checkpoint of the catalog: {error}");
        }
        Ok(())
    }

    fn write_checkpoint(&self, catalog: &Catalog) -> Result<()> {
        Commit { changes: catalog.as_changes() }.create(&self.path(catalog.version, CHECKPOINT))?;
        sync_folder(&self.folder).map_err(on_file("sync", &self.folder))
    }

    fn publish_floor(&self, version: u64) -> Result<()> {
        let created = fs::create_dir_all(&self.floors)
            .and_then(|()| File::create(self.floors.join(version.to_string())));
        let synced = created.and_then(|_| sync_folder(&self.floors)).and_then(|()| sync_folder(&self.folder));
        synced.map_err(on_file("write", &self.floors))
    }

    /// The version that was current that long ago, or a lower one.
    pub fn version_before(&self, age: Duration) -> Result<u64> {
        let (floor, current) = (self.floor()?, self.current()?.version);
        Ok((floor..=current)
            .rev()
            .find(|version| is_older_than(age, &self.path(*version, COMMIT)))
            .unwrap_or(floor))
    }

    /// Tells `hear` all that the catalog has held since `version`, as the changes that made it.
    pub fn recount_since(&self, version: u64, mut hear: impl FnMut(&[Change])) -> Result<()> {
        let mut catalog = self.checkpoint(last(&entries_of(&self.folder)?, CHECKPOINT, version))?;
        let from = catalog.version;
        self.replay(&mut catalog, version, |_| ())?;
        hear(&catalog.as_changes());
        let current = self.current()?.version;
        self.replay(&mut catalog, u64::MAX, hear)?;
        if catalog.version < current || self.floor()? > from {
            bail!(Conflict, "another clean-up is running");
        }
        Ok(())
    }

    /// Raises the floor to the last checkpoint up to `version`, and returns the files that may then go.
    pub fn raise_floor(&self, version: u64, grace: Duration) -> Result<Vec<PathBuf>> {
        let files = [entries_of(&self.folder)?, entries_of(&self.floors)?].concat();
        let floor = last(&files, CHECKPOINT, version);
        if floor > self.floor()? {
            // It is read first, since the commits that could stand in for it are about to go.
            if self.checkpoint(floor)?.version != floor {
                return Ok(Vec::new());
            }
            self.publish_floor(floor)?;
        }
        let is_spare = |file: &PathBuf| match numbered(file) {
            Some((number, ending)) => number < floor || number == floor && ending == COMMIT,
            // A writer died before it could give this its name.
            None => file.is_file() && is_older_than(grace, file),
        };
        Ok(files.into_iter().filter(is_spare).collect())
    }
}

fn apply(catalog: &mut Catalog, commit: Commit, version: u64, path: &Path) -> Result<()> {
    catalog.version = version;
    let applied = commit.changes.into_iter().try_for_each(|change| catalog.apply(change));
    applied.map_err(|error| about(&format!("{} is damaged", path.display()), error))
}
