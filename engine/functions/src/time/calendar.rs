//! Defines the units of time with their arithmetic, and MySQL's modes of numbering weeks.

use chrono::{Datelike, Days, Months, NaiveDate, NaiveDateTime, TimeDelta, Timelike, Weekday};
use cubegate_base::error::{Result, bail};

use super::zone::out_of_range;

pub const SECOND: i128 = 1_000_000_000;
pub const DAY: i128 = 86_400 * SECOND;

#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    Months(i128),
    Nanoseconds(i128),
}

impl Unit {
    pub const DAY: Self = Self::Nanoseconds(DAY);

    /// Whether each span of this unit lies within one of the other.
    pub fn nests_in(self, other: Self) -> bool {
        match (self, other) {
            (Self::Months(own), Self::Months(other)) | (Self::Nanoseconds(own), Self::Nanoseconds(other)) => {
                other % own == 0
            }
            (own, _) => matches!(own, Self::Nanoseconds(..=DAY)),
        }
    }

    /// Parses a unit's name, also in the plural, and as JDBC and Spark spell it.
    pub fn named(name: &str) -> Result<Self> {
        let lower = name.to_lowercase();
        let bare = lower.strip_prefix("sql_tsi_").unwrap_or(&lower);
        Ok(match bare.strip_suffix('s').unwrap_or(bare) {
            "year" | "yyyy" | "yy" => Self::Months(12),
            "quarter" => Self::Months(3),
            "month" | "mon" | "mm" => Self::Months(1),
            "week" => Self::Nanoseconds(7 * DAY),
            "day" | "dd" => Self::Nanoseconds(DAY),
            "hour" => Self::Nanoseconds(3600 * SECOND),
            "minute" => Self::Nanoseconds(60 * SECOND),
            "second" => Self::Nanoseconds(SECOND),
            "millisecond" => Self::Nanoseconds(1_000_000),
            "microsecond" => Self::Nanoseconds(1000),
            _ => bail!(Invalid, "'{name}' is no unit of time, such as YEAR, MONTH, DAY or SECOND"),
        })
    }

    /// Parses a unit of Spark's `date_trunc`. Any other name is refused, where Spark gives NULL.
    pub fn to_truncate_to(name: &str) -> Result<Self> {
        if name.ends_with(['s', 'S']) || name.contains('_') {
            bail!(Invalid, "'{name}' is no unit to truncate to, such as YEAR, MONTH, DAY or SECOND");
        }
        Self::named(name)
    }

    /// Parses a unit of Spark's `trunc`, which takes only units longer than a day.
    pub fn to_truncate_date_to(name: &str) -> Result<Self> {
        match Self::to_truncate_to(name)? {
            Self::Nanoseconds(..=DAY) => {
                bail!(Invalid, "trunc takes YEAR, QUARTER, MONTH or WEEK; use date_trunc")
            }
            unit => Ok(unit),
        }
    }

    /// Returns the unit's length, in months or in nanoseconds.
    pub fn length(self) -> i128 {
        let (Self::Months(length) | Self::Nanoseconds(length)) = self;
        length
    }

    pub fn is_whole_days(self) -> bool {
        !matches!(self, Self::Nanoseconds(..DAY))
    }

    /// The digits after the point that count in a number of this unit.
    pub fn decimals(self) -> u32 {
        if self == Self::Nanoseconds(SECOND) { 6 } else { 0 }
    }

    /// Adds `count` units to a time. The last [`Unit::decimals`] digits of `count` are a fraction. A day that the month
    /// lacks becomes the month's last.
    pub fn add(self, count: i128, to: NaiveDateTime) -> Result<NaiveDateTime> {
        let sum = || match self {
            Self::Months(months) => {
                let months = Months::new(count.checked_mul(months)?.unsigned_abs().try_into().ok()?);
                if count < 0 { to.checked_sub_months(months) } else { to.checked_add_months(months) }
            }
            Self::Nanoseconds(length) => {
                let microseconds = count.checked_mul(length / 10_i128.pow(self.decimals()) / 1000)?;
                to.checked_add_signed(TimeDelta::microseconds(microseconds.try_into().ok()?))
            }
        };
        sum().ok_or_else(out_of_range)
    }

