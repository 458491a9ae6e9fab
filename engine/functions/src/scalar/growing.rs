//! Wraps the library functions whose cost can be far larger than their arguments. Each asks for room before it fills
//! memory, or does its work in parts, between which the statement can stop.

use std::sync::Arc;

use cubegate_base::error::{Result, bail};
use cubegate_base::memory::require_room;
use cubegate_base::work::checkpoint;
use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::compute::kernels::length::length;
use datafusion::arrow::compute::{cast, concat};
use datafusion::arrow::datatypes::{DataType, FieldRef, Float64Type, IntervalMonthDayNanoType};
use datafusion::functions::{string, unicode};
use datafusion::functions_nested::array_has::{array_has_all_udf, array_has_any_udf};
use datafusion::functions_nested::range::{gen_series_udf, range_udf};
use datafusion::functions_nested::repeat::array_repeat_udf;
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};

use crate::time::ticks_per_second;

/// Fewer bytes or comparisons than this are not worth counting exactly.
const LITTLE: usize = 1 << 25;
/// One call takes about a second for this many comparisons, and cannot be stopped.
const MOST_COMPARISONS: f64 = 2e9;

/// How a function's cost grows with its arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Growth {
    /// The result holds the first argument as many times as the second says.
    Copies,
    /// The result has as many characters as the argument at this position says.
    Length(usize),
    Series,
    /// The result holds the third argument for each time that the second is in the first.
    Replacements,
    /// The time grows, and not the result: each part of the first argument may be compared with each of the second.
    Comparisons,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Growing(Arc<ScalarUDF>, Growth);

macro_rules! growing {
    ($($name:ident = $inner:expr, $growth:expr;)+) => {
        $(pub fn $name() -> Arc<ScalarUDF> { Arc::new(Growing($inner, $growth).into()) })+

        fn all() -> Vec<Arc<ScalarUDF>> { vec![$($name()),+] }
    };
}

growing! {
    repeat = string::repeat(), Growth::Copies;
    array_repeat = array_repeat_udf(), Growth::Copies;
    lpad = unicode::lpad(), Growth::Length(1);
    rpad = unicode::rpad(), Growth::Length(1);
    space = datafusion_spark::function::string::space(), Growth::Length(0);
    replace = string::replace(), Growth::Replacements;
    btrim = string::btrim(), Growth::Comparisons;
    ltrim = string::ltrim(), Growth::Comparisons;
    rtrim = string::rtrim(), Growth::Comparisons;
    substr_index = unicode::substr_index(), Growth::Comparisons;
    array_has_all = array_has_all_udf(), Growth::Comparisons;
    array_has_any = array_has_any_udf(), Growth::Comparisons;
    range = range_udf(), Growth::Series;
    generate_series = gen_series_udf(), Growth::Series;
}

/// Converts values to floats. Dates, timestamps and intervals become seconds, roughly, and NULL becomes NaN.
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

/// Returns the bytes of each value. Values that are not text all count with their average size.
fn sizes(values: &ArrayRef) -> Result<Vec<f64>> {
    if values.data_type().is_string() {
        return numbers(&length(values)?);
    }
    Ok(vec![values.to_data().get_slice_memory_size()? as f64 / values.len().max(1) as f64; values.len()])
}

/// Returns the bytes that `replace` adds to its texts. It searches only where the new text is longer than the old.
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

/// Whether the usual call, with short constant texts after the first argument, is sure to cost little.
fn is_slight(arguments: &[ColumnarValue]) -> bool {
    let [ColumnarValue::Array(texts), others @ ..] = arguments else { return arguments.len() < 2 };
    let lengths = others.iter().map(|other| match other {
        ColumnarValue::Scalar(it) if !it.data_type().is_nested() => {
            Some(it.try_as_str().flatten().map_or(0, str::len))
        }
        _ => None,
    });
    lengths
        .sum::<Option<usize>>()
        .is_some_and(|bytes| bytes.saturating_mul(texts.get_buffer_memory_size()) < LITTLE)
}

impl Growing {
    fn compare_in_parts(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let arrays = ColumnarValue::values_to_arrays(&call.args)?;
        let lengths = |values: &ArrayRef| match values.data_type() {
            DataType::Null => Ok(vec![0.0; values.len()]),
            _ => numbers(&length(values)?),
        };
        let each = lengths(&arrays[0])?.into_iter().zip(lengths(&arrays[1])?).map(|(a, b)| (a * b).max(0.0));
        let each = Vec::from_iter(each);
        if each.iter().any(|comparisons| *comparisons > MOST_COMPARISONS) {
            bail!(
                Exhausted,
                "the lengths of the arguments of {} multiply to more than 2 billion",
                self.name()
            );
        } else if each.len() < 2 || each.iter().sum::<f64>() < MOST_COMPARISONS / 8.0 {
            return self.0.invoke_with_args(call);
        }
        let rows = (0..each.len()).map(|row| {
            checkpoint()?;
            let args = arrays.iter().map(|values| values.slice(row, 1).into()).collect();
            self.0
                .invoke_with_args(ScalarFunctionArgs { args, number_rows: 1, ..call.clone() })?
                .into_array(1)
        });
        let rows = rows.collect::<Result<Vec<_>>>()?;
        Ok(concat(&Vec::from_iter(rows.iter().map(AsRef::as_ref)))?.into())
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
        match self.1 {
            Growth::Replacements | Growth::Comparisons if is_slight(&call.args) => {}
            Growth::Comparisons => return self.compare_in_parts(call),
            growth => require_room(
                self.name(),
                growth.bytes(&ColumnarValue::values_to_arrays(&call.args)?)? as usize,
            )?,
        }
        self.0.invoke_with_args(call)
    }
}

pub fn growing_functions() -> Vec<Arc<ScalarUDF>> {
    all()
}
