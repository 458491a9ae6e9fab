//! Defines integer division, conversions to integers, and the functions that format numbers for people to read.

use cubegate_base::error::{Result, bail, failure};

use super::rounding::{is_exact, round_to_even};
use crate::builtin::Kind::*;
use crate::builtin::returns::*;
use crate::builtin::{Builtin, Row, Value};
use crate::property::Property;

const MOST_IN_MYSQL: i64 = 30;
const MOST_IN_SPARK: i64 = 340;

pub static FUNCTIONS: &[Builtin] = &[
    Builtin::new(&["div"], &[Number, Number], BIGINT, |row| {
        let scale = row.number(0).1.max(row.number(1).1);
        match (row.scaled(0, scale)?, row.scaled(1, scale)?) {
            (_, 0) => bail!(DivisionByZero, "division by zero"),
            (dividend, divisor) => whole::<i64>(dividend / divisor),
        }
    })
    .declaring(&[Property::FailsOnZeroDivisor]),
    Builtin::new(&["to_signed"], &[Number], BIGINT, |row| whole::<i64>(row.scaled(0, 0)?)),
    Builtin::new(&["to_unsigned"], &[Number], BIGINT, |row| whole::<u64>(row.scaled(0, 0)?)),
    Builtin::new(&["format"], &[Double, BigInt], TEXT, |row| {
        let decimals = row.integer(1).clamp(0, MOST_IN_MYSQL);
        Ok(of_double(round_to_even(row.double(0), decimals as i32), decimals as usize).into())
    })
    .mysql()
    .unless(
        is_exact,
        &Builtin::new(&["format"], &[Number, BigInt], TEXT, |row| {
            Ok(of_exact(row, row.integer(1).clamp(0, MOST_IN_MYSQL) as usize, false)?.into())
        }),
    ),
    Builtin::new(&["format_number"], &[Double, Whole], TEXT, |row| {
        Ok(decimals(row).map(|decimals| of_double(row.double(0), decimals)).into())
    })
    .unless(
        is_exact,
        &Builtin::new(&["format_number"], &[Number, Whole], TEXT, |row| {
            Ok(decimals(row).map(|decimals| of_exact(row, decimals, true)).transpose()?.into())
        }),
    ),
];

/// Converts a number to a BIGINT, and fails unless it fits both that and `T`.
fn whole<T: TryFrom<i128>>(number: i128) -> Result<Value> {
    let fitting = i64::try_from(number).ok().filter(|_| T::try_from(number).is_ok());
    Ok(fitting.ok_or_else(|| failure!(OutOfRange, "overflow: {number} is out of range"))?.into())
}

/// Returns the number of decimals for `format_number`, or `None` if it is negative, for which Spark gives NULL.
fn decimals(row: &Row) -> Option<usize> {
    row.integer(1).min(MOST_IN_SPARK).try_into().ok()
}

/// Formats an integer or a decimal. Spark rounds a half to the even digit, and keeps the sign of what it rounds to 0.
fn of_exact(row: &Row, decimals: usize, is_spark: bool) -> Result<String> {
    let (exact, scale) = row.number(0);
    let kept = decimals.min(scale as usize);
    let mut rounded = row.scaled(0, kept as u32)?.unsigned_abs();
    let dropped = 10_u128.pow(scale - kept as u32);
    if is_spark && exact.unsigned_abs() % dropped * 2 == dropped {
        rounded -= rounded % 2;
    }
    let digits = format!("{rounded:0width$}", width = kept + 1);
    let (whole, fraction) = digits.split_at(digits.len() - kept);
    Ok(with_separators(exact < 0 && (is_spark || rounded > 0), whole, fraction, decimals))
}

/// Formats a double, with zeros beyond the digits that tell it from other doubles.
fn of_double(number: f64, decimals: usize) -> String {
    if !number.is_finite() {
        return number.to_string().replace("inf", "∞");
    }
    let mut written = number.abs().to_string();
    if written.split_once('.').is_some_and(|(_, fraction)| fraction.len() > decimals) {
        written = format!("{:.decimals$}", number.abs());
    }
    let (whole, fraction) = written.split_once('.').unwrap_or((&written, ""));
    with_separators(number.is_sign_negative(), whole, fraction, decimals)
}

fn with_separators(is_negative: bool, whole: &str, fraction: &str, decimals: usize) -> String {
    let sign = if is_negative { "-" } else { "" };
    let point = if decimals > 0 { "." } else { "" };
    format!("{sign}{}{point}{fraction:0<decimals$}", in_thousands(whole))
}

pub fn in_thousands(digits: &str) -> String {
    Vec::from_iter(digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy)).join(",")
}
