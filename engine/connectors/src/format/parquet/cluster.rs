//! Plans scans with DataFusion's reader, which needs nothing of this engine and so can run on a cluster.

use std::collections::BTreeMap;
use std::sync::Arc;

use cubegate_base::error::Result;
use cubegate_scan::OpenFile;
use cubegate_storage::catalog::{Column, schema_of};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::catalog::Session;
use datafusion::common::stats::Precision;
use datafusion::common::{Statistics, extensions_options};
use datafusion::config::ConfigExtension;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::{CachedParquetFileReaderFactory, ParquetRowSelection};
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::union::UnionExec;
use parquet::arrow::arrow_reader::RowSelection;
use parquet::file::metadata::ParquetMetaData;

use super::footers::{object, unreadable};
use super::statistics;
use super::writers::Writer;
use crate::feed::rearrange;
use crate::format::conform::{Quirks, conformed};
use crate::format::typed::Footer;
use crate::format::{BATCH_BYTES, FileSplit, Reading};

extensions_options! {
    /// A marker that the options have while a plan is made for a cluster.
    pub struct ForCluster {}
}

impl ConfigExtension for ForCluster {
    const PREFIX: &str = "cubegate";
}

pub fn is_for_cluster(session: &dyn Session) -> bool {
    session.config_options().extensions.get::<ForCluster>().is_some()
}

pub fn scan(
    session: &dyn Session,
    reading: Reading,
    files: &[Arc<OpenFile>],
    footers: &[Footer],
) -> Result<Arc<dyn ExecutionPlan>> {
    let (columns, constants) = (reading.wanted(), reading.constants);
    let mut alike = BTreeMap::<_, (Vec<_>, usize)>::new();
    for ((footer, file), split) in footers.iter().zip(files).zip(reading.splits) {
        let metadata = file.metadata();
        let fields = columns.iter().map(|column| footer.field(column)).collect::<Result<Vec<_>>>()?;
        let each =
            columns.iter().zip(&fields).map(|(column, field)| Stored::of(column, *field, footer, metadata));
        let (splits, row_bytes) = alike.entry(each.collect::<Result<Vec<_>>>()?).or_default();
        splits.push((split, footer.rows));
        *row_bytes = Writer(metadata).row_bytes(fields.into_iter().flatten()).max(*row_bytes);
    }
    let scans = alike.into_iter().map(|(stored, (splits, row_bytes))| {
        let fields = stored.iter().map(|it| Field::new(&it.name, it.data_type.clone(), true));
        let schema = TableSchema::builder(Arc::new(Schema::new(fields.collect::<Vec<_>>())))
            .with_table_partition_cols(schema_of(constants).fields().clone());
        let doubted = Vec::from_iter((0..stored.len()).filter(|place| stored[*place].is_doubted));
        let scan = scan_for_cluster(session, schema.build(), splits, &doubted, row_bytes)?;
        let change =
            |place: usize| Some((stored.get(place)?.conform.clone()?, columns[place].column_type.to_arrow()));
        let names = columns.iter().chain(constants).map(|column| column.name.as_str());
        rearrange(conformed(scan, session, change)?, names.enumerate())
    });
    UnionExec::try_new(scans.collect::<Result<_>>()?)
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
        let conform = Writer(metadata).conforming(column, field, footer)?;
        Ok(Self {
            name: field.name().clone(),
            is_doubted: conform.is_none() && statistics::mislead(metadata, field, &wanted),
            data_type: conform.as_ref().map_or(wanted, |(found, _)| found.clone()),
            conform: conform.map(|(_, quirks)| quirks),
        })
    }
}

/// Plans a scan of file splits, each of which comes with the number of rows in its file. The `doubted` columns'
/// statistics are not used. `row_bytes` is about what a row takes, or 0 if that is little.
pub fn scan_for_cluster<'a>(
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
