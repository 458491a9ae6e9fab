//! Keeps the footer and indexes of one Parquet file at hand, and reads the file's blocks.

mod bounds;

use std::sync::atomic::{AtomicU64, Ordering};

use cubegate_base::cache::Weighed;
use cubegate_base::error::Result;
use cubegate_storage::store::Opened;
use cubegate_storage::warehouse::{DataFile, StoredFile, Warehouse};
use datafusion::arrow::array::ArrayRef;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder, RowSelection,
    RowSelectionPolicy,
};
use parquet::file::metadata::PageIndexPolicy;

pub use bounds::PageBounds;

use self::bounds::LazyBounds;
use super::inverted::InvertedIndex;
use super::{BLOCK_ROWS, inverted};

pub struct OpenFile {
    /// A number that no other `OpenFile` of this process has had.
    pub number: u64,
    stored: StoredFile,
    pub size: u64,
    pub rows: usize,
    pub footer: ArrowReaderMetadata,
    /// The first row of each row group, and then the number of rows.
    pub group_starts: Vec<usize>,
    /// The inverted index of each column that has one, by the column's position.
    pub inverted: Vec<Option<InvertedIndex>>,
    pub bounds: Vec<LazyBounds>,
}

impl OpenFile {
    pub fn open(warehouse: &Warehouse, file: &DataFile) -> Result<Self> {
        static OPENED: AtomicU64 = AtomicU64::new(0);
        let stored = warehouse.locate(file);
        let options = ArrowReaderOptions::new().with_page_index_policy(PageIndexPolicy::Optional);
        let footer =
            ArrowReaderMetadata::load(&stored.open()?, options).map_err(|cause| stored.unreadable(cause))?;
        let mut group_starts = vec![0];
        for group in footer.metadata().row_groups() {
            group_starts.push(group_starts[group_starts.len() - 1] + group.num_rows() as usize);
        }
        if group_starts.last() != Some(&(file.rows as usize)) {
            return Err(stored.unreadable("it has other rows than were written"));
        }
        // An index only saves work, so a query does without one that cannot be read.
        let mut indexes = file
            .index
            .iter()
            .flat_map(|index| {
                inverted::read(warehouse, index)
                    .inspect_err(|error| tracing::warn!("{error}"))
                    .unwrap_or_default()
            })
            .collect::<std::collections::HashMap<_, _>>();
        let fields = footer.schema().fields();
        Ok(Self {
            number: OPENED.fetch_add(1, Ordering::Relaxed),
            inverted: fields.iter().map(|field| indexes.remove(field.name())).collect(),
            bounds: fields.iter().map(|_| LazyBounds::new()).collect(),
            size: file.size,
            rows: file.rows as usize,
            stored,
            footer,
            group_starts,
        })
    }

    pub fn blocks(&self) -> u32 {
        self.rows.div_ceil(BLOCK_ROWS) as u32
    }

    pub fn rows_of(&self, block: u32) -> std::ops::Range<usize> {
        block as usize * BLOCK_ROWS..self.rows.min((block as usize + 1) * BLOCK_ROWS)
    }

    /// Opens the file for reading. The handle is not cached, so that a deleted file frees its space.
    pub fn handle(&self) -> Result<Opened> {
        self.stored.open()
    }

    /// Reads one column, and returns an array for each of `blocks`, which must ascend.
    pub fn read(&self, handle: &Opened, column: usize, blocks: &[u32]) -> Result<Vec<ArrayRef>> {
        let (Some(first), Some(last)) = (blocks.first(), blocks.last()) else { return Ok(Vec::new()) };
        let group_of = |row: usize| self.group_starts.partition_point(|start| *start <= row) - 1;
        let groups = group_of(self.rows_of(*first).start)..group_of(self.rows_of(*last).end - 1) + 1;
        let (start, end) = (self.group_starts[groups.start], self.group_starts[groups.end]);
        let ranges =
            blocks.iter().map(|block| self.rows_of(*block)).map(|it| it.start - start..it.end - start);
        let batches = ParquetRecordBatchReaderBuilder::new_with_metadata(handle.clone(), self.footer.clone())
            .with_projection(ProjectionMask::roots(self.footer.parquet_schema(), [column]))
            .with_row_groups(groups.collect())
            .with_row_selection(RowSelection::from_consecutive_ranges(ranges, end - start))
            .with_row_selection_policy(RowSelectionPolicy::Selectors)
            .with_batch_size(BLOCK_ROWS)
            .build()
            .map_err(|cause| self.stored.unreadable(cause))?;
        let arrays = batches.map(|batch| batch.map(|batch| batch.column(0).clone()));
        let arrays = arrays.collect::<Result<Vec<_>, _>>().map_err(|cause| self.stored.unreadable(cause))?;
        match arrays.iter().map(|array| array.len()).eq(blocks.iter().map(|it| self.rows_of(*it).len())) {
            true => Ok(arrays),
            false => Err(self.stored.unreadable("a page has other rows than were written")),
        }
    }
}

impl Weighed for OpenFile {
    /// Counts the footer twice, since the pages' bounds are copied out of it when they are first used.
    fn bytes(&self) -> usize {
        2 * self.footer.metadata().memory_size()
            + self.inverted.iter().flatten().map(Weighed::bytes).sum::<usize>()
    }
}

pub fn blocks_over(rows: std::ops::Range<usize>) -> std::ops::Range<u32> {
    (rows.start / BLOCK_ROWS) as u32..rows.end.div_ceil(BLOCK_ROWS) as u32
}
