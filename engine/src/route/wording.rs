//! Planned expressions in the words that a user would have written.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{Expr, ident};
use datafusion::scalar::ScalarValue;

use crate::sql::quote_text;

/// Leaves out table positions and the casts that planning adds.
pub fn as_written(expression: &Expr) -> String {
    let worded = expression.clone().transform_up(|part| {
        let operand = |operand: &Expr| match operand.human_display().to_string() {
            text if text.contains(' ') && !text.ends_with([')', '\'']) => format!("({text})"),
            text => text,
        };
        Ok(Transformed::yes(match part {
            Expr::Column(column) => ident(column.name),
            Expr::Cast(cast) => *cast.expr,
            Expr::Literal(ScalarValue::Utf8(Some(text)) | ScalarValue::Utf8View(Some(text)), _) => {
                ident(quote_text(&text))
            }
            Expr::ScalarFunction(call) => ident(match (call.name(), call.args.as_slice()) {
                ("add", [left, right]) => format!("{} + {}", operand(left), operand(right)),
                ("subtract", [left, right]) => format!("{} - {}", operand(left), operand(right)),
                ("multiply", [left, right]) => format!("{} * {}", operand(left), operand(right)),
                ("divide", [left, right]) => format!("{} / {}", operand(left), operand(right)),
                (name, arguments) => format!("{name}({})", listed(arguments)),
            }),
            Expr::AggregateFunction(call) => {
                let distinct = if call.params.distinct { "DISTINCT " } else { "" };
                let filter =
                    call.params.filter.map(|filter| format!(" FILTER (WHERE {})", filter.human_display()));
                ident(format!(
                    "{}({distinct}{}){}",
                    call.func.name().to_uppercase(),
                    listed(&call.params.args),
                    filter.unwrap_or_default()
                ))
            }
            other => other,
        }))
    });
    worded.map_or_else(|_| expression.to_string(), |worded| worded.data.human_display().to_string())
}

fn listed(arguments: &[Expr]) -> String {
    arguments.iter().map(|argument| argument.human_display().to_string()).collect::<Vec<_>>().join(", ")
}
