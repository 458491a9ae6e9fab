//! Rewrites the calls that have a syntax of their own into plain calls. DataFusion would plan each with PostgreSQL's
//! function.
//!
//! ```sql
//! a || b, POSITION('x' IN s), STRUCT(a, 1)
//! -- become
//! concat(a, b), strpos(s, 'x'), named_struct('a', a, 'col2', 1)
//! ```

use cubegate_base::error::Result;
use datafusion::sql::sqlparser::ast::{AccessExpr, BinaryOperator, Expr, Subscript};

use super::templates::Expander;
use crate::ast::{call, column_in, take, text, text_in};

/// Returns the name that Spark gives to a struct's field with this value, if the value is named or comes from a column
/// or a field.
pub fn field_name(value: &Expr) -> Option<String> {
    let name = match value {
        Expr::Named { name, .. } => &name.value,
        Expr::CompoundFieldAccess { access_chain, .. } => match access_chain.last()? {
            AccessExpr::Dot(field) | AccessExpr::Subscript(Subscript::Index { index: field }) => {
                text_in(field)?
            }
            AccessExpr::Subscript(_) => return None,
        },
        _ => &column_in(value)?.value,
    };
    Some(name.to_lowercase())
}

impl Expander<'_> {
    pub fn is_call_in_other_words(&self, expression: &Expr) -> bool {
        match expression {
            // PostgreSQL's concat skips NULL, which its operator does not.
            Expr::BinaryOp { op: BinaryOperator::StringConcat, .. } => !self.setting.postgres_strings,
            Expr::Struct { fields, .. } => fields.is_empty(),
            _ => matches!(expression, Expr::Position { .. } | Expr::Overlay { .. } | Expr::SimilarTo { .. }),
        }
    }

    pub fn as_call(&mut self, expression: &mut Expr) -> Result<Option<Expr>> {
        let called = |name, arguments: Vec<Expr>| Expr::Function(call(name, arguments));
        Ok(Some(match expression {
            Expr::BinaryOp { left, right, .. } => called("concat", vec![take(left), take(right)]),
            Expr::Position { expr, r#in } => called("strpos", vec![take(r#in), take(expr)]),
            Expr::Overlay { expr, overlay_what, overlay_from, overlay_for } => {
                let parts = [expr, overlay_what, overlay_from].into_iter().chain(overlay_for);
                called("overlay", parts.map(|part| take(part)).collect())
            }
            Expr::SimilarTo { negated, expr, pattern, escape_char } => {
                let pattern = match escape_char.take() {
                    Some(escape) => called("with_backslashes", vec![take(pattern), Expr::Value(escape)]),
                    None => take(pattern),
                };
                let meaning = if *negated { "NOT similar_to($1, $2)" } else { "similar_to($1, $2)" };
                self.expand(meaning, [take(expr), pattern])?
            }
            Expr::Struct { values, .. } => {
                let fields = values.iter_mut().enumerate().flat_map(|(place, value)| {
                    let name = field_name(value).unwrap_or_else(|| format!("col{}", place + 1));
                    [text(name), if let Expr::Named { expr, .. } = value { take(expr) } else { take(value) }]
                });
                called("named_struct", fields.collect())
            }
            _ => return Ok(None),
        }))
    }
}
