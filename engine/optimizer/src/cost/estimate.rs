//! Holds what is expected of some rows, and works out what a grouping or a join makes of them.

use cubegate_base::plans::without_alias;
use datafusion::common::{Column, DFSchema};
use datafusion::logical_expr::{Expr, JoinType};

use super::selectivity::{ColumnEstimate, combinations, drawn, share_matched, share_of_keys};

pub const MOST_ROWS: f64 = 1e30;
/// An anti join is taken to keep at least this share of its rows, since nobody asks for what cannot be.
const LEAST_UNMATCHED: f64 = 0.1;

#[derive(Clone, Debug)]
pub struct Estimate {
    pub rows: f64,
    /// The cost of the node with all below it, in units of one row that passes through a join.
    pub work: f64,
    pub columns: Vec<ColumnEstimate>,
}

impl Estimate {
    /// Makes the estimate of a table of which only the rows are known.
    pub fn of_table(rows: f64, columns: usize) -> Self {
        Self { rows, work: rows, columns: vec![ColumnEstimate::of_table(rows, rows); columns] }
    }

    pub fn lookup<'a>(&'a self, schema: &'a DFSchema) -> impl Fn(&Column) -> Option<ColumnEstimate> + 'a {
        |column| self.columns.get(schema.maybe_index_of_column(column)?).copied()
    }

    /// Estimates the groups that these keys make of the rows.
    pub fn groups<'a>(&self, keys: impl IntoIterator<Item = &'a Expr>, schema: &DFSchema) -> f64 {
        let keys =
            keys.into_iter().map(|key| ColumnEstimate::of_value(without_alias(key), &self.lookup(schema)));
        let keys = Vec::from_iter(keys);
        drawn(combinations(keys.iter().copied(), true).min(MOST_ROWS), self.rows)
    }

    /// Takes the rows for a table of their own, whose columns no longer vary independently.
    pub(super) fn into_table(mut self) -> Self {
        let table = ColumnEstimate::of_table(self.rows, self.rows);
        self.columns.iter_mut().for_each(|it| *it = it.moved_to(table));
        self
    }
}

/// Estimates the rows of a join. `keys` and `rows` have the left side first, and `share` is what its other conditions
/// let through.
pub fn join_rows(kind: JoinType, rows: [f64; 2], keys: &[[ColumnEstimate; 2]], share: f64) -> f64 {
    use JoinType::*;
    let [left, right] = rows;
    let pairs = || left * right * share * if keys.is_empty() { 1.0 } else { share_of_keys(keys) };
    let matched = || if keys.is_empty() { 1.0 } else { share_matched(keys, right) } * share.sqrt();
    let rows = match kind {
        Inner => pairs(),
        Left => pairs().max(left),
        Full => pairs().max(left).max(right),
        LeftSemi => left * matched(),
        LeftAnti => left * (1.0 - matched()).max(LEAST_UNMATCHED),
        LeftMark => left,
        Right | RightSemi | RightAnti | RightMark => join_rows(
            kind.swap(),
            [right, left],
            &Vec::from_iter(keys.iter().map(|it| [it[1], it[0]])),
            share,
        ),
    };
    rows.clamp(1.0, MOST_ROWS)
}

/// Returns the work of a join whose shorter side is held in memory. Without keys, all pairs are compared.
pub fn join_work([one, other]: [f64; 2], has_keys: bool, rows: f64) -> f64 {
    let finding = if has_keys { one.max(other) } else { one * other };
    2.0 * one.min(other) + 0.5 * finding + rows
}
