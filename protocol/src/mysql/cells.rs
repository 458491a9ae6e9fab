//! Encodes Arrow's values as MySQL's, in text or in binary.

use std::io::{self, Write};

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, RecordBatch};
use arrow::buffer::NullBuffer;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Float32Type, Float64Type, Int64Type, TimeUnit};
use chrono::{DateTime, Datelike, NaiveDateTime, Timelike};
use futures::FutureExt;
use mysql_common::constants::ColumnType;
use mysql_common::io::BufMutExt;
use mysql_common::proto::MySerialize;
use mysql_common::value::Value;
use opensrv_mysql::{Column, RowWriter, ToMysqlValue};

use super::columns::column_type;
use super::failure::Outcome;
use super::outbox::Outbox;
use crate::ErrorKind;
use crate::text::CellWriter;

#[derive(Clone, Copy, PartialEq)]
pub enum Encoding {
    Text,
    Binary,
}

pub struct RowEncoder {
    encoding: Encoding,
    /// Whether a time has lost digits, since MySQL's times end at microseconds.
    pub has_dropped_nanoseconds: bool,
    text: String,
}

enum Values<'a> {
    Integers { values: &'a [i64], bytes: usize },
    Floats(&'a [f32], CellWriter<'a>),
    Doubles(&'a [f64], CellWriter<'a>),
    Bytes(&'a BinaryViewArray),
    Moments { ticks: &'a [i64], unit: Option<TimeUnit>, shown: ColumnType },
    Text(CellWriter<'a>),
}

/// Casts a column to the one layout that its kind of value is read from, and returns it with its logical type.
fn plain(array: &ArrayRef) -> Outcome<(DataType, ArrayRef)> {
    use DataType::*;
    let cast = |array: &ArrayRef, to| {
        cast_with_options(array, to, &CastOptions { safe: false, ..Default::default() })
    };
    let converted = match array.data_type() {
        Dictionary(_, values) => return plain(&cast(array, values)?),
        Date64 => return plain(&cast(array, &Date32)?),
        Float16 => return plain(&cast(array, &Float32)?),
        Time32(_) => cast(&cast(array, &Int32)?, &Int64)?,
        Boolean | Int8 | Int16 | Int32 | UInt8 | UInt16 | UInt32 | Date32 | Time64(_) | Timestamp(..) => {
            cast(array, &Int64)?
        }
        Utf8 | LargeUtf8 => cast(&cast(array, &Utf8View)?, &BinaryView)?,
        Utf8View | Binary | LargeBinary | FixedSizeBinary(_) => cast(array, &BinaryView)?,
        _ => array.clone(),
    };
    Ok((array.data_type().clone(), converted))
}

impl<'a> Values<'a> {
    fn new(original: &DataType, array: &'a dyn Array) -> Outcome<Self> {
        let shown = column_type(original);
        Ok(match (array.as_primitive_opt::<Int64Type>().map(|array| array.values()), original) {
            (Some(ticks), DataType::Date32) => Self::Moments { ticks, unit: None, shown },
            (Some(ticks), DataType::Timestamp(unit, _) | DataType::Time32(unit) | DataType::Time64(unit)) => {
                Self::Moments { ticks, unit: Some(*unit), shown }
            }
            (Some(values), _) => match shown {
                ColumnType::MYSQL_TYPE_TINY => Self::Integers { values, bytes: 1 },
                ColumnType::MYSQL_TYPE_SHORT => Self::Integers { values, bytes: 2 },
                ColumnType::MYSQL_TYPE_LONG => Self::Integers { values, bytes: 4 },
                _ => Self::Integers { values, bytes: 8 },
            },
            (_, DataType::Float32) => {
                Self::Floats(array.as_primitive::<Float32Type>().values(), CellWriter::new(array)?)
            }
            (_, DataType::Float64) => {
                Self::Doubles(array.as_primitive::<Float64Type>().values(), CellWriter::new(array)?)
            }
            _ => match array.as_binary_view_opt() {
                Some(bytes) => Self::Bytes(bytes),
                None => Self::Text(CellWriter::new(array)?),
            },
        })
    }
}

impl RowEncoder {
    pub fn new(encoding: Encoding) -> Self {
        Self { encoding, has_dropped_nanoseconds: false, text: String::new() }
    }

    pub fn write(
        &mut self,
        batch: &RecordBatch,
        rows: &mut RowWriter<'_, Outbox>,
        outbox: &Outbox,
    ) -> Outcome<()> {
        let arrays = batch.columns().iter().map(plain).collect::<Outcome<Vec<_>>>()?;
        let columns =
            arrays.iter().map(|(original, array)| Ok((Values::new(original, array)?, array.logical_nulls())));
        let columns: Vec<(Values, Option<NullBuffer>)> = columns.collect::<Outcome<_>>()?;
        let (mut bytes, mut ends) = (Vec::new(), Vec::new());
        for row in 0..batch.num_rows() {
            // The whole row comes first, because opensrv cannot take back half of one.
            bytes.clear();
            ends.clear();
            for (values, nulls) in &columns {
                if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
                    self.encode(values, row, &mut bytes)?;
                }
                ends.push(bytes.len());
            }
            let mut start = 0;
            for &end in &ends {
                rows.write_col(Encoded(&bytes[start..end]))?;
                start = end;
            }
            rows.end_row().now_or_never().expect("the outbox never waits")?;
            outbox.end_packet();
        }
        Ok(())
    }

    fn encode(&mut self, values: &Values, row: usize, out: &mut Vec<u8>) -> Outcome<()> {
        let is_binary = self.encoding == Encoding::Binary;
        match values {
            Values::Integers { values, bytes } if is_binary => {
                out.extend_from_slice(&values[row].to_le_bytes()[..*bytes])
            }
            Values::Integers { values, .. } => {
                put_text(itoa::Buffer::new().format(values[row]).as_bytes(), out)
            }
            Values::Floats(values, _) if is_binary => out.extend_from_slice(&values[row].to_le_bytes()),
            Values::Doubles(values, _) if is_binary => out.extend_from_slice(&values[row].to_le_bytes()),
            Values::Floats(_, cells) | Values::Doubles(_, cells) => {
                // Java reads no other spelling of infinity.
                let text = match self.text_of(cells, row)? {
                    "inf" => "Infinity",
                    "-inf" => "-Infinity",
                    finite => finite.strip_suffix(".0").unwrap_or(finite),
                };
                put_text(text.as_bytes(), out);
            }
            Values::Bytes(values) => put_text(values.value(row), out),
            Values::Text(cells) => put_text(self.text_of(cells, row)?.as_bytes(), out),
            Values::Moments { ticks, unit, shown } => {
                let moment = moment(ticks[row], *unit)?;
                self.has_dropped_nanoseconds |= moment.nanosecond() % 1000 != 0;
                if is_binary {
                    binary_moment(moment, *shown).serialize(out)
                } else {
                    put_moment(moment, *shown, out)
                }
            }
        }
        Ok(())
    }

    fn text_of(&mut self, cells: &CellWriter, row: usize) -> Outcome<&str> {
        self.text.clear();
        cells.write(row, &mut self.text)?;
        Ok(&self.text)
    }
}

#[inline]
fn put_text(text: &[u8], out: &mut Vec<u8>) {
    match u8::try_from(text.len()) {
        Ok(length @ ..251) => out.push(length),
        _ => out.put_lenenc_int(text.len() as u64),
    }
    out.extend_from_slice(text);
}

/// Ticks without a unit are days.
fn moment(ticks: i64, unit: Option<TimeUnit>) -> Outcome<NaiveDateTime> {
    let moment = match unit {
        None => DateTime::from_timestamp(ticks * 86_400, 0),
        Some(TimeUnit::Second) => DateTime::from_timestamp(ticks, 0),
        Some(TimeUnit::Millisecond) => DateTime::from_timestamp_millis(ticks),
        Some(TimeUnit::Microsecond) => DateTime::from_timestamp_micros(ticks),
        Some(TimeUnit::Nanosecond) => Some(DateTime::from_timestamp_nanos(ticks)),
    };
    let too_far = || {
        ErrorKind::OutOfRange.error("MySQL's protocol has only the years 0 to 9999; cast the date to STRING")
    };
    Ok(moment
        .map(|moment| moment.naive_utc())
        .filter(|moment| (0..=9999).contains(&moment.year()))
        .ok_or_else(too_far)?)
}

fn binary_moment(moment: NaiveDateTime, shown: ColumnType) -> Value {
    let (hour, minute, second) = (moment.hour() as u8, moment.minute() as u8, moment.second() as u8);
    let microsecond = moment.nanosecond() / 1000;
    match shown {
        ColumnType::MYSQL_TYPE_TIME => Value::Time(false, 0, hour, minute, second, microsecond),
        _ => Value::Date(
            moment.year() as u16,
            moment.month() as u8,
            moment.day() as u8,
            hour,
            minute,
            second,
            microsecond,
        ),
    }
}

/// Writes a date or a time digit by digit, because `format!` would take longer than the rest of the row.
fn put_moment(moment: NaiveDateTime, shown: ColumnType, out: &mut Vec<u8>) {
    let (mut text, microsecond) = (*b"0000-00-00 00:00:00.000000", moment.nanosecond() / 1000);
    let date = [(0..4, moment.year().unsigned_abs()), (5..7, moment.month()), (8..10, moment.day())];
    let time = [
        (11..13, moment.hour()),
        (14..16, moment.minute()),
        (17..19, moment.second()),
        (20..26, microsecond),
    ];
    for (places, mut number) in date.into_iter().chain(time) {
        for digit in text[places].iter_mut().rev() {
            (*digit, number) = (b'0' + (number % 10) as u8, number / 10);
        }
    }
    let end = if microsecond == 0 { 19 } else { text.len() };
    let places = match shown {
        ColumnType::MYSQL_TYPE_DATE => 0..10,
        ColumnType::MYSQL_TYPE_TIME => 11..end,
        _ => 0..end,
    };
    put_text(&text[places], out);
}

/// A cell as it is sent. An empty slice stands for NULL.
struct Encoded<'a>(&'a [u8]);

impl ToMysqlValue for Encoded<'_> {
    fn to_mysql_text<W: Write>(&self, out: &mut W) -> io::Result<()> {
        const NULL: &[u8] = &[0xfb];
        out.write_all(if self.is_null() { NULL } else { self.0 })
    }

    fn to_mysql_bin<W: Write>(&self, out: &mut W, _: &Column) -> io::Result<()> {
        out.write_all(self.0)
    }

    fn is_null(&self) -> bool {
        self.0.is_empty()
    }
}
