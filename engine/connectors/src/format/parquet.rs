//! Reads Parquet files with DataFusion's reader.

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::Arc;

use async_trait::async_trait;
use cubegate_base::error::{Result, failure, for_client};
use cubegate_storage::catalog::{Column, schema_of};
use cubegate_storage::store::{Expected, Opened, Stores, checked_address};
use cubegate_storage::warehouse::StoredFile;
use datafusion::arrow::array::new_null_array;
use datafusion::arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use datafusion::catalog::Session;
use datafusion::common::Statistics;
use datafusion::common::stats::Precision;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::metadata::DFParquetMetadata;
use datafusion::datasource::physical_plan::parquet::{CachedParquetFileReaderFactory, ParquetRowSelection};
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::union::UnionExec;
use object_store::ObjectMeta;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder, RowSelection};
use parquet::file::metadata::{FileMetaData, ParquetMetaData, ParquetMetaDataReader};

use super::conform::{Quirks, conformed};
use super::parquet_writers::Writer;
use super::typed::{Footer, check, columns_of};
use super::{BATCH_BYTES, FileSplit, Format, Reading, statistics};
use crate::feed::{Rows, rearrange};
use crate::files::FileVersion;

pub struct Parquet;

/// Returns the address of the store that checks what it reads of the file, and the file's object in that store.
fn object(FileSplit { file, stored, .. }: &FileSplit) -> Result<(String, ObjectMeta)> {
    let checksums = stored.as_ref().and_then(|it| it.seal()).map(Expected::Checksums);
    let (address, location) = checked_address(&file.path, checksums.or(file.stamp().map(Expected::Stamp)))?;
    // DataFusion keeps a cached footer while this, the size and the location stay the same.
    let last_modified = chrono::DateTime::from_timestamp_nanos(file.changed & i64::MAX);
    Ok((address, ObjectMeta { location, last_modified, size: file.size, e_tag: None, version: None }))
}

async fn footers<'a>(
    session: &dyn Session,
    splits: &'a [FileSplit],
) -> Result<(Vec<Footer<'a>>, Vec<Arc<ParquetMetaData>>)> {
    let runtime = session.runtime_env();
    let mut footers = Vec::with_capacity(splits.len());
    for split in splits {
        let (file, (address, object)) = (&split.file, object(split)?);
        let store = runtime.object_store(ObjectStoreUrl::parse(address)?)?;
        let reader = DFParquetMetadata::new(store.as_ref(), &object)
            .with_file_metadata_cache(Some(runtime.cache_manager.get_file_metadata_cache()))
            .with_coerce_int96(Some(TimeUnit::Microsecond));
        let read = async { Ok((reader.fetch_metadata().await?, reader.fetch_schema().await?)) };
        let (metadata, schema) = read.await.map_err(|error| unreadable(file, &for_client(&error)))?;
        let rows = metadata
            .row_groups()
            .iter()
            .map(|group| group.num_rows().try_into().unwrap_or(0))
            .fold(0, usize::saturating_add);
        let schema = Writer(&metadata).with_instants(schema);
        footers.push((Footer { file, schema, rows }, metadata));
    }
    Ok(footers.into_iter().unzip())
}

fn unreadable(file: &FileVersion, cause: &dyn std::fmt::Display) -> datafusion::error::DataFusionError {
    failure!(Storage, "cannot read {} as Parquet: {cause}", file.path.display())
}

#[async_trait]
impl Format for Parquet {
    async fn columns(
        &self,
        session: &dyn Session,
        files: &[FileVersion],
        declared: Vec<Column>,
    ) -> Result<Vec<Column>> {
        let splits = Vec::from_iter(files.iter().cloned().map(FileSplit::from));
        columns_of(&footers(session, &splits).await?.0, declared)
    }

