//! Defines the types of intervals. As in Spark, an interval counts either months or time, and the two never mix.
//!
//! An interval's last field decides what it is as a number, and whether a date stays one beside it. A column has
//! only its Arrow type to remember that by, so each last field has a type of its own.

use std::sync::Arc;

use IntervalField::*;
use cubegate_base::error::{Result, bail, failure};
use cubegate_protocol::text::type_name;
use datafusion::arrow::array::{ArrayRef, AsArray, Decimal128Array, PrimitiveArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{
    ArrowPrimitiveType, DataType, Int64Type, IntervalDayTime, IntervalDayTimeType, IntervalMonthDayNano,
    IntervalMonthDayNanoType, IntervalUnit, IntervalYearMonthType, TimeUnit, i256,
};
use datafusion::error::DataFusionError;

use super::calendar::{DAY, SECOND, Unit};
use super::zone::ticks_per_second;

/// The lengths of intervals, in months or in nanoseconds.
pub type Lengths = Decimal128Array;

pub const LENGTH: DataType = DataType::Decimal128(38, 0);

/// A field of an interval. The variants are ordered from the largest to the smallest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum IntervalField {
    Year,
    Month,
    Day,
    Hour,
    Minute,
    /// Seconds with six digits after the point.
    Second,
    /// Seconds with nine digits after the point, as between values of `TIMESTAMP(9)`.
    FineSecond,
}

pub fn is_interval(data_type: &DataType) -> bool {
    IntervalField::last_of(data_type).is_some()
}

pub fn too_long() -> DataFusionError {
    failure!(OutOfRange, "an interval is out of range")
}

pub fn months_against_days() -> DataFusionError {
    failure!(Invalid, "intervals of years and months do not mix with those of days and time")
}

impl IntervalField {
    pub const ALL: [Self; 7] = [Year, Month, Day, Hour, Minute, Second, FineSecond];

    /// Returns the Arrow type of the intervals that end with this field.
    pub fn data_type(self) -> DataType {
        match self {
            Year => DataType::Interval(IntervalUnit::MonthDayNano),
            Month => DataType::Interval(IntervalUnit::YearMonth),
            Day => DataType::Interval(IntervalUnit::DayTime),
            Hour => DataType::Duration(TimeUnit::Second),
            Minute => DataType::Duration(TimeUnit::Millisecond),
            Second => DataType::Duration(TimeUnit::Microsecond),
            FineSecond => DataType::Duration(TimeUnit::Nanosecond),
        }
    }

    pub fn last_of(data_type: &DataType) -> Option<Self> {
        Self::ALL.into_iter().find(|field| field.data_type() == *data_type)
    }

    pub fn require_last_of(data_type: &DataType) -> Result<Self> {
        Self::last_of(data_type)
            .ok_or_else(|| failure!(Invalid, "expected an interval, not {}", type_name(data_type)))
    }

    /// The field that counts the unit: days for weeks, and seconds for their fractions.
    pub fn counting(unit: Unit) -> Self {
        let divides = |field: &Self| {
            field.is_of_months() == matches!(unit, Unit::Months(_)) && unit.length() % field.step() == 0
        };
        Self::ALL.into_iter().find(divides).unwrap_or(FineSecond)
    }

