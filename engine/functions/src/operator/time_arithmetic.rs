//! Implements `+`, `-`, `*` and `/` of dates, times and intervals, as in Spark.

use std::sync::Arc;

use chrono::NaiveDateTime;
use cubegate_base::error::{Result, bail};
use cubegate_base::rows::TIMESTAMP;
use cubegate_protocol::text::type_name;
use datafusion::arrow::array::{ArrayRef, AsArray, Int32Array, Int64Array, PrimitiveArray, new_null_array};
use datafusion::arrow::compute::kernels::numeric;
use datafusion::arrow::compute::{cast, try_binary};
use datafusion::arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, Float64Type, Int64Type, TimeUnit,
};
use datafusion::arrow::error::ArrowError;
use datafusion::logical_expr::{ColumnarValue, Operator, ScalarFunctionArgs};
use datafusion::scalar::ScalarValue;

use crate::cast::convert;
use crate::time::{
    DAY, IntervalField, Lengths, SECOND, Unit, Zone, counts_in, instant_at, is_interval, lengths,
    out_of_range, ticks_of, ticks_per_second, too_long,
};

const FINE_TIMESTAMP: DataType = DataType::Timestamp(TimeUnit::Nanosecond, None);
const TIME: DataType = DataType::Time64(TimeUnit::Nanosecond);

/// An operator with operands of certain types.
pub struct TimeOperation {
    operator: Operator,
    /// In `2 * interval` and `interval + date`, the second operand is taken first.
    is_swapped: bool,
    /// What the operands are converted to, in the order in which they are taken.
    operands: [DataType; 2],
    pub result: DataType,
}

impl TimeOperation {
    /// Resolves the operator for these types. Returns `None` unless an operand is a date, a time or an interval.
    pub fn of(operator: Operator, types: &[DataType]) -> Result<Option<Self>> {
        let [left, right] = types else { return Ok(None) };
        if !left.is_temporal() && !right.is_temporal() {
            return Ok(None);
        }
        let commutes = matches!(operator, Operator::Plus | Operator::Multiply);
        for (is_swapped, first, second) in [(false, left, right), (true, right, left)] {
            if (commutes || !is_swapped)
                && let Some([first, second, result]) = signature(first, operator, second)?
            {
                return Ok(Some(Self { operator, is_swapped, operands: [first, second], result }));
            }
        }
        bail!(Invalid, "there is no operator for {} {operator} {}", type_name(left), type_name(right))
    }

    pub fn of_call(operator: Operator, call: &ScalarFunctionArgs) -> Result<Option<Self>> {
        Self::of(operator, &[call.args[0].data_type(), call.args[1].data_type()])
    }

    pub fn run(&self, call: &ScalarFunctionArgs) -> Result<ColumnarValue> {
        if call.args.iter().any(|operand| operand.data_type().is_null()) {
            return Ok(ColumnarValue::Array(new_null_array(&self.result, call.number_rows)));
        }
        let operand = |place: usize| match &call.args[place ^ usize::from(self.is_swapped)] {
            ColumnarValue::Array(values) => convert(values, &self.operands[place]),
            ColumnarValue::Scalar(value) => {
                ScalarValue::try_from_array(&convert(&value.to_array()?, &self.operands[place])?, 0)?
                    .to_array_of_size(call.number_rows)
            }
        };
        let (first, second) = (operand(0)?, operand(1)?);
        let sign = if self.operator == Operator::Minus { -1 } else { 1 };
        Ok(ColumnarValue::Array(match IntervalField::last_of(&self.result) {
            None if self.result == DataType::Int64 => {
                numeric::sub(&cast(&first, &self.result)?, &cast(&second, &self.result)?)?
            }
            None => shifted(&first, sign, &second)?,
            Some(last) if matches!(self.operator, Operator::Multiply | Operator::Divide) => {
                last.intervals(&scaled(&lengths(&first)?, self.operator, &second, last)?, false)?
            }
            Some(_) if matches!(first.data_type(), DataType::Timestamp(..)) => {
                numeric::sub(&first, &second).map_err(|_| too_long())?
            }
            Some(last) => {
                let sum = |one, other| Ok(one + sign * other);
                last.intervals(&paired(&as_lengths(&first)?, &as_lengths(&second)?, sum)?, false)?
            }
        }))
    }
}

