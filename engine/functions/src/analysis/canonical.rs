//! Gives equal expressions one form, so that a query can be compared with a cube.
//!
//! ```sql
//! -- before
//! WHERE 1 < b * a AND CAST(CAST(c AS BIGINT) AS BIGINT) = 2
//! -- after
//! WHERE a * b > 1 AND CAST(c AS BIGINT) = 2
//! ```

use cubegate_base::expressions::is_comparison;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{BinaryExpr, Cast, Expr};

use crate::cast::converted_type;
use crate::declared::HasProperties;
use crate::property::Property;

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
                if call.func.has(Property::Commutative) && is_misordered(&call.args[0], &call.args[1]) =>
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
