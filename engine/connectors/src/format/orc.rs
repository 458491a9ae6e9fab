//! Reads ORC files with orc-rust, and guards against its known faults.

use std::error::Error;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use async_trait::async_trait;
use cubegate_base::error::{Result, about, bail, failure};
use cubegate_base::rows::TIMESTAMP;
use cubegate_storage::catalog::{Column, ColumnType};
use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, new_null_array};
use datafusion::arrow::compute::{cast, max};
use datafusion::arrow::datatypes::{DataType, Field, Schema, TimeUnit, TimestampMillisecondType};
use datafusion::catalog::Session;
use datafusion::physical_plan::ExecutionPlan;
use orc_rust::projection::ProjectionMask;
use orc_rust::reader::metadata::FileMetadata;
use orc_rust::statistics::TypeStatistics;
use orc_rust::{ArrowReaderBuilder, TimestampPrecision};

use super::orc_tail::OrcFile;
use super::orc_writers::Writer;
use super::typed::{Footer, check, columns_of};
use super::{BATCH_BYTES, BATCH_ROWS, Format, Reading};
use crate::feed::Rows;
use crate::files::FileVersion;

const DAY_MILLISECONDS: i64 = 86_400_000;

pub struct Orc;

/// Runs a step of orc-rust and turns a panic into an error, since it panics on some damage.
fn guarded<T, E: ToString>(file: &FileVersion, step: impl FnOnce() -> Result<T, E>) -> Result<T> {
    let outcome = catch_unwind(AssertUnwindSafe(step)).map_err(|_| {
        "it is damaged, its rows are no structs, or it has fractions of a second before 1970".to_owned()
    });
    let outcome = outcome.and_then(|outcome| outcome.map_err(|cause| cause.to_string()));
    outcome.map_err(|cause| {
        let hint = if cause.contains("to Microsecond") {
            "; for nanoseconds, declare the column as TIMESTAMP(9)"
        } else {
            ""
        };
        failure!(Storage, "cannot read {} as ORC: {cause}{hint}", file.path.display())
    })
}

fn has_nanoseconds(columns: &[Column]) -> bool {
    columns.iter().any(|column| matches!(column.column_type, ColumnType::Timestamp { nanoseconds: true, .. }))
}

/// Opens a file. Older versions of Hive leave the names out of the files, which then get those of the table's
/// `columns`.
fn open<'a>(
    file: &'a FileVersion,
    columns: &[Column],
) -> Result<(ArrowReaderBuilder<OrcFile>, Footer<'a>, Writer)> {
    let precision = if has_nanoseconds(columns) {
        TimestampPrecision::Nanosecond
    } else {
        TimestampPrecision::Microsecond
    };
    let (builder, schema, writer) = guarded(file, || {
        let opened = OrcFile::open(file)?;
        let builder = ArrowReaderBuilder::try_new(opened.clone())?;
        let writer = Writer::of(&opened, builder.file_metadata())?;
        let builder =
            opened.with_precisions(&writer.footer).map_or(Ok(builder), ArrowReaderBuilder::try_new)?;
        let builder = builder.with_timestamp_precision(precision);
        let schema = builder.schema();
        Ok::<_, Box<dyn Error>>((builder, schema, writer))
    })?;
    let is_nameless =
        schema.fields().iter().enumerate().all(|(place, field)| *field.name() == format!("_col{place}"));
    let fields = schema.fields().iter().enumerate().map(|(place, field)| {
        let name = columns.get(place).filter(|_| is_nameless).map_or(field.name(), |column| &column.name);
        Field::new(
            name,
            if writer.is_timestamp_ntz(place) { TIMESTAMP } else { field.data_type().clone() },
            true,
        )
    });
    let schema = Schema::new(Vec::from_iter(fields));
    let rows = builder.file_metadata().number_of_rows() as usize;
    Ok((builder, Footer { file, schema, rows }, writer))
}

/// Reads the footers of the files that are not empty. Hive leaves a file of no bytes where it has no rows.
fn footers<'a>(files: impl Iterator<Item = &'a FileVersion>, columns: &[Column]) -> Result<Vec<Footer<'a>>> {
    files.filter(|file| file.size > 0).map(|file| Ok(open(file, columns)?.1)).collect()
}

/// If a column has times before 1970, returns a bound in milliseconds that by its statistics no real value exceeds.
/// orc-rust reads some such times as 73 years later.
fn bound_of(metadata: &FileMetadata, column: usize) -> Option<i64> {
    match metadata.column_file_statistics().get(column)?.type_statistics()? {
        TypeStatistics::Timestamp { min, max, min_utc, max_utc } if *min.min(min_utc) < 0 => {
            Some(max.max(max_utc).saturating_add(DAY_MILLISECONDS))
        }
        _ => None,
    }
}

