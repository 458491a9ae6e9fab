//! Keeps the footer and indexes of one Parquet file at hand, and cuts its row groups into blocks.

mod bounds;
mod bytes;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use cubegate_base::cache::Weighed;
use cubegate_base::error::Result;
use cubegate_storage::warehouse::{DataFile, Warehouse};
use datafusion::arrow::datatypes::{SchemaRef, TimeUnit};
use datafusion::datasource::file_format::parquet::{Int96Coercer, transform_schema_to_view};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::arrow::parquet_to_arrow_schema;
use parquet::errors::ParquetError;
use parquet::file::metadata::{ColumnChunkMetaData, FileMetaData, PageIndexPolicy, ParquetMetaData};

pub use self::bytes::FileBytes;
pub use bounds::{Bounds, has_unsound_statistics};

use crate::inverted::InvertedIndex;
use crate::{BLOCK_ROWS, inverted};

/// A block of a table's file has at most so many rows, and about so many bytes in all of its columns.
const MOST_BLOCK_ROWS: usize = 32_768;
const MOST_BLOCK_BYTES: usize = 16 << 20;
/// A footer that claims more blocks is damaged, or the file is too large for its blocks to be listed.
const MOST_BLOCKS: usize = 1 << 24;

pub struct OpenFile {
    /// A number that no other `OpenFile` of this process has had.
    pub(crate) number: u64,
    pub(crate) bytes: FileBytes,
    /// Whether the file's version is sure to change with its content, so that its blocks may be cached.
    pub(crate) is_settled: bool,
    /// The columns as the file declares them.
    pub schema: SchemaRef,
    /// Whether the footer's total of rows differs from what its row groups have.
    pub is_miscounted: bool,
    /// The footer, with the types in which the columns are decoded.
    pub(crate) footer: ArrowReaderMetadata,
    pub(crate) block_rows: usize,
    /// The first row of each row group, and then the number of rows.
    pub(crate) group_starts: Vec<usize>,
    /// The first block of each row group, and then the number of blocks.
    group_blocks: Vec<u32>,
    /// The positions among Parquet's leaf columns of each column's own.
    pub(crate) leaves: Vec<Range<usize>>,
    /// The inverted index of each column that has one.
    pub(crate) inverted: Vec<Option<InvertedIndex>>,
    bounds: Vec<OnceLock<Option<Box<Bounds>>>>,
}

fn block_rows_of(footer: &ParquetMetaData) -> usize {
    let row_bytes = footer.row_groups().iter().map(|group| {
        let rows = group.num_rows().max(1);
        let chunks = group.columns().iter().map(|chunk| (chunk.uncompressed_size() / rows).max(8));
        chunks.fold(0, i64::saturating_add) as usize
    });
    let rows = (MOST_BLOCK_BYTES / row_bytes.max().unwrap_or(0).max(1)).clamp(1, MOST_BLOCK_ROWS);
    1 << rows.ilog2()
}

/// Corrects the footer's total of rows, since the library's batches are no larger than it.
fn recounted(footer: &ParquetMetaData, rows: usize) -> ParquetMetaData {
    let about = footer.file_metadata();
    let (writer, notes) = (about.created_by().map(str::to_owned), about.key_value_metadata().cloned());
    let about =
        FileMetaData::new(about.version(), rows as i64, writer, notes, about.schema_descr_ptr(), None);
    ParquetMetaData::new(about, footer.row_groups().to_vec())
}

fn with_types(footer: Arc<ParquetMetaData>) -> Result<(SchemaRef, ArrowReaderMetadata), ParquetError> {
    let about = footer.file_metadata();
    let schema = parquet_to_arrow_schema(about.schema_descr(), about.key_value_metadata())?;
    let schema =
        Int96Coercer::new(about.schema_descr(), &schema, &TimeUnit::Microsecond).coerce().unwrap_or(schema);
    let options = ArrowReaderOptions::new().with_schema(transform_schema_to_view(&schema).into());
    Ok((schema.into(), ArrowReaderMetadata::try_new(footer, options)?))
}

impl OpenFile {
    pub async fn of_table(bytes: FileBytes, is_settled: bool) -> Result<Self> {
        let footer = bytes.footer().await?;
        Ok(Self { is_settled, ..Self::new(bytes, block_rows_of(&footer), footer)? })
    }

