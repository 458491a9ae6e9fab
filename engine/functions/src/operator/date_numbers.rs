//! Turns dates and times into numbers in MySQL's arithmetic, where a date is the number 20240107, a time 233000, and a
//! timestamp both in one.
//!
//! ```sql
//! -- before: day is a DATE
//! day + 1
//! -- after
//! date_number(day) + 1
//! ```

use std::sync::{Arc, LazyLock};

use chrono::{Datelike, Timelike};
use cubegate_base::error::Result;
use cubegate_base::rows::TIMESTAMP;
use datafusion::arrow::array::{ArrayRef, AsArray, Decimal128Array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Int64Type, TimeUnit};
use datafusion::common::DFSchema;
use datafusion::execution::SessionStateDefaults;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{
    ColumnarValue, ExprSchemable, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::sql::sqlparser::ast::BinaryOperator;

use super::planner::DialectPlanner;
use crate::cast::convert;
use crate::time::{instant_at, is_interval};

/// The name of the function that turns a date or a time into its number. Outside binary operators, operands are wrapped
/// in it before their types are known, and coercion unwraps those that are not dates or times.
pub const DATE_NUMBER: &str = "date_number";

/// Returns the expression planners of MySQL's dialect: one that turns dates into numbers, and then those of Hive's.
pub fn mysql_planners() -> &'static [Arc<dyn ExprPlanner>] {
    static PLANNERS: LazyLock<Vec<Arc<dyn ExprPlanner>>> = LazyLock::new(|| {
        let ours: [Arc<dyn ExprPlanner>; 2] = [Arc::new(DatesAsNumbers), Arc::new(DialectPlanner)];
        ours.into_iter().chain(SessionStateDefaults::default_expr_planners()).collect()
    });
    &PLANNERS
}

#[derive(Debug)]
struct DatesAsNumbers;

impl ExprPlanner for DatesAsNumbers {
    fn plan_binary_op(
        &self,
        mut raw: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        use BinaryOperator::*;
        if !matches!(raw.op, Plus | Minus | Multiply | Divide | Modulo) {
            return Ok(PlannerResult::Original(raw));
        }
        let types = [&raw.left, &raw.right].map(|operand| operand.get_type(schema).unwrap_or(DataType::Null));
        for (operand, own) in [&mut raw.left, &mut raw.right].into_iter().zip(&types) {
            if own.is_temporal() && !types.iter().any(is_interval) {
                *operand = date_number().call(vec![std::mem::take(operand)]);
            }
        }
        Ok(PlannerResult::Original(raw))
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct DateNumber(Signature);

pub fn date_number() -> Arc<ScalarUDF> {
    Arc::new(DateNumber(Signature::any(1, Volatility::Immutable)).into())
}

pub fn has_digits(data_type: &DataType) -> bool {
    data_type.is_temporal() && !is_interval(data_type)
}

impl ScalarUDFImpl for DateNumber {
    fn name(&self) -> &str {
        DATE_NUMBER
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(match &types[0] {
            other if !has_digits(other) => other.clone(),
            DataType::Date32 | DataType::Date64 => DataType::Int64,
            _ => DataType::Decimal128(20, 6),
        })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let values = call.args[0].to_array(call.number_rows)?;
        if !has_digits(values.data_type()) {
            return Ok(ColumnarValue::Array(values));
        }
        let microseconds = cast(&convert(&values, &TIMESTAMP)?, &DataType::Int64)?;
        let digits: Decimal128Array = microseconds.as_primitive::<Int64Type>().try_unary(|microseconds| {
            let clock = instant_at(microseconds, TimeUnit::Microsecond)?;
            let date = i128::from(clock.year()) * 10_000 + i128::from(clock.month() * 100 + clock.day());
            let time = i128::from(clock.hour() * 10_000 + clock.minute() * 100 + clock.second()) * 1_000_000
                + i128::from(clock.timestamp_subsec_micros());
            Result::<_>::Ok(match values.data_type() {
                DataType::Date32 | DataType::Date64 => date * 1_000_000,
                DataType::Timestamp(..) => date * 1_000_000_000_000 + time,
                _ => time,
            })
        })?;
        let numbers: ArrayRef = Arc::new(digits.with_data_type(DataType::Decimal128(20, 6)));
        convert(&numbers, call.return_type()).map(ColumnarValue::Array)
    }
}

pub fn is_date_number(function: &ScalarUDF) -> bool {
    (function.inner().as_ref() as &dyn std::any::Any).is::<DateNumber>()
}
