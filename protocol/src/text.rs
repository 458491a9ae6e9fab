//! Writes types and values as text, the same on every front.

use std::fmt::Write;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{
    DataType, Float32Type, Float64Type, IntervalDayTimeType, IntervalMonthDayNanoType, IntervalUnit,
    IntervalYearMonthType, TimeUnit,
};
use arrow::util::display::{ArrayFormatter, FormatOptions};

use crate::{ErrorKind, Page, Result};

const TIMESTAMP: Option<&str> = Some("%Y-%m-%d %H:%M:%S%.f");
const FORMAT: FormatOptions = FormatOptions::new()
    .with_display_error(false)
    .with_timestamp_format(TIMESTAMP)
    .with_timestamp_tz_format(TIMESTAMP)
    .with_datetime_format(Some("%Y-%m-%d"));

/// The name of a type in Hive's spelling, such as `array<decimal(10,2)>`.
pub fn type_name(data_type: &DataType) -> String {
    use DataType::*;
    match data_type {
        Null => "void".into(),
        Boolean => "boolean".into(),
        Int8 => "tinyint".into(),
        Int16 | UInt8 => "smallint".into(),
        Int32 | UInt16 => "int".into(),
        Int64 | UInt32 => "bigint".into(),
        UInt64 => "decimal(20,0)".into(),
        Float16 | Float32 => "float".into(),
        Float64 => "double".into(),
        Decimal32(precision, scale)
        | Decimal64(precision, scale)
        | Decimal128(precision, scale)
        | Decimal256(precision, scale) => format!("decimal({precision},{scale})"),
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => "binary".into(),
        Date32 | Date64 => "date".into(),
        Timestamp(..) => "timestamp".into(),
        Time32(_) | Time64(_) => "time".into(),
        Duration(_) | Interval(_) => "interval".into(),
        List(item) | LargeList(item) | FixedSizeList(item, _) => {
            format!("array<{}>", type_name(item.data_type()))
        }
        Map(entry, _) => match entry.data_type() {
            Struct(pair) if pair.len() == 2 => {
                format!("map<{},{}>", type_name(pair[0].data_type()), type_name(pair[1].data_type()))
            }
            _ => "map".into(),
        },
        Struct(fields) => {
            let fields =
                fields.iter().map(|field| format!("{}:{}", field.name(), type_name(field.data_type())));
            format!("struct<{}>", fields.collect::<Vec<_>>().join(","))
        }
        Dictionary(_, values) => type_name(values),
        _ => "string".into(),
    }
}

/// Writes the cells of one column. Arrays, maps and structs become JSON.
pub struct CellWriter<'a> {
    array: &'a dyn Array,
    formatter: ArrayFormatter<'a>,
    children: Vec<CellWriter<'a>>,
}

impl<'a> CellWriter<'a> {
    pub fn new(array: &'a dyn Array) -> Result<Self> {
        let children = match array.data_type() {
            DataType::List(_) => vec![array.as_list::<i32>().values()],
            DataType::LargeList(_) => vec![array.as_list::<i64>().values()],
            DataType::FixedSizeList(..) => vec![array.as_fixed_size_list().values()],
            DataType::Map(..) => vec![array.as_map().keys(), array.as_map().values()],
            DataType::Struct(_) => array.as_struct().columns().iter().collect(),
            _ => Vec::new(),
        };
        let children = children.into_iter().map(|child| Self::new(child)).collect::<Result<_>>()?;
        Ok(Self { array, formatter: ArrayFormatter::try_new(array, &FORMAT)?, children })
    }

    pub fn is_null(&self, row: usize) -> bool {
        self.array.is_null(row) || self.array.data_type().is_null()
    }

    /// The cell's text, or none for NULL.
    pub fn text(&self, row: usize) -> Result<Option<String>> {
        if self.is_null(row) {
            return Ok(None);
        }
        let mut text = String::new();
        self.write(row, &mut text).map(|()| Some(text))
    }

    /// Appends the text of a cell that is not NULL.
    pub fn write(&self, row: usize, out: &mut String) -> Result<()> {
        match self.array.data_type() {
            DataType::Duration(unit) => {
                let count = self.array.to_data().buffer::<i64>(0)[row];
                write_day_time(i128::from(count) * nanoseconds_in(*unit), out);
            }
            DataType::Interval(IntervalUnit::YearMonth) => {
                write_year_month(self.array.as_primitive::<IntervalYearMonthType>().value(row), out);
            }
            DataType::Interval(IntervalUnit::DayTime) => {
                let value = self.array.as_primitive::<IntervalDayTimeType>().value(row);
                write_day_time(
                    i128::from(value.days) * DAY + i128::from(value.milliseconds) * 1_000_000,
                    out,
                );
            }
            DataType::Interval(IntervalUnit::MonthDayNano) => {
                let value = self.array.as_primitive::<IntervalMonthDayNanoType>().value(row);
                let nanoseconds = i128::from(value.days) * DAY + i128::from(value.nanoseconds);
                write_year_month(value.months, out);
                if nanoseconds != 0 {
                    out.push(' ');
                    write_day_time(nanoseconds, out);
                }
            }
            _ if self.children.is_empty() => self.formatter.value(row).write(out)?,
            _ => self.write_json(row, out)?,
        }
        Ok(())
    }

