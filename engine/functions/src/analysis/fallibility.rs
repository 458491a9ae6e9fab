//! Decides whether an expression can fail. Every rule that moves or guards an expression asks here.
//!
//! There are two tests. [`may_fail`] is for the optimizer, and tells whether the expression fails on ordinary values.
//! Overflow does not count, or hardly a condition could be tested before a join. [`cannot_fail`] is for rows that the
//! query must not see at all, such as those behind a security barrier, and tells whether it is certain not to fail.

use cubegate_base::expressions::{constant, has_part, is_comparison, is_widening};
use cubegate_base::plans::{has_expression, has_node, has_one_row_at_most};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{BinaryExpr, Cast, Expr, ExprSchemable, Like, LogicalPlan, Operator};
use datafusion::scalar::ScalarValue;

use crate::cast::converted_type;
use crate::declared::HasProperties;
use crate::property::Property;

pub fn may_fail(expression: &Expr, schema: &DFSchema) -> bool {
    has_part(expression, |part| fails_on_ordinary_values(part, schema))
}

/// Whether the expression gives no error on any row. The parts for which `is_excused` holds are taken to give none.
pub fn cannot_fail(expression: &Expr, schema: &DFSchema, is_excused: impl Fn(&Expr) -> bool) -> bool {
    !has_part(expression, |part| !is_excused(part) && !is_infallible(part, schema))
}

pub fn plan_may_fail(plan: &LogicalPlan) -> bool {
    has_node(plan, |node| {
        let inputs = merge_schema(&node.inputs());
        !matches!(node, LogicalPlan::TableScan(_)) && has_expression(node, |it| may_fail(it, &inputs))
    })
}

fn fails_on_ordinary_values(part: &Expr, schema: &DFSchema) -> bool {
    let type_of = |value: &Expr| value.get_type(schema).unwrap_or(DataType::Utf8);
    let cast_may_fail = |value: &Expr, to: &DataType| {
        let from = type_of(value);
        let narrows = from.is_numeric() && !to.is_floating() && !is_widening(&from, to);
        varies(value) && !to.is_string() && (from.is_string() || narrows && *to != DataType::Boolean)
    };
    match part {
        Expr::BinaryExpr(BinaryExpr { op: Operator::Divide | Operator::Modulo, right, .. }) => {
            may_be_zero(right)
        }
        Expr::Cast(Cast { expr, field }) => cast_may_fail(expr, field.data_type()),
        Expr::ScalarSubquery(subquery) => !has_one_row_at_most(&subquery.subquery),
        Expr::ScalarFunction(call) => match (call.args.as_slice(), converted_type(&call.func)) {
            ([value], Some(to)) => cast_may_fail(value, to),
            ([_, divisor], _) if call.func.has(Property::FailsOnZeroDivisor) => may_be_zero(divisor),
            _ if call.func.has(Property::Asserts) => true,
            (arguments, _) => {
                arguments.iter().any(|it| varies(it) && type_of(it).is_string())
                    && type_of(part).is_temporal()
            }
        },
        _ => false,
    }
}

fn varies(value: &Expr) -> bool {
    has_part(value, |part| {
        matches!(part, Expr::Column(_) | Expr::OuterReferenceColumn(..) | Expr::ScalarSubquery(_))
    })
}

fn may_be_zero(divisor: &Expr) -> bool {
    match divisor {
        Expr::Cast(Cast { expr, field }) if !field.data_type().is_integer() => may_be_zero(expr),
        Expr::Literal(value, _) => ScalarValue::new_zero(&value.data_type()).is_ok_and(|zero| zero == *value),
        _ => true,
    }
}

/// The longest LIKE pattern that counts as infallible. A far longer one can be too large to compile.
const LONGEST_PATTERN: usize = 1000;

/// Whether the expression cannot fail, given that its operands do not.
pub fn is_infallible(expression: &Expr, schema: &DFSchema) -> bool {
    let type_of = |operand: &Expr| operand.get_type(schema).unwrap_or(DataType::Null);
    let is_flat = |operand: &Expr| !type_of(operand).is_nested() && !type_of(operand).is_null();
    let is_date = |operand: &Expr| type_of(operand) == DataType::Date32;
    match expression {
        Expr::Literal(..)
        | Expr::Column(_)
        | Expr::Alias(_)
        | Expr::Not(_)
        | Expr::IsNull(_)
        | Expr::IsNotNull(_) => true,
        Expr::IsTrue(_) | Expr::IsFalse(_) | Expr::IsNotTrue(_) | Expr::IsNotFalse(_) => true,
        Expr::IsUnknown(_) | Expr::IsNotUnknown(_) => true,
        Expr::Exists(_) | Expr::ScalarSubquery(_) | Expr::GroupingSet(_) => true,
        Expr::BinaryExpr(BinaryExpr { left, op, .. }) => {
            use Operator::*;
            is_flat(left)
                && (is_comparison(*op) || matches!(op, And | Or | IsDistinctFrom | IsNotDistinctFrom))
        }
        Expr::Between(it) => is_flat(&it.expr),
        Expr::InList(it) => is_flat(&it.expr),
        Expr::InSubquery(it) => is_flat(&it.expr),
        Expr::Case(it) => is_flat(expression) && it.expr.as_deref().is_none_or(is_flat),
        Expr::Like(Like { pattern, escape_char: None, .. }) => {
            let pattern = constant(pattern);
            pattern
                .is_some_and(|it| it.try_as_str().flatten().is_some_and(|text| text.len() <= LONGEST_PATTERN))
        }
        Expr::Cast(Cast { expr, field }) => match (type_of(expr), field.data_type()) {
            (from, DataType::Float64) => from.is_numeric(),
            // Another zone changes only the label of an instant.
            (DataType::Timestamp(from, Some(_)), DataType::Timestamp(to, Some(_))) => from == *to,

            (from, to) => is_widening(&from, to),
        },
        Expr::ScalarFunction(call) => {
            call.func.has(Property::NeverFails) && call.args.iter().all(is_flat)
                || call.func.has(Property::NeverFailsOnDates) && call.args.iter().all(is_date)
        }
        _ => false,
    }
}

/// Whether the expression could fail for operands of some type. This test is for callers that have no schema.
pub fn computes_anything(expression: &Expr) -> bool {
    let is_risky = |part: &Expr| match part {
        Expr::BinaryExpr(binary) => matches!(binary.op, Operator::Divide | Operator::Modulo),
        other => matches!(other, Expr::ScalarFunction(_) | Expr::Cast(_)),
    };
    has_part(expression, is_risky)
}
