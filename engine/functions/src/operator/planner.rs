//! Chooses our operators while SQL is planned, when a result's type can still change.
//!
//! ```sql
//! -- before: a and b are integers, and items is an array
//! SELECT a + b, a / b, items[a]
//! -- after
//! SELECT add(a, b), divide(a, b), array_element(items, CASE WHEN a >= 0 THEN a + 1 END)
//! ```

use cubegate_base::error::{Result, bail};
use cubegate_protocol::text::type_name;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::functions_nested::expr_fn::array_element;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr, RawFieldAccessExpr};
use datafusion::logical_expr::{Expr, ExprSchemable, GetFieldAccess, Operator, cast, lit, when};
use datafusion::scalar::ScalarValue;
use datafusion::sql::sqlparser::ast::BinaryOperator;

use super::arithmetic::Checked;
use super::division::Divide;
use crate::time::{IntervalField, is_interval};

#[derive(Debug)]
pub struct DialectPlanner;

impl ExprPlanner for DialectPlanner {
    fn plan_binary_op(
        &self,
        mut raw: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        // A type may not be known yet, such as that of an alias in HAVING.
        let mut types = [&raw.left, &raw.right].map(|operand| operand.get_type(schema).ok());
        adapt_operands(&mut raw, &mut types, schema)?;
        let operator = match raw.op {
            BinaryOperator::Plus => Operator::Plus,
            BinaryOperator::Minus => Operator::Minus,
            BinaryOperator::Multiply => Operator::Multiply,
            BinaryOperator::Divide => Operator::Divide,
            _ => return Ok(PlannerResult::Original(raw)),
        };
        let any = |test: fn(&DataType) -> bool| types.iter().flatten().any(test);
        Ok(match operator {
            Operator::Divide if any(DataType::is_decimal) => {
                PlannerResult::Planned(Divide::call(as_short_decimal(raw.left), as_short_decimal(raw.right)))
            }
            Operator::Divide => PlannerResult::Planned(Divide::call(raw.left, raw.right)),
            _ if any(DataType::is_temporal) => {
                PlannerResult::Planned(Checked::call(raw.left, operator, raw.right))
            }
            _ if any(|found| !found.is_integer() && !found.is_decimal() && !found.is_null()) => {
                PlannerResult::Original(raw)
            }
            _ => PlannerResult::Planned(Checked::call(raw.left, operator, raw.right)),
        })
    }

    /// Makes array indexes count from 0. DataFusion counts from 1, and from the end for a negative index.
    fn plan_field_access(
        &self,
        mut raw: RawFieldAccessExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawFieldAccessExpr>> {
        match &mut raw.field_access {
            GetFieldAccess::ListRange { .. } => {
                bail!(Unsupported, "an array slice in brackets is not supported")
            }
            GetFieldAccess::ListIndex { key } if !matches!(raw.expr.get_type(schema)?, DataType::Map(..)) => {
                let index = std::mem::take(&mut **key);
                let position = when(index.clone().gt_eq(lit(0_i64)), index + lit(1_i64)).end()?;
                Ok(PlannerResult::Planned(array_element(raw.expr, position)))
            }
            GetFieldAccess::NamedStructField { name } => {
                // Files and the functions that make structs keep the letter case of fields.
                if let (DataType::Struct(fields), Some(Some(given))) =
                    (raw.expr.get_type(schema)?, name.try_as_str())
                    && fields.find(given).is_none()
                    && let Some(field) =
                        fields.iter().find(|it| it.name().to_lowercase() == given.to_lowercase())
                {
                    *name = field.name().as_str().into();
                }
                Ok(PlannerResult::Original(raw))
            }
            _ => Ok(PlannerResult::Original(raw)),
        }
    }
}

/// Adds the conversions of operands that Hive and MySQL make, and DataFusion does not.
fn adapt_operands(
    raw: &mut RawBinaryExpr,
    types: &mut [Option<DataType>; 2],
    schema: &DFSchema,
) -> Result<()> {
    use BinaryOperator::*;
    let is_arithmetic = matches!(raw.op, Plus | Minus | Multiply | Divide | Modulo);
    let compares = matches!(raw.op, Eq | NotEq | Lt | LtEq | Gt | GtEq | Spaceship);
    if (compares || matches!(raw.op, Plus | Minus))
        && let [Some(left), Some(right)] = types.clone()
    {
        let mut peers = [(left, &mut raw.left), (right, &mut raw.right)];
        count_days(&mut peers, schema);
        if compares {
            require_only_intervals(&peers)?;
        }
        *types = peers.map(|(found, _)| Some(found));
    } else if raw.op == Modulo && types.iter().flatten().any(DataType::is_temporal) {
        bail!(Invalid, "% takes numbers, and no dates, times or intervals");
    }
    let others = [types[1].clone(), types[0].clone()];
    for ((operand, own), other) in [&mut raw.left, &mut raw.right].into_iter().zip(types).zip(others) {
        let other_is = |test: fn(&DataType) -> bool| other.as_ref().is_some_and(test);
        let wanted = match own {
            Some(DataType::Boolean) if is_arithmetic || compares && other_is(DataType::is_numeric) => {
                DataType::Int64
            }
            Some(number) if number.is_numeric() && matches!(raw.op, And | Or) => DataType::Boolean,
            Some(text) if text.is_string() && is_arithmetic && other_is(DataType::is_numeric) => {
                DataType::Float64
            }
            Some(_) if matches!(raw.op, Plus | Minus) && other_is(is_interval) && names_a_day(operand) => {
                DataType::Date32
            }
            _ => continue,
        };
        *operand = cast(std::mem::take(operand), wanted.clone());
        *own = Some(wanted);
    }
    Ok(())
}

fn names_a_day(operand: &Expr) -> bool {
    let text = operand.as_literal().and_then(|value| value.try_as_str()?);
    text.is_some_and(|text| text.trim().len() <= "2024-02-29".len())
}

/// A quotient's scale grows with the divisor's precision, so `price / 2` counts 2 as one digit, not twenty.
fn as_short_decimal(operand: Expr) -> Expr {
    match operand {
        Expr::Literal(ScalarValue::Int64(Some(number)), _) => {
            let digits = number.unsigned_abs().checked_ilog10().unwrap_or(0) as u8 + 1;
            lit(ScalarValue::Decimal128(Some(number.into()), digits, 0))
        }
        other => other,
    }
}

/// Casts a difference of dates, which is a number of days, to an interval if a peer is an interval, as in Spark.
pub fn count_days(peers: &mut [(DataType, &mut Expr)], schema: &DFSchema) {
    let is_date = |it: &Expr| it.get_type(schema).is_ok_and(|found| found == DataType::Date32);
    if peers.iter().any(|(found, _)| is_interval(found)) {
        for (found, peer) in peers.iter_mut().filter(|(found, _)| *found == DataType::Int64) {
            if matches!(peer, Expr::ScalarFunction(it) if Checked::operator_of(&it.func) == Some(Operator::Minus) && it.args.iter().any(is_date))
            {
                *found = IntervalField::Day.data_type();
                **peer = cast(std::mem::take(peer), found.clone());
            }
        }
    }
}

pub fn require_only_intervals(peers: &[(DataType, &mut Expr)]) -> Result<()> {
    match peers.iter().find(|(found, _)| !is_interval(found) && !found.is_null()) {
        Some((other, _)) if peers.iter().any(|(found, _)| is_interval(found)) => {
            bail!(Invalid, "an interval and {} have no common type", type_name(other))
        }
        _ => Ok(()),
    }
}
