//! Chooses the store of a path.

use std::path::Path;
use std::sync::Arc;

use cubegate_base::error::{Result, failure, on_file};

use super::address::is_on_s3;
use super::disk::Disk;
use super::s3::S3;
use super::{Found, Store};

/// The stores that a warehouse and its tiers are in. A test can pass its own.
#[derive(Clone)]
pub struct Stores {
    pub disk: Arc<dyn Store>,
    pub s3: Arc<dyn Store>,
}

impl Default for Stores {
    fn default() -> Self {
        Self { disk: Arc::new(Disk), s3: Arc::new(S3) }
    }
}

impl std::fmt::Debug for Stores {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("Stores")
    }
}

impl Stores {
    pub fn of(&self, path: &Path) -> &dyn Store {
        if is_on_s3(path) { &*self.s3 } else { &*self.disk }
    }

    pub fn list(&self, folder: &Path) -> Result<Vec<Found>> {
        self.of(folder).list(folder)
    }

    pub fn remove(&self, path: &Path) -> Result<()> {
        self.of(path).remove(path)
    }

    pub fn sync_folder(&self, folder: &Path) -> Result<()> {
        self.of(folder).sync_folder(folder)
    }

    /// Copies a file, and returns the copy's size.
    pub fn copy(&self, from: &Path, to: &Path) -> Result<u64> {
        let size = self.of(from).size(from)?;
        let size = size.ok_or_else(|| failure!(Storage, "cannot copy {}: it is missing", from.display()))?;
        let mut reader = self.of(from).open(from, size)?.reader(0, 1 << 20);
        let mut file = self.of(to).begin(to)?;
        std::io::copy(&mut reader, &mut file).map_err(on_file(&format!("copy {} to", from.display()), to))?;
        self.of(to).finish(to, &file)
    }
}