    /// Truncates a time to the start of its unit. Weeks start on Monday.
    pub fn start_of(self, moment: NaiveDateTime) -> Result<NaiveDateTime> {
        let start = match self {
            Self::Months(months) => {
                NaiveDate::from_ymd_opt(moment.year(), moment.month() - moment.month0() % months as u32, 1)
                    .map(NaiveDate::into)
            }
            Self::Nanoseconds(length) => {
                let seconds =
                    moment.weekday().num_days_from_monday() * 86_400 + moment.num_seconds_from_midnight();
                let into_week = i128::from(seconds) * SECOND + i128::from(moment.nanosecond());
                moment.checked_sub_signed(TimeDelta::nanoseconds((into_week % length) as i64))
            }
        };
        start.ok_or_else(out_of_range)
    }

    /// Counts the whole units that pass from `start` to `end`.
    pub fn between(self, start: NaiveDateTime, end: NaiveDateTime) -> i64 {
        if end < start {
            return -self.between(end, start);
        }
        let count = match self {
            Self::Months(months) => {
                let is_unfinished = (end.day(), end.time()) < (start.day(), start.time());
                i128::from(month_number(end.date()) - month_number(start.date()) - i32::from(is_unfinished))
                    / months
            }
            Self::Nanoseconds(length) => {
                let passed = end - start;
                (i128::from(passed.num_seconds()) * SECOND + i128::from(passed.subsec_nanos())) / length
            }
        };
        count as i64
    }

    /// Counts whole units as Java does. Java first drops an unfinished last day, which can leave a month unfinished.
    pub fn between_in_java(self, start: NaiveDateTime, end: NaiveDateTime) -> i64 {
        let whole_days = TimeDelta::days((end - start).num_days());
        self.between(start, if matches!(self, Self::Months(_)) { start + whole_days } else { end })
    }
}

pub fn month_number(date: NaiveDate) -> i32 {
    date.year() * 12 + date.month0().cast_signed()
}

/// Returns the units of a span such as `DAY_SECOND`, whose text is `1 02:03:04`. Each comes with how many of it make
/// one of the unit before.
pub fn span_units(name: &str) -> Option<&'static [(&'static str, i128)]> {
    const CALENDAR: &[(&str, i128)] = &[("year", 1), ("month", 12)];
    const CLOCK: &[(&str, i128)] =
        &[("day", 1), ("hour", 24), ("minute", 60), ("second", 60), ("microsecond", 1_000_000)];
    let (first, last) = name.split_once('_')?;
    [CALENDAR, CLOCK].into_iter().find_map(|units| {
        let place = |name: &str| units.iter().position(|(unit, _)| unit.eq_ignore_ascii_case(name));
        units.get(place(first)?..=place(last)?).filter(|span| span.len() > 1)
    })
}

/// The modes of MySQL's `WEEK`.
#[derive(Clone, Copy)]
pub struct WeekMode(pub i64);

impl WeekMode {
    pub const ISO: Self = Self(3);

    pub fn first_day_of(self, year: i32) -> Option<NaiveDate> {
        let starts_on = if self.0 & 1 == 1 { Weekday::Mon } else { Weekday::Sun };
        let needs_four_days = (self.0 & 1 == 1) != (self.0 & 4 == 4);
        let earliest = NaiveDate::from_yo_opt(year, 1)?.checked_sub_days(Days::new(if needs_four_days {
            3
        } else {
            0
        }))?;
        earliest.checked_add_days(Days::new(starts_on.days_since(earliest.weekday()).into()))
    }

    /// Returns the date's year and week. In modes without the bit 2, days before the year's first week are in week 0.
    pub fn number(self, date: NaiveDate) -> (i32, i64) {
        let years =
            if self.0 & 2 == 2 { date.year() - 1..=date.year() + 1 } else { date.year()..=date.year() };
        let begun = years
            .rev()
            .find_map(|year| Some((year, self.first_day_of(year).filter(|first| *first <= date)?)));
        begun.map_or((date.year(), 0), |(year, first)| (year, (date - first).num_days() / 7 + 1))
    }
}