    pub fn of_segment(warehouse: &Warehouse, file: &DataFile) -> Result<Self> {
        let bytes = FileBytes::Warehouse(warehouse.locate(file));
        let footer = bytes.local_footer(PageIndexPolicy::Optional)?;
        let mut opened = Self::new(bytes, BLOCK_ROWS, footer)?;
        if opened.rows() != file.rows as usize {
            return Err(opened.bytes.unreadable("it has other rows than were written"));
        }
        // An index only saves work, so a query does without one that cannot be read.
        let indexes = file.index.iter().flat_map(|index| {
            inverted::read(warehouse, index)
                .inspect_err(|error| tracing::warn!("{error}"))
                .unwrap_or_default()
        });
        let mut indexes = indexes.collect::<HashMap<_, _>>();
        opened.inverted = opened.schema.fields().iter().map(|field| indexes.remove(field.name())).collect();
        Ok(opened)
    }

    fn new(bytes: FileBytes, block_rows: usize, mut footer: Arc<ParquetMetaData>) -> Result<Self> {
        static OPENED: AtomicU64 = AtomicU64::new(0);
        let (mut group_starts, mut group_blocks, mut rows, mut blocks) = (vec![0], vec![0], 0, 0);
        for group in footer.row_groups() {
            let own = usize::try_from(group.num_rows()).unwrap_or(0);
            blocks += own.div_ceil(block_rows);
            let is_misplaced = |it: &ColumnChunkMetaData| {
                it.dictionary_page_offset().unwrap_or(it.data_page_offset()) < 0 || it.compressed_size() < 0
            };
            if blocks > MOST_BLOCKS || group.columns().iter().any(is_misplaced) {
                return Err(bytes.unreadable("its footer has a count or a position that cannot be right"));
            }
            rows += own;
            group_starts.push(rows);
            group_blocks.push(blocks as u32);
        }
        let is_miscounted = footer.file_metadata().num_rows() != rows as i64;
        if is_miscounted {
            footer = recounted(&footer, rows).into();
        }
        let (schema, footer) = with_types(footer).map_err(|cause| bytes.unreadable(cause))?;
        let columns = footer.parquet_schema();
        let roots = Vec::from_iter((0..columns.num_columns()).map(|leaf| columns.get_column_root_idx(leaf)));
        let first_leaf = |column: usize| roots.partition_point(|root| *root < column);
        let count = schema.fields().len();
        if count != columns.root_schema().get_fields().len() {
            return Err(bytes.unreadable("it has a group without columns"));
        }
        Ok(Self {
            number: OPENED.fetch_add(1, Ordering::Relaxed),
            leaves: (0..count).map(|column| first_leaf(column)..first_leaf(column + 1)).collect(),
            inverted: Vec::new(),
            bounds: (0..count).map(|_| OnceLock::new()).collect(),
            is_settled: true,
            bytes,
            schema,
            is_miscounted,
            footer,
            block_rows,
            group_starts,
            group_blocks,
        })
    }

    pub fn metadata(&self) -> &Arc<ParquetMetaData> {
        self.footer.metadata()
    }

    pub fn rows(&self) -> usize {
        self.group_starts[self.group_starts.len() - 1]
    }

    pub(crate) fn blocks(&self) -> u32 {
        self.group_blocks[self.group_blocks.len() - 1]
    }

    pub(crate) fn group_of(&self, block: u32) -> usize {
        self.group_blocks.partition_point(|first| *first <= block) - 1
    }

    pub(crate) fn rows_of_group(&self, group: usize) -> Range<usize> {
        self.group_starts[group]..self.group_starts[group + 1]
    }

    pub(crate) fn rows_of(&self, block: u32) -> Range<usize> {
        let group = self.group_of(block);
        let first = self.group_starts[group] + (block - self.group_blocks[group]) as usize * self.block_rows;
        first..self.group_starts[group + 1].min(first + self.block_rows)
    }

    /// Returns the blocks that have any of these rows.
    pub(crate) fn blocks_over(&self, rows: Range<usize>) -> Range<u32> {
        let block_of = |row: usize| {
            let group = self.group_starts.partition_point(|start| *start <= row) - 1;
            self.group_blocks[group] + ((row - self.group_starts[group]) / self.block_rows) as u32
        };
        let end = rows.end.min(self.rows());
        if rows.start < end { block_of(rows.start)..block_of(end - 1) + 1 } else { 0..0 }
    }

    pub(crate) fn chunks(&self, group: usize, column: usize) -> &[ColumnChunkMetaData] {
        self.metadata().row_group(group).columns().get(self.leaves[column].clone()).unwrap_or_default()
    }

    pub(crate) fn bounds(&self, column: usize) -> Option<&Bounds> {
        self.bounds[column].get_or_init(|| Bounds::of(self, column).map(Box::new)).as_deref()
    }
}

impl Weighed for OpenFile {
    /// Counts the footer twice, since bounds are copied out of it when they are first used.
    fn bytes(&self) -> usize {
        2 * self.metadata().memory_size() + self.inverted.iter().flatten().map(Weighed::bytes).sum::<usize>()
    }
}
