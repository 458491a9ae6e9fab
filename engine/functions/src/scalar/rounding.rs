//! Defines the functions that round and truncate numbers. Spark rounds a float's decimal digits, and MySQL its binary
//! value.

use std::sync::{Arc, LazyLock};

use cubegate_base::error::Result;
use datafusion::arrow::array::{ArrayRef, AsArray, Int32Array, Int64Array};
use datafusion::arrow::compute::kernels::arity::{binary, try_binary};
use datafusion::arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type};
use datafusion::arrow::error::ArrowError;
use datafusion::functions::math as stock;
use datafusion_spark::function::math;

use super::math::{doubles, each};
use crate::builtin::Builtin;
use crate::builtin::Kind::*;
use crate::builtin::returns::*;
use crate::property::Property;

// Some of datafusion-spark's functions overflow unnoticed: round on integers and decimals, and ceil and floor on large
// floats.
pub static FUNCTIONS: &[Builtin] = &[
    Builtin::columns(&["round"], &[Double, Int], FLOATS, |it, _| floats(it, round_digits))
        .declaring(&[Property::NeedsAllArguments, Property::IgnoresSignOfZero])
        .optional(1)
        .unless(
            DataType::is_decimal,
            &Builtin::library(&["round"], &[Numeric, Int], stock::round).optional(1),
        )
        .unless(
            DataType::is_integer,
            &Builtin::columns(&["round"], &[BigInt, Int], FIRST, |it, _| round_integers(it)).optional(1),
        )
        .unless(
            |_| true,
            &Builtin::columns(&["round"], &[Double, Int], FLOATS, |it, _| floats(it, round_to_even))
                .optional(1)
                .mysql(),
        ),
    // Adding 0 turns -0 into 0.
    Builtin::columns(&["ceil", "ceiling"], &[Double], FLOATS, |it, _| each(it, |x| x.ceil() + 0.0))
        .declaring(&[Property::IgnoresSignOfZero])
        .unless(is_exact, &Builtin::library(&["ceil"], &[Numeric], math::ceil)),
    Builtin::columns(&["floor"], &[Double], FLOATS, |it, _| each(it, |x| x.floor() + 0.0))
        .declaring(&[Property::IgnoresSignOfZero])
        .unless(is_exact, &Builtin::library(&["floor"], &[Numeric], math::floor)),
    Builtin::columns(&["truncate"], &[Double, Int], FLOATS, |it, _| {
        floats(it, |x, places| at_scale(x, places, f64::trunc))
    })
    .unless(DataType::is_decimal, &Builtin::columns(&["truncate"], &[Number, Int], FIRST, truncate_decimals))
    .unless(
        DataType::is_integer,
        &Builtin::new(&["truncate"], &[BigInt, Int], BIGINT, |row| {
            let unit = 10_i64.checked_pow(row.integer(1).min(0).unsigned_abs() as u32);
            Ok(unit.map_or(0, |unit| row.integer(0) / unit * unit).into())
        }),
    ),
];

pub fn is_exact(data_type: &DataType) -> bool {
    data_type.is_integer() || data_type.is_decimal()
}

fn places(arguments: &[ArrayRef]) -> Int32Array {
    arguments
        .get(1)
        .map_or_else(|| Int32Array::from_value(0, arguments[0].len()), |it| it.as_primitive().clone())
}

pub fn floats(arguments: &[ArrayRef], function: impl Fn(f64, i32) -> f64) -> Result<ArrayRef> {
    Ok(Arc::new(binary::<_, _, _, Float64Type>(doubles(&arguments[0]), &places(arguments), function)?))
}

/// Returns the double nearest to a power of ten, which `powi` does not always give.
fn power_of_ten(exponent: u32) -> f64 {
    static POWERS: LazyLock<Vec<f64>> =
        LazyLock::new(|| (0..=f64::MAX_10_EXP).filter_map(|it| format!("1e{it}").parse().ok()).collect());
    POWERS.get(exponent as usize).copied().unwrap_or(f64::INFINITY)
}

fn at_scale(x: f64, places: i32, to_whole: impl Fn(f64) -> f64) -> f64 {
    let unit = power_of_ten(places.unsigned_abs());
    match places {
        ..0 if unit.is_infinite() => 0.0,
        ..0 => to_whole(x / unit) * unit + 0.0,
        _ if (x * unit).is_finite() => to_whole(x * unit) / unit + 0.0,
        _ => x,
    }
}

pub fn round_to_even(x: f64, places: i32) -> f64 {
    at_scale(x, places, f64::round_ties_even)
}

/// Rounds the digits that `x` is written with, half away from zero, so 1.005 is nearer to 1.01 than to 1.
fn round_digits(x: f64, places: i32) -> f64 {
    let unit = power_of_ten(places.unsigned_abs());
    let scaled = if places < 0 { x / unit } else { x * unit }.abs();
    // Only a value near a half needs its digits. Powers of ten are exact up to 1e22.
    if unit <= 1e22 && (scaled.fract() - 0.5).abs() > scaled * 1e-14 {
        return at_scale(x, places, f64::round);
    }
    let written = format!("{:e}", x.abs());
    let Some((mantissa, exponent)) = written.split_once('e') else { return x };
    let digits = mantissa.replace('.', "");
    let kept = exponent.parse::<i64>().unwrap_or_default() + 1 + i64::from(places);
    let Ok(kept) = usize::try_from(kept) else { return 0.0 };
    let Some(next) = digits.as_bytes().get(kept) else { return x + 0.0 };
    let whole = digits[..kept].parse::<u64>().unwrap_or(0) + u64::from(*next >= b'5');
    format!("{whole}e{}", -i64::from(places)).parse::<f64>().map_or(x, |it| it.copysign(x) + 0.0)
}

fn round_integers(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let round = |number: i64, places: i32| {
        let wide = i128::from(number);
        let unit = 10_i128.pow(places.clamp(-20, 0).unsigned_abs());
        let rounded = (wide + wide.signum() * (unit / 2)) / unit * unit;
        i64::try_from(rounded)
            .map_err(|_| ArrowError::ArithmeticOverflow(format!("{rounded} is out of range")))
    };
    let rounded: Int64Array =
        try_binary(arguments[0].as_primitive::<Int64Type>(), &places(arguments), round)?;
    Ok(Arc::new(rounded))
}

fn truncate_decimals(arguments: &[ArrayRef], result: &DataType) -> Result<ArrayRef> {
    let numbers = arguments[0].as_primitive::<Decimal128Type>();
    let cut = |digits: i128, places: i32| {
        let dropped = i32::from(numbers.scale()).saturating_sub(places).max(0);
        10_i128.checked_pow(dropped.unsigned_abs()).map_or(0, |unit| digits / unit * unit)
    };
    Ok(Arc::new(
        binary::<_, _, _, Decimal128Type>(numbers, &places(arguments), cut)?.with_data_type(result.clone()),
    ))
}
