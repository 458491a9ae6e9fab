//! What can be told from an expression's form.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::expr::{Exists, InSubquery, SetComparison};
use datafusion::logical_expr::{BinaryExpr, Cast, Expr, ExprSchemable, Operator, Subquery};
use datafusion::scalar::ScalarValue;

use crate::function::digits;

/// Whether it is a column, cast or not, and so is NULL exactly where that is.
pub fn is_plain_column(expression: &Expr) -> bool {
    match expression {
        Expr::Cast(Cast { expr, .. }) => is_plain_column(expr),
        other => matches!(other, Expr::Column(_)),
    }
}

/// Whether a cast between these types keeps every value as it is.
pub fn is_widening(from: &DataType, to: &DataType) -> bool {
    match (digits(from), digits(to)) {
        _ if from.is_string() => to.is_string(),
        _ if to.is_integer() => {
            from.is_signed_integer()
                && to.is_signed_integer()
                && from.primitive_width() <= to.primitive_width()
        }
        (Some((precision, scale)), Some((wider, finer))) => {
            scale <= finer && i16::from(precision) - i16::from(scale) <= i16::from(wider) - i16::from(finer)
        }
        _ => false,
    }
}

/// Gives `a * b` and `b * a`, or `1 < a` and `a > 1`, one form.
pub fn canonical(expression: Expr) -> Expr {
    let is_misordered =
        |left: &Expr, right: &Expr| (!left.any_column_refs(), left) > (!right.any_column_refs(), right);
    let ordered = expression.transform_up(|mut part| {
        match &mut part {
            Expr::ScalarFunction(call)
                if ["add", "multiply"].contains(&call.name())
                    && is_misordered(&call.args[0], &call.args[1]) =>
            {
                call.args.swap(0, 1)
            }
            Expr::BinaryExpr(BinaryExpr { left, op, right })
                if is_comparison(*op) && is_misordered(left, right) =>
            {
                std::mem::swap(left, right);
                *op = op.swap().unwrap_or(*op);
            }
            _ => {}
        }
        Ok(Transformed::yes(part))
    });
    ordered.expect("ordering cannot fail").data
}

/// One that gives NULL if either side is.
pub fn is_comparison(operator: Operator) -> bool {
    use Operator::*;
    matches!(operator, Eq | NotEq | Lt | LtEq | Gt | GtEq)
}

pub fn subquery_of(expression: &Expr) -> Option<&Subquery> {
    match expression {
        Expr::ScalarSubquery(subquery)
        | Expr::InSubquery(InSubquery { subquery, .. })
        | Expr::Exists(Exists { subquery, .. })
        | Expr::SetComparison(SetComparison { subquery, .. }) => Some(subquery),
        _ => None,
    }
}

pub fn has_subquery(expression: &Expr) -> bool {
    expression.exists(|part| Ok(subquery_of(part).is_some())).unwrap_or(true)
}

/// Floats are left out, since they are not ordered here as queries order them.
pub fn constant(expression: &Expr) -> Option<ScalarValue> {
    let value = match expression {
        Expr::Literal(value, _) => value.clone(),
        Expr::Cast(Cast { expr, field }) => expr.as_literal()?.cast_to(field.data_type()).ok()?,
        _ => return None,
    };
    (!value.is_null() && !value.data_type().is_floating()).then_some(value)
}

/// Whether a cast can change, or fail on, what the rows hold.
pub fn changes_values(value: &Expr, to: &DataType, schema: &DFSchema) -> bool {
    value.any_column_refs() && !value.get_type(schema).is_ok_and(|from| is_widening(&from, to))
}
