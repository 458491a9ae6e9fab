//! Parquet files, on DataFusion's reader.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Field, Schema, TimeUnit};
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
use parquet::arrow::arrow_reader::{ParquetRecordBatchReaderBuilder, RowSelection};
use parquet::file::metadata::ParquetMetaData;

use super::typed::{Footer, check, columns_of};
use super::{Format, Piece, Reading, statistics};
use crate::catalog::{Column, schema_of};
use crate::error::{Result, failure, for_client};
use crate::source::{FileVersion, rearrange};
use crate::store::{self, Expected, checked_address};
use crate::warehouse::StoredFile;

pub struct Parquet;

/// The address of the store that checks what it reads of the file, and the file there.
fn object(Piece { file, stored, .. }: &Piece) -> Result<(String, ObjectMeta)> {
    let checksums = stored.as_ref().filter(|it| it.has_checksums).map(|it| Expected::Checksums(it.size));
    let (address, location) = checked_address(&file.path, checksums.or(file.stamp().map(Expected::Stamp)))?;
    // DataFusion keeps a cached footer while this, the size and the location stay the same.
    let last_modified = chrono::DateTime::from_timestamp_nanos(file.changed & i64::MAX);
    Ok((address, ObjectMeta { location, last_modified, size: file.size, e_tag: None, version: None }))
}

async fn footers<'a>(
    session: &dyn Session,
    pieces: &'a [Piece],
) -> Result<(Vec<Footer<'a>>, Vec<Arc<ParquetMetaData>>)> {
    let runtime = session.runtime_env();
    let mut footers = Vec::with_capacity(pieces.len());
    for piece in pieces {
        let (file, (address, object)) = (&piece.file, object(piece)?);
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
        // The reader's batches are no larger than this total.
        if rows > 0 && metadata.file_metadata().num_rows() <= 0 {
            return Err(unreadable(file, &format!("its footer counts no rows, but its row groups {rows}")));
        }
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
        let pieces = Vec::from_iter(files.iter().cloned().map(Piece::from));
        columns_of(&footers(session, &pieces).await?.0, declared)
    }

    async fn scan(&self, session: &dyn Session, reading: Reading<'_>) -> Result<Arc<dyn ExecutionPlan>> {
        let Reading { pieces, columns, projection, constants, is_strict, .. } = reading;
        let (footers, metadata) = footers(session, pieces).await?;
        let columns: Vec<_> = projection.iter().map(|index| &columns[*index]).collect();
        columns.iter().filter(|_| is_strict).try_for_each(|column| check(column, &footers))?;

        // DataFusion matches names exactly, so files that spell them alike are scanned together and renamed.
        let mut by_spelling: BTreeMap<(Vec<&String>, Vec<usize>), Vec<_>> = BTreeMap::new();
        for ((footer, metadata), piece) in footers.iter().zip(&metadata).zip(pieces) {
            let (mut names, mut doubted) = (Vec::new(), Vec::new());
            for (place, column) in columns.iter().enumerate() {
                let field = footer.field(column)?;
                names.push(field.map_or(&column.name, Field::name));
                if field.is_some_and(|it| statistics::mislead(metadata, it, &column.column_type.to_arrow())) {
                    doubted.push(place);
                }
            }
            by_spelling.entry((names, doubted)).or_default().push((piece, footer.rows));
        }
        let scans = by_spelling.into_iter().map(|((names, doubted), pieces)| {
            let fields = names
                .iter()
                .zip(&columns)
                .map(|(name, column)| Field::new(*name, column.column_type.to_arrow(), true));
            let schema = TableSchema::builder(Arc::new(Schema::new(fields.collect::<Vec<_>>())))
                .with_table_partition_cols(schema_of(constants).fields().clone());
            let names = columns.iter().copied().chain(constants).map(|column| column.name.as_str());
            rearrange(scan_files(session, schema.build(), pieces, &doubted)?, names.enumerate())
        });
        UnionExec::try_new(scans.collect::<Result<_>>()?)
    }
}

/// Each piece comes with the number of rows in its file. The `doubted` columns' statistics are not used.
pub fn scan_files<'a>(
    session: &dyn Session,
    schema: TableSchema,
    pieces: impl IntoIterator<Item = (&'a Piece, usize)>,
    doubted: &[usize],
) -> Result<Arc<dyn ExecutionPlan>> {
    let mut by_store = BTreeMap::<String, (Vec<PartitionedFile>, usize)>::new();
    for (piece, in_file) in pieces {
        let (address, object) = object(piece)?;
        let mut file = PartitionedFile::new_from_meta(object).with_partition_values(piece.constants.clone());
        let read =
            piece.rows.as_ref().map_or(in_file, |ranges| ranges.iter().map(ExactSizeIterator::len).sum());
        if let Some(mut ranges) = piece.rows.clone().filter(|_| read != in_file) {
            ranges.sort_by_key(|range| range.start);
            if ranges.last().is_some_and(|last| last.end > in_file) {
                return Err(unreadable(&piece.file, &"it has fewer rows than were written"));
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
        .map(|(address, (files, rows))| scan_store(session, &schema, &address, files, rows));
    statistics::hide(UnionExec::try_new(scans.collect::<Result<_>>()?)?, doubted, session)
}

fn scan_store(
    session: &dyn Session,
    schema: &TableSchema,
    address: &str,
    files: Vec<PartitionedFile>,
    rows: usize,
) -> Result<Arc<dyn ExecutionPlan>> {
    let (runtime, url) = (session.runtime_env(), ObjectStoreUrl::parse(address)?);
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
        .with_statistics(statistics);
    Ok(DataSourceExec::from_data_source(scan.build()))
}

/// A scan's own error does not say which file failed.
pub async fn verify(Piece { file, stored, .. }: &Piece) -> Result<()> {
    let plain = || store::of(&file.path).open(&file.path, file.size);
    let opened = stored.as_ref().map_or_else(plain, StoredFile::open)?;
    let batches = ParquetRecordBatchReaderBuilder::try_new(opened).and_then(|reader| reader.build());
    for batch in batches.map_err(|cause| unreadable(file, &cause))? {
        batch.map_err(|cause| unreadable(file, &cause))?;
        tokio::task::consume_budget().await;
    }
    Ok(())
}
