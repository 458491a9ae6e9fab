//! Stores the catalog as numbered commits. Whoever creates the next number has committed; the loser looks again.
//!
//! The clean-up removes the commits up to a checkpoint, but first publishes that checkpoint's number as the floor. A
//! number at or below the floor looks free, so readers check the floor after each probe, and writers after each commit.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use cubegate_base::digest::digest;
use cubegate_base::error::{Result, about, bail, failure, for_client, is_outage, wrap};
use cubegate_protocol::{Error, ErrorKind};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::receipts::{Receipt, Receipts};
use super::reserve::Reserve;
use super::snapshot::{Catalog, Change, Link};
use crate::ids::CommitId;
use crate::store::{self, Found, Stores};
use crate::warehouse::{Draft, Warehouse, numbered};

/// The number of commits between checkpoints, which bounds the files that a starting engine reads.
const CHECKPOINT_INTERVAL: u64 = 100;
/// How often a commit is tried. Each lost race is somebody else's commit, so only a flood of writers reaches this.
const COMMIT_ATTEMPTS: usize = 1000;
/// How old the catalog may be for background tasks that poll it on S3, which charges for each request.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
const UNCERTAIN: &str = "check whether the statement took effect";
const COMMIT: &str = ".json";
const CHECKPOINT: &str = ".checkpoint.json";

#[derive(Serialize, Deserialize)]
struct Commit {
    changes: Vec<Change>,
    /// The link to the commit before. A checkpoint has the link of the last commit in it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    link: Option<Link>,
}

impl Commit {
    fn create(&self, stores: &Stores, path: &Path) -> Result<bool> {
        stores.create_in_place(path, self)
    }
}

pub struct CatalogLog {
    warehouse: Warehouse,
    folder: PathBuf,
    /// The folder with an empty file named for each floor. Rivals cannot lower the floor, since the greatest counts.
    floors: PathBuf,
    receipts: Receipts,
    pub reserve: Reserve,
    latest: Mutex<Latest>,
}

#[derive(Default)]
struct Latest {
    catalog: Arc<Catalog>,
    /// The start time of the last check that found no later commit.
    looked: Option<Instant>,
    /// The greatest number that this engine has tried to commit.
    own: u64,
}

pub fn outlived_grace() -> Error {
    ErrorKind::Conflict.error("this engine stood still for longer than cleanup.grace, and lost the statement's files; nothing was written, so try again")
}

/// Returns the greatest number, up to `most`, of the files with this ending, or 0 if there is none.
fn last(files: &[Found], ending: &str, most: u64) -> u64 {
    let numbers = files.iter().filter_map(|file| numbered(&file.path));
    numbers
        .filter(|(number, rest)| *rest == ending && *number <= most)
        .map(|(number, _)| number)
        .max()
        .unwrap_or(0)
}

impl CatalogLog {
    /// Opens the log of a warehouse. This changes nothing, and creates no folder.
    pub fn open(warehouse: &Warehouse) -> Result<Self> {
        let log = Self::at(warehouse);
        let mut drafts = Vec::new();
        if log.receipts.last()?.is_none() {
            drafts.extend(
                warehouse
                    .stores
                    .list(&warehouse.path("tables"))?
                    .into_iter()
                    .chain(warehouse.stores.list(&warehouse.path("cubes"))?),
            );
        }
        let files = warehouse.stores.list(&log.folder)?;
        log.latest.lock().catalog = log.last_checkpoint(&files, u64::MAX)?.into();
        let reached = log.current()?.version;
        if reached < last(&files, COMMIT, u64::MAX) {
            // Going on would write that number again, under commits that were made for another.
            bail!(Storage, "the catalog is damaged: {} is missing", log.path(reached + 1, COMMIT).display());
        }
        log.require_whole(drafts.iter().filter_map(|draft| Some(numbered(&draft.path)?.0)).max())?;
        Ok(log)
    }

