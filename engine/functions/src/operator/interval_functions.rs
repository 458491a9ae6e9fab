//! Defines the functions that make intervals, and take them apart.

use std::sync::{Arc, LazyLock};

use cubegate_base::error::{Result, bail, failure};
use datafusion::arrow::array::{AsArray, Int32Array};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, IntervalUnit};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility, lit,
};

use crate::cast::convert;
use crate::property::{Arguments, Declares, Properties, Property};
use crate::time::{IntervalField, Lengths, Unit, counts_in, is_interval, lengths, span_units, too_long};

/// `INTERVAL n DAY` becomes `interval_of('day', n)`. For a span such as `day_hour`, `n` counts the last unit.
pub const INTERVAL_OF: &str = "interval_of";

static ONE_ARGUMENT: LazyLock<Signature> = LazyLock::new(|| Signature::any(1, Volatility::Immutable));
pub static TWO_ARGUMENTS: LazyLock<Signature> = LazyLock::new(|| Signature::any(2, Volatility::Immutable));

/// Returns the first and the last unit of a span such as `day_hour`, or a single unit twice.
pub fn units_named(name: &str) -> Result<(Unit, Unit)> {
    match span_units(name) {
        Some([(first, _), .., (last, _)]) => Ok((Unit::named(first)?, Unit::named(last)?)),
        _ => Unit::named(name).map(|unit| (unit, unit)),
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct IntervalOf;

impl ScalarUDFImpl for IntervalOf {
    fn name(&self) -> &str {
        INTERVAL_OF
    }

    fn signature(&self) -> &Signature {
        &TWO_ARGUMENTS
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        bail!(Internal, "the type of an interval depends on its unit")
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        let name = call.scalar_arguments[0].and_then(|name| name.try_as_str()?);
        let (_, unit) =
            units_named(name.ok_or_else(|| failure!(Invalid, "an interval's unit is a constant"))?)?;
        let count = call.arg_fields[1].data_type();
        if !(count.is_numeric() || count.is_string() || matches!(count, DataType::Null | DataType::Boolean)) {
            bail!(
                Invalid,
                "an interval's count is a number, not {}",
                cubegate_protocol::text::type_name(count)
            );
        }
        Ok(Arc::new(Field::new(self.name(), IntervalField::counting(unit).data_type(), true)))
    }

    /// As in MySQL, a number is rounded to whole units or to microseconds, and a text is cut off there.
    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let name = convert(&call.args[0].to_array(1)?, &DataType::Utf8)?;
        let (_, unit) = units_named(name.as_string::<i32>().value(0))?;
        let counts = call.args[1].to_array(call.number_rows)?;
        let kept = unit.decimals() as i8;
        let read = if counts.data_type().is_string() { 9 } else { kept };
        let (counts, scale) = counts_in(&convert(&counts, &DataType::Decimal128(38, read))?);
        let cut = 10_i128.pow((read - kept) as u32);
        let one = unit.length();
        let length = |count: i128| Some((count / cut * cut).checked_mul(one)? / scale);
        let lengths: Lengths = counts.try_unary(|count| length(count).ok_or_else(too_long))?;
        IntervalField::counting(unit).intervals(&lengths, false).map(ColumnarValue::Array)
    }
}

/// Casts a constant interval to the one interval type that DataFusion's table functions take.
pub fn as_step(argument: Expr) -> Result<Expr> {
    match argument.as_literal().filter(|value| is_interval(&value.data_type())) {
        Some(interval) => interval.cast_to(&DataType::Interval(IntervalUnit::MonthDayNano)).map(lit),
        None => Ok(argument),
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Absolute;

pub fn absolute() -> Arc<ScalarUDF> {
    Arc::new(Absolute.into())
}

impl ScalarUDFImpl for Absolute {
    fn name(&self) -> &str {
        "absolute_interval"
    }

    fn signature(&self) -> &Signature {
        &ONE_ARGUMENT
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(types[0].clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let lengths = lengths(&call.args[0].to_array(call.number_rows)?)?.unary(i128::abs);
        IntervalField::require_last_of(call.return_type())?
            .intervals(&lengths, false)
            .map(ColumnarValue::Array)
    }
}

/// Extracts one unit of an interval: what is left when the larger units are taken out, with the interval's sign.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Part(&'static str);

pub fn part(unit: &'static str) -> Arc<ScalarUDF> {
    Arc::new(Part(unit).into())
}

impl ScalarUDFImpl for Part {
    fn name(&self) -> &str {
        self.0
    }

    fn signature(&self) -> &Signature {
        &ONE_ARGUMENT
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        let last = IntervalField::require_last_of(&types[0])?;
        let wanted = Unit::named(self.0)?;
        if last.common(IntervalField::counting(wanted)).is_err() {
            let kind = if last.is_of_months() { "years and months" } else { "days and time" };
            bail!(Invalid, "an interval of {kind} has no {}", self.0.to_uppercase());
        }
        Ok(DataType::Int32)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let (one, lengths) =
            (Unit::named(self.0)?.length(), lengths(&call.args[0].to_array(call.number_rows)?)?);
        let per_larger = match self.0 {
            "month" => 12,
            "hour" => 24,
            "minute" | "second" => 60,
            "microsecond" => 1_000_000,
            _ => i128::MAX,
        };
        let parts: Int32Array =
            lengths.try_unary(|length| (length / one % per_larger).try_into().map_err(|_| too_long()))?;
        Ok(ColumnarValue::Array(Arc::new(parts)))
    }
}

impl Declares for IntervalOf {
    fn properties(&self) -> Properties {
        &[Property::MakesInterval, Property::Unchanged(Arguments::UnitAndCount)]
    }
}
