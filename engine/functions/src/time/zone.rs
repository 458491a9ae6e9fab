//! Converts between instants and the clock time of a time zone.

use chrono::{DateTime, FixedOffset, NaiveDateTime, Offset, TimeDelta, TimeZone, Utc};
use cubegate_base::error::{Result, failure};
use cubegate_conf::Value;
use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::error::DataFusionError;

/// The zone in the stored type of every column `WITH TIME ZONE`.
pub const STORED_ZONE: &str = "+00:00";

/// The most used of the short names that Java has besides those of the zone database.
const SHORT_NAMES: [(&str, &str); 7] = [
    ("PST", "America/Los_Angeles"),
    ("CST", "America/Chicago"),
    ("AST", "America/Anchorage"),
    ("ECT", "Europe/Paris"),
    ("IST", "Asia/Kolkata"),
    ("CTT", "Asia/Shanghai"),
    ("JST", "Asia/Tokyo"),
];

#[derive(Clone, Copy)]
pub struct Zone(Tz);

pub fn out_of_range() -> DataFusionError {
    failure!(OutOfRange, "a date is out of range")
}

pub fn ticks_per_second(unit: TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second => 1,
        TimeUnit::Millisecond => 1_000,
        TimeUnit::Microsecond => 1_000_000,
        TimeUnit::Nanosecond => 1_000_000_000,
    }
}

pub fn instant_at(ticks: i64, unit: TimeUnit) -> Result<DateTime<Utc>> {
    let per_second = ticks_per_second(unit);
    let nanoseconds = ticks.rem_euclid(per_second) * (1_000_000_000 / per_second);
    // The margin leaves room for any zone's offset.
    DateTime::from_timestamp(ticks.div_euclid(per_second), nanoseconds as u32)
        .filter(|it| it.timestamp().abs() < 1 << 42)
        .ok_or_else(out_of_range)
}

/// Converts a clock time to ticks of `unit` since the epoch. Returns `None` if they do not fit in 64 bits.
pub fn ticks_of(clock: NaiveDateTime, unit: TimeUnit) -> Option<i64> {
    let instant = clock.and_utc();
    let per_second = i128::from(ticks_per_second(unit));
    let fraction = i64::from(instant.timestamp_subsec_nanos()) / (1_000_000_000 / ticks_per_second(unit));
    (i128::from(instant.timestamp()) * per_second + i128::from(fraction)).try_into().ok()
}

/// The type in which a session of that zone sees a column.
pub fn seen_from(zone: &str, data_type: &DataType) -> DataType {
    match data_type {
        DataType::Timestamp(unit, Some(_)) => {
            DataType::Timestamp(*unit, Some(if zone == "UTC" { STORED_ZONE } else { zone }.into()))
        }
        other => other.clone(),
    }
}

impl Zone {
    pub fn named(name: &str) -> Result<Self> {
        let name = SHORT_NAMES.iter().find(|(short, _)| *short == name).map_or(name, |(_, long)| long);
        let zone = cubegate_conf::TimeZone::parse(name)
            .map_err(|expected| failure!(Data, "'{name}' is not {expected}"))?;
        Ok(Self(zone.0.parse()?))
    }

    pub fn show(self, instant: DateTime<Utc>) -> DateTime<FixedOffset> {
        instant.with_timezone(&self.0).fixed_offset()
    }

    /// Returns the instant at which the zone's clock shows this time. A time that it shows twice is the earlier one,
    /// and a time that it skips is read with the offset from before the skip.
    pub fn read(self, clock: NaiveDateTime) -> DateTime<FixedOffset> {
        let offset = self.0.offset_from_local_datetime(&clock).earliest();
        let offset =
            offset.unwrap_or_else(|| self.0.offset_from_utc_datetime(&(clock - TimeDelta::days(1)))).fix();
        DateTime::from_naive_utc_and_offset(clock - offset, offset)
    }

    /// Converts a time on the zone's clock to UTC. Returns `None` for a time that the clock shows twice, or skips.
    pub fn read_exactly(self, clock: NaiveDateTime) -> Option<NaiveDateTime> {
        self.0.from_local_datetime(&clock).single().map(|moment| moment.naive_utc())
    }

    pub fn local_ticks(self, ticks: i64, unit: TimeUnit) -> Result<i64> {
        let seconds = self.show(instant_at(ticks, unit)?).offset().local_minus_utc();
        ticks.checked_add(i64::from(seconds) * ticks_per_second(unit)).ok_or_else(out_of_range)
    }
}
