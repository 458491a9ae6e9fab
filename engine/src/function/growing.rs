//! The functions whose results can be far larger than their arguments. Each asks for room before it fills memory.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, FieldRef, Float64Type, IntervalMonthDayNanoType};
use datafusion::functions::{string, unicode};
use datafusion::functions_nested::range::{gen_series_udf, range_udf};
use datafusion::functions_nested::repeat::array_repeat_udf;
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};

use super::zone::ticks_per_second;
use crate::error::Result;
use crate::memory::require_room;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Growth {
    /// The first argument, as many times as the second says.
    Copies,
    /// As many characters as the argument at that place says.
    Length(usize),
    Series,
    /// The third argument, for each time that the second is in the first.
    Replacements,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Growing(Arc<ScalarUDF>, Growth);

macro_rules! growing {
    ($($name:ident = $inner:expr, $growth:expr;)+) => {
        $(pub fn $name() -> Arc<ScalarUDF> { Arc::new(Growing($inner, $growth).into()) })+

        pub fn all() -> Vec<Arc<ScalarUDF>> { vec![$($name()),+] }
    };
}

growing! {
    repeat = string::repeat(), Growth::Copies;
    array_repeat = array_repeat_udf(), Growth::Copies;
    lpad = unicode::lpad(), Growth::Length(1);
    rpad = unicode::rpad(), Growth::Length(1);
    space = datafusion_spark::function::string::space(), Growth::Length(0);
    replace = string::replace(), Growth::Replacements;
    range = range_udf(), Growth::Series;
    generate_series = gen_series_udf(), Growth::Series;
}

/// Dates, timestamps and intervals are in seconds, roughly. NULL is NaN.
fn numbers(values: &ArrayRef) -> Result<Vec<f64>> {
    let scale = match values.data_type() {
        DataType::Interval(_) if let Some(steps) = values.as_primitive_opt::<IntervalMonthDayNanoType>() => {
            let each = steps.iter().map(|step| {
                step.map_or(f64::NAN, |it| {
                    (30.0 * f64::from(it.months) + f64::from(it.days)) * 86_400.0
                        + it.nanoseconds as f64 / 1e9
                })
            });
            return Ok(each.collect());
        }
        DataType::Date32 => 86_400.0,
        DataType::Date64 => 1e-3,
        DataType::Timestamp(unit, _) => 1.0 / ticks_per_second(*unit) as f64,
        _ => 1.0,
    };
    let floats = cast(&cast(values, &DataType::Int64)?, &DataType::Float64)?;
    Ok(floats.as_primitive::<Float64Type>().iter().map(|it| it.unwrap_or(f64::NAN) * scale).collect())
}

/// Of each value. Those that are not text count alike.
fn sizes(values: &ArrayRef) -> Result<Vec<f64>> {
    if values.data_type().is_string() {
        return numbers(&datafusion::arrow::compute::kernels::length::length(values)?);
    }
    Ok(vec![values.to_data().get_slice_memory_size()? as f64 / values.len().max(1) as f64; values.len()])
}

/// It searches only where the replacement is longer than what it replaces.
fn replacements(arguments: &[ArrayRef]) -> Result<Vec<f64>> {
    let texts = arguments.iter().map(|it| cast(it, &DataType::Utf8View)).collect::<Result<Vec<_>, _>>()?;
    let [text, old, new] =
        [0, 1, 2].map(|place| texts[place].as_string_view().iter().map(Option::unwrap_or_default));
    let longer = text.zip(old).zip(new).filter(|((_, old), new)| !old.is_empty() && new.len() > old.len());
    Ok(longer
        .map(|((text, old), new)| (text.matches(old).count() * (new.len() - old.len())) as f64)
        .collect())
}

impl Growth {
    fn bytes(self, arguments: &[ArrayRef]) -> Result<f64> {
        let each = match (self, arguments) {
            (Self::Copies, [value, count]) => {
                sizes(value)?.into_iter().zip(numbers(count)?).map(|(size, count)| size * count).collect()
            }
            (Self::Length(place), _) => numbers(&arguments[place])?,
            (Self::Replacements, _) => replacements(arguments)?,
            (_, [end]) => numbers(end)?.into_iter().map(|end| 8.0 * end).collect(),
            (_, [start, end, step @ ..]) => {
                let steps = step.first().map_or_else(|| Ok(vec![1.0; start.len()]), numbers)?;
                let spans = numbers(start)?.into_iter().zip(numbers(end)?).zip(steps);
                spans.map(|((start, end), step)| 8.0 * (end - start) / step).collect()
            }
            _ => Vec::new(),
        };
        // The function itself refuses a step of 0.
        Ok(each.into_iter().filter(|bytes| bytes.is_finite() && *bytes > 0.0).sum())
    }
}

impl ScalarUDFImpl for Growing {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn aliases(&self) -> &[String] {
        self.0.aliases()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn coerce_types(&self, given: &[DataType]) -> Result<Vec<DataType>> {
        self.0.coerce_types(given)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.0.return_type(types)
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        self.0.return_field_from_args(call)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        require_room(self.name(), self.1.bytes(&ColumnarValue::values_to_arrays(&call.args)?)? as usize)?;
        self.0.invoke_with_args(call)
    }
}
