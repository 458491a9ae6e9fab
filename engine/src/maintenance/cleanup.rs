//! Removes the files and log entries that no commit or running statement needs.
//!
//! The clean-up first commits the version below which it sweeps. A writer that began before that version can then no
//! longer commit, so a file that is not named by then never will be.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cubegate_base::error::{Result, bail, for_client};
use cubegate_conf::keys;
use cubegate_cubes::journal::Journal;
use cubegate_cubes::segment::{Manifest, read_stored};
use cubegate_storage::catalog::{Built, Change};
use cubegate_storage::ids::JobId;
use cubegate_storage::store::Found;
use cubegate_storage::warehouse::{Warehouse, numbered};

use crate::context::EngineState;
use crate::job::off_the_workers;

/// The files that changes name, as paths from the warehouse's root.
#[derive(Default)]
pub struct Named {
    files: HashSet<String>,
    manifests: HashSet<String>,
}

impl Named {
    pub fn by(changes: &[Change]) -> Self {
        let mut named = Self::default();
        named.add(changes);
        named
    }

    fn add(&mut self, changes: &[Change]) {
        for change in changes {
            match change {
                Change::PutTable(table) => {
                    self.files.extend(table.files().iter().map(|it| it.holder().path.clone()))
                }
                Change::WriteFiles { added, .. } => {
                    self.files.extend(added.iter().map(|it| it.holder().path.clone()))
                }
                Change::PutCube(cube) => self.add_built(&cube.built),
                Change::WriteSegments { added, .. } => self.add_built(added),
                Change::PutDatabase(_)
                | Change::DropDatabase(_)
                | Change::DropTable(_)
                | Change::DropCube(_)
                | Change::PutJob(_)
                | Change::DropJob(_)
                | Change::PutAccess(..)
                | Change::PutConnection(_)
                | Change::DropConnection(_)
                | Change::PutProgress(..)
                | Change::PutSuccession(..)
                | Change::Sweep(_) => {}
            }
        }
    }

    fn add_built(&mut self, Built { segments, survey, dictionaries, next_ids: _ }: &Built) {
        self.manifests.extend(segments.iter().map(|segment| segment.manifest.clone()));
        self.files
            .extend(dictionaries.values().flatten().map(|file| file.path.clone()).chain(survey.clone()));
    }

    /// Returns the named files, with those that the manifests name. Fails if a manifest cannot be read, since it is
    /// then not known what is needed.
    pub fn all_files(mut self, warehouse: &Warehouse) -> Result<HashSet<String>> {
        for path in self.manifests {
            self.files
                .extend(read_stored::<Manifest>(warehouse, &path)?.files().map(|file| file.path.clone()));
            self.files.insert(path);
        }
        Ok(self.files)
    }
}

/// A draft's folder, or a file in it.
struct Drafted {
    /// The catalog's version that the draft was written for.
    base: u64,
    /// The path within its area. Whole paths would not do, since two tiers can be one folder under two names.
    name: PathBuf,
    is_of_table: bool,
    found: Found,
}

fn drafted(warehouse: &Warehouse) -> Result<Vec<Drafted>> {
    let mut all = Vec::new();
    for area in warehouse.areas()? {
        let describe = |found: Found| {
            let name = found.path.strip_prefix(&area).ok()?.to_owned();
            let is_in_place = name.iter().count() == if found.is_folder { 1 } else { 2 };
            let (base, _) = numbered(name.iter().next()?.as_ref()).filter(|_| is_in_place)?;
            Some(Drafted { base, name, is_of_table: area.ends_with("tables"), found })
        };
        match warehouse.stores.of(&area).walk(&area) {
            Ok(found) => all.extend(found.into_iter().filter_map(describe)),
            Err(error) if area.starts_with(warehouse.path("")) => return Err(error),
            Err(error) => tracing::warn!("cannot clean up a tier: {}", for_client(&error)),
        }
    }
    Ok(all)
}

/// Keeps in `drafted` only the files that are not needed, and the folders that have no needed file.
fn retain_spare(drafted: &mut Vec<Drafted>, warehouse: &Warehouse, named: Named) {
    let plain = named.files.clone();
    let needed = match named.all_files(warehouse) {
        // A damaged manifest, or a tier that is gone, must not let tables' files and the log pile up.
        Err(error) => {
            tracing::warn!("cannot clean up the cubes: {}", for_client(&error));
            drafted.retain(|it| it.is_of_table);
            plain
        }
        Ok(needed) => needed,
    };
    let names = needed.iter().filter_map(|path| {
        let (folder, file) = path.rsplit_once('/')?;
        let draft = Path::new(folder.rsplit('/').next()?);
        Some([draft.to_owned(), draft.join(file)])
    });
    let names = HashSet::<_>::from_iter(names.flatten());
    drafted.retain(|it| !names.contains(&it.name));
}

/// Runs the clean-up, and returns how many files it has removed, and their bytes.
pub async fn clean_up(engine: &Arc<EngineState>) -> Result<(u64, u64)> {
    let engine = engine.clone();
    off_the_workers(move || {
        let removed = sweep(&engine);
        engine.log.reserve.fill();
        removed
    })
    .await
}

fn sweep(engine: &EngineState) -> Result<(u64, u64)> {
    let EngineState { warehouse, log, pins, .. } = engine;
    let grace = engine.settings.get(&keys::CLEANUP_GRACE).0;
    let before_grace = log.version_before(grace)?;
    let journals = warehouse.stores.list(&warehouse.path(Journal::FOLDER))?;
    let oldest = pins.oldest(grace)?.map_or(before_grace, |pinned| pinned.min(before_grace));
    let catalog = log.current()?;
    if let Some(reason) = log.foreignness()? {
        bail!(Storage, "nothing is cleaned up, since the catalog may be another's: {reason}");
    }
    let mut doomed = Vec::new();
    let marks = warehouse.stores.list(&warehouse.marks.folder)?;
    let mut spare = drafted(warehouse)?;
    log.require_whole(
        spare.iter().filter(|it| it.found.path.starts_with(warehouse.path(""))).map(|it| it.base).max(),
    )?;
    if !marks.is_empty() {
        let of_files = HashSet::<_>::from_iter(spare.iter().map(|it| warehouse.marks.of(&it.found.path)));
        doomed.extend(marks.into_iter().filter(|mark| !of_files.contains(&mark.path)));
    }
    retain_spare(&mut spare, warehouse, Named::by(&catalog.as_changes()));
    // A commit that names no file still moves an idle warehouse past the version of an abandoned draft.
    if spare.iter().any(|it| it.base <= oldest) {
        if oldest > catalog.swept || oldest == catalog.version {
            log.commit(None, |_| Ok(vec![Change::Sweep(oldest)]))?;
        }
        let mut needed = Named::default();
        log.recount_since(oldest.max(catalog.swept), |changes| needed.add(changes))?;
        retain_spare(&mut spare, warehouse, needed);
        doomed.extend(spare.into_iter().filter(|it| it.base < oldest).map(|it| it.found));
    }
    let is_forgotten = |journal: &Found| {
        journal
            .path
            .file_stem()
            .and_then(|id| id.to_str()?.parse().ok())
            .is_some_and(|id| catalog.job(JobId(id)).is_err())
    };
    doomed.extend(journals.into_iter().filter(is_forgotten));
    doomed.extend(engine.cubes.workload.expired_files()?);
    doomed.extend(log.raise_floor(oldest, grace)?);
    doomed.retain(|found| warehouse.stores.remove(&found.path).is_ok() && !found.is_folder);
    Ok((doomed.len() as u64, doomed.iter().map(|file| file.size).sum()))
}
