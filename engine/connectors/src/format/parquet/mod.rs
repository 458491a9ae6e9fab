//! Matches a table's Parquet files with its columns, and plans their scan.

mod cluster;
mod footers;
mod statistics;
mod writers;

use std::sync::Arc;

use async_trait::async_trait;
use cubegate_base::error::Result;
use cubegate_scan::{BlockScan, Conversion, OpenFile, Origin, ScanCache, ScanFile, ScanTable};
use cubegate_storage::catalog::{Column, schema_of};
use cubegate_storage::store::Stores;
use cubegate_storage::warehouse::StoredFile;
use datafusion::arrow::array::{ArrayRef, new_null_array};
use datafusion::catalog::Session;
use datafusion::physical_plan::ExecutionPlan;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

pub use cluster::{ForCluster, is_for_cluster, scan_for_cluster};

use self::footers::{open_all, unreadable};
use self::writers::Writer;
use super::typed::{Footer, check, columns_of};
use super::{FileSplit, Format, Reading};
use crate::files::FileVersion;

pub struct Parquet;

fn footers<'a>(splits: &'a [FileSplit], files: &[Arc<OpenFile>]) -> Vec<Footer<'a>> {
    let footer = |(split, file): (&'a FileSplit, &Arc<OpenFile>)| Footer {
        file: &split.file,
        schema: Writer(file.metadata()).with_instants(&file.schema),
        rows: file.rows(),
    };
    splits.iter().zip(files).map(footer).collect()
}

fn origin(column: &Column, file: &OpenFile, footer: &Footer) -> Result<Origin> {
    let wanted = column.column_type.to_arrow();
    let Some(field) = footer.field(column)? else { return Ok(Origin::Constant(new_null_array(&wanted, 1))) };
    let conversion = match Writer(file.metadata()).conforming(column, field, footer)? {
        Some((found, quirks)) => {
            let (as_found, to) = (Conversion::cast(found), wanted.clone());
            Conversion::custom(wanted, quirks.clone(), move |values: &ArrayRef| {
                quirks.conform(&as_found.apply(values.clone())?, &to)
            })
        }
        None => Conversion::cast(wanted),
    };
    Ok(Origin::Stored(footer.schema.index_of(field.name())?, conversion))
}

fn scan_file(
    split: &FileSplit,
    file: &Arc<OpenFile>,
    footer: &Footer,
    columns: &[Column],
) -> Result<ScanFile> {
    let mut rows = split.rows.clone();
    rows.iter_mut().for_each(|ranges| ranges.sort_by_key(|range| range.start));
    if rows.iter().flatten().any(|range| range.end > file.rows()) {
        return Err(unreadable(&split.file, &"it has fewer rows than were written"));
    }
    let constants = split.constants.iter().map(|value| value.to_array().map(Origin::Constant));
    let columns = columns.iter().map(|column| origin(column, file, footer)).chain(constants);
    Ok(ScanFile { file: file.clone(), columns: columns.collect::<Result<_>>()?, rows })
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
        columns_of(&footers(&splits, &open_all(session, &splits).await?), declared)
    }

    async fn scan(&self, session: &dyn Session, reading: Reading<'_>) -> Result<Arc<dyn ExecutionPlan>> {
        let (splits, columns) = (reading.splits, reading.wanted());
        let files = open_all(session, splits).await?;
        let footers = footers(splits, &files);
        columns.iter().filter(|_| reading.is_strict).try_for_each(|column| check(column, &footers))?;
        // DataFusion's reader would believe a wrong total of rows, so such a file keeps its query in the engine.
        if is_for_cluster(session) && !files.iter().any(|file| file.is_miscounted) {
            return cluster::scan(session, reading, &files, &footers);
        }
        let files = splits
            .iter()
            .zip(&files)
            .zip(&footers)
            .map(|((split, file), footer)| scan_file(split, file, footer, &columns));
        let table = ScanTable {
            subject: Some(format!("table {}", reading.table)),
            schema: schema_of(&[&columns, reading.constants].concat()),
            files: files.collect::<Result<_>>()?,
            cache: ScanCache::of(session)?,
        };
        Ok(Arc::new(BlockScan::new(table, session.config().target_partitions())))
    }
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
