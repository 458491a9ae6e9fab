//! Defines the functions that give parts, sums and differences of dates and times.

use chrono::{Datelike, Days, NaiveDate, NaiveDateTime, Timelike, Weekday};
use cubegate_base::error::{Result, bail, failure};
use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion_spark::function::datetime;

use super::date_kernels::{civil, of_dates, truncate_times};
use super::patterns::{epoch, read_length};
use crate::builtin::Kind::*;
use crate::builtin::returns::*;
use crate::builtin::{Builtin, Returns, Row, Value};
use crate::operator::part;
use crate::property::{Arguments, Property};
use crate::time::{Unit, WeekMode, Zone, is_interval, month_number, out_of_range, span_units};

/// MySQL's day 1 is in the year 0.
const DAYS_OF_YEAR_ZERO: i64 = 365;

pub static FUNCTIONS: &[Builtin] = &[
    Builtin::columns(&["year"], &[Date], INT, |it, _| of_dates(it, |days| civil(days).0))
        .declaring(&[
            Property::PartOfTime("year"),
            Property::Monotone,
            Property::NeverFailsOnDates,
            Property::Unchanged(Arguments::Times),
        ])
        .unless(is_interval, &Builtin::library(&["year"], &[Any], || part("year"))),
    Builtin::columns(&["quarter"], &[Date], INT, |it, _| of_dates(it, |days| (civil(days).1 + 2) / 3))
        .declaring(&[
            Property::PartOfTime("quarter"),
            Property::NeverFailsOnDates,
            Property::Unchanged(Arguments::Times),
        ]),
    Builtin::columns(&["month"], &[Date], INT, |it, _| of_dates(it, |days| civil(days).1))
        .declaring(&[
            Property::PartOfTime("month"),
            Property::NeverFailsOnDates,
            Property::Unchanged(Arguments::Times),
        ])
        .unless(is_interval, &Builtin::library(&["month"], &[Any], || part("month"))),
    Builtin::columns(&["day", "dayofmonth"], &[Date], INT, |it, _| of_dates(it, |days| civil(days).2))
        .declaring(&[
            Property::PartOfTime("day"),
            Property::NeverFailsOnDates,
            Property::Unchanged(Arguments::Times),
        ])
        .unless(is_interval, &Builtin::library(&["day"], &[Any], || part("day"))),
    Builtin::library(&["hour"], &[Clock], datetime::hour)
        .declaring(&[Property::PartOfTime("hour"), Property::Unchanged(Arguments::Times)])
        .unless(
            is_length,
            &Builtin::new(&["hour"], &[Text], INT, |row| {
                Ok(read_length(row.text(0))?.abs().num_hours().into())
            })
            .unless(is_interval, &Builtin::library(&["hour"], &[Any], || part("hour"))),
        ),
    Builtin::library(&["minute"], &[Clock], datetime::minute)
        .declaring(&[Property::PartOfTime("minute"), Property::Unchanged(Arguments::Times)])
        .unless(
            is_length,
            &Builtin::new(&["minute"], &[Text], INT, |row| {
                Ok((read_length(row.text(0))?.abs().num_minutes() % 60).into())
            })
            .unless(is_interval, &Builtin::library(&["minute"], &[Any], || part("minute"))),
        ),
    Builtin::library(&["second"], &[Clock], datetime::second).unless(
        is_length,
        &Builtin::new(&["second"], &[Text], INT, |row| {
            Ok((read_length(row.text(0))?.abs().num_seconds() % 60).into())
        })
        .unless(is_interval, &Builtin::library(&["second"], &[Any], || part("second"))),
    ),
    Builtin::new(&["yearofweek"], &[Date], INT, |row| Ok(row.date(0)?.iso_week().year().into())),
    Builtin::new(&["dayofyear"], &[Date], INT, |row| Ok(row.date(0)?.ordinal().into()))
        .declaring(&[Property::PartOfTime("day"), Property::Unchanged(Arguments::Times)]),
    Builtin::columns(&["dayofweek"], &[Date], INT, |it, _| of_dates(it, |days| (days % 7 + 11) % 7 + 1))
        .declaring(&[
            Property::PartOfTime("day"),
            Property::NeverFailsOnDates,
            Property::Unchanged(Arguments::Times),
        ]),
    Builtin::new(&["weekofyear"], &[Date], INT, |row| Ok(row.date(0)?.iso_week().week().into()))
        .declaring(&[Property::PartOfTime("week"), Property::Unchanged(Arguments::Times)]),
    Builtin::new(&["week"], &[Date, BigInt], INT, |row| {
        Ok(WeekMode(row.integer_or(1, 0)).number(row.date(0)?).1.into())
    })
    .optional(1),
    Builtin::new(&["yearweek"], &[Date, BigInt], INT, |row| {
        let (year, week) = WeekMode(row.integer_or(1, 0) | 2).number(row.date(0)?);
        Ok((i64::from(year) * 100 + week).into())
    })
    .optional(1),
    Builtin::new(&["microsecond"], &[Clock], INT, |row| Ok((row.clock(0)?.nanosecond() / 1000).into()))
        .unless(is_interval, &Builtin::library(&["microsecond"], &[Any], || part("microsecond"))),
    Builtin::new(&["makedate"], &[Int, Number], DATE, |row| {
        let year = match row.integer(0) as i32 {
            short @ 0..70 => short + 2000,
            short @ 70..100 => short + 1900,
            year => year,
        };
        let first = NaiveDate::from_yo_opt(year, 1);
        let later = u64::try_from(row.scaled(1, 0)? - 1).ok();
        let date = first.zip(later).and_then(|(first, later)| first.checked_add_days(Days::new(later)));
        Ok(date.filter(|date| year >= 0 && date.year() <= 9999).into())
    }),
    Builtin::new(&["to_days"], &[Date], BIGINT, |row| {
        Ok((i64::from(row.date(0)?.num_days_from_ce()) + DAYS_OF_YEAR_ZERO).into())
    }),
    Builtin::new(&["from_days"], &[Int], DATE, |row| {
        let days = i32::try_from(row.integer(0) - DAYS_OF_YEAR_ZERO).ok().filter(|days| *days > 0);
        Ok(days.and_then(NaiveDate::from_num_days_from_ce_opt).ok_or_else(out_of_range)?.into())
    }),
    // datafusion-spark's `next_day` gives NULL for a name that it does not know.
    Builtin::new(&["next_day"], &[Date, Text], DATE, |row| {
        let date = row.date(0)?;
        let later = row.compiled(1, weekday_named)?.days_since(date.weekday().succ()) + 1;
        Ok(date.checked_add_days(Days::new(later.into())).into())
    }),
    Builtin::new(&["add_interval"], &[Text, Number, Clock], SHIFTED, |row| shift(row, 1)),
    Builtin::new(&["subtract_interval"], &[Text, Number, Clock], SHIFTED, |row| shift(row, -1)),
    // DataFusion's `date_trunc`, on which datafusion-spark builds, ends in the year 2262.
    Builtin::new(&["date_trunc"], &[Text, Clock], TIMESTAMP, |row| {
        Ok(row.compiled(0, Unit::to_truncate_to)?.start_of(row.clock(1)?)?.into())
    })
    .with_shortcut(truncate_times)
    .declaring(&[
        Property::TruncatesTime { time: 1, unit: 0 },
        Property::Monotone,
        Property::Unchanged(Arguments::UnitAndTime),
    ]),
    Builtin::new(&["trunc_date"], &[Date, Text], DATE, |row| {
        Ok(row.compiled(1, Unit::to_truncate_date_to)?.start_of(row.date(0)?.into())?.into())
    })
    .declaring(&[
        Property::TruncatesTime { time: 0, unit: 1 },
        Property::Unchanged(Arguments::TimeAndDateUnit),
    ]),
    Builtin::new(&["span_length"], &[Text, Text], TEXT, span_length),
    Builtin::new(&["timestampdiff"], &[Text, Clock, Clock], BIGINT, |row| {
        Ok(row.compiled(0, Unit::named)?.between(row.clock(1)?, row.clock(2)?).into())
    })
    .mysql(),
    Builtin::new(&["timestampdiff"], &[Text, Clock, Clock], BIGINT, |row| {
        Ok(row.compiled(0, Unit::named)?.between_in_java(row.clock(1)?, row.clock(2)?).into())
    })
    .hive(),
    Builtin::new(&["months_between"], &[Clock, Clock, Int], DOUBLE, |row| {
        let months = months_between(row.clock(0)?, row.clock(1)?);
        Ok(if row.integer_or(2, 1) == 0 { months } else { (months * 1e8 + 0.5).floor() / 1e8 }.into())
    })
    .optional(1),
    Builtin::new(&["epoch_seconds"], &[Moment], BIGINT, |row| Ok(row.moment(0)?.timestamp().into())).zoned(),
    Builtin::new(&["timestamp_seconds"], &[Number], TIMESTAMP, |row| {
        Ok(row.zone.show(epoch(row, 6)?).naive_local().into())
    })
    .zoned(),
    Builtin::new(&["timestamp_millis"], &[Number], TIMESTAMP, |row| {
        Ok(row.zone.show(epoch(row, 3)?).naive_local().into())
    })
    .zoned(),
    Builtin::new(&["timestamp_micros"], &[Number], TIMESTAMP, |row| {
        Ok(row.zone.show(epoch(row, 0)?).naive_local().into())
    })
    .zoned(),
    Builtin::new(&["convert_tz"], &[Clock, Text, Text], TIMESTAMP, |row| {
        let (from, to) = (row.compiled(1, Zone::named)?, row.compiled(2, Zone::named)?);
        Ok(to.show(from.read(row.clock(0)?).to_utc()).naive_local().into())
    }),
];

