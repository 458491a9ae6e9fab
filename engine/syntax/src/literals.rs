//! Replaces with parameters the values that a query's WHERE clauses compare columns with. A dashboard varies just these
//! values, so its queries can then share a plan.
//!
//! ```sql
//! SELECT SUM(price) FROM sales WHERE region = 'north' AND qty BETWEEN 1 AND 5
//! -- becomes
//! SELECT SUM(price) FROM sales WHERE region = $1 AND qty BETWEEN $2 AND $3
//! ```

use std::ops::ControlFlow;

use cubegate_functions::coercion::decides_common_type;
use datafusion::scalar::ScalarValue;
use datafusion::sql::sqlparser::ast::{
    self, BinaryOperator, Expr, Select, UnaryOperator, Value, VisitMut, VisitorMut, visit_expressions,
};

use crate::ast::column_in;

struct Taker<'a> {
    /// The statement's own parameters.
    given: &'a [ScalarValue],
    values: Vec<ScalarValue>,
    given_and_taken: usize,
}

/// Returns the query with `$1`, `$2` and so on in place of the values, and the values. Returns `None` if the query has
/// a parameter of its own that is not among those values.
pub fn without_literals(query: &ast::Query, given: &[ScalarValue]) -> Option<(ast::Query, Vec<ScalarValue>)> {
    let mut placeholders = 0;
    let _ = visit_expressions(query, |part| {
        placeholders +=
            usize::from(matches!(part, Expr::Value(it) if matches!(it.value, Value::Placeholder(_))));
        ControlFlow::<()>::Continue(())
    });
    let mut shape = query.clone();
    let mut taker = Taker { given, values: Vec::new(), given_and_taken: 0 };
    let _ = shape.visit(&mut taker);
    (taker.given_and_taken == placeholders).then_some((shape, taker.values))
}

impl VisitorMut for Taker<'_> {
    type Break = ();

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
        select.selection.iter_mut().for_each(|condition| self.take_from(condition));
        ControlFlow::Continue(())
    }
}

impl Taker<'_> {
    fn take_from(&mut self, condition: &mut Expr) {
        use BinaryOperator::*;
        match condition {
            Expr::BinaryOp { left, op: And | Or, right } => {
                self.take_from(left);
                self.take_from(right);
            }
            Expr::Nested(inner) | Expr::UnaryOp { op: UnaryOperator::Not, expr: inner } => {
                self.take_from(inner)
            }
            Expr::BinaryOp { left, op: Eq | NotEq | Lt | LtEq | Gt | GtEq, right }
                if column_in(left).is_some() =>
            {
                self.take(right)
            }
            Expr::Between { expr, low, high, .. } if column_in(expr).is_some() => {
                self.take(low);
                self.take(high);
            }
            Expr::InList { expr, list, .. } if column_in(expr).is_some() => {
                list.iter_mut().for_each(|item| self.take(item))
            }
            _ => {}
        }
    }

    /// Replaces the operand with a parameter, but only where its type alone decides how the comparison is planned. The
    /// digits of a decimal also affect the plan, and so does a time of day or a far year in a text.
    fn take(&mut self, operand: &mut Expr) {
        let Expr::Value(written) = operand else { return };
        let value = match &written.value {
            Value::Number(digits, false) => digits.parse::<i64>().ok().map(ScalarValue::from),
            Value::SingleQuotedString(text) if !decides_common_type(text) => Some(text.as_str().into()),
            Value::Placeholder(name) => {
                let place =
                    name.strip_prefix('$').and_then(|number| number.parse::<usize>().ok()?.checked_sub(1));
                let value = place.and_then(|place| self.given.get(place));
                let value = value.filter(|it| it.data_type().is_integer() && !it.is_null()).cloned();
                self.given_and_taken += usize::from(value.is_some());
                value
            }
            _ => None,
        };
        if let Some(value) = value {
            self.values.push(value);
            written.value = Value::Placeholder(format!("${}", self.values.len()));
        }
    }
}
