//! Computes with decimals whose digits fit in 64 bits, as nearly all do. Then no result can overflow, so each kernel only
//! checks, once for a batch, that its operands fit. It returns `None` if they do not, and the general way takes over.

use std::sync::Arc;

use cubegate_base::expressions::{digits, is_widening};
use cubegate_base::integers::{integers, is_integral};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, Datum, Decimal128Array};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::{DataType, Decimal128Type};
use datafusion::logical_expr::Operator;

/// Whether all values fit in 64 bits, even those in the place of a NULL.
pub fn are_narrow(values: &[i128]) -> bool {
    values.iter().fold(0, |misfits, it| misfits | ((*it >> 64) as i64 ^ (*it as i64 >> 63))) == 0
}

fn factor(from: i8, to: i8) -> Option<i64> {
    10_i64.checked_pow(u32::try_from(i32::from(to) - i32::from(from)).ok()?)
}

#[inline]
fn product(one: i128, other: i64) -> i128 {
    i128::from(one as i64) * i128::from(other)
}

fn decimals(values: Vec<i128>, nulls: Option<NullBuffer>, data_type: &DataType) -> ArrayRef {
    Arc::new(Decimal128Array::new(values.into(), nulls).with_data_type(data_type.clone()))
}

/// Adds, subtracts or multiplies.
pub fn calculate(
    left: &dyn Datum,
    operator: Operator,
    right: &dyn Datum,
    result: &DataType,
) -> Option<ArrayRef> {
    let ((left, is_left_constant), (right, is_right_constant)) = (left.get(), right.get());
    let (left, right) =
        (left.as_primitive_opt::<Decimal128Type>()?, right.as_primitive_opt::<Decimal128Type>()?);
    let DataType::Decimal128(_, scale) = *result else { return None };
    let nulls = match (is_left_constant, is_right_constant) {
        (false, false) => NullBuffer::union(left.nulls(), right.nulls()),
        (true, false) if left.is_valid(0) => right.nulls().cloned(),
        (false, true) if right.is_valid(0) => left.nulls().cloned(),
        _ => return None,
    };
    let (ones, others) = (&left.values()[..], &right.values()[..]);
    (are_narrow(ones) && are_narrow(others)).then_some(())?;
    macro_rules! each {
        ($apply:expr) => {
            match (is_left_constant, is_right_constant) {
                (true, _) => others.iter().map(|other| $apply(ones[0], *other)).collect(),
                (_, true) => ones.iter().map(|one| $apply(*one, others[0])).collect(),
                _ => ones.iter().zip(others).map(|(one, other)| $apply(*one, *other)).collect(),
            }
        };
    }
    let values = if operator == Operator::Multiply {
        (left.scale().checked_add(right.scale())? == scale).then_some(())?;
        each!(|one, other| product(one, other as i64))
    } else {
        let sign = if operator == Operator::Minus { -1 } else { 1 };
        let (of_left, of_right) = (factor(left.scale(), scale)?, sign * factor(right.scale(), scale)?);
        each!(|one, other| product(one, of_left) + product(other, of_right))
    };
    Some(decimals(values, nulls, result))
}

/// Casts integers or decimals to a decimal type that holds all their values.
pub fn widen(values: &ArrayRef, to: &DataType) -> Option<ArrayRef> {
    let (from, DataType::Decimal128(_, scale)) = (values.data_type(), to) else { return None };
    let (_, own_scale) = digits(from).filter(|_| is_integral(from) && is_widening(from, to))?;
    let (factor, nulls) = (factor(own_scale, *scale)?, values.nulls().cloned());
    Some(match values.as_primitive_opt::<Decimal128Type>() {
        Some(own) if factor == 1 => Arc::new(own.clone().with_data_type(to.clone())),
        Some(own) => {
            decimals(own.values().iter().map(|it| it.wrapping_mul(factor.into())).collect(), nulls, to)
        }
        None => {
            decimals(integers(values).iter().map(|it| product((*it).into(), factor)).collect(), nulls, to)
        }
    })
}

/// Divides integers or decimals, and rounds half away from zero. It also gives up at a zero, and at a quotient that
/// does not fit.
pub fn divide(dividends: &ArrayRef, divisors: &ArrayRef, result: &DataType) -> Option<ArrayRef> {
    let scale_of =
        |values: &ArrayRef| Some(digits(values.data_type()).filter(|_| is_integral(values.data_type()))?.1);
    let DataType::Decimal128(precision, scale) = *result else { return None };
    let shift = i32::from(scale) - i32::from(scale_of(dividends)?) + i32::from(scale_of(divisors)?);
    let (up, limit) = (10_u128.checked_pow(shift.try_into().ok()?)?, 10_u128.pow(precision.into()));
    let nulls = NullBuffer::union(dividends.nulls(), divisors.nulls());
    let (dividends, divisors) = (integers(dividends), integers(divisors));
    let quotient = |(row, (dividend, divisor)): (usize, (&i64, &i64))| {
        if nulls.as_ref().is_some_and(|it| it.is_null(row)) {
            return Some(0);
        }
        (*dividend != i64::MAX && *divisor != i64::MAX).then_some(())?;
        let (top, bottom) =
            (u128::from(dividend.unsigned_abs()).checked_mul(up)?, u128::from(divisor.unsigned_abs()));
        let size = top.checked_add(bottom / 2)?.checked_div(bottom).filter(|it| *it < limit)? as i128;
        Some(if (*dividend < 0) == (*divisor < 0) { size } else { -size })
    };
    let values = dividends.iter().zip(&divisors).enumerate().map(quotient).collect::<Option<_>>()?;
    Some(decimals(values, nulls, result))
}