    pub fn name(self) -> &'static str {
        ["YEAR", "MONTH", "DAY", "HOUR", "MINUTE", "SECOND", "SECOND"][self as usize]
    }

    pub fn is_of_months(self) -> bool {
        self <= Month
    }

    /// Returns the largest field that an interval with this field can have.
    pub fn largest(self) -> Self {
        if self.is_of_months() { Year } else { Day }
    }

    /// Returns the last field of a product, a quotient or an average of intervals that end with this field.
    pub fn finest(self) -> Self {
        if self.is_of_months() { Month } else { self.max(Second) }
    }

    /// Returns the length of one unit of this field, in months or in nanoseconds.
    pub fn length(self) -> i128 {
        [12, 1, DAY, 3600 * SECOND, 60 * SECOND, SECOND, SECOND][self as usize]
    }

    /// Returns the least difference between two intervals that end with this field.
    pub fn step(self) -> i128 {
        match self {
            Second => 1000,
            FineSecond => 1,
            whole => whole.length(),
        }
    }

    /// Returns the last field of the type that holds the intervals of both fields.
    pub fn common(self, other: Self) -> Result<Self> {
        if self.is_of_months() == other.is_of_months() {
            Ok(self.max(other))
        } else {
            Err(months_against_days())
        }
    }

    /// Makes intervals that end with this field from lengths, dropping what is less than a step.
    pub fn intervals(self, lengths: &Lengths, misfits_are_null: bool) -> Result<ArrayRef> {
        fn made<T: ArrowPrimitiveType>(
            lengths: &Lengths,
            misfits_are_null: bool,
            make: impl Fn(i128) -> Option<T::Native>,
        ) -> Result<ArrayRef> {
            let values: PrimitiveArray<T> = match misfits_are_null {
                true => lengths.unary_opt(make),
                false => lengths.try_unary(|length| make(length).ok_or_else(too_long))?,
            };
            Ok(Arc::new(values))
        }
        let step = self.step();
        match self.data_type() {
            DataType::Duration(unit) => {
                let per_step = step * i128::from(ticks_per_second(unit)) / SECOND;
                let ticks = |length: i128| (length / step * per_step).try_into().ok();
                Ok(cast(&made::<Int64Type>(lengths, misfits_are_null, ticks)?, &self.data_type())?)
            }
            // This type keeps months beyond whole years, since DataFusion takes it for all intervals' common type.
            _ if self == Year => made::<IntervalMonthDayNanoType>(lengths, misfits_are_null, |months| {
                Some(IntervalMonthDayNano::new(months.try_into().ok()?, 0, 0))
            }),
            _ if self == Month => {
                made::<IntervalYearMonthType>(lengths, misfits_are_null, |months| months.try_into().ok())
            }
            _ => made::<IntervalDayTimeType>(lengths, misfits_are_null, |length| {
                Some(IntervalDayTime::new((length / step).try_into().ok()?, 0))
            }),
        }
    }

    /// Returns `length * factor / divisor`, rounded to a step, half away from zero.
    pub fn scaled(self, length: i128, factor: i128, divisor: i128) -> Result<i128> {
        if divisor == 0 {
            bail!(DivisionByZero, "division by zero");
        }
        let [length, factor, divisor, step] = [length, factor, divisor, self.step()].map(i256::from_i128);
        let (dividend, divisor) = (length * factor, divisor * step);
        let half = divisor.wrapping_abs() / i256::from(2) * dividend.signum();
        ((dividend + half) / divisor * step).to_i128().ok_or_else(too_long)
    }
}

pub fn lengths(intervals: &ArrayRef) -> Result<Lengths> {
    let lengths: Lengths = match intervals.data_type() {
        DataType::Duration(unit) => {
            let tick = SECOND / i128::from(ticks_per_second(*unit));
            cast(intervals, &DataType::Int64)?.as_primitive::<Int64Type>().unary(|it| i128::from(it) * tick)
        }
        DataType::Interval(IntervalUnit::YearMonth) => {
            intervals.as_primitive::<IntervalYearMonthType>().unary(i128::from)
        }
        DataType::Interval(IntervalUnit::DayTime) => intervals
            .as_primitive::<IntervalDayTimeType>()
            .unary(|it| i128::from(it.days) * DAY + i128::from(it.milliseconds) * 1_000_000),
        DataType::Interval(IntervalUnit::MonthDayNano) => intervals
            .as_primitive::<IntervalMonthDayNanoType>()
            .try_unary(|it| match (it.days, it.nanoseconds) {
                (0, 0) => Ok(it.months.into()),
                _ => Err(months_against_days()),
            })?,
        other => bail!(Invalid, "expected an interval, not {}", type_name(other)),
    };
    Ok(lengths.with_data_type(LENGTH))
}
