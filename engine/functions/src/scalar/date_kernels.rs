//! Computes the parts and the starts of dates and times for whole columns, by arithmetic alone.

use std::sync::Arc;

use cubegate_base::error::Result;
use cubegate_base::integers::{Span, integers};
use datafusion::arrow::array::{ArrayRef, AsArray, TimestampMicrosecondArray};
use datafusion::arrow::datatypes::{DataType, Date32Type, Int32Type, TimeUnit};
use datafusion::logical_expr::ColumnarValue;

use crate::time::Unit;

const MICROSECONDS_PER_DAY: i64 = 86_400_000_000;
/// Times further from 1970 are left to the general way, which knows where the calendar ends.
const MOST_DAYS: i64 = 10_000_000;
/// Weeks begin on Monday, and 1970 began on a Thursday.
const FIRST_MONDAY: i64 = 4 * MICROSECONDS_PER_DAY;

pub fn of_dates(arguments: &[ArrayRef], part: impl Fn(i32) -> i32) -> Result<ArrayRef> {
    Ok(Arc::new(arguments[0].as_primitive::<Date32Type>().unary::<_, Int32Type>(part)))
}

/// Returns the year, month and day of any DATE. It counts in years that begin with March, so that leap days come last,
/// and in centuries, of which four have 146,097 days.
#[inline]
pub fn civil(days: i32) -> (i32, i32, i32) {
    const CYCLES_BEFORE_YEAR_ZERO: i64 = 15_000;
    let quarter_days = 4 * (i64::from(days) + 719_468 + 146_097 * CYCLES_BEFORE_YEAR_ZERO) as u64 + 3;
    let (century, in_century) = (quarter_days / 146_097, (quarter_days % 146_097) as u32 | 3);
    let (year, in_year) = (in_century / 1461, in_century % 1461 / 4);
    let month = (5 * in_year + 2) / 153;
    let day = in_year - (153 * month + 2) / 5 + 1;
    let year =
        100 * century as i64 + i64::from(year + u32::from(month >= 10)) - 400 * CYCLES_BEFORE_YEAR_ZERO;
    (year as i32, (month as i32 + 2) % 12 + 1, day as i32)
}

/// Is the inverse of [`civil`] for the first day of a month.
fn first_day(year: i32, month: i32) -> i32 {
    let (year, month) = if month > 2 { (year, month - 3) } else { (year - 1, month + 9) };
    365 * year + year.div_euclid(4) - year.div_euclid(100) + year.div_euclid(400) + (153 * month + 2) / 5
        - 719_468
}

/// Carries out `date_trunc` with a constant unit, for dates and for timestamps without a zone.
pub fn truncate_times(arguments: &[ColumnarValue]) -> Option<ArrayRef> {
    let [ColumnarValue::Scalar(unit), ColumnarValue::Array(times)] = arguments else { return None };
    let tick = match times.data_type() {
        DataType::Date32 => MICROSECONDS_PER_DAY,
        DataType::Timestamp(TimeUnit::Microsecond, None) => 1,
        _ => return None,
    };
    let (ticks, most) = (integers(times), MOST_DAYS * MICROSECONDS_PER_DAY / tick);
    Span::of(&ticks, None).filter(|it| it.least > -most && it.greatest < most)?;
    let moments = ticks.iter().map(|it| it * tick);
    let starts: Vec<i64> = match Unit::to_truncate_to(unit.try_as_str()??).ok()? {
        Unit::Nanoseconds(length) => {
            let length = i64::try_from(length / 1000).ok().filter(|it| *it > 0)?;
            moments.map(|it| it - (it - FIRST_MONDAY).rem_euclid(length)).collect()
        }
        Unit::Months(months) => {
            let start = |moment: i64| {
                let (year, month, _) = civil(moment.div_euclid(MICROSECONDS_PER_DAY) as i32);
                i64::from(first_day(year, month - (month - 1) % months as i32)) * MICROSECONDS_PER_DAY
            };
            moments.map(start).collect()
        }
    };
    Some(Arc::new(TimestampMicrosecondArray::new(starts.into(), times.nulls().cloned())))
}

#[cfg(test)]
mod tests {
    use chrono::{Datelike, NaiveDate};

    use super::*;

    #[test]
    fn dates_are_those_of_the_librarys_calendar() {
        for days in (-800_000..800_000).step_by(7).chain(-2000..2000).chain([-9_999_999, 9_999_999]) {
            let date = NaiveDate::from_epoch_days(days).unwrap();
            assert_eq!(civil(days), (date.year(), date.month() as i32, date.day() as i32));
            assert_eq!(first_day(date.year(), date.month() as i32), days - date.day0() as i32);
        }
        assert_eq!((civil(i32::MIN), civil(i32::MAX)), ((-5_877_641, 6, 23), (5_881_580, 7, 11)));
    }
}
