//! Writes sorted rows as plain Parquet with a page for each block, and their inverted indexes beside that.

use cubegate_base::error::Result;
use cubegate_storage::warehouse::{DataFile, FileWriter, ParquetFile, Warehouse};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::BatchCoalescer;
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use parquet::basic::{Compression, Encoding};
use parquet::file::properties::WriterPropertiesBuilder;
use parquet::schema::types::ColumnPath;

use crate::inverted::Indexer;
use crate::skipping::suits_bloom_filter;
use crate::{BLOCK_ROWS, inverted};

const ROW_GROUP_ROWS: usize = 32 * BLOCK_ROWS;
/// Parquet's dictionaries are kept small, since reading one block means reading its row group's dictionary too.
const DICTIONARY_BYTES: usize = 64 << 10;
/// A file of up to this many blocks gets no index, since reading them takes no longer than reading an index.
const MOST_UNINDEXED_BLOCKS: u32 = 4;

pub struct CuboidFile {
    warehouse: Warehouse,
    path: String,
    schema: SchemaRef,
    /// How many of the columns, from the first, are dimensions.
    dimensions: usize,
    blocks: BatchCoalescer,
    written_blocks: u32,
    /// The indexer of each column that may still get an index, with the column's position.
    indexers: Vec<(usize, Indexer)>,
    /// The file is created only when the first block is there, since that block decides how it is encoded.
    file: Option<ParquetFile>,
}

impl CuboidFile {
    pub fn create(warehouse: &Warehouse, path: String, schema: SchemaRef, dimensions: usize) -> Result<Self> {
        // Finding distinct floats would merge 0 and -0.
        let indexed =
            schema.fields()[..dimensions].iter().enumerate().filter(|(_, it)| !it.data_type().is_floating());
        Ok(Self {
            indexers: indexed
                .map(|(place, field)| Ok((place, Indexer::new(field)?)))
                .collect::<Result<_>>()?,
            blocks: BatchCoalescer::new(schema.clone(), BLOCK_ROWS),
            warehouse: warehouse.clone(),
            written_blocks: 0,
            file: None,
            path,
            schema,
            dimensions,
        })
    }

    fn properties(&self) -> WriterPropertiesBuilder {
        let mut properties = ParquetFile::properties()
            .set_max_row_group_row_count(Some(ROW_GROUP_ROWS))
            .set_data_page_row_count_limit(BLOCK_ROWS)
            .set_dictionary_page_size_limit(DICTIONARY_BYTES);
        for (place, field) in self.schema.fields().iter().enumerate() {
            let column = || ColumnPath::from(field.name().as_str());
            // Neither the pages' bounds nor an inverted index will find one of many values that are in no order.
            let is_scattered =
                self.indexers.iter().any(|(own, it)| *own == place && it.count() > BLOCK_ROWS / 4 * 3);
            if is_scattered && place > 0 && suits_bloom_filter(field.data_type()) {
                properties = properties
                    .set_column_bloom_filter_max_ndv(column(), ROW_GROUP_ROWS as u64)
                    .set_column_bloom_filter_fpp(column(), 0.01);
            }
            if is_scattered || place >= self.dimensions {
                properties = properties.set_column_dictionary_enabled(column(), false);
                if matches!(field.data_type(), DataType::Int32 | DataType::Int64) {
                    properties = properties
                        .set_column_encoding(column(), Encoding::DELTA_BINARY_PACKED)
                        .set_column_compression(column(), Compression::UNCOMPRESSED);
                }
            }
        }
        properties
    }

    fn take_file(&mut self) -> Result<ParquetFile> {
        self.file.take().map_or_else(
            || ParquetFile::with(self.properties(), &self.warehouse, self.path.clone(), self.schema.clone()),
            Ok,
        )
    }

    fn write_full_blocks(&mut self) -> Result<()> {
        while let Some(block) = self.blocks.next_completed_batch() {
            for (place, indexer) in &mut self.indexers {
                indexer.add(self.written_blocks, block.column(*place))?;
            }
            let file = self.take_file()?;
            self.file.insert(file).append(&block)?;
            self.indexers.retain(|(_, indexer)| !indexer.has_outgrown_its_use());
            self.written_blocks += 1;
        }
        Ok(())
    }
}

impl FileWriter for CuboidFile {
    fn append(&mut self, batch: &RecordBatch) -> Result<()> {
        self.blocks.push_batch(batch.clone())?;
        self.write_full_blocks()
    }

    fn finish(mut self) -> Result<DataFile> {
        self.blocks.finish_buffered_batch()?;
        self.write_full_blocks()?;
        let mut written = self.take_file()?.finish()?;
        if self.written_blocks > MOST_UNINDEXED_BLOCKS && !self.indexers.is_empty() {
            let row = inverted::as_row(self.indexers.into_iter().map(|(_, indexer)| indexer).collect())?;
            let path = format!("{}.index", self.path.trim_end_matches(".parquet"));
            let mut index = ParquetFile::create(&self.warehouse, path, row.schema())?;
            index.append(&row)?;
            written.index = Some(index.finish()?.into());
        }
        Ok(written)
    }
}
