//! Caches the footers, indexes and decoded blocks of segments' files. The files never change, so nothing goes stale.

use std::sync::Arc;

use cubegate_base::cache::{WeighedCache, weighed_cache};
use cubegate_base::error::Result;
use cubegate_storage::warehouse::{DataFile, Warehouse};
use datafusion::arrow::array::ArrayRef;

use super::file::OpenFile;

/// Identifies a cached block by the number of its [`OpenFile`], its column's position and the block's number.
pub type BlockKey = (u64, usize, u32);

pub struct ScanCache {
    pub warehouse: Warehouse,
    files: WeighedCache<String, Arc<OpenFile>>,
    pub(super) blocks: WeighedCache<BlockKey, ArrayRef>,
}

impl std::fmt::Debug for ScanCache {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("ScanCache")
    }
}

impl ScanCache {
    /// `memory` is `engine.memory`.
    pub fn new(warehouse: Warehouse, memory: usize) -> Self {
        Self { warehouse, files: weighed_cache(memory / 32), blocks: weighed_cache(memory / 16) }
    }

    pub(super) fn open(&self, file: &DataFile) -> Result<Arc<OpenFile>> {
        self.files.get_or_insert_with(&file.path, || OpenFile::open(&self.warehouse, file).map(Arc::new))
    }
}