    async fn scan(&self, session: &dyn Session, reading: Reading<'_>) -> Result<Arc<dyn ExecutionPlan>> {
        let Reading { splits, columns, projection, constants, is_strict, .. } = reading;
        let (footers, metadata) = footers(session, splits).await?;
        let columns: Vec<_> = projection.iter().map(|index| &columns[*index]).collect();
        columns.iter().filter(|_| is_strict).try_for_each(|column| check(column, &footers))?;

        let mut alike = BTreeMap::<_, (Vec<_>, usize)>::new();
        let mut miscounted = Vec::new();
        for ((footer, metadata), split) in footers.iter().zip(&metadata).zip(splits) {
            if footer.rows > 0 && metadata.file_metadata().num_rows() <= 0 {
                if split.rows.is_some() {
                    return Err(unreadable(&split.file, &"its footer counts no rows"));
                }
                miscounted.push(split.clone());
                continue;
            }
            let fields = columns.iter().map(|column| footer.field(column)).collect::<Result<Vec<_>>>()?;
            let each = columns
                .iter()
                .zip(&fields)
                .map(|(column, field)| Stored::of(column, *field, footer, metadata));
            let (splits, row_bytes) = alike.entry(each.collect::<Result<Vec<_>>>()?).or_default();
            splits.push((split, footer.rows));
            *row_bytes = Writer(metadata).row_bytes(fields.into_iter().flatten()).max(*row_bytes);
        }
        let scans = alike.into_iter().map(|(stored, (splits, row_bytes))| {
            let fields = stored.iter().map(|it| Field::new(&it.name, it.data_type.clone(), true));
            let schema = TableSchema::builder(Arc::new(Schema::new(fields.collect::<Vec<_>>())))
                .with_table_partition_cols(schema_of(constants).fields().clone());
            let doubted = Vec::from_iter((0..stored.len()).filter(|place| stored[*place].is_doubted));
            let scan = scan_files(session, schema.build(), splits, &doubted, row_bytes)?;
            let change = |place: usize| {
                Some((stored.get(place)?.conform.clone()?, columns[place].column_type.to_arrow()))
            };
            let names = columns.iter().copied().chain(constants).map(|column| column.name.as_str());
            rearrange(conformed(scan, session, change)?, names.enumerate())
        });
        let mut scans = scans.collect::<Result<Vec<_>>>()?;
        if !miscounted.is_empty() {
            let (wanted, reading) = (reading.wanted(), Reading { splits: &miscounted, ..reading });
            scans.push(
                reading.file_by_file(session, ("Parquet", 20), move |file| recounted(file, wanted.clone())),
            );
        }
        UnionExec::try_new(scans)
    }
}

/// How a file stores a column. DataFusion matches names exactly, so only files that agree in this are scanned together.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Stored {
    name: String,
    /// The type in which the column is scanned.
    data_type: DataType,
    is_doubted: bool,
    /// The quirks to conform the values by, if a cast would not give the column's values.
    conform: Option<Quirks>,
}

impl Stored {
    fn of(
        column: &Column,
        field: Option<&Field>,
        footer: &Footer,
        metadata: &ParquetMetaData,
    ) -> Result<Self> {
        let wanted = column.column_type.to_arrow();
        let Some(field) = field else {
            return Ok(Self {
                name: column.name.clone(),
                data_type: wanted,
                is_doubted: false,
                conform: None,
            });
        };
        let found = footer.column_type(field)?;
        let quirks = Writer(metadata).quirks(field);
        let needs_work = quirks != Quirks::default() || found.has_struct() && found != column.column_type;
        Ok(Self {
            name: field.name().clone(),
            is_doubted: !needs_work && statistics::mislead(metadata, field, &wanted),
            data_type: if needs_work { found.to_arrow() } else { wanted },
            conform: needs_work.then_some(quirks),
        })
    }
}

/// Reads a file whose footer counts no rows, though its row groups do. The total is corrected first, since the reader's
/// batches are no larger than it.
fn recounted(file: &FileVersion, wanted: Vec<Column>) -> Result<impl Iterator<Item = Result<Rows>> + use<>> {
    let (own, file) = (file.clone(), file.clone());
    let opened = Opened::new(file.size, move |buffer, offset| own.open_at(offset)?.read_exact(buffer));
    let open = || {
        let found = ParquetMetaDataReader::new().parse_and_finish(&opened)?;
        let about = found.file_metadata();
        let groups = found.row_groups().to_vec();
        let rows = groups.iter().map(|group| group.num_rows()).fold(0, i64::saturating_add);
        let about = FileMetaData::new(about.version(), rows, None, None, about.schema_descr_ptr(), None);
        let metadata =
            ArrowReaderMetadata::try_new(ParquetMetaData::new(about, groups).into(), Default::default())?;
        ParquetRecordBatchReaderBuilder::new_with_metadata(opened.clone(), metadata).build()
    };
    Ok(open().map_err(|cause| unreadable(&file, &cause))?.map(move |batch| {
        let batch = batch.map_err(|cause| unreadable(&file, &cause))?;
        let footer = Footer { file: &file, schema: Schema::clone(&batch.schema()), rows: batch.num_rows() };
        let columns = wanted.iter().map(|column| {
            let data_type = column.column_type.to_arrow();
            match footer.field(column)?.and_then(|field| batch.column_by_name(field.name())) {
                Some(values) => Quirks::default().conform(values, &data_type),
                None => Ok(new_null_array(&data_type, footer.rows)),
            }
        });
        Ok((columns.collect::<Result<_>>()?, footer.rows))
    }))
}

