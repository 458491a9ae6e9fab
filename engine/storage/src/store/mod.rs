//! Reads and writes files by their paths: on a disk, or on a server, where a path is an address like `s3://bucket/key`.

mod address;
mod cache;
mod checked;
mod checksums;
mod clients;
mod disk;
mod opened;
mod s3;
mod s3_client;
mod stamp;
mod stores;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use cubegate_base::error::Result;

pub use address::{is_on_s3, object_path, server_of};
pub use checked::{Expected, checked_address, read_object};
pub use checksums::{Checksums, Seal, add_checksums};
pub use clients::{ObjectStores, object_store};
pub use opened::Opened;
pub use s3::list_objects;
pub use s3_client::configure_s3;
pub use stamp::Stamp;
pub use stores::Stores;

/// The words by which errors show that a statement may do better on another try. `CHANGED` is said of a user's file,
/// and `DAMAGED` of a file in the warehouse.
pub const CHANGED: &str = "changed while it was being read";
pub const DAMAGED: &str = "is damaged";

/// A file or a folder.
pub struct Found {
    pub path: PathBuf,
    pub size: u64,
    /// The time of the last change. It is `None` for an entry that vanished while it was listed, or a folder on S3.
    pub modified: Option<SystemTime>,
    pub is_folder: bool,
}

/// The file operations that a warehouse needs of the place that it is in. A missing file or folder is no error for
/// `read`, `find`, `size`, `list` and `walk`.
pub trait Store: Send + Sync {
    fn read(&self, path: &Path) -> Result<Option<Bytes>>;

    /// Creates the file whole or not at all, and returns false if it exists. After an error on a server, the file may
    /// still come to be.
    fn create(&self, path: &Path, content: Bytes) -> Result<bool>;

    /// Replaces the file atomically: a reader finds either the old content or the new.
    fn replace(&self, path: &Path, content: Bytes) -> Result<()>;

    /// Writes a file that may be lost. The file is not synced, and may keep what lies beyond the new content.
    fn overwrite(&self, path: &Path, content: Bytes) -> Result<()>;

    /// Appends to a file that may be lost. The file gets a new modification time even if nothing is added.
    fn append(&self, path: &Path, content: &[u8]) -> Result<()>;

    /// Returns the local file to which a large new file is written, until [`Store::finish`].
    fn begin(&self, path: &Path) -> Result<File>;

    /// Makes a file from [`Store::begin`] durable, and returns its size.
    fn finish(&self, path: &Path, written: &File) -> Result<u64>;

    /// Opens a file that never changes.
    fn open(&self, path: &Path, size: u64) -> Result<Opened>;

    fn find(&self, path: &Path) -> Result<Option<Found>>;

    /// Returns the size of a file that never changes. The answer may be remembered until [`Store::forget`].
    fn size(&self, path: &Path) -> Result<Option<u64>> {
        Ok(self.find(path)?.map(|found| found.size))
    }

    fn forget(&self, _: &Path) {}

    /// Drops the copy that `open` has cached of a file with that size. Returns whether this store caches copies at all.
    fn drop_copy(&self, _: &Path, _: u64) -> bool {
        false
    }

    fn list(&self, folder: &Path) -> Result<Vec<Found>>;

    /// Lists all that is below the folder, with each folder after its contents.
    fn walk(&self, folder: &Path) -> Result<Vec<Found>>;

    /// Removes a file, or an empty folder.
    fn remove(&self, path: &Path) -> Result<()>;

    fn create_folder(&self, _: &Path) -> Result<()> {
        Ok(())
    }

    /// Makes the names in the folder survive a power cut.
    fn sync_folder(&self, _: &Path) -> Result<()> {
        Ok(())
    }
}

impl Found {
    /// Whether the last change is longer ago than `age`. The answer is false if that cannot be told.
    pub fn is_older_than(&self, age: Duration) -> bool {
        self.modified.is_some_and(|time| time.elapsed().is_ok_and(|since| since > age))
    }

    pub fn is_json(&self) -> bool {
        self.path.extension().is_some_and(|ending| ending == "json")
    }
}
