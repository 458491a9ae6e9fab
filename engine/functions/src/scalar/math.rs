//! Defines the functions of doubles, and remainders. Some are ours because DataFusion's follow PostgreSQL outside their
//! domains.

use std::sync::Arc;

use cubegate_base::error::{Result, bail};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Float64Array};
use datafusion::arrow::compute::kernels::zip::zip;
use datafusion::arrow::compute::kernels::{arity, cmp, numeric};
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::functions::math as stock;
use datafusion::scalar::ScalarValue;

use crate::builtin::Builtin;
use crate::builtin::Kind::*;
use crate::builtin::returns::*;
use crate::cast::convert;
use crate::operator::absolute;
use crate::property::{Arguments, Property};
use crate::time::is_interval;

pub static FUNCTIONS: &[Builtin] = &[
    Builtin::library(&["abs"], &[Numeric], stock::abs)
        .declaring(&[
            Property::KeepsMagnitude,
            Property::IgnoresSignOfZero,
            Property::Unchanged(Arguments::Numbers),
        ])
        .unless(is_interval, &Builtin::library(&["abs"], &[Any], absolute)),
    Builtin::library(&["acos"], &[Double], stock::acos).hive(),
    Builtin::library(&["asin"], &[Double], stock::asin).hive(),
    Builtin::library(&["atan"], &[Double], stock::atan),
    Builtin::library(&["atan2"], &[Double, Double], stock::atan2),
    Builtin::library(&["acosh"], &[Double], stock::acosh),
    Builtin::library(&["asinh"], &[Double], stock::asinh),
    Builtin::library(&["atanh"], &[Double], stock::atanh),
    Builtin::library(&["cbrt"], &[Double], stock::cbrt),
    Builtin::library(&["cos"], &[Double], stock::cos),
    Builtin::library(&["cosh"], &[Double], stock::cosh),
    Builtin::library(&["cot"], &[Double], stock::cot),
    Builtin::library(&["degrees"], &[Double], stock::degrees),
    Builtin::library(&["exp"], &[Double], stock::exp),
    Builtin::library(&["radians"], &[Double], stock::radians),
    Builtin::library(&["signum"], &[Double], stock::signum),
    Builtin::library(&["sin"], &[Double], stock::sin),
    Builtin::library(&["sinh"], &[Double], stock::sinh),
    Builtin::library(&["tan"], &[Double], stock::tan),
    Builtin::library(&["tanh"], &[Double], stock::tanh),
    Builtin::columns(&["acos"], &[Double], DOUBLE, |it, _| unless(it, |x| x.abs() > 1.0, f64::acos)).mysql(),
    Builtin::columns(&["asin"], &[Double], DOUBLE, |it, _| unless(it, |x| x.abs() > 1.0, f64::asin)).mysql(),
    Builtin::columns(&["sqrt"], &[Double], DOUBLE, |it, _| each(it, f64::sqrt)).hive(),
    Builtin::columns(&["sqrt"], &[Double], DOUBLE, |it, _| unless(it, |x| x < 0.0, f64::sqrt)).mysql(),
    Builtin::columns(&["ln"], &[Double], DOUBLE, |it, _| unless(it, |x| x <= 0.0, f64::ln)),
    Builtin::columns(&["log2"], &[Double], DOUBLE, |it, _| unless(it, |x| x <= 0.0, f64::log2)),
    Builtin::columns(&["log10"], &[Double], DOUBLE, |it, _| unless(it, |x| x <= 0.0, f64::log10)),
    Builtin::columns(&["log"], &[Double, Double], DOUBLE, |it, _| pairs(it, logarithm)).hive(),
    Builtin::columns(&["log"], &[Double, Double], DOUBLE, |it, _| {
        pairs(it, |base, x| logarithm(base, x).filter(|_| base != Some(1.0)))
    })
    .mysql(),
    Builtin::columns(&["power", "pow"], &[Double, Double], DOUBLE, |it, _| {
        // Java has no limit for 1 to an infinite power.
        let power = |x: f64, y: f64| if x.abs() == 1.0 && !y.is_finite() { f64::NAN } else { x.powf(y) };
        Ok(Arc::new(arity::binary::<_, _, _, Float64Type>(doubles(&it[0]), doubles(&it[1]), power)?))
    }),
    Builtin::columns(&["isnan"], &[Double], BOOLEAN, |it, _| {
        let answers = doubles(&it[0]).iter().map(|x| x.is_some_and(f64::is_nan));
        Ok(Arc::new(BooleanArray::new(answers.collect(), None)))
    })
    .declaring(&[Property::IgnoresSignOfZero]),
    Builtin::columns(&["nanvl"], &[Double, Double], DOUBLE, |it, _| {
        pairs(it, |x, other| if x?.is_nan() { other } else { x })
    }),
    Builtin::columns(&["pmod"], &[Operand, Operand], FIRST, positive_remainder)
        .declaring(&[Property::FailsOnZeroDivisor]),
    Builtin::new(&["factorial"], &[Int], BIGINT, |row| {
        Ok((0..=20).contains(&row.integer(0)).then(|| (1..=row.integer(0)).product::<i64>()).into())
    }),
];

pub fn doubles(values: &ArrayRef) -> &Float64Array {
    values.as_primitive()
}

pub fn each(arguments: &[ArrayRef], function: impl Fn(f64) -> f64) -> Result<ArrayRef> {
    Ok(Arc::new(doubles(&arguments[0]).unary::<_, Float64Type>(function)))
}

/// Applies a function to each double, and gives NULL outside the function's domain.
fn unless(
    arguments: &[ArrayRef],
    is_outside: impl Fn(f64) -> bool,
    function: impl Fn(f64) -> f64,
) -> Result<ArrayRef> {
    Ok(Arc::new(
        doubles(&arguments[0]).unary_opt::<_, Float64Type>(|x| (!is_outside(x)).then(|| function(x))),
    ))
}

fn pairs(
    arguments: &[ArrayRef],
    function: impl Fn(Option<f64>, Option<f64>) -> Option<f64>,
) -> Result<ArrayRef> {
    let pairs = doubles(&arguments[0]).iter().zip(doubles(&arguments[1]));
    Ok(Arc::new(Float64Array::from_iter(pairs.map(|(first, second)| function(first, second)))))
}

fn logarithm(base: Option<f64>, x: Option<f64>) -> Option<f64> {
    let (base, x) = (base?, x?);
    if base <= 0.0 || x <= 0.0 { None } else { Some(x.ln() / base.ln()) }
}

fn positive_remainder(arguments: &[ArrayRef], result: &DataType) -> Result<ArrayRef> {
    let (dividends, divisors) = (&arguments[0], &arguments[1]);
    let is_zero = |(x, divisor): (Option<f64>, Option<f64>)| x.is_some() && divisor == Some(0.0);
    if result.is_floating() {
        let (dividends, divisors) =
            (convert(dividends, &DataType::Float64)?, convert(divisors, &DataType::Float64)?);
        if doubles(&dividends).iter().zip(doubles(&divisors)).any(is_zero) {
            bail!(DivisionByZero, "division by zero");
        }
    }
    let remainders = numeric::rem(dividends, divisors)?;
    let is_negative = cmp::lt(&remainders, &ScalarValue::new_zero(remainders.data_type())?.to_scalar()?)?;
    let raised = numeric::rem(&numeric::add_wrapping(&remainders, divisors)?, divisors)?;
    Ok(zip(&is_negative, &convert(&raised, remainders.data_type())?, &remainders)?)
}
