//! Which expressions fail on ordinary values, and so must see only the rows that the query gives them.
//!
//! Overflow in arithmetic does not count. If it did, hardly a condition could be tested before a join.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{BinaryExpr, Cast, Expr, ExprSchemable, LogicalPlan, Operator};
use datafusion::scalar::ScalarValue;

use crate::cube::expressions::is_widening;
use crate::function::{ONE_ROW, converted_type};
use crate::plans::{has_expression, has_node, has_one_row_at_most, has_part};

pub fn may_fail(expression: &Expr, schema: &DFSchema) -> bool {
    has_part(expression, |part| fails_itself(part, schema))
}

pub fn plan_may_fail(plan: &LogicalPlan) -> bool {
    has_node(plan, |node| {
        let inputs = merge_schema(&node.inputs());
        !matches!(node, LogicalPlan::TableScan(_)) && has_expression(node, |it| may_fail(it, &inputs))
    })
}

fn fails_itself(part: &Expr, schema: &DFSchema) -> bool {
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
        Expr::ScalarFunction(call) => match (call.name(), call.args.as_slice(), converted_type(&call.func)) {
            (_, [value], Some(to)) => cast_may_fail(value, to),
            ("divide" | "div" | "pmod", [_, divisor], _) => may_be_zero(divisor),
            (ONE_ROW, ..) => true,
            (_, arguments, _) => {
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