    /// Appends any cell as JSON. Decimals keep all their digits.
    pub fn write_json(&self, row: usize, out: &mut String) -> Result<()> {
        if self.is_null(row) {
            out.push_str("null");
            return Ok(());
        }
        let item = |index, out: &mut String| self.children[0].write_json(index, out);
        match self.array.data_type() {
            DataType::List(_) => {
                let offsets = self.array.as_list::<i32>().value_offsets();
                write_all("[]", offsets[row] as usize..offsets[row + 1] as usize, out, item)
            }
            DataType::LargeList(_) => {
                let offsets = self.array.as_list::<i64>().value_offsets();
                write_all("[]", offsets[row] as usize..offsets[row + 1] as usize, out, item)
            }
            DataType::FixedSizeList(_, size) => {
                write_all("[]", row * *size as usize..(row + 1) * *size as usize, out, item)
            }
            DataType::Map(..) => {
                let offsets = self.array.as_map().value_offsets();
                write_all("{}", offsets[row] as usize..offsets[row + 1] as usize, out, |index, out| {
                    write_json_key(&self.children[0].text(index)?.unwrap_or_default(), out);
                    self.children[1].write_json(index, out)
                })
            }
            DataType::Struct(fields) => write_all("{}", 0..fields.len(), out, |index, out| {
                write_json_key(fields[index].name(), out);
                self.children[index].write_json(row, out)
            }),
            _ if self.is_bare_in_json(row) => self.write(row, out),
            _ => {
                let _ = write!(out, "{}", serde_json::Value::from(self.text(row)?));
                Ok(())
            }
        }
    }

    fn is_bare_in_json(&self, row: usize) -> bool {
        match self.array.data_type() {
            DataType::Float32 => self.array.as_primitive::<Float32Type>().value(row).is_finite(),
            DataType::Float64 => self.array.as_primitive::<Float64Type>().value(row).is_finite(),
            other => other.is_numeric() || *other == DataType::Boolean,
        }
    }
}

pub fn cell_writers(batch: &RecordBatch) -> Result<Vec<CellWriter<'_>>> {
    batch.columns().iter().map(|column| CellWriter::new(column)).collect()
}

/// Writes a page as CSV. Unless it is to be `raw`, text that a spreadsheet would run as a formula gets an apostrophe.
pub fn csv(page: &Page, with_header: bool, raw: bool) -> Result<Vec<u8>> {
    let (mut csv, mut text) = (csv::Writer::from_writer(Vec::new()), String::new());
    let failed = |cause: csv::Error| ErrorKind::Internal.error(cause.to_string());
    let as_text = |text: &mut String| {
        if !raw
            && text.starts_with(['=', '+', '-', '@', '\t', '\r'])
            && !text.parse().is_ok_and(f64::is_finite)
        {
            text.insert(0, '\'');
        }
    };
    if with_header {
        let mut names: Vec<_> = page.schema.fields().iter().map(|field| field.name().clone()).collect();
        names.iter_mut().for_each(as_text);
        csv.write_record(names).map_err(failed)?;
    }
    for batch in &page.batches {
        let writers = cell_writers(batch)?;
        for row in 0..batch.num_rows() {
            for (writer, field) in writers.iter().zip(page.schema.fields()) {
                text.clear();
                if !writer.is_null(row) {
                    writer.write(row, &mut text)?;
                }
                if field.data_type().is_string() {
                    as_text(&mut text);
                }
                csv.write_field(&text).map_err(failed)?;
            }
            csv.write_record(None::<&[u8]>).map_err(failed)?;
        }
    }
    csv.into_inner().map_err(|cause| failed(cause.into_error().into()))
}

/// Quotes text as an SQL string literal.
pub fn quote_text(text: &str) -> String {
    format!("'{}'", text.replace('\\', "\\\\").replace('\'', "\\'"))
}

/// Quotes a name as an SQL identifier.
pub fn in_backticks(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

fn write_json_key(key: &str, out: &mut String) {
    let _ = write!(out, "{}:", serde_json::Value::from(key));
}

fn write_all(
    brackets: &str,
    indices: std::ops::Range<usize>,
    out: &mut String,
    write_one: impl Fn(usize, &mut String) -> Result<()>,
) -> Result<()> {
    out.push_str(&brackets[..1]);
    for index in indices.clone() {
        if index > indices.start {
            out.push(',');
        }
        write_one(index, out)?;
    }
    out.push_str(&brackets[1..]);
    Ok(())
}

const SECOND: i128 = 1_000_000_000;
const DAY: i128 = 86_400 * SECOND;

fn nanoseconds_in(unit: TimeUnit) -> i128 {
    match unit {
        TimeUnit::Second => SECOND,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1_000,
        TimeUnit::Nanosecond => 1,
    }
}

/// Hive's `Y-M`.
fn write_year_month(months: i32, out: &mut String) {
    let (sign, months) = (if months < 0 { "-" } else { "" }, months.unsigned_abs());
    let _ = write!(out, "{sign}{}-{}", months / 12, months % 12);
}

/// Hive's `D HH:MM:SS.NNNNNNNNN`, which its driver parses.
fn write_day_time(nanoseconds: i128, out: &mut String) {
    let (sign, length) = (if nanoseconds < 0 { "-" } else { "" }, nanoseconds.abs());
    let (days, seconds, fraction) = (length / DAY, length % DAY / SECOND, length % SECOND);
    let _ = write!(
        out,
        "{sign}{days} {:02}:{:02}:{:02}.{fraction:09}",
        seconds / 3600,
        seconds / 60 % 60,
        seconds % 60
    );
}
