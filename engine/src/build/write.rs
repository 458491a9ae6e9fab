//! Writes a cuboid's sorted rows: one file, or one for each segment.

use datafusion::arrow::array::{Array, AsArray, RecordBatch};
use datafusion::arrow::compute::{partition, sum};
use datafusion::arrow::datatypes::{Int64Type, TimestampMicrosecondType};
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;

use crate::catalog::ItemId;
use crate::cube::{BuiltCuboid, FileRange, SEGMENT};
use crate::error::{Result, bail};
use crate::storage::{Layout, ParquetFile, Warehouse, write_parquet};

/// Each is a file for each cuboid, which every query looks for.
const MOST_SEGMENTS: usize = 10_000;

/// `stem` is the files' path without its ending.
pub async fn write_cuboid(
    warehouse: &Warehouse,
    stem: String,
    dimensions: Vec<ItemId>,
    mut rows: SendableRecordBatchStream,
) -> Result<BuiltCuboid> {
    let mut built = BuiltCuboid { dimensions, files: Vec::new(), ranges: Vec::new() };
    if built.dimensions.first() != Some(&SEGMENT) {
        built.files.push(write_parquet(warehouse, format!("{stem}.parquet"), Layout::Cuboid, rows).await?);
        return Ok(built);
    }
    let schema = rows.schema();
    let create = |number: usize| {
        ParquetFile::create(warehouse, format!("{stem}-{number}.parquet"), Layout::Cuboid, schema.clone())
    };
    let mut file = create(0)?;
    while let Some(batch) = rows.try_next().await? {
        for run in partition(&batch.columns()[..1])?.ranges() {
            let run = batch.slice(run.start, run.len());
            let range = range_of(&run, built.dimensions.len());
            match built.ranges.last_mut() {
                Some(last) if last.start == range.start => last.joined_rows += range.joined_rows,
                None => built.ranges.push(range),
                Some(_) if built.files.len() + 1 == MOST_SEGMENTS => bail!(
                    Exhausted,
                    "a cube has at most {MOST_SEGMENTS} segments; partition by a longer unit"
                ),
                Some(_) => {
                    built.files.push(std::mem::replace(&mut file, create(built.ranges.len())?).finish()?);
                    built.ranges.push(range);
                }
            }
            file.write(&run).await?;
        }
    }
    built.files.push(file.finish()?);
    Ok(built)
}

/// The row count is the first column after the dimensions.
fn range_of(run: &RecordBatch, dimensions: usize) -> FileRange {
    let starts = run.column(0).as_primitive::<TimestampMicrosecondType>();
    FileRange {
        start: starts.is_valid(0).then(|| starts.value_as_datetime(0)).flatten(),
        joined_rows: sum(run.column(dimensions).as_primitive::<Int64Type>()).unwrap_or(0).cast_unsigned(),
    }
}