    /// Fails unless this is the warehouse's own catalog, with all its commits. `latest_base` is the greatest version
    /// that one of its drafts, listed beforehand, was written for.
    pub fn require_whole(&self, latest_base: Option<u64>) -> Result<()> {
        let receipt = self.receipts.last()?;
        let version = self.current()?.version;
        self.require_reached(version, receipt.as_ref())?;
        if let Some(receipt) = &receipt
            && let (Some(issued), path) = (&receipt.checksum, self.path(receipt.version, COMMIT))
            && self.warehouse.stores.stated_checksum(&path)?.is_some_and(|stated| stated != *issued)
        {
            return Err(
                receipt.unmet(format_args!("{} is not the commit that was made here", path.display()))
            );
        } else if latest_base.is_some_and(|base| base > version || version == 0 && receipt.is_none()) {
            bail!(
                Storage,
                "the catalog is damaged: {} is missing, and tables or cubes have files that it may name. Restore {}",
                self.path(version + 1, COMMIT).display(),
                self.folder.display()
            );
        }
        Ok(())
    }

    fn require_reached(&self, version: u64, receipt: Option<&Receipt>) -> Result<()> {
        match receipt.filter(|receipt| receipt.version > version) {
            Some(receipt) => {
                Err(receipt.unmet(format_args!("{} is missing", self.path(version + 1, COMMIT).display())))
            }
            None => Ok(()),
        }
    }

    /// Prepares the warehouse before an engine writes: issues a first receipt if there is none, and fills the reserve.
    /// A receipt for no commit tells the files of a first write from those of a lost catalog.
    pub fn vouch(&self) -> Result<()> {
        if self.receipts.last()?.is_none() {
            self.receipts.issue(self.current()?.version, None)?;
            self.receipts.sync()?;
        }
        self.reserve.fill();
        Ok(())
    }

    /// Returns the log's commits and checkpoints, each with whether it is needed because no other can stand in for it.
    pub fn files(&self) -> Result<Vec<(PathBuf, bool)>> {
        let files = self.warehouse.stores.list(&self.folder)?;
        let floor = self.floor()?;
        let checked = files.iter().filter_map(|file| {
            let is_needed = match numbered(&file.path)? {
                (number, COMMIT) => number > floor,
                (number, CHECKPOINT) => number == floor,
                _ => return None,
            };
            Some((file.path.clone(), is_needed))
        });
        Ok(checked.collect())
    }

