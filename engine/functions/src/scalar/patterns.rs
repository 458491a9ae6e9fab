//! Defines the functions that write dates and times as text, and read them from text.

use chrono::{DateTime, FixedOffset, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta, Utc};
use cubegate_base::error::{Result, failure};
use datafusion::arrow::datatypes::{DataType, TimeUnit};

use crate::builtin::Kind::*;
use crate::builtin::returns::*;
use crate::builtin::{Builtin, Row, Value};
use crate::property::{Arguments, Property};
use crate::time::{DatePattern, Part, Piece, instant_at, out_of_range, read_clock};

/// MySQL's `TIME` ends at 838:59:59.
const LONGEST_TIME: i128 = (839 * 3600 - 1) * 1_000_000;

pub static FUNCTIONS: &[Builtin] = &[
    Builtin::new(&["date_format"], &[Moment, Text], TEXT, |row| {
        Ok(row.compiled(1, DatePattern::java)?.write(row.moment(0)?).into())
    })
    .declaring(&[Property::Unchanged(Arguments::TimeAndPattern)])
    .hive()
    .zoned(),
    Builtin::new(&["from_unixtime"], &[BigInt, Text], TEXT, |row| {
        let instant = instant_at(row.integer(0), TimeUnit::Second)?;
        Ok(row.compiled(1, DatePattern::java)?.write(row.zone.show(instant)).into())
    })
    .hive()
    .zoned(),
    Builtin::new(&["to_char"], &[Moment, Text], TEXT, |row| {
        Ok(row.compiled(1, DatePattern::java)?.write(row.moment(0)?).into())
    })
    .zoned(),
    Builtin::new(&["to_timestamp"], &[Text, Text], TIMESTAMP, |row| Ok(read_java(row)?.0.into()))
        .zoned()
        .unless(
            is_moment,
            &Builtin::new(&["to_timestamp"], &[Clock, Text], TIMESTAMP, |row| Ok(row.clock(0)?.into())),
        ),
    Builtin::new(&["unix_timestamp"], &[Text, Text], BIGINT, |row| Ok(read_java(row)?.1.timestamp().into()))
        .zoned()
        .unless(
            is_moment,
            &Builtin::new(&["unix_timestamp"], &[Moment, Text], BIGINT, |row| {
                Ok(row.moment(0)?.timestamp().into())
            }),
        ),
    Builtin::new(&["date_format"], &[Clock, Text], TEXT, |row| {
        Ok(row.compiled(1, DatePattern::mysql)?.write(row.clock(0)?.and_utc().into()).into())
    })
    .declaring(&[Property::Unchanged(Arguments::TimeAndPattern)])
    .mysql(),
    Builtin::new(&["from_unixtime"], &[Number, Text], TEXT, |row| {
        Ok(row.compiled(1, DatePattern::mysql)?.write(row.zone.show(epoch(row, 6)?)).into())
    })
    .mysql()
    .zoned(),
    Builtin::new(&["str_to_date"], &[Text, Text], TIMESTAMP, |row| {
        Ok(row.compiled(1, DatePattern::mysql)?.read(row.text(0)).map(|(clock, _)| clock).into())
    }),
    Builtin::new(&["timediff"], &[Clock, Clock], TEXT, |row| {
        Ok(write_length(row.clock(0)? - row.clock(1)?).into())
    }),
    Builtin::new(&["sec_to_time"], &[Number], TEXT, |row| {
        let microseconds = row.scaled(0, 6)?.clamp(-LONGEST_TIME, LONGEST_TIME);
        Ok(write_length(TimeDelta::microseconds(microseconds as i64)).into())
    }),
    Builtin::new(&["time_to_sec"], &[Text], BIGINT, |row| Ok(read_length(row.text(0))?.num_seconds().into())),
    Builtin::new(&["time_format"], &[Text, Text], TEXT, time_format),
];

/// Whether the type is a date or a timestamp. Spark ignores the pattern when it is given one in place of a text.
fn is_moment(given: &DataType) -> bool {
    matches!(given, DataType::Date32 | DataType::Timestamp(..))
}

/// Reads a text by a Java pattern, and returns it both as a time on the session's clock and as an instant.
fn read_java(row: &Row) -> Result<(NaiveDateTime, DateTime<FixedOffset>)> {
    let mismatch = || failure!(Data, "'{}' is no date of the pattern '{}'", row.text(0), row.text(1));
    Ok(match row.compiled(1, DatePattern::java)?.read(row.text(0)).ok_or_else(mismatch)? {
        (clock, None) => (clock, row.zone.read(clock)),
        (clock, Some(offset)) => {
            let moment = row.zone.show((clock - offset).and_utc());
            (moment.naive_local(), moment)
        }
    })
}

/// Writes a length of time as MySQL's `TIME`, which can be negative or longer than a day.
fn write_length(length: TimeDelta) -> String {
    let sign = if length < TimeDelta::zero() { "-" } else { "" };
    let seconds = length.abs().num_seconds();
    let fraction = Some(length.abs().subsec_micros())
        .filter(|micros| *micros != 0)
        .map(|micros| format!(".{micros:06}"));
    format!(
        "{sign}{:02}:{:02}:{:02}{}",
        seconds / 3600,
        seconds / 60 % 60,
        seconds % 60,
        fraction.unwrap_or_default()
    )
}

/// Reads a length of time such as `-25:04:05`. The text of a timestamp gives its time of day.
pub fn read_length(text: &str) -> Result<TimeDelta> {
    // Digits alone would be a time to MySQL, and a year to Spark.
    if let Some(moment) = read_clock(text).filter(|_| text.contains('-')) {
        return Ok(moment.time() - NaiveTime::MIN);
    }
    let read = || {
        let (sign, time) = text.strip_prefix('-').map_or((1, text), |time| (-1, time));
        let (hours, rest) = time.split_once(':')?;
        let (within_hour, _) = DatePattern::mysql("%i:%s.%f").ok()?.read(rest)?;
        Some(
            (TimeDelta::hours(hours.parse::<u32>().ok()?.into())
                + (within_hour - DateTime::UNIX_EPOCH.naive_utc()))
                * sign,
        )
    };
    read().ok_or_else(|| failure!(Data, "'{text}' is no time such as 13:04:05"))
}

fn time_format(row: &Row) -> Result<Value> {
    let length = read_length(row.text(0))?;
    let mut pattern = DatePattern::mysql(row.text(1))?;
    for piece in &mut pattern.pieces {
        if let Piece::Number(Part::Hour { of: 24, .. }, width) = *piece {
            *piece = Piece::Literal(format!("{:0width$}", length.abs().num_hours()));
        }
    }
    let within_day = NaiveDate::default().and_time(NaiveTime::MIN + length.abs());
    let sign = if length < TimeDelta::zero() { "-" } else { "" };
    Ok((!pattern.has_date()).then(|| format!("{sign}{}", pattern.write(within_day.and_utc().into()))).into())
}

/// Reads the first argument as an instant since the epoch. A microsecond is `decimals` digits after its point.
pub fn epoch(row: &Row, decimals: u32) -> Result<DateTime<Utc>> {
    instant_at(row.scaled(0, decimals)?.try_into().map_err(|_| out_of_range())?, TimeUnit::Microsecond)
}
