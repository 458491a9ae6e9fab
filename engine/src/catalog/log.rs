//! The catalog as numbered commits. Whoever creates the next number has committed; the loser looks again.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Catalog, Change};
use crate::error::{Result, about, bail, on_file};
use crate::storage::{Draft, Warehouse, create_json, read_json, sync_folder};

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

pub struct CatalogLog {
    folder: PathBuf,
    latest: Mutex<Arc<Catalog>>,
}

impl CatalogLog {
    pub fn open(warehouse: &Warehouse) -> Result<Self> {
        let folder = warehouse.create_folder("catalog")?;
        let (mut last_commit, mut last_checkpoint) = (0, 0);
        for entry in std::fs::read_dir(&folder).map_err(on_file("list", &folder))? {
            let name = entry.map_err(on_file("list", &folder))?.file_name();
            let number =
                |suffix| name.to_str().and_then(|name| name.strip_suffix(suffix)?.parse().ok()).unwrap_or(0);
            last_commit = last_commit.max(number(COMMIT));
            last_checkpoint = last_checkpoint.max(number(CHECKPOINT));
        }
        let log = Self { folder, latest: Mutex::default() };
        replay(&log.path(last_checkpoint, CHECKPOINT), last_checkpoint, &mut log.latest.lock())?;
        let reached = log.current()?.version;
        if reached < last_commit {
            // Going on would write that number again, under commits that were made for another.
            bail!(Storage, "the catalog is damaged: {} is missing", log.path(reached + 1, COMMIT).display());
        }
        Ok(log)
    }

    fn path(&self, version: u64, suffix: &str) -> PathBuf {
        self.folder.join(format!("{version:020}{suffix}"))
    }

    /// The catalog with everything that any engine has committed.
    pub fn current(&self) -> Result<Arc<Catalog>> {
        let mut latest = self.latest.lock();
        while replay(&self.path(latest.version + 1, COMMIT), latest.version + 1, &mut latest)? {}
        Ok(latest.clone())
    }

    /// Commits what `decide` makes of the current catalog, asking it again after each lost race.
    /// `draft` holds the files that the changes name, and is removed if nothing is committed.
    pub fn commit(
        &self,
        draft: Option<Draft>,
        decide: impl Fn(&Catalog) -> Result<Vec<Change>>,
    ) -> Result<()> {
        draft.as_ref().map(Draft::sync).transpose()?;
        for _ in 0..COMMIT_ATTEMPTS {
            let catalog = self.current()?;
            let commit = Commit { changes: decide(&catalog)? };
            if commit.changes.is_empty() {
                return Ok(());
            }
            let version = catalog.version + 1;
            if create_json(&self.path(version, COMMIT), &commit)? {
                if let Some(draft) = draft {
                    draft.keep();
                }
                sync_folder(&self.folder).map_err(on_file("sync", &self.folder))?;
                if version.is_multiple_of(CHECKPOINT_INTERVAL)
                    && let Err(error) = self.checkpoint()
                {
                    tracing::warn!("cannot write a checkpoint of the catalog: {error}");
                }
                return Ok(());
            }
        }
        bail!(Conflict, "the catalog is changing too fast: {COMMIT_ATTEMPTS} other commits came first")
    }

    fn checkpoint(&self) -> Result<bool> {
        let catalog = self.current()?;
        create_json(&self.path(catalog.version, CHECKPOINT), &Commit { changes: catalog.as_changes() })
    }
}

/// Applies a commit or a checkpoint whole, if it exists.
fn replay(path: &Path, version: u64, catalog: &mut Arc<Catalog>) -> Result<bool> {
    let Some(Commit { changes }) = read_json(path)? else { return Ok(false) };
    let mut next = Catalog::clone(catalog);
    for change in changes {
        next.apply(change).map_err(|error| about(&format!("{} is damaged", path.display()), error))?;
    }
    next.version = version;
    *catalog = Arc::new(next);
    Ok(true)
}
