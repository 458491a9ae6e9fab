//! Files by their paths: on a disk, or on a server, where a path is an address such as `s3://bucket/key`.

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

/// What errors say of a user's file, and of one in the warehouse, when a statement may do better on another try.
pub const CHANGED: &str = "changed while it was being read";
pub const DAMAGED: &str = "is damaged";

/// A file or a folder.
pub struct Found {
    pub path: PathBuf,
    pub size: u64,
    /// None if it went while it was listed.
    pub modified: Option<SystemTime>,
    pub is_folder: bool,
}

/// What a warehouse needs of the place that it is in. A file or folder that is missing is no error.
pub trait Store: Send + Sync {
    fn read(&self, path: &Path) -> Result<Option<Bytes>>;

    /// Whole or not at all, and false if it exists. After an error on a server, the file may still come to be.
    fn create(&self, path: &Path, content: Bytes) -> Result<bool>;

    /// A reader finds either the old content or the new.
    fn replace(&self, path: &Path, content: Bytes) -> Result<()>;

    /// For a file that can be lost. It is not synced, and keeps what lies beyond the new content.
    fn overwrite(&self, path: &Path, content: Bytes) -> Result<()>;

    /// For a file that can be lost. It gets a new time even if nothing is added.
    fn append(&self, path: &Path, content: &[u8]) -> Result<()>;

    /// Where a large new file is written, until [`Store::finish`].
    fn begin(&self, path: &Path) -> Result<File>;

    /// Makes it last, and returns its size.
    fn finish(&self, path: &Path, written: &File) -> Result<u64>;

    /// For a file that never changes.
    fn open(&self, path: &Path, size: u64) -> Result<Opened>;

    fn find(&self, path: &Path) -> Result<Option<Found>>;

    /// Of a file that never changes. The answer may be remembered until [`Store::forget`].
    fn size(&self, path: &Path) -> Result<Option<u64>> {
        Ok(self.find(path)?.map(|found| found.size))
    }

    fn forget(&self, _: &Path) {}

    /// Drops what `open` keeps of a file with that size, and tells whether it keeps anything.
    fn drop_copy(&self, _: &Path, _: u64) -> bool {
        false
    }

    fn list(&self, folder: &Path) -> Result<Vec<Found>>;

    /// All that is below it, with each folder after its contents.
    fn walk(&self, folder: &Path) -> Result<Vec<Found>>;

    /// A file, or an empty folder.
    fn remove(&self, path: &Path) -> Result<()>;

    fn create_folder(&self, _: &Path) -> Result<()> {
        Ok(())
    }

    /// Makes the names in it survive a power cut.
    fn sync_folder(&self, _: &Path) -> Result<()> {
        Ok(())
    }
}

impl Found {
    /// False also if that cannot be told.
    pub fn is_older_than(&self, age: Duration) -> bool {
        self.modified.is_some_and(|time| time.elapsed().is_ok_and(|since| since > age))
    }

    pub fn is_json(&self) -> bool {
        self.path.extension().is_some_and(|ending| ending == "json")
    }
}
