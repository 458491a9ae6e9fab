//! Converts the arguments of built-in functions to the types that they take. The dialects write floats and booleans
//! differently, and MySQL rounds a count that Spark truncates.

use std::sync::Arc;

use cubegate_base::dialect::SqlDialect;
use cubegate_base::dialect::SqlDialect::Mysql;
use cubegate_base::error::Result;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, ListArray, StringViewArray};
use datafusion::arrow::datatypes::{DataType, Float32Type, Float64Type};
use datafusion::logical_expr::Expr;

use super::Builtin;
use super::kind::Kind::{BigInt, TextOrTexts};
use super::kind::{array_of, item_type};
use super::returns::{BIGINT, FIRST};
use crate::cast::{convert, converted};

/// Internal functions that only convert. Each body returns its argument, which has been converted before it runs.
pub static CONVERSIONS: &[Builtin] = &[
    Builtin::columns(&["argument_as_text"], &[TextOrTexts], FIRST, |it, _| Ok(it[0].clone())).unlisted(),
    Builtin::columns(&["argument_as_integer"], &[BigInt], BIGINT, |it, _| Ok(it[0].clone())).unlisted(),
];

fn is_written(to: &DataType) -> bool {
    to.is_string() || to.is_binary()
}

pub fn depends_on_dialect(from: &DataType, to: &DataType) -> bool {
    match (item_type(from), item_type(to)) {
        (Some(from), Some(to)) => depends_on_dialect(from, to),
        _ if is_written(to) => from.is_floating() || *from == DataType::Boolean,
        _ => to.is_integer() && (from.is_floating() || from.is_decimal()),
    }
}

/// Whether a value becomes text before it becomes bytes. A cast would give a number's own bytes, not those of its text.
fn goes_through_text(from: &DataType, to: &DataType) -> bool {
    to.is_binary() && !is_written(from) && !from.is_null()
}

pub fn adapt(values: &ArrayRef, to: &DataType, dialect: SqlDialect) -> Result<ArrayRef> {
    let step: ArrayRef = match (values.data_type(), to) {
        (from, to) if from == to => return Ok(values.clone()),
        (from, DataType::List(field)) if let Some(item) = item_type(from) => {
            let lists = convert(values, &array_of(item.clone()))?;
            let (_, offsets, items, nulls) = lists.as_list::<i32>().clone().into_parts();
            let items = adapt(&items, field.data_type(), dialect)?;
            return Ok(Arc::new(ListArray::try_new(field.clone(), offsets, items, nulls)?));
        }
        (from, to) if goes_through_text(from, to) => adapt(values, &DataType::Utf8, dialect)?,
        (from, to) if !depends_on_dialect(from, to) => values.clone(),
        (DataType::Float32, to) if to.is_string() => {
            // MySQL shows six digits of a FLOAT.
            let written = |it: f32| if dialect == Mysql { format!("{it:.5e}") } else { format!("{it:e}") };
            let floats = values.as_primitive::<Float32Type>().iter();
            Arc::new(StringViewArray::from_iter(floats.map(|it| Some(respelled(&written(it?), dialect)))))
        }
        (DataType::Float64, to) if to.is_string() => {
            let floats = values.as_primitive::<Float64Type>().iter();
            Arc::new(StringViewArray::from_iter(
                floats.map(|it| Some(respelled(&format!("{:e}", it?), dialect))),
            ))
        }
        _ if dialect != Mysql => values.clone(),
        (DataType::Boolean, _) => convert(values, &DataType::Int8)?,
        (from, _) if from.is_decimal() => convert(values, &DataType::Decimal128(38, 0))?,
        _ => {
            let floats = convert(values, &DataType::Float64)?;
            Arc::new(floats.as_primitive::<Float64Type>().unary::<_, Float64Type>(f64::round_ties_even))
        }
    };
    convert(&step, to)
}

/// Returns the expression that does what [`adapt`] does.
pub fn adapted(value: Expr, from: &DataType, to: &DataType, dialect: SqlDialect) -> Expr {
    let through = |function: &'static Builtin, value| function.bind(dialect, "UTC").call(vec![value]);
    if to.is_integer() && depends_on_dialect(from, to) && dialect == Mysql {
        converted(through(&CONVERSIONS[1], value), &DataType::Int64, to)
    } else if is_written(to) && depends_on_dialect(from, to) || goes_through_text(from, to) {
        converted(through(&CONVERSIONS[0], value), &DataType::Utf8, to)
    } else if item_type(from).is_some_and(|item| !item.is_string()) && *to == array_of(DataType::Utf8View) {
        through(&CONVERSIONS[0], value)
    } else {
        converted(value, from, to)
    }
}

/// Respells a float from Rust's scientific form, such as `-1.25e3`, as the dialect writes it.
fn respelled(scientific: &str, dialect: SqlDialect) -> String {
    let Some((mantissa, exponent)) = scientific.split_once('e') else {
        return scientific.replace("inf", "Infinity");
    };
    let exponent = exponent.parse::<i32>().unwrap_or_default();
    let digits = mantissa.replace(['-', '.'], "");
    let digits = digits.trim_end_matches('0');
    let is_plain = match dialect {
        Mysql => (-15..15).contains(&exponent) || (0..digits.len() as i32 - 1).contains(&exponent),
        SqlDialect::Hive => (-3..7).contains(&exponent),
    };
    let point = if is_plain { exponent + 1 } else { 1 };
    let padded = format!("{}{digits:0<1$}", "0".repeat((1 - point).max(0) as usize), point.max(0) as usize);
    let (whole, fraction) = padded.split_at(point.max(1) as usize);
    let sign = if mantissa.starts_with('-') && !(dialect == Mysql && digits.is_empty()) { "-" } else { "" };
    let number = match fraction {
        "" if dialect == Mysql => format!("{sign}{whole}"),
        _ => format!("{sign}{whole}.{fraction:0<1}"),
    };
    if is_plain { number } else { format!("{number}{}{exponent}", if dialect == Mysql { 'e' } else { 'E' }) }
}