fn bytes_of_texts(metadata: &FileMetadata, columns: Vec<usize>) -> usize {
    let of_column = |column: usize| match metadata.column_file_statistics().get(column)?.type_statistics()? {
        TypeStatistics::String { sum, .. } | TypeStatistics::Binary { sum } => usize::try_from(*sum).ok(),
        _ => None,
    };
    columns.into_iter().filter_map(of_column).fold(0, usize::saturating_add)
}

fn exceeds(times: &ArrayRef, bound: i64) -> Result<bool> {
    let times = cast(times, &DataType::Timestamp(TimeUnit::Millisecond, None))?;
    Ok(max(times.as_primitive::<TimestampMillisecondType>()) > Some(bound))
}

fn read(
    file: &FileVersion,
    columns: &[Column],
    wanted: &[Column],
) -> Result<impl Iterator<Item = Result<Rows>> + use<>> {
    let (builder, footer, writer) = open(file, columns)?;
    let root = builder.file_metadata().root_data_type();
    let mut names = Vec::new();
    for column in wanted {
        let place = footer.field(column)?.map(|field| footer.schema.index_of(field.name())).transpose()?;
        names.push(place.map(|place| {
            (root.children()[place].name().to_owned(), writer.quirks(place), writer.is_timestamp_ntz(place))
        }));
    }
    let (mut bounds, mut ids) = (Vec::new(), Vec::new());
    for column in
        root.children().iter().filter(|it| names.iter().flatten().any(|(name, ..)| name == it.name()))
    {
        let name = column.name();
        let bound = |id| bound_of(builder.file_metadata(), id);
        // As microseconds such a time nearly always fails by itself, but as nanoseconds it looks like any other.
        if has_nanoseconds(columns)
            && !writer.is_java()
            && column.data_type().all_indices().into_iter().any(|id| bound(id).is_some())
        {
            bail!(
                Storage,
                "cannot read {} as ORC with nanoseconds: column '{name}' has times before 1970",
                file.path.display()
            );
        }
        ids.extend(column.data_type().all_indices());
        bounds.extend(bound(column.data_type().column_index()).map(|bound| (name.to_owned(), bound)));
    }
    let mask =
        ProjectionMask::named_roots(root, &Vec::from_iter(names.iter().flatten().map(|(name, ..)| name)));
    let row_bytes = bytes_of_texts(builder.file_metadata(), ids)
        / builder.file_metadata().number_of_rows().max(1) as usize;
    let builder = builder.with_batch_size((BATCH_BYTES / row_bytes.max(1)).clamp(1, BATCH_ROWS));
    let (mut reader, file, wanted) = (
        guarded(file, || Ok::<_, String>(builder.with_projection(mask).build()))?,
        file.clone(),
        wanted.to_vec(),
    );
    let subject = file.path.display().to_string();
    let as_wanted = move |batch: Result<RecordBatch>| {
        let batch = batch?;
        for (name, bound) in &bounds {
            if batch.column_by_name(name).map_or(Ok(false), |times| exceeds(times, *bound))? {
                bail!(
                    Storage,
                    "cannot read {subject} as ORC: column '{name}' has fractions of a second before 1970"
                );
            }
        }
        let columns = wanted.iter().zip(&names).map(|(column, name)| {
            let data_type = column.column_type.to_arrow();
            let found = name.as_ref().and_then(|own| Some((own, batch.column_by_name(&own.0)?)));
            let Some(((_, quirks, is_ntz), values)) = found else {
                return Ok(new_null_array(&data_type, batch.num_rows()));
            };
            let values = if *is_ntz { cast(values, &TIMESTAMP)? } else { values.clone() };
            quirks
                .conform(&values, &data_type)
                .map_err(|error| about(&format!("{subject}: column '{}'", column.name), error))
        });
        Ok((columns.collect::<Result<_>>()?, batch.num_rows()))
    };
    Ok(std::iter::from_fn(move || guarded(&file, || reader.next().transpose()).transpose()).map(as_wanted))
}

#[async_trait]
impl Format for Orc {
    async fn columns(
        &self,
        _: &dyn Session,
        files: &[FileVersion],
        declared: Vec<Column>,
    ) -> Result<Vec<Column>> {
        columns_of(&footers(files.iter(), &declared)?, declared)
    }

    async fn scan(&self, session: &dyn Session, reading: Reading<'_>) -> Result<Arc<dyn ExecutionPlan>> {
        let (columns, wanted) = (reading.columns.to_vec(), reading.wanted());
        if reading.is_strict {
            let footers = footers(reading.splits.iter().map(|split| &split.file), &columns)?;
            wanted.iter().try_for_each(|column| check(column, &footers))?;
        }
        Ok(reading.file_by_file(session, ("ORC", 20), move |file| {
            Ok((file.size > 0).then(|| read(file, &columns, &wanted)).transpose()?.into_iter().flatten())
        }))
    }
}
