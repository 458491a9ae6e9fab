//! Writes a stream's files, and merges them.

use std::sync::Arc;

use chrono::{DateTime, NaiveDate, Utc};
use cubegate_base::error::{Result, bail, failure};
use cubegate_base::rows::{NULL, TIMESTAMP, row, table};
use cubegate_connectors::source::Source;
use cubegate_connectors::stored::Managed;
use cubegate_exec::mode::RunMode;
use cubegate_storage::catalog::{Column, ColumnType, Table, TableFile, WindowPart, schema_of};
use cubegate_storage::warehouse::{DataFile, Draft, FileWriter, ParquetFile, Warehouse, append_and_yield};
use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::compute::{cast, concat_batches, partition, sort_to_indices, take, take_record_batch};
use datafusion::arrow::datatypes::{Int64Type, TimestampMicrosecondType};
use datafusion::scalar::ScalarValue;

use crate::context::StatementContext;
use crate::kafka::{Rejected, StreamOptions};

/// A file of this size is not merged again.
const LARGE_BYTES: u64 = 64_000_000;
/// This many files of about one size are merged into one. A row is then written again once for each such step.
pub const FAN_IN: usize = 8;

pub fn reject_columns() -> Vec<Column> {
    use ColumnType::*;
    let columns = [
        ("kafka_partition", Int),
        ("kafka_offset", BigInt),
        ("reason", String),
        ("event", String),
        ("day", Date),
    ];
    columns.into_iter().map(|(name, column_type)| Column::new(name, column_type)).collect()
}

fn write(warehouse: &Warehouse, path: String, rows: &RecordBatch) -> Result<DataFile> {
    let mut file = ParquetFile::create(warehouse, path, rows.schema())?;
    file.append(rows).and_then(|()| file.finish())
}

/// Writes the events as one fragment for each window.
pub fn write_events(
    warehouse: &Warehouse,
    draft: &Draft,
    options: &StreamOptions,
    batches: &[RecordBatch],
) -> Result<Vec<TableFile>> {
    let rows = concat_batches(&schema_of(&options.columns), batches)?;
    let length = (options.window.add(1, DateTime::UNIX_EPOCH.naive_utc())?).and_utc().timestamp_micros();
    let times = cast(rows.column(options.time), &TIMESTAMP)?;
    let starts = times
        .as_primitive::<TimestampMicrosecondType>()
        .unary::<_, Int64Type>(|time| time - time.rem_euclid(length));
    let order = sort_to_indices(&starts, None, None)?;
    let (rows, starts) = (take_record_batch(&rows, &order)?, take(&starts, &order, None)?);
    let runs =
        partition(std::slice::from_ref(&starts))?.ranges().into_iter().enumerate().map(|(number, run)| {
            let start = DateTime::from_timestamp_micros(starts.as_primitive::<Int64Type>().value(run.start));
            let start =
                start.ok_or_else(|| failure!(Internal, "an event's time is out of range"))?.naive_utc();
            let written = write(
                warehouse,
                draft.file(format!("rows-{number}.parquet")),
                &rows.slice(run.start, run.len()),
            )?;
            Ok(TableFile {
                written,
                partition: Vec::new(),
                moved_to: None,
                window: Some(WindowPart { start, is_fragment: true }),
            })
        });
    runs.collect()
}

pub fn write_rejected(warehouse: &Warehouse, draft: &Draft, rejected: &[Rejected]) -> Result<TableFile> {
    let columns = reject_columns();
    let today = Utc::now().date_naive().to_string();
    let rows = rejected.iter().map(|Rejected { origin: (partition, offset), reason, event }| {
        row![
            *partition,
            *offset,
            reason.as_str(),
            event.as_deref().map_or(NULL, ScalarValue::from),
            today.as_str()
        ]
    });
    let layout =
        Vec::from_iter(columns.iter().map(|column| (column.name.as_str(), column.column_type.to_arrow())));
    let written = write(warehouse, draft.file("rejected.parquet"), &table(&layout, rows)?)?;
    Ok(TableFile { written, partition: vec![Some(today)], moved_to: None, window: None })
}

/// Returns the day on which a file of rejected events was written.
pub fn day_of(file: &TableFile) -> Option<NaiveDate> {
    file.partition.first()?.as_ref()?.parse().ok()
}

pub fn is_small(file: &TableFile) -> bool {
    file.written.size < LARGE_BYTES
}

/// Returns the groups of small files that have the same key and about one size, where there are enough to merge.
pub fn crowds<K: Ord>(files: &[TableFile], key: impl Fn(&TableFile) -> Option<K>) -> Vec<Vec<usize>> {
    let mut groups = std::collections::BTreeMap::<_, Vec<usize>>::new();
    for (place, file) in files.iter().enumerate().filter(|(_, file)| is_small(file)) {
        if let Some(key) = key(file) {
            groups.entry((key, file.written.rows.max(1).ilog(FAN_IN as u64))).or_default().push(place);
        }
    }
    groups.into_values().filter(|group| group.len() >= FAN_IN).collect()
}

/// Merges the files at these positions into a new write that is otherwise like the first.
pub async fn merge(
    context: &StatementContext,
    table: &Arc<Table>,
    places: &[usize],
    path: String,
) -> Result<TableFile> {
    use futures::TryStreamExt;
    let warehouse = &context.engine.warehouse;
    let schema = schema_of(&table.stored_columns());
    let source = Source::new(table.clone(), Arc::new(Managed(warehouse.clone()))).only(places.to_vec())?;
    let mut rows = context.runner().run(source.plan()?.build()?, RunMode::Ordered).await?;
    let mut file = ParquetFile::create(warehouse, path, schema.clone())?;
    while let Some(batch) = rows.try_next().await? {
        append_and_yield(&mut file, &RecordBatch::try_new(schema.clone(), batch.columns().to_vec())?).await?;
    }
    let written = file.finish()?;
    let expected = places.iter().map(|place| table.files()[*place].written.rows).sum::<u64>();
    if written.rows != expected {
        bail!(
            Storage,
            "the files of {} hold {} rows where {expected} were written",
            table.name,
            written.rows
        );
    }
    Ok(TableFile { written, moved_to: None, ..table.files()[places[0]].clone() })
}
