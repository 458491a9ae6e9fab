//! Has decimals computed by our own kernels, which check once for each batch what Arrow's check for each row.
//!
//! ```sql
//! price * (1 - CAST(discount AS DECIMAL(20, 2)))
//! -- becomes
//! multiply(price, subtract(1, widen(discount)))
//! ```

use cubegate_base::expressions::is_widening;
use cubegate_functions::aggregate::Finish;
use cubegate_functions::operator::Checked;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{BinaryExpr, Cast, Expr, ExprSchemable, Operator};

/// This must come after all rules, since they know the operators and casts better than these calls.
pub fn with_decimal_kernels(expression: Expr, schema: &DFSchema) -> Expr {
    let is_decimal = |value: &Expr| matches!(value.get_type(schema), Ok(DataType::Decimal128(..)));
    let rewritten = expression.transform_up(|part| {
        Ok(match part {
            Expr::BinaryExpr(BinaryExpr {
                left,
                op: op @ (Operator::Plus | Operator::Minus | Operator::Multiply),
                right,
            }) if is_decimal(&right) && is_decimal(&left) => {
                Transformed::yes(Checked::call(*left, op, *right))
            }
            Expr::Cast(Cast { expr, field })
                if matches!(field.data_type(), DataType::Decimal128(..))
                    && expr.get_type(schema).is_ok_and(|from| is_widening(&from, field.data_type())) =>
            {
                Transformed::yes(Finish::Wide(field.data_type().clone()).call(vec![*expr]))
            }
            other => Transformed::no(other),
        })
    });
    rewritten.expect("rewriting cannot fail").data
}
