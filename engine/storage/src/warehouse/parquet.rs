//! Writes batches of rows to Parquet files in the warehouse, and adds the files' checksums.

use std::fs::File;
use std::path::PathBuf;

use cubegate_base::error::{Result, bail, on_file};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::partition;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::scalar::ScalarValue;
use futures::TryStreamExt;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::{
    DEFAULT_DATA_PAGE_ROW_COUNT_LIMIT, DEFAULT_DICTIONARY_PAGE_SIZE_LIMIT, WriterProperties,
    WriterPropertiesBuilder,
};

use super::Warehouse;
use super::data_file::DataFile;
use crate::store::{self, Stores};

/// A row group is buffered whole, so wide rows close one early.
const LARGEST_ROW_GROUP_BYTES: usize = 64 << 20;

/// The bytes that all columns of a file share for their open dictionaries and pages, which take several times their
/// size in memory. So wide tables get small ones.
const OPEN_PAGES_BYTES: usize = 16 << 20;

const ROW_GROUP_ROWS: usize = 256 << 10;
const MOST_PARTITIONS: usize = 10_000;

pub trait FileWriter {
    fn append(&mut self, batch: &RecordBatch) -> Result<()>;

    /// Completes the file and syncs it.
    fn finish(self) -> Result<DataFile>;
}

/// A file that is being written.
pub struct ParquetFile {
    writer: ArrowWriter<File>,
    relative: String,
    path: PathBuf,
    stores: Stores,
}

impl ParquetFile {
    pub fn properties() -> WriterPropertiesBuilder {
        WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_max_row_group_row_count(Some(ROW_GROUP_ROWS))
            .set_max_row_group_bytes(Some(LARGEST_ROW_GROUP_BYTES))
    }

    /// Creates a file at a path from the warehouse's root.
    pub fn create(warehouse: &Warehouse, relative: String, schema: SchemaRef) -> Result<Self> {
        let column_bytes = OPEN_PAGES_BYTES / schema.fields().len().max(1);
        let properties = Self::properties()
            .set_dictionary_page_size_limit(column_bytes.min(DEFAULT_DICTIONARY_PAGE_SIZE_LIMIT))
            .set_data_page_row_count_limit((column_bytes / 8).clamp(1, DEFAULT_DATA_PAGE_ROW_COUNT_LIMIT));
        Self::with(properties, warehouse, relative, schema)
    }

    pub fn with(
        properties: WriterPropertiesBuilder,
        warehouse: &Warehouse,
        relative: String,
        schema: SchemaRef,
    ) -> Result<Self> {
        let path = warehouse.path(&relative);
        let file = warehouse.stores.of(&path).begin(&path)?;
        let writer =
            ArrowWriter::try_new(file, schema, Some(properties.build())).map_err(on_file("write", &path))?;
        Ok(Self { writer, relative, path, stores: warehouse.stores.clone() })
    }
}

/// Appends a batch and yields, since a sorted input never pauses by itself and the statement must stay cancellable.
pub async fn append_and_yield(file: &mut impl FileWriter, batch: &RecordBatch) -> Result<()> {
    file.append(batch)?;
    tokio::task::yield_now().await;
    Ok(())
}

impl FileWriter for ParquetFile {
    fn append(&mut self, batch: &RecordBatch) -> Result<()> {
        self.writer.write(batch).map_err(on_file("write", &self.path))
    }

    fn finish(self) -> Result<DataFile> {
        let Self { mut writer, relative, path, stores } = self;
        let rows =
            writer.finish().map_err(on_file("write", &path))?.file_metadata().num_rows().cast_unsigned();
        let checksum = store::add_checksums(writer.inner()).map_err(on_file("write", &path))?;
        let size = stores.of(&path).finish(&path, writer.inner())?;
        Ok(DataFile { path: relative, size, rows, checksum: Some(checksum), index: None })
    }
}

pub async fn write_parquet(
    warehouse: &Warehouse,
    relative: String,
    mut batches: SendableRecordBatchStream,
) -> Result<DataFile> {
    let mut file = ParquetFile::create(warehouse, relative, batches.schema())?;
    while let Some(batch) = batches.try_next().await? {
        append_and_yield(&mut file, &batch).await?;
    }
    file.finish()
}

/// Writes a file for each run of rows that are equal in the columns at `keys`, and so none if there are no rows.
/// `stem` is the files' path without its ending.
pub async fn write_split(
    warehouse: &Warehouse,
    stem: &str,
    batches: SendableRecordBatchStream,
    keys: &[usize],
) -> Result<Vec<(Vec<ScalarValue>, DataFile)>> {
    write_split_with(|path, schema| ParquetFile::create(warehouse, path, schema), stem, batches, keys).await
}

pub async fn write_split_with<W: FileWriter>(
    create: impl Fn(String, SchemaRef) -> Result<W>,
    stem: &str,
    mut batches: SendableRecordBatchStream,
    keys: &[usize],
) -> Result<Vec<(Vec<ScalarValue>, DataFile)>> {
    let mut written = Vec::new();
    let mut open = None::<(Vec<ScalarValue>, W)>;
    while let Some(batch) = batches.try_next().await? {
        let columns = Vec::from_iter(keys.iter().map(|key| batch.column(*key).clone()));
        let runs = if keys.is_empty() {
            Vec::from_iter(Some(0..batch.num_rows()))
        } else {
            partition(&columns)?.ranges()
        };
        for run in runs.into_iter().filter(|run| !run.is_empty()) {
            let key = columns.iter().map(|column| ScalarValue::try_from_array(column, run.start));
            let key = key.collect::<Result<Vec<_>>>()?;
            if let Some((last, file)) = open.take_if(|(last, _)| *last != key) {
                written.push((last, file.finish()?));
            }
            let (_, file) = match &mut open {
                Some(open) => open,
                None if written.len() == MOST_PARTITIONS => {
                    bail!(Exhausted, "one write makes at most {MOST_PARTITIONS} partitions")
                }
                None => {
                    let path = format!("{stem}-{}.parquet", written.len());
                    open.insert((key, create(path, batch.schema())?))
                }
            };
            append_and_yield(file, &batch.slice(run.start, run.len())).await?;
        }
    }
    if let Some((last, file)) = open {
        written.push((last, file.finish()?));
    }
    Ok(written)
}
