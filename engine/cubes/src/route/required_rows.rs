//! Works out how much of a plan's result its parent needs. The less it needs, the more often a cube can answer.
//!
//! ```sql
//! SELECT name FROM stores WHERE id IN (SELECT store FROM sales)
//! -- needs only the subquery's distinct rows, and so is routed as if it were
//! SELECT name FROM stores WHERE id IN (SELECT store FROM sales GROUP BY store)
//! ```

use datafusion::common::Column;
use datafusion::logical_expr::{Distinct, Expr, FetchType, LogicalPlan, SkipType};

#[derive(Clone)]
pub enum RequiredRows {
    All,
    /// The parent does not care how often a row comes.
    DistinctRows,
    /// The parent needs only this many of the first rows.
    FirstRows(usize),
    /// The parent needs this many rows with the greatest values in a column, and all that tie with the last of them.
    Greatest(usize, Column),
}

impl RequiredRows {
    pub fn of_inputs(&self, plan: &LogicalPlan) -> Self {
        let required = match (self, plan) {
            (_, LogicalPlan::Distinct(Distinct::All(_))) => Some(Self::DistinctRows),
            (Self::DistinctRows, LogicalPlan::Union(_))
            | (Self::FirstRows(_), LogicalPlan::Projection(_)) => Some(self.clone()),
            (_, LogicalPlan::Limit(limit)) => match (limit.get_skip_type(), limit.get_fetch_type()) {
                (Ok(SkipType::Literal(skip)), Ok(FetchType::Literal(Some(fetch)))) => {
                    skip.checked_add(fetch).map(Self::FirstRows)
                }
                _ => None,
            },
            (Self::FirstRows(rows), LogicalPlan::Sort(sort)) => {
                let first = sort.expr.first().filter(|first| !first.asc && !first.nulls_first);
                first.and_then(|first| column_in(&first.expr)).map(|column| Self::Greatest(*rows, column))
            }
            (Self::Greatest(rows, column), LogicalPlan::Projection(projection)) => {
                let place = projection.schema.maybe_index_of_column(column);
                place
                    .and_then(|place| column_in(&projection.expr[place]))
                    .map(|column| Self::Greatest(*rows, column))
            }
            _ => None,
        };
        required.unwrap_or(Self::All)
    }
}

fn column_in(expression: &Expr) -> Option<Column> {
    expression.clone().unalias_nested().data.try_as_col().cloned()
}
