//! Keeps a file that holds disk space for the commits which free some. Without it a full disk could never be emptied.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;

use super::snapshot::Change;
use crate::warehouse::Warehouse;

const BYTES: u64 = 1 << 20;
/// The bytes that are given up at a time, which as a rule are enough for a commit and its receipt.
const STEP: u64 = 16 << 10;

/// The path of the reserve file. A warehouse on S3 has none.
pub struct Reserve(Option<PathBuf>);

impl Reserve {
    pub fn of(warehouse: &Warehouse) -> Self {
        Self((!warehouse.is_on_s3()).then(|| warehouse.path("reserve")))
    }

    /// Grows the file to its full size, as far as the disk has room.
    pub fn fill(&self) {
        let Some(path) = &self.0 else { return };
        let missing = BYTES.saturating_sub(fs::metadata(path).map_or(0, |found| found.len()));
        if missing > 0 {
            // A file system that compresses would need no room for zeros.
            let noise = Vec::from_iter(std::iter::repeat_with(|| fastrand::u8(..)).take(missing as usize));
            let _ =
                File::options().create(true).append(true).open(path).and_then(|mut it| it.write_all(&noise));
        }
    }

    /// Gives up some of the reserve if these changes let files go. Returns whether it did.
    pub fn yield_to(&self, changes: &[Change]) -> bool {
        let shrink = |path| {
            let file = File::options().write(true).open(path).ok()?;
            file.set_len(file.metadata().ok()?.len().checked_sub(STEP)?).ok()
        };
        changes.iter().any(frees_files) && self.0.as_ref().and_then(shrink).is_some()
    }
}

fn frees_files(change: &Change) -> bool {
    match change {
        Change::DropTable(_) | Change::DropCube(_) | Change::Sweep(_) => true,
        Change::WriteFiles { removed, added, .. } => !removed.is_empty() && added.is_empty(),
        Change::WriteSegments { removed, added, .. } => !removed.is_empty() && added.segments.is_empty(),
        _ => false,
    }
}
