//! Decides whether a query's conditions imply a cube's filter.
//!
//! ```sql
//! -- The cube has WHERE year >= 2020, which this query's condition implies.
//! SELECT SUM(price) FROM sales WHERE year = 2024
//! -- becomes
//! SELECT finish_sum(merge_sums(price_sum)) FROM cuboid WHERE year = 2024
//! ```

use std::cmp::Ordering;

use cubegate_base::expressions::{constant, is_comparison};
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use datafusion::scalar::ScalarValue;

/// A simple condition: `subject` stands in the `relation` to one of the `values`.
pub struct Test<'a> {
    pub subject: &'a Expr,
    relation: Operator,
    values: Vec<ScalarValue>,
}

/// Splits a condition into tests that must all hold, if it is that simple. Constants must stand on the right.
pub fn tests_in(condition: &Expr) -> Option<Vec<Test<'_>>> {
    let test = |subject, relation, value| Some(Test { subject, relation, values: vec![constant(value)?] });
    match condition {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) if is_comparison(*op) => {
            Some(vec![test(left, *op, right)?])
        }
        Expr::Between(range) if !range.negated => Some(vec![
            test(&range.expr, Operator::GtEq, &range.low)?,
            test(&range.expr, Operator::LtEq, &range.high)?,
        ]),
        Expr::InList(within) if within.negated => {
            within.list.iter().map(|value| test(&within.expr, Operator::NotEq, value)).collect()
        }
        Expr::InList(within) => Some(vec![Test {
            subject: &within.expr,
            relation: Operator::Eq,
            values: within.list.iter().map(constant).collect::<Option<_>>()?,
        }]),
        _ => None,
    }
}

impl Test<'_> {
    /// Returns whether the value passes the test, or `None` if it cannot be compared with the test's values.
    fn passes(&self, value: &ScalarValue) -> Option<bool> {
        let orders = self
            .values
            .iter()
            .map(|own| value.partial_cmp(own).filter(|_| own.data_type() == value.data_type()));
        let holds = match self.relation {
            Operator::Eq => Ordering::is_eq,
            Operator::NotEq => Ordering::is_ne,
            Operator::Lt => Ordering::is_lt,
            Operator::LtEq => Ordering::is_le,
            Operator::Gt => Ordering::is_gt,
            _ => Ordering::is_ge,
        };
        Some(orders.collect::<Option<Vec<_>>>()?.into_iter().any(holds))
    }

    /// Whether a value from `least` to `greatest` could pass.
    pub fn may_pass_between(&self, least: &ScalarValue, greatest: &ScalarValue) -> bool {
        let is_comparable = |value: &ScalarValue| {
            !least.is_null() && !greatest.is_null() && value.data_type() == least.data_type()
        };
        !self.values.iter().all(is_comparable)
            || match self.relation {
                Operator::Eq => self.values.iter().any(|value| least <= value && value <= greatest),
                _ => [least, greatest].iter().any(|bound| self.passes(bound) != Some(false)),
            }
    }

    fn implies(&self, other: &Self) -> bool {
        use Operator::*;
        self.subject == other.subject
            && match (self.relation, other.relation) {
                (Eq, _) => self.values.iter().all(|value| other.passes(value) == Some(true)),
                (_, NotEq) => self.passes(&other.values[0]) == Some(false),
                (Lt, Lt) | (Gt, Gt) if self.values == other.values => true,
                (Lt | LtEq, Lt | LtEq) | (Gt | GtEq, Gt | GtEq) => {
                    other.passes(&self.values[0]) == Some(true)
                }
                _ => false,
            }
    }
}

pub fn is_implied(required: &Expr, conditions: &[Expr]) -> bool {
    if conditions.contains(required) {
        return true;
    }
    let given = Vec::from_iter(conditions.iter().filter_map(tests_in).flatten());
    match required {
        Expr::IsNotNull(subject) => given.iter().any(|test| test.subject == subject.as_ref()),
        _ => tests_in(required)
            .is_some_and(|needed| needed.iter().all(|needed| given.iter().any(|test| test.implies(needed)))),
    }
}
