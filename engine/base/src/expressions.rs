//! Inspects expressions by their form alone, without knowing their functions.

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::expr::{Exists, InSubquery, SetComparison};
use datafusion::logical_expr::{BinaryExpr, Cast, Expr, ExprSchemable, Operator, Subquery, Volatility};
use datafusion::physical_expr::create_physical_expr;
use datafusion::scalar::ScalarValue;

/// Whether the expression is a column, cast or not, and so is NULL exactly where that column is.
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

/// Whether the operator is a comparison that gives NULL if either side is NULL.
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
    has_part(expression, |part| subquery_of(part).is_some())
}

/// Evaluates a constant expression, such as `DATE '2024-01-01' + INTERVAL '1' YEAR`. Returns `None` if that fails.
fn evaluated(expression: &Expr) -> Option<ScalarValue> {
    let schema = DFSchema::empty();
    let one_row = RecordBatchOptions::new().with_row_count(Some(1));
    let physical =
        create_physical_expr(expression, &schema, &Default::default(), &Default::default()).ok()?;
    let row = RecordBatch::try_new_with_options(schema.inner().clone(), Vec::new(), &one_row).ok()?;
    ScalarValue::try_from_array(&physical.evaluate(&row).ok()?.into_array(1).ok()?, 0).ok()
}

/// Returns the value of a constant expression, unless it is NULL. Floats are left out too, since `ScalarValue` does not
/// order them as queries do.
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

/// The precision and scale that hold every value of an exact numeric type.
pub fn digits(data_type: &DataType) -> Option<(u8, i8)> {
    use DataType::*;
    match *data_type {
        Int8 | UInt8 => Some((3, 0)),
        Int16 | UInt16 => Some((5, 0)),
        Int32 | UInt32 => Some((10, 0)),
        Int64 | UInt64 => Some((20, 0)),
        Decimal32(precision, scale)
        | Decimal64(precision, scale)
        | Decimal128(precision, scale)
        | Decimal256(precision, scale) => Some((precision, scale)),
        _ => None,
    }
}

pub fn is_timeless(expression: &Expr) -> bool {
    let changes = |part: &Expr| matches!(part, Expr::ScalarFunction(call) if call.func.signature().volatility != Volatility::Immutable);
    !has_part(expression, changes)
}

pub fn has_part(expression: &Expr, mut is_wanted: impl FnMut(&Expr) -> bool) -> bool {
    expression.exists(|part| Ok(is_wanted(part))).expect("searching cannot fail")
}

/// Returns the sides of the condition `a = b`, in the order in which they pass the two tests.
pub fn join_key(
    condition: &Expr,
    is_first: impl Fn(&Expr) -> bool,
    is_second: impl Fn(&Expr) -> bool,
) -> Option<(&Expr, &Expr)> {
    let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) = condition else { return None };
    ordered_sides(left, right, is_first, is_second)
}

/// Returns the two sides of a comparison, in the order in which they pass the two tests.
pub fn ordered_sides<'a>(
    left: &'a Expr,
    right: &'a Expr,
    is_first: impl Fn(&Expr) -> bool,
    is_second: impl Fn(&Expr) -> bool,
) -> Option<(&'a Expr, &'a Expr)> {
    [(left, right), (right, left)].into_iter().find(|(first, second)| is_first(first) && is_second(second))
}
