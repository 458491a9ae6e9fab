//! Whole quotients, and numbers as people read them.

use super::builtin::Builtin;
use super::builtin::Kind::*;
use super::row::returns::*;
use super::row::{Row, Value};
use crate::error::{Result, bail, failure};

const MOST_DECIMALS: i64 = 30;

pub static FUNCTIONS: &[Builtin] = &[
    Builtin::new(&["div"], &[Number, Number], BIGINT, |row| {
        let scale = row.number(0).1.max(row.number(1).1);
        match (row.scaled(0, scale)?, row.scaled(1, scale)?) {
            (_, 0) => bail!(DivisionByZero, "division by zero"),
            (dividend, divisor) => whole::<i64>(dividend / divisor),
        }
    }),
    Builtin::new(&["to_signed"], &[Number], BIGINT, |row| whole::<i64>(row.scaled(0, 0)?)),
    Builtin::new(&["to_unsigned"], &[Number], BIGINT, |row| whole::<u64>(row.scaled(0, 0)?)),
    Builtin::new(&["format"], &[Number, BigInt], TEXT, |row| with_separators(row, false)).mysql(),
    Builtin::new(&["format_number"], &[Number, BigInt], TEXT, |row| with_separators(row, true)),
];

/// It must fit both `T` and a BIGINT.
fn whole<T: TryFrom<i128>>(number: i128) -> Result<Value> {
    let fitting = i64::try_from(number).ok().filter(|_| T::try_from(number).is_ok());
    Ok(fitting.ok_or_else(|| failure!(OutOfRange, "overflow: {number} is out of range"))?.into())
}

fn with_separators(row: &Row, rounds_half_to_even: bool) -> Result<Value> {
    let (decimals, (exact, scale)) = (row.integer(1).clamp(0, MOST_DECIMALS) as u32, row.number(0));
    let mut rounded = row.scaled(0, decimals)?.unsigned_abs();
    let dropped = 10_u128.pow(scale.saturating_sub(decimals));
    if rounds_half_to_even && exact.unsigned_abs() % dropped * 2 == dropped {
        rounded -= rounded % 2;
    }
    let digits = format!("{rounded:0width$}", width = decimals as usize + 1);
    let (whole, fraction) = digits.split_at(digits.len() - decimals as usize);
    let groups = Vec::from_iter(whole.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy));
    let (sign, point) = (if exact < 0 { "-" } else { "" }, if decimals > 0 { "." } else { "" });
    Ok(format!("{sign}{}{point}{fraction}", groups.join(",")).into())
}