/// Whether a value of this type can be a length of time: an interval, or a text such as 25:00:00.
fn is_length(given: &DataType) -> bool {
    given.is_string() || is_interval(given)
}

/// The result type of adding or subtracting an interval. A date stays a date unless the unit is part of a day.
const SHIFTED: Returns = |types, unit| match types.get(2) {
    Some(DataType::Date32)
        if unit.and_then(|unit| Unit::named(unit).ok()).is_some_and(Unit::is_whole_days) =>
    {
        DataType::Date32
    }
    Some(DataType::Timestamp(TimeUnit::Nanosecond, _)) => DataType::Timestamp(TimeUnit::Nanosecond, None),
    Some(time @ DataType::Time64(_)) => time.clone(),
    _ => cubegate_base::rows::TIMESTAMP,
};

/// Parses a weekday's name, given in full or as its first two or three letters.
fn weekday_named(name: &str) -> Result<Weekday> {
    let is_meant = |day: &Weekday| name.eq_ignore_ascii_case(&day.to_string()[..2]);
    let short = || (0..7).filter_map(|number| Weekday::try_from(number).ok()).find(is_meant);
    name.parse().ok().or_else(short).ok_or_else(|| failure!(Data, "'{name}' is no day of the week"))
}

fn shift(row: &Row, sign: i128) -> Result<Value> {
    let unit = row.compiled(0, Unit::named)?;
    Ok(unit.add(sign * row.scaled(1, unit.decimals())?, row.clock(2)?)?.into())
}

