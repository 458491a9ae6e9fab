//! Caches files' footers, their decoded blocks, and samples of their columns. All are kept by a file's version, so
//! nothing goes stale.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use cubegate_base::cache::{Weighed, WeighedCache, weighed_cache};
use cubegate_base::error::{Result, failure};
use cubegate_base::memory::Elastic;
use datafusion::arrow::array::ArrayRef;
use datafusion::catalog::Session;

use crate::block::Block;
use crate::file::OpenFile;

/// A file's path, with its size, change time and inode.
type FileKey = (PathBuf, u64, i64, u64);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct BlockKey {
    /// The number of the [`OpenFile`].
    pub file: u64,
    /// The column's position in the file.
    pub column: u32,
    pub block: u32,
    /// A hash of the type and the conversion that the values have been given.
    pub form: u64,
}

#[derive(Clone)]
pub struct CachedBlock {
    pub block: Arc<Block>,
    pub bytes: usize,
}

impl Weighed for CachedBlock {
    fn bytes(&self) -> usize {
        self.bytes + size_of::<Block>()
    }
}

/// Some of a column's values.
pub struct Sample {
    pub values: ArrayRef,
    /// An estimate for all the rows that were sampled from.
    pub distinct: f64,
}

impl Weighed for Sample {
    fn bytes(&self) -> usize {
        self.values.get_array_memory_size()
    }
}

pub struct ScanCache {
    files: WeighedCache<FileKey, Arc<OpenFile>>,
    pub(crate) blocks: WeighedCache<BlockKey, CachedBlock>,
    /// The key is a hash of the column and of the blocks that the sample stands for.
    pub(crate) samples: WeighedCache<u64, Arc<Sample>>,
    /// The room for blocks, which can be read without the cache's lock.
    room: AtomicUsize,
    /// Whether the blocks of tables are cached, and not only those of segments.
    pub(crate) keeps_tables: bool,
}

impl std::fmt::Debug for ScanCache {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("ScanCache")
    }
}

impl ScanCache {
    /// `memory` is `engine.memory`. The memory pool decides the room for blocks.
    pub fn new(memory: usize, keeps_tables: bool) -> Self {
        Self {
            files: weighed_cache(memory / 16),
            blocks: weighed_cache(memory / 16),
            samples: weighed_cache(memory / 64),
            room: (memory / 16).into(),
            keeps_tables,
        }
    }

    /// Returns the cache that the engine has put into the session's settings.
    pub fn of(session: &dyn Session) -> Result<Arc<Self>> {
        session
            .config()
            .get_extension()
            .ok_or_else(|| failure!(Internal, "the session has no cache for scans"))
    }

    pub fn file(&self, version: &FileKey) -> Option<Arc<OpenFile>> {
        self.files.get(version)
    }

    pub fn keep_file(&self, version: FileKey, file: Arc<OpenFile>) {
        self.files.insert(version, file);
    }

    /// Whether to cache the blocks that a scan of so many bytes decodes. One that could not fit only fills free room,
    /// since it would push the hot blocks out and still find none of its own when it is run again.
    pub(crate) fn admits(&self, scan_bytes: usize) -> bool {
        let room = self.room.load(Ordering::Relaxed);
        scan_bytes < room / 2 || self.bytes() < room / 8 * 7
    }
}

impl Elastic for ScanCache {
    fn bytes(&self) -> usize {
        self.blocks.weight() as usize
    }

    fn fit_into(&self, room: usize) {
        if self.room.swap(room, Ordering::Relaxed) != room {
            self.blocks.set_capacity(room as u64);
        }
    }
}