/// Returns the types to which the two operands are converted and the result's type, if the operator takes them.
fn signature(left: &DataType, operator: Operator, right: &DataType) -> Result<Option<[DataType; 3]>> {
    use DataType::*;
    let is_loose = |it: &DataType| it.is_null() || it.is_string();
    let is_day = |it: &DataType| is_loose(it) || matches!(it, Date32 | Date64);
    let is_moment = |it: &DataType| is_day(it) || matches!(it, Timestamp(..));
    let is_time = |it: &DataType| matches!(it, Time32(_) | Time64(_));
    let with = |first: DataType, second: DataType, result: DataType| Some([first, second, result]);
    let moving = |first: DataType, second: &DataType| with(first.clone(), second.clone(), first);
    Ok(match (IntervalField::last_of(left), operator, IntervalField::last_of(right)) {
        (Some(last), Operator::Multiply | Operator::Divide, None) => {
            let number = match right {
                Decimal128(_, 0..) => right.clone(),
                _ if right.is_integer() => Decimal128(38, 0),
                _ if right.is_numeric() || is_loose(right) => Float64,
                _ => return Ok(None),
            };
            with(left.clone(), number, last.finest().data_type())
        }
        (_, Operator::Multiply | Operator::Divide, _) => None,
        (Some(own), _, Some(other)) => with(left.clone(), right.clone(), own.common(other)?.data_type()),
        (Some(_), _, None) => moving(left.clone(), right).filter(|_| right.is_null()),
        (None, _, Some(last)) => match left {
            Null => with(Null, right.clone(), right.clone()),
            Date32 | Date64 if last <= IntervalField::Day => moving(Date32, right),
            Timestamp(TimeUnit::Nanosecond, _) => moving(left.clone(), right),
            Timestamp(_, zone) => moving(Timestamp(TimeUnit::Microsecond, zone.clone()), right),
            _ if is_time(left) && !last.is_of_months() => moving(TIME, right),
            _ => moving(TIMESTAMP, right).filter(|_| is_day(left)),
        },
        _ if matches!(left, Date32 | Date64) && right.is_integer() => moving(Date32, &Int64),
        (_, Operator::Minus, _) if is_day(left) && is_day(right) => with(Date32, Date32, Int64),
        // The result is the difference of the clock times, even where the zone's offset changes between the two.
        (_, Operator::Minus, _) if is_moment(left) && is_moment(right) => {
            let is_fine = |it: &DataType| matches!(it, Timestamp(TimeUnit::Nanosecond, _));
            match is_fine(left) && is_fine(right) {
                true => with(FINE_TIMESTAMP, FINE_TIMESTAMP, IntervalField::FineSecond.data_type()),
                false => with(TIMESTAMP, TIMESTAMP, IntervalField::Second.data_type()),
            }
        }
        (_, Operator::Minus, _) if is_time(left) && (is_time(right) || is_loose(right)) => {
            with(TIME, TIME, IntervalField::Second.data_type())
        }
        (_, Operator::Plus, _) if matches!(left, Date32 | Date64) && is_time(right) => {
            moving(TIMESTAMP, &TIME)
        }
        _ => moving(left.clone(), right).filter(|_| right.is_null()),
    })
}

/// Applies `operation` to each pair of values with Arrow's kernel, and passes our errors through.
fn paired<A: ArrowPrimitiveType, B: ArrowPrimitiveType, O: ArrowPrimitiveType>(
    left: &PrimitiveArray<A>,
    right: &PrimitiveArray<B>,
    operation: impl Fn(A::Native, B::Native) -> Result<O::Native>,
) -> Result<PrimitiveArray<O>> {
    let external =
        |one, other| operation(one, other).map_err(|error| ArrowError::ExternalError(error.into()));
    Ok(try_binary(left, right, external)?)
}