/// Plans a scan of file splits, each of which comes with the number of rows in its file. The `doubted` columns'
/// statistics are not used. `row_bytes` is about what a row takes, or 0 if that is little.
pub fn scan_files<'a>(
    session: &dyn Session,
    schema: TableSchema,
    splits: impl IntoIterator<Item = (&'a FileSplit, usize)>,
    doubted: &[usize],
    row_bytes: usize,
) -> Result<Arc<dyn ExecutionPlan>> {
    let mut by_store = BTreeMap::<String, (Vec<PartitionedFile>, usize)>::new();
    for (split, in_file) in splits {
        let (address, object) = object(split)?;
        let mut file = PartitionedFile::new_from_meta(object).with_partition_values(split.constants.clone());
        let read =
            split.rows.as_ref().map_or(in_file, |ranges| ranges.iter().map(ExactSizeIterator::len).sum());
        if let Some(mut ranges) = split.rows.clone().filter(|_| read != in_file) {
            ranges.sort_by_key(|range| range.start);
            if ranges.last().is_some_and(|last| last.end > in_file) {
                return Err(unreadable(&split.file, &"it has fewer rows than were written"));
            }
            let selection = RowSelection::from_consecutive_ranges(ranges.into_iter(), in_file);
            file = file.with_extension(ParquetRowSelection::from(selection));
        }
        let (files, rows) = by_store.entry(address).or_default();
        files.push(file);
        *rows += read;
    }
    if by_store.is_empty() {
        return Ok(Arc::new(EmptyExec::new(schema.table_schema().clone())));
    }
    let scans = by_store
        .into_iter()
        .map(|(address, (files, rows))| scan_store(session, &schema, &address, files, (rows, row_bytes)));
    statistics::hide(UnionExec::try_new(scans.collect::<Result<_>>()?)?, doubted, session)
}

fn scan_store(
    session: &dyn Session,
    schema: &TableSchema,
    address: &str,
    files: Vec<PartitionedFile>,
    (rows, row_bytes): (usize, usize),
) -> Result<Arc<dyn ExecutionPlan>> {
    let runtime = session.runtime_env();
    let url = ObjectStoreUrl::parse(address)?;
    let footer_cache = runtime.cache_manager.get_file_metadata_cache();
    let readers = CachedParquetFileReaderFactory::new(runtime.object_store(&url)?, footer_cache);
    let mut options = session.table_options().parquet.clone();
    options.global = session.config_options().execution.parquet.clone();
    let source = ParquetSource::new(schema.clone())
        .with_table_parquet_options(options)
        .with_parquet_file_reader_factory(Arc::new(readers));
    let groups = FileGroup::new(files).split_files(session.config().target_partitions());
    // Row counts choose the side of a join that is held in memory.
    let statistics = Statistics::new_unknown(schema.table_schema()).with_num_rows(Precision::Exact(rows));
    let scan = FileScanConfigBuilder::new(url, Arc::new(source))
        .with_file_groups(groups)
        .with_batch_size(
            Some((BATCH_BYTES / row_bytes.max(1)).max(1))
                .filter(|rows| *rows < session.config().batch_size()),
        )
        .with_statistics(statistics);
    Ok(DataSourceExec::from_data_source(scan.build()))
}

/// Reads a whole file to find out whether it is damaged. A scan's own error does not say which file failed.
pub async fn verify(FileSplit { file, stored, .. }: &FileSplit) -> Result<()> {
    let plain = || Stores::default().of(&file.path).open(&file.path, file.size);
    let opened = stored.as_ref().map_or_else(plain, StoredFile::open)?;
    let batches = ParquetRecordBatchReaderBuilder::try_new(opened).and_then(|reader| reader.build());
    for batch in batches.map_err(|cause| unreadable(file, &cause))? {
        batch.map_err(|cause| unreadable(file, &cause))?;
        tokio::task::consume_budget().await;
    }
    Ok(())
}
