//! Merges the files of a global dictionary, and drops the values that no segment has any longer.

use std::sync::Arc;

use cubegate_base::error::{Result, failure};
use cubegate_exec::mode::RunMode;
use cubegate_storage::warehouse::{DataFile, Draft};
use datafusion::arrow::array::{AsArray, BooleanArray, RecordBatch};
use datafusion::arrow::compute::{cast, filter_record_batch};
use datafusion::arrow::datatypes::{DataType, SchemaRef, UInt64Type};
use datafusion::catalog::streaming::StreamingTable;
use datafusion::datasource::provider_as_source;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{LogicalPlanBuilder, ident};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use futures::{TryStreamExt, stream};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use roaring::RoaringTreemap;

use crate::context::CubeContext;
use crate::segment::{DictionaryFile, DictionaryFiles};
use crate::validity::Validity;

const LEAST_FILES: usize = 4;
/// Bitmaps are read in small batches, as each row of a cuboid can have a large one.
const BITMAPS_AT_ONCE: usize = 64;

/// Returns the first of the files that should become one: the first that has no more values than those after it. So a
/// value is written again only when the dictionary has doubled, and the number of files is a logarithm.
pub fn first_to_compact(files: &[DataFile]) -> Option<usize> {
    // Files without a checksum have no ids either, so no value is found without reading them whole.
    if files.iter().any(|file| file.checksum.is_none()) {
        return Some(0);
    }
    let is_outweighed =
        |first: &usize| files[*first].rows <= files[first + 1..].iter().map(|it| it.rows).sum();
    (0..(files.len() + 1).saturating_sub(LEAST_FILES)).find(is_outweighed)
}

/// Writes the files that replace those from the `first` on, and returns them.
pub async fn compact(
    context: &CubeContext,
    validity: &Validity,
    (state, first): (&str, usize),
    draft: &Draft,
) -> Result<Vec<DataFile>> {
    let warehouse = &context.store.warehouse;
    // A segment that cannot be read may yet be restored, and its values must then have their ids.
    let live = if first == 0 { live_ids(context, validity, state).await.ok().map(Arc::new) } else { None };
    let files = DictionaryFiles::of(warehouse, &validity.cube.built, state).open()?;
    let mut written = Vec::new();
    for (number, files) in
        files[first..].chunk_by(|one, next| one.data_type() == next.data_type()).enumerate()
    {
        let schema = DictionaryFiles::schema(files[0].data_type());
        let by_value = ident(schema.field(0).name()).sort(true, true);
        let values =
            Arc::new(LiveValues { schema: schema.clone(), files: files.to_vec(), live: live.clone() });
        let table = provider_as_source(Arc::new(StreamingTable::try_new(schema, vec![values])?));
        let sorted = LogicalPlanBuilder::scan("dictionary", table, None)?.sort([by_value])?.build()?;
        let rows = context.runner.run(sorted, RunMode::Parallel).await?;
        written
            .extend(DictionaryFiles::write(warehouse, &draft.file(format!("{state}-{number}")), rows).await?);
    }
    Ok(written)
}

/// Returns the ids that the segments use. Stale segments count too, since they can become valid again.
async fn live_ids(context: &CubeContext, validity: &Validity, state: &str) -> Result<RoaringTreemap> {
    let mut ids = RoaringTreemap::new();
    for checked in &validity.segments {
        let manifest = checked.manifest.as_ref().ok_or_else(|| failure!(Storage, "a manifest is damaged"))?;
        let smallest = manifest.parent_of(&[]).filter(|_| manifest.has_state(state));
        for file in smallest.iter().flat_map(|cuboid| &cuboid.files) {
            let reader =
                ParquetRecordBatchReaderBuilder::try_new(context.store.warehouse.locate(file).open()?)?;
            let column = ProjectionMask::roots(reader.parquet_schema(), [reader.schema().index_of(state)?]);
            for batch in reader.with_projection(column).with_batch_size(BITMAPS_AT_ONCE).build()? {
                for bitmap in
                    cast(batch?.column(0), &DataType::LargeBinary)?.as_binary::<i64>().iter().flatten()
                {
                    ids |= RoaringTreemap::deserialize_from(bitmap)?;
                }
                tokio::task::yield_now().await;
            }
        }
    }
    Ok(ids)
}

#[derive(Clone, Debug)]
struct LiveValues {
    schema: SchemaRef,
    files: Vec<DictionaryFile>,
    /// The ids to keep. `None` keeps all.
    live: Option<Arc<RoaringTreemap>>,
}

impl PartitionStream for LiveValues {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let Self { schema, files, live } = self.clone();
        let only_live = move |batch: RecordBatch| {
            let Some(live) = &live else { return Ok(batch) };
            let ids = batch.column(1).as_primitive::<UInt64Type>();
            Ok(filter_record_batch(&batch, &BooleanArray::from_unary(ids, |id| live.contains(id)))?)
        };
        let batches =
            stream::iter(files.into_iter().map(|file| file.read(None).map(stream::iter))).try_flatten();
        Box::pin(RecordBatchStreamAdapter::new(
            schema,
            batches.and_then(move |it| std::future::ready(only_live(it))),
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_small_builds_leave_few_files_and_write_each_value_seldom() {
        let file = |rows| DataFile { path: String::new(), size: 0, rows, checksum: Some(0), index: None };
        let mut files = vec![file(1_000_000)];
        let mut rewritten = 0;
        for _ in 0..10_000 {
            files.push(file(10));
            if let Some(first) = first_to_compact(&files) {
                let rows = files.drain(first..).map(|it| it.rows).sum();
                files.push(file(rows));
                rewritten += rows;
            }
            assert!(files.len() <= 16);
        }
        assert_eq!(files[0].rows, 1_000_000);
        assert!(rewritten < 14 * 100_000);
    }
}