/// Converts a text such as `1 02:03:04.5` to a number of the span's last unit. Missing fields are the first ones.
fn span_length(row: &Row) -> Result<Value> {
    let (name, text) = (row.text(0), row.text(1).trim());
    let units = span_units(name).ok_or_else(|| failure!(Invalid, "'{name}' is no span of units"))?;
    let (sign, unsigned) = text.strip_prefix('-').map_or(("", text), |unsigned| ("-", unsigned));
    let (whole, fraction) = unsigned
        .split_once('.')
        .filter(|(whole, _)| name.ends_with("_second") && whole.split([' ', ':']).count() == units.len())
        .unwrap_or((unsigned, "0"));
    let mut fields = Vec::from_iter(whole.split([' ', '-', ':', '.']).map(str::to_owned));
    if let Some(last) = fields.last_mut().filter(|_| name.ends_with("_microsecond")) {
        *last = format!("{last:0<6}");
    }
    let numbers = fields.iter().map(|field| field.parse::<u32>().ok()).collect::<Option<Vec<_>>>();
    let Some(numbers) = numbers.filter(|numbers| numbers.len() <= units.len()) else {
        bail!(Data, "'{text}' is no interval of {}", name.to_uppercase());
    };
    let sized = numbers.iter().zip(&units[units.len() - numbers.len()..]);
    let length = sized.fold(0, |length, (number, (_, per_larger))| length * per_larger + i128::from(*number));
    Ok(format!("{sign}{length}.{fraction}").into())
}

/// Counts months as Spark does: a month has 31 days, and times count only between different days of the month.
fn months_between(end: NaiveDateTime, start: NaiveDateTime) -> f64 {
    let months = f64::from(month_number(end.date()) - month_number(start.date()));
    let ends_month = |moment: NaiveDateTime| moment.day() == u32::from(moment.num_days_in_month());
    if end.day() == start.day() || ends_month(end) && ends_month(start) {
        return months;
    }
    let into_month =
        |moment: NaiveDateTime| f64::from(moment.day() * 86_400 + moment.num_seconds_from_midnight());
    months + (into_month(end) - into_month(start)) / (31.0 * 86_400.0)
}
