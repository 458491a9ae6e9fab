//! Takes a finalized condition apart into the tests that it makes one after another.

use datafusion::logical_expr::{BinaryExpr, Case, Expr, Operator};
use datafusion::scalar::ScalarValue;

/// Returns the parts that must all be true, each once. A part may fail for rows that one before it would have dropped.
///
/// The optimizer keeps such parts in order with `CASE WHEN a IS NOT TRUE THEN FALSE ELSE b END`, which gives `a` and `b`.
pub fn tests_of(condition: &Expr) -> Vec<&Expr> {
    let mut tests = Vec::new();
    add(condition, &mut tests);
    tests
}

fn guard_in((when, then): &(Box<Expr>, Box<Expr>)) -> Option<&Expr> {
    match (&**when, then.as_literal()) {
        (Expr::IsNotTrue(test), Some(ScalarValue::Boolean(Some(false)))) => Some(test),
        _ => None,
    }
}

fn add<'a>(condition: &'a Expr, tests: &mut Vec<&'a Expr>) {
    match condition {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) => {
            add(left, tests);
            add(right, tests);
        }
        Expr::Case(Case { expr: None, when_then_expr, else_expr: Some(last) })
            if when_then_expr.iter().all(|branch| guard_in(branch).is_some()) =>
        {
            when_then_expr.iter().filter_map(guard_in).chain([&**last]).for_each(|test| add(test, tests));
        }
        _ if tests.contains(&condition) => {}
        _ => tests.push(condition),
    }
}