    fn at(warehouse: &Warehouse) -> Self {
        Self {
            warehouse: warehouse.clone(),
            folder: warehouse.path("catalog"),
            floors: warehouse.path("catalog/floor"),
            receipts: Receipts::of(warehouse),
            reserve: Reserve::of(warehouse),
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
        Ok(last(&self.warehouse.stores.list(&self.floors)?, "", u64::MAX))
    }

    /// Reads the checkpoint of that version. Returns the empty catalog if there is no such checkpoint.
    fn checkpoint(&self, version: u64) -> Result<Catalog> {
        let mut catalog = Catalog::default();
        let path = self.path(version, CHECKPOINT);
        if let Some(commit) = self.warehouse.stores.read_json(&path)? {
            apply(&mut catalog, commit, version, &path)?;
        }
        Ok(catalog)
    }

    /// Returns the last readable checkpoint up to `most`. An earlier checkpoint and the commits after it stand in for
    /// one that is damaged.
    fn last_checkpoint(&self, files: &[Found], most: u64) -> Result<Catalog> {
        let version = last(files, CHECKPOINT, most);
        match self.checkpoint(version) {
            Err(error) if !is_outage(&error) && version > self.floor()? => {
                tracing::warn!("{}", for_client(&error));
                self.last_checkpoint(files, version - 1)
            }
            read => read,
        }
    }

    /// Applies the commits that follow `catalog`, up to `most`. `hear` gets the changes of each before they apply.
    fn replay(&self, catalog: &mut Catalog, most: u64, mut hear: impl FnMut(&[Change])) -> Result<()> {
        while catalog.version < most {
            let version = catalog.version + 1;
            let path = self.path(catalog.version + 1, COMMIT);
            let Some(commit) = self.warehouse.stores.read_json::<Commit>(&path)? else { break };
            hear(&commit.changes);
            apply(catalog, commit, version, &path)?;
        }
        Ok(())
    }

    /// Returns the catalog with everything that any engine has committed.
    pub fn current(&self) -> Result<Arc<Catalog>> {
        let began = Instant::now();
        let mut catalog = Catalog::clone(&self.latest.lock().catalog);
        // S3 charges for each request, so there only a starting engine and the clean-up read the receipts.
        let receipt = if store::is_on_s3(&self.folder) { None } else { self.receipts.last()? };
        loop {
            let from = catalog.version;
            let replayed = match self.replay(&mut catalog, u64::MAX, |_| ()) {
                Err(error) if is_outage(&error) => return Err(error),
                replayed => replayed,
            };
            let floor = self.floor()?;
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
        self.require_reached(catalog.version, receipt.as_ref())?;
        let mut latest = self.latest.lock();
        if catalog.version > latest.catalog.version {
            latest.catalog = catalog.into();
        }
        latest.looked = latest.looked.max(Some(began));
        Ok(latest.catalog.clone())
    }

    /// Like [`Self::current`], but on S3 the catalog may lack what other engines have committed within `age`.
    pub fn recent(&self, age: Duration) -> Result<Arc<Catalog>> {
        if store::is_on_s3(&self.folder) {
            let Latest { catalog, looked, own } = &*self.latest.lock();
            if looked.is_some_and(|looked| looked.elapsed() < age) && catalog.version >= *own {
                return Ok(catalog.clone());
            }
        }
        self.current()
    }

    /// Returns the pause between two polls of the catalog: `on_disk` for a folder, and at least `POLL_INTERVAL` on S3.
    pub fn pace(&self, on_disk: Duration) -> Duration {
        if store::is_on_s3(&self.folder) { on_disk.max(POLL_INTERVAL) } else { on_disk }
    }

    /// Returns a catalog that is recent enough for background tasks that poll.
    pub fn polled(&self) -> Result<Arc<Catalog>> {
        self.recent(POLL_INTERVAL)
    }

    /// Commits what `decide` makes of the current catalog, asking it again after each lost race.
    /// `drafts` hold the files that the changes name, and are removed if nothing is committed.
    pub fn commit(
        &self,
        drafts: impl IntoIterator<Item = Draft>,
        mut decide: impl FnMut(&Catalog) -> Result<Vec<Change>>,
    ) -> Result<()> {
        let drafts = Vec::from_iter(drafts);
        for _ in 0..COMMIT_ATTEMPTS {
            let catalog = self.current()?;
            let changes = decide(&catalog)?;
            if changes.is_empty() {
                return Ok(());
            } else if drafts.iter().any(|draft| draft.base < catalog.swept) {
                return Err(wrap(outlived_grace()));
            }
            let commit = Commit { changes, link: Some(self.link_after(&catalog)?) };
            // One commit that cannot be read would stop every engine for good.
            let text =
                serde_json::to_string(&commit).and_then(|it| serde_json::from_str::<Commit>(&it).map(|_| it));
            let text =
                text.map_err(|cause| failure!(Invalid, "the catalog cannot store this change: {cause}"))?;
            drafts.iter().try_for_each(Draft::sync)?;
            let version = catalog.version + 1;
            self.note_attempt(version);
            let outcome = match commit.create(&self.warehouse.stores, &self.path(version, COMMIT)) {
                Ok(false) => continue,
                Ok(true) => self.confirm(version, &digest(text)),
                Err(error) if is_outage(&error) => Err(error),
                Err(_) if self.reserve.yield_to(&commit.changes) => continue,
                Err(error) => return Err(error),
            };
            drafts.into_iter().for_each(Draft::keep);
            return outcome.map_err(|error| about(UNCERTAIN, error));
        }
        bail!(Conflict, "the catalog is changing too fast: {COMMIT_ATTEMPTS} other commits came first")
    }

    fn link_after(&self, catalog: &Catalog) -> Result<Link> {
        let warehouse = catalog.link.map_or_else(|| self.warehouse.id(), |last| Ok(last.warehouse))?;
        Ok(Link { id: CommitId::random(), parent: catalog.link.map(|last| last.id), warehouse })
    }

    /// Says why the catalog may not name all the files that are here, if it was made in another warehouse.
    pub fn foreignness(&self) -> Result<Option<String>> {
        let (link, here) = (self.current()?.link, self.warehouse.id()?);
        let there = link.map(|link| link.warehouse).filter(|there| *there != here);
        Ok(there.map(|there| format!("it was made in the warehouse {there}, but warehouse.json says {here}")))
    }

    fn note_attempt(&self, version: u64) {
        let own = &mut self.latest.lock().own;
        *own = version.max(*own);
    }

    fn confirm(&self, version: u64, checksum: &str) -> Result<()> {
        self.warehouse.stores.sync_folder(&self.folder)?;
        // Either the number had been cleared away, or the commit has been since. Trying again could apply it twice.
        if self.floor()? >= version {
            bail!(Unavailable, "this engine stood still for longer than cleanup.grace while it committed");
        }
        if let Err(error) = self.receipts.issue(version, Some(checksum)) {
            tracing::warn!("cannot write the receipt of a commit: {}", for_client(&error));
        }
        if version.is_multiple_of(CHECKPOINT_INTERVAL)
            && let Err(error) = self.current().and_then(|catalog| self.write_checkpoint(&catalog))
        {
            tracing::warn!("cannot write a checkpoint of the catalog: {error}");
        }
        Ok(())
    }

    fn write_checkpoint(&self, catalog: &Catalog) -> Result<()> {
        Commit { changes: catalog.as_changes(), link: catalog.link }
            .create(&self.warehouse.stores, &self.path(catalog.version, CHECKPOINT))?;
        self.warehouse.stores.sync_folder(&self.folder)
    }

    fn publish_floor(&self, version: u64) -> Result<()> {
        let path = self.floors.join(version.to_string());
        self.warehouse.stores.of(&path).overwrite(&path, Default::default())?;
        self.warehouse
            .stores
            .sync_folder(&self.floors)
            .and_then(|()| self.warehouse.stores.sync_folder(&self.folder))
    }

    /// Returns the version that was current `age` ago, or a lower one.
    pub fn version_before(&self, age: Duration) -> Result<u64> {
        let floor = self.floor()?;
        let current = self.current()?.version;
        let mut files = self.warehouse.stores.list(&self.folder)?;
        files.retain(|file| file.is_older_than(age));
        Ok(last(&files, COMMIT, current).max(floor))
    }

    /// Tells `hear` all that the catalog has held since `version`, as the changes that made it.
    pub fn recount_since(&self, version: u64, mut hear: impl FnMut(&[Change])) -> Result<()> {
        let mut catalog = self.last_checkpoint(&self.warehouse.stores.list(&self.folder)?, version)?;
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
    pub fn raise_floor(&self, version: u64, grace: Duration) -> Result<Vec<Found>> {
        let files = Vec::from_iter(
            self.warehouse
                .stores
                .list(&self.folder)?
                .into_iter()
                .chain(self.warehouse.stores.list(&self.floors)?),
        );
        let mut floor = self.floor()?;
        if last(&files, CHECKPOINT, version) > floor {
            // The checkpoint is read first, since the commits that could stand in for it are about to go.
            let readable = self.last_checkpoint(&files, version)?.version;
            if readable > floor {
                self.publish_floor(readable)?;
                floor = readable;
            }
        }
        let is_spare = |file: &Found| match numbered(&file.path) {
            Some((number, ending)) => number < floor || number == floor && ending == COMMIT,
            // A file without a number is left by a writer that died before it could rename it.
            None => !file.is_folder && file.is_older_than(grace),
        };
        let receipts = self.receipts.before(self.receipts.last()?.map_or(0, |receipt| receipt.version))?;
        Ok(files
            .into_iter()
            .filter(is_spare)
            .chain(receipts.into_iter().filter(|it| it.is_older_than(grace)))
            .collect())
    }
}

fn apply(catalog: &mut Catalog, commit: Commit, version: u64, path: &Path) -> Result<()> {
    if catalog.link.zip(commit.link).is_some_and(|(last, next)| next.parent != Some(last.id)) {
        bail!(
            Storage,
            "the catalog is damaged: {} does not follow from the commit before it",
            path.display()
        );
    }
    (catalog.version, catalog.link) = (version, commit.link);
    let applied = commit.changes.into_iter().try_for_each(|change| catalog.apply(change));
    applied.map_err(|error| about(&format!("{} is damaged", path.display()), error))
}
