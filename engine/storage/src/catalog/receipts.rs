//! Keeps a receipt, which proves the last commit, apart from the catalog. This is a stored format.
//!
//! A catalog that has lost its last commits, or all of them, looks like an earlier one. Going on from it would drop
//! rows that were acknowledged, and the clean-up would then delete their files.

use std::path::{Path, PathBuf};

use cubegate_base::error::{Result, failure};

use crate::store::{self, Found, Stores};
use crate::warehouse::{Warehouse, numbered};

/// An empty file whose name has the commit's number, and its checksum if that was at hand.
pub struct Receipt {
    pub version: u64,
    pub checksum: Option<String>,
    path: PathBuf,
}

pub struct Receipts {
    stores: Stores,
    folder: PathBuf,
}

impl Receipt {
    pub fn unmet(&self, lack: impl std::fmt::Display) -> datafusion::error::DataFusionError {
        failure!(
            Storage,
            "the catalog is damaged: {lack}. Restore it; or, to go on without what it lacks, remove {}",
            self.path.with_file_name("").display()
        )
    }
}

impl Receipts {
    pub fn of(warehouse: &Warehouse) -> Self {
        Self { stores: warehouse.stores.clone(), folder: warehouse.path("committed") }
    }

    pub fn last(&self) -> Result<Option<Receipt>> {
        let receipt = |Found { path, .. }| {
            let (version, rest) = numbered(&path)?;
            Some(Receipt { version, checksum: rest.strip_prefix('-').map(str::to_owned), path })
        };
        Ok(self.stores.list(&self.folder)?.into_iter().filter_map(receipt).max_by_key(|it| it.version))
    }

    /// Writes the receipt of a commit that is synced, and removes earlier receipts. On S3 those are left to the
    /// clean-up, so that nobody waits.
    pub fn issue(&self, version: u64, checksum: Option<&str>) -> Result<()> {
        let path = self.folder.join(checksum.map_or(version.to_string(), |it| format!("{version}-{it}")));
        self.stores.of(&path).overwrite(&path, Default::default())?;
        if !store::is_on_s3(&path) {
            self.before(version)?.iter().for_each(|earlier| _ = self.stores.remove(&earlier.path));
        }
        Ok(())
    }

    pub fn before(&self, version: u64) -> Result<Vec<Found>> {
        let is_earlier = |path: &Path| numbered(path).is_some_and(|(number, _)| number < version);
        Ok(self.stores.list(&self.folder)?.into_iter().filter(|it| is_earlier(&it.path)).collect())
    }

    pub fn sync(&self) -> Result<()> {
        self.stores.sync_folder(&self.folder)
    }
}
