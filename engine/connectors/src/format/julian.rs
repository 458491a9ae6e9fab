//! Rebases dates and times from Java's old calendar to the Gregorian one. The old one is Julian up to 4 October 1582,
//! so the same date is another number of days from 1970.

use chrono::{DateTime, NaiveDate, Offset, TimeDelta};
use cubegate_base::error::Result;
use cubegate_functions::time::{Zone, ticks_per_second};
use datafusion::arrow::datatypes::{Date32Type, TimeUnit};

/// 15 October 1582, from which on the calendars agree.
pub const FIRST_GREGORIAN_DAY: i32 = -141_427;
/// Before 1900, Java's old zones keep today's standard time, and its new ones local mean time.
const SECONDS_AT_1900: i64 = -2_208_988_800;
const DAY_SECONDS: i64 = 86_400;
/// The days to 1970 from 1 March 4801 BC in the Julian calendar, a year that starts a cycle of four.
const DAYS_BEFORE_1970: i64 = 2_472_670;

/// Returns the Gregorian day that has the same year, month and day as a Julian one. A 29 February that the Gregorian
/// calendar lacks becomes 1 March.
pub fn gregorian_day(day: i32) -> i32 {
    if day >= FIRST_GREGORIAN_DAY {
        return day;
    }
    let count = i64::from(day) + DAYS_BEFORE_1970;
    let years = (4 * count + 3).div_euclid(1461);
    let since_march = count - (1461 * years).div_euclid(4);
    let march = NaiveDate::from_ymd_opt(years as i32 - 4800, 3, 1);
    let date = march.and_then(|first| first.checked_add_signed(TimeDelta::days(since_march)));
    date.map_or(day, Date32Type::from_naive_date)
}

/// Returns a function that rebases instants or clock times, as [`gregorian_day`] does days. They keep what the zone's
/// clock showed to the writer.
pub fn gregorian_ticks(unit: TimeUnit, zone: &str, is_clock: bool) -> Result<impl Fn(i64) -> i64> {
    let (zone, per_second) = (Zone::named(zone)?, ticks_per_second(unit));
    let offset_at = |seconds| DateTime::from_timestamp(seconds, 0).map(|it| zone.show(it).offset().fix());
    let (in_january, in_july) = (1_704_067_200, 1_719_792_000);
    let offsets = [in_january, in_july].into_iter().filter_map(offset_at);
    let standard = i64::from(offsets.map(|offset| offset.local_minus_utc()).min().unwrap_or(0));
    let rebased = move |ticks: i64| {
        let seconds = Some(ticks.div_euclid(per_second)).filter(|seconds| *seconds < SECONDS_AT_1900)?;
        let instant_of = |clock: i64| {
            Some(
                zone.read(DateTime::from_timestamp(clock, 0).filter(|_| clock.abs() < 1 << 42)?.naive_utc())
                    .timestamp(),
            )
        };
        let written = if is_clock { instant_of(seconds)? } else { seconds } + standard;
        let day = i32::try_from(written.div_euclid(DAY_SECONDS)).ok()?;
        let clock = written + i64::from(gregorian_day(day) - day) * DAY_SECONDS;
        let rebased = if is_clock { clock } else { instant_of(clock)? };
        ticks.checked_add((rebased - seconds).checked_mul(per_second)?)
    };
    Ok(move |ticks| rebased(ticks).unwrap_or(ticks))
}
