//! What can be told from an expression's form.

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::expr::{Exists, InSubquery, SetComparison};
use datafusion::logical_expr::{BinaryExpr, Cast, Expr, ExprSchemable, Operator, Subquery};
use datafusion::physical_expr::create_physical_expr;
use datafusion::scalar::ScalarValue;

use crate::function::{converted_type, digits};
use crate::source::is_timeless;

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

fn cast_type(expression: &Expr) -> Option<&DataType> {
    match expression {
        Expr::Cast(Cast { field, .. }) => Some(field.data_type()),
        Expr::ScalarFunction(call) => converted_type(&call.func),
        _ => None,
    }
}

/// Gives `a * b` and `b * a`, `1 < a` and `a > 1`, or a cast and its repetition, one form.
pub fn canonical(expression: Expr) -> Expr {
    let is_misordered =
        |left: &Expr, right: &Expr| (!left.any_column_refs(), left) > (!right.any_column_refs(), right);
    let ordered = expression.transform_up(|mut part| {
        match &mut part {
            Expr::Cast(Cast { expr, field }) if cast_type(expr) == Some(field.data_type()) => {
                part = std::mem::take(expr)
            }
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

/// Such as `DATE '2024-01-01' + INTERVAL '1' YEAR`. None if it fails.
fn evaluated(expression: &Expr) -> Option<ScalarValue> {
    let (schema, one_row) = (DFSchema::empty(), RecordBatchOptions::new().with_row_count(Some(1)));
    let physical =
        create_physical_expr(expression, &schema, &Default::default(), &Default::default()).ok()?;
    let row = RecordBatch::try_new_with_options(schema.inner().clone(), Vec::new(), &one_row).ok()?;
    ScalarValue::try_from_array(&physical.evaluate(&row).ok()?.into_array(1).ok()?, 0).ok()
}

/// Floats are left out, since they are not ordered here as queries order them.
pub fn constant(expression: &Expr) -> Option<ScalarValue> {
    let value = match expression {
        Expr::Literal(value, _) => value.clone(),
        Expr::Cast(Cast { expr, field }) if let Some(value) = expr.as_literal() => {
            value.cast_to(field.data_type()).ok()?
        }
        _ if expression.any_column_refs() || has_subquery(expression) || !is_timeless(expression) => {
            return None;
        }
        _ => evaluated(expression)?,
    };
    (!value.is_null() && !value.data_type().is_floating()).then_some(value)
}

/// Whether a cast can change, or fail on, what the rows hold.
pub fn changes_values(value: &Expr, to: &DataType, schema: &DFSchema) -> bool {
    value.any_column_refs() && !value.get_type(schema).is_ok_and(|from| is_widening(&from, to))
}

/// Whether a condition over one table gives no error on any row. Floats are left out.
pub fn cannot_fail(condition: &Expr, table: &Schema) -> bool {
    use Operator::*;
    let type_of = |it: &Expr| Some(table.field_with_name(&it.try_as_col()?.name).ok()?.data_type());
    let is_harmless = |part: &Expr| match part {
        Expr::Column(_) => type_of(part).is_some_and(|it| !it.is_floating() && !it.is_nested()),
        Expr::Literal(value, _) => !value.data_type().is_floating(),
        Expr::Cast(Cast { expr, field }) => {
            type_of(expr).is_some_and(|it| is_widening(it, field.data_type()))
        }
        Expr::BinaryExpr(BinaryExpr { op, .. }) => {
            is_comparison(*op) || matches!(op, And | Or | IsDistinctFrom | IsNotDistinctFrom)
        }
        Expr::Like(like) => like.pattern.as_literal().is_some(),
        Expr::Not(_) | Expr::IsNull(_) | Expr::IsNotNull(_) | Expr::InList(_) | Expr::Between(_) => true,
        _ => false,
    };
    !condition.exists(|part| Ok(!is_harmless(part))).unwrap_or(true)
}
