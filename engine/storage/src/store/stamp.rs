//! Tells one version of a user's file from the next, by a stamp of its size, change time and identity.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use object_store::ObjectMeta;
use sha2::{Digest, Sha256};

use super::CHANGED;

#[derive(Clone, Copy, PartialEq)]
pub struct Stamp {
    pub size: u64,
    /// The time of the last change, in nanoseconds. On a disk it is the inode's change time, which cannot be set back.
    pub changed: i64,
    /// The inode's number on a disk. On a server it is a digest of the ETag, or 0 if there is none.
    pub inode: u64,
}

pub fn changed(path: &Path) -> io::Error {
    io::Error::other(format!("{} {CHANGED}; try again", path.display()))
}

fn digest(e_tag: &str) -> u64 {
    let digest = Sha256::digest(e_tag);
    u64::from_le_bytes(std::array::from_fn(|index| digest[index]))
}

impl Stamp {
    pub fn of_file(found: &Metadata) -> Self {
        let changed = found.ctime().saturating_mul(1_000_000_000).saturating_add(found.ctime_nsec());
        Self { size: found.len(), changed, inode: found.ino() }
    }

    pub fn of_object(found: &ObjectMeta) -> Self {
        let changed = found.last_modified.timestamp_nanos_opt().unwrap_or_default();
        Self { size: found.size, changed, inode: found.e_tag.as_deref().map_or(0, digest) }
    }

    /// Whether the object has this stamp's ETag, or either has none. A listing may give an ETag without its quotes.
    pub fn fits(self, found: &ObjectMeta) -> bool {
        let is_own = |e_tag: &str| [e_tag, e_tag.trim_matches('"')].map(digest).contains(&self.inode);
        self.inode == 0 || found.e_tag.as_deref().is_none_or(is_own)
    }

    pub fn open(self, path: &Path) -> io::Result<File> {
        File::open(path)
            .map_err(|cause| if cause.kind() == io::ErrorKind::NotFound { changed(path) } else { cause })
    }

    /// Fails unless the open file has this stamp. It is called after reading, so it also notices a write meanwhile.
    pub fn require_of(self, path: &Path, file: &File) -> io::Result<()> {
        if self == Self::of_file(&file.metadata()?) { Ok(()) } else { Err(changed(path)) }
    }
}
