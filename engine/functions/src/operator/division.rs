//! Implements `/` as in Spark: it keeps the fraction, rounds decimals half up, and refuses to divide by zero.

use std::sync::Arc;

use cubegate_base::error::{Result, bail};
use cubegate_base::expressions::digits;
use cubegate_protocol::text::type_name;
use datafusion::arrow::array::{ArrayRef, AsArray, Decimal128Array, Float64Array};
use datafusion::arrow::compute::{cast, try_binary};
use datafusion::arrow::datatypes::{DataType, Decimal256Type, Float64Type, i256};
use datafusion::arrow::error::ArrowError;
use datafusion::logical_expr::{
    ColumnarValue, Expr, Operator, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use super::decimals;
use super::time_arithmetic::TimeOperation;
use crate::property::{Arguments, Declares, Properties, Property};

const MAX_PRECISION: i32 = 38;
const MIN_SCALE: i32 = 6;

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Divide(Signature);

impl Divide {
    pub fn call(dividend: Expr, divisor: Expr) -> Expr {
        ScalarUDF::from(Self(Signature::user_defined(Volatility::Immutable))).call(vec![dividend, divisor])
    }
}

impl ScalarUDFImpl for Divide {
    fn name(&self) -> &str {
        "divide"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        if TimeOperation::of(Operator::Divide, types)?.is_some() {
            return Ok(types.to_vec());
        } else if let Some(other) =
            types.iter().find(|found| !found.is_numeric() && !found.is_null() && !found.is_string())
        {
            bail!(Invalid, "/ takes numbers, not {}", type_name(other));
        }
        let as_decimal =
            |found| digits(found).map(|(precision, scale)| DataType::Decimal128(precision.min(38), scale));
        let decimals = types.iter().map(as_decimal).collect::<Option<Vec<_>>>();
        Ok(decimals.filter(|_| types.iter().any(DataType::is_decimal)).unwrap_or(vec![DataType::Float64; 2]))
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        if let Some(operation) = TimeOperation::of(Operator::Divide, types)? {
            return Ok(operation.result);
        }
        let [DataType::Decimal128(p1, s1), DataType::Decimal128(p2, s2)] = *types else {
            return Ok(DataType::Float64);
        };
        let whole = i32::from(p1) - i32::from(s1) + i32::from(s2);
        let scale =
            MIN_SCALE.max(i32::from(s1) + i32::from(p2) + 1).min(MIN_SCALE.max(MAX_PRECISION - whole));
        Ok(DataType::Decimal128((whole + scale).min(MAX_PRECISION) as u8, scale as i8))
    }

    fn is_strict(&self) -> bool {
        true
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        if let Some(operation) = TimeOperation::of_call(Operator::Divide, &call)? {
            return operation.run(&call);
        }
        let operands = ColumnarValue::values_to_arrays(&call.args)?;
        divide(&operands[0], &operands[1], call.return_type()).map(ColumnarValue::Array)
    }
}

/// Divides numbers of any types into `result`, a double or a decimal.
pub fn divide(dividends: &ArrayRef, divisors: &ArrayRef, result: &DataType) -> Result<ArrayRef> {
    let DataType::Decimal128(precision, scale) = *result else {
        let (dividends, divisors) =
            (cast(dividends, &DataType::Float64)?, cast(divisors, &DataType::Float64)?);
        let quotient = |dividend, divisor| {
            if divisor == 0.0 { Err(ArrowError::DivideByZero) } else { Ok(dividend / divisor) }
        };
        let quotients: Float64Array = try_binary(
            dividends.as_primitive::<Float64Type>(),
            divisors.as_primitive::<Float64Type>(),
            quotient,
        )?;
        return Ok(Arc::new(quotients));
    };
    if let Some(quotients) = decimals::divide(dividends, divisors, result) {
        return Ok(quotients);
    }
    let scale_of = |values: &ArrayRef| digits(values.data_type()).map_or(0, |(_, scale)| scale);
    let widen = |values: &ArrayRef| cast(values, &DataType::Decimal256(76, scale_of(values)));
    let overflow =
        || ArrowError::ArithmeticOverflow(format!("a quotient does not fit {}", type_name(result)));
    let power =
        |exponent: i32| i256::from(10).checked_pow(exponent.max(0).cast_unsigned()).ok_or_else(overflow);
    let shift = i32::from(scale) - i32::from(scale_of(dividends)) + i32::from(scale_of(divisors));
    let (up, down, limit) = (power(shift)?, power(-shift)?, power(precision.into())?);
    let quotient = |dividend: i256, divisor: i256| {
        if divisor == i256::ZERO {
            return Err(ArrowError::DivideByZero);
        }
        let (dividend, divisor) =
            dividend.checked_mul(up).zip(divisor.checked_mul(down)).ok_or_else(overflow)?;
        let rest = (dividend % divisor).wrapping_abs();
        let away = if rest >= divisor.wrapping_abs() - rest {
            dividend.signum() * divisor.signum()
        } else {
            i256::ZERO
        };
        Some(dividend / divisor + away)
            .filter(|it| it.wrapping_abs() < limit)
            .and_then(i256::to_i128)
            .ok_or_else(overflow)
    };
    let (dividends, divisors) = (widen(dividends)?, widen(divisors)?);
    let quotients: Decimal128Array = try_binary(
        dividends.as_primitive::<Decimal256Type>(),
        divisors.as_primitive::<Decimal256Type>(),
        quotient,
    )?;
    Ok(Arc::new(quotients.with_data_type(result.clone())))
}

impl Declares for Divide {
    fn properties(&self) -> Properties {
        &[
            Property::Infix(Operator::Divide),
            Property::FailsOnZeroDivisor,
            Property::NeedsAllArguments,
            Property::IgnoresSignOfZero,
            Property::Unchanged(Arguments::Numbers),
        ]
    }
}