/// Converts values to lengths of intervals. A date or a number counts days, and a time counts from midnight.
fn as_lengths(values: &ArrayRef) -> Result<Lengths> {
    let one = match values.data_type() {
        interval if is_interval(interval) => return lengths(values),
        DataType::Time64(_) => 1,
        _ => DAY,
    };
    Ok(cast(values, &DataType::Int64)?.as_primitive::<Int64Type>().unary(|count| i128::from(count) * one))
}

fn scaled(lengths: &Lengths, operator: Operator, numbers: &ArrayRef, last: IntervalField) -> Result<Lengths> {
    let divides = operator == Operator::Divide;
    let Some(doubles) = numbers.as_primitive_opt::<Float64Type>() else {
        let (digits, scale) = counts_in(numbers);
        return paired::<_, Decimal128Type, _>(lengths, &digits, |length, digits| match divides {
            true => last.scaled(length, scale, digits),
            false => last.scaled(length, digits, scale),
        });
    };
    paired(lengths, doubles, |length, number| {
        if divides && number == 0.0 {
            bail!(DivisionByZero, "division by zero");
        }
        let steps = (length / last.step()) as f64;
        let steps = Some(if divides { steps / number } else { steps * number }).filter(|it| it.abs() < 1e19);
        Ok(steps.ok_or_else(too_long)?.round() as i128 * last.step())
    })
}

fn shifted(moments: &ArrayRef, sign: i128, by: &ArrayRef) -> Result<ArrayRef> {
    let is_of_months = IntervalField::last_of(by.data_type()).is_some_and(IntervalField::is_of_months);
    let lengths: Lengths = as_lengths(by)?.unary(|length| sign * length);
    let ticks = cast(moments, &DataType::Int64)?.as_primitive::<Int64Type>().clone();
    let moved: ArrayRef = match moments.data_type() {
        DataType::Timestamp(unit, zone) => {
            let zone = zone.as_deref().map(Zone::named).transpose()?;
            let moved: Int64Array = paired(&ticks, &lengths, |ticks, length| {
                let (calendar, rest) = match zone {
                    _ if is_of_months => (Unit::Months(length), 0),
                    Some(_) => (Unit::Nanoseconds(length / DAY * DAY), length % DAY),
                    None => (Unit::Nanoseconds(0), length),
                };
                let ticks = i128::from(on_calendar(ticks, *unit, zone, calendar)?)
                    + rest / (SECOND / i128::from(ticks_per_second(*unit)));
                let ticks = ticks.try_into().map_err(|_| out_of_range())?;
                instant_at(ticks, *unit).map(|_| ticks)
            })?;
            Arc::new(moved)
        }
        DataType::Date32 => {
            let moved: Int32Array = paired(&ticks, &lengths, |day, length| {
                let by = if is_of_months { Unit::Months(length) } else { Unit::Nanoseconds(length) };
                let seconds = on_calendar(day * 86_400, TimeUnit::Second, None, by)?;
                Ok(Date32Type::from_naive_date(instant_at(seconds, TimeUnit::Second)?.date_naive()))
            })?;
            Arc::new(moved)
        }
        _ => {
            let around = |time, length: i128| Ok((i128::from(time) + length).rem_euclid(DAY) as i64);
            Arc::new(paired::<_, _, Int64Type>(&ticks, &lengths, around)?)
        }
    };
    Ok(cast(&moved, moments.data_type())?)
}

/// Moves a timestamp by months or whole days, which leave the time of day on the zone's clock as it is.
fn on_calendar(ticks: i64, unit: TimeUnit, zone: Option<Zone>, by: Unit) -> Result<i64> {
    let add = |clock: NaiveDateTime| match by {
        Unit::Months(months) => Unit::Months(1).add(months, clock),
        Unit::Nanoseconds(length) => Unit::DAY.add(length / DAY, clock),
    };
    if by.length() == 0 {
        return Ok(ticks);
    }
    let instant = instant_at(ticks, unit)?;
    let moved = match zone {
        Some(zone) => {
            let clock = add(zone.show(instant).naive_local())?;
            instant_at(clock.and_utc().timestamp(), TimeUnit::Second)?;
            zone.read(clock).naive_utc()
        }
        None => add(instant.naive_utc())?,
    };
    ticks_of(moved, unit).ok_or_else(out_of_range)
}
