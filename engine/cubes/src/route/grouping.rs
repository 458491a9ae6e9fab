//! Extracts from a plan what it asks of a set of joined rows: keys to group them by, and aggregates.
//!
//! ```sql
//! SELECT s.region, SUM(s.net) FROM (SELECT region, price - tax AS net FROM sales) s GROUP BY s.region
//! -- becomes a block, keys and calls:
//! SELECT t0.region, SUM(t0.price - t0.tax) FROM sales t0 GROUP BY t0.region
//! ```

use std::collections::HashSet;

use cubegate_base::expressions::has_subquery;
use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::utils::grouping_set_to_exprlist;
use datafusion::logical_expr::{Aggregate, Expr, GroupingSet, LogicalPlan};

use super::required_rows::RequiredRows;
use crate::model::QueryBlock;
use crate::reason::Obstacle;

/// A query block with the keys and the aggregates over it, which are in the block's terms.
pub struct Grouping {
    pub block: QueryBlock,
    pub keys: Vec<Expr>,
    /// ROLLUP, CUBE or GROUPING SETS, over the columns `set_key(0)`, `set_key(1)` and so on.
    pub sets: Option<GroupingSet>,
    pub calls: Vec<(Expr, DataType)>,
    /// A number of groups and a call's place, if only that many groups with the call's greatest values are needed.
    pub greatest: Option<(usize, usize)>,
    /// Whether the keys are wanted for each row, and not grouped at all.
    pub is_detail: bool,
}

pub fn set_key(place: usize) -> String {
    format!("Key{place}")
}

impl Grouping {
    pub fn is_asked_by(plan: &LogicalPlan, required: &RequiredRows) -> bool {
        matches!(
            (plan, required),
            (LogicalPlan::Aggregate(_), _) | (LogicalPlan::Projection(_), RequiredRows::DistinctRows)
        )
    }

    pub fn of(plan: &LogicalPlan, required: &RequiredRows) -> Result<Self, Option<Obstacle>> {
        let grouping = match plan {
            LogicalPlan::Aggregate(aggregate) => Self::of_aggregate(aggregate, required)?,
            _ => Self::of_columns(plan, false),
        };
        grouping.checked()
    }

    /// Describes the plan's rows as they are, ungrouped, for a table index to answer.
    pub fn of_detail(plan: &LogicalPlan) -> Result<Self, Option<Obstacle>> {
        Self::of_columns(plan, true).checked()
    }

    fn of_columns(plan: &LogicalPlan, is_detail: bool) -> Self {
        let (block, outputs) = QueryBlock::flatten(plan);
        Self {
            block,
            keys: outputs.into_expressions(),
            sets: None,
            calls: Vec::new(),
            greatest: None,
            is_detail,
        }
    }

    fn checked(self) -> Result<Self, Option<Obstacle>> {
        let tables = &self.block.tables;
        let outer_conditions = tables.iter().flat_map(|joined| joined.outer_on.iter().flatten());
        if self
            .keys
            .iter()
            .chain(self.calls.iter().map(|(call, _)| call))
            .chain(outer_conditions)
            .any(has_subquery)
        {
            return Err(Some(Obstacle::SubqueryOutsideWhere));
        } else if tables
            .iter()
            .any(|joined| joined.table.is_err() && !joined.plan.all_out_ref_exprs().is_empty())
        {
            return Err(Some(Obstacle::CorrelatedSubquery));
        }
        Ok(self)
    }

    fn of_aggregate(aggregate: &Aggregate, required: &RequiredRows) -> Result<Self, Obstacle> {
        let (block, input) = QueryBlock::flatten(&aggregate.input);
        // A key that is repeated has one column.
        let written =
            grouping_set_to_exprlist(&aggregate.group_expr).map_err(|_| Obstacle::UnknownGroupingSets)?;
        let place_of = |key: &Expr| {
            datafusion::logical_expr::ident(set_key(
                written.iter().take_while(|known| **known != key).count(),
            ))
        };
        let places = |keys: &Vec<Expr>| Vec::from_iter(keys.iter().map(place_of));
        let sets = match aggregate.group_expr.as_slice() {
            [Expr::GroupingSet(GroupingSet::Rollup(keys))] => Some(GroupingSet::Rollup(places(keys))),
            [Expr::GroupingSet(GroupingSet::Cube(keys))] => Some(GroupingSet::Cube(places(keys))),
            [Expr::GroupingSet(GroupingSet::GroupingSets(sets))] => {
                Some(GroupingSet::GroupingSets(sets.iter().map(places).collect()))
            }
            _ => None,
        };
        // A cast has its operand's name, which only a grouping can hold twice.
        if aggregate.schema.field_names().into_iter().collect::<HashSet<_>>().len()
            < aggregate.schema.fields().len()
        {
            return Err(Obstacle::ColumnBesideItsCast);
        }
        let first_call = aggregate.schema.fields().len() - aggregate.aggr_expr.len();
        let calls = aggregate.aggr_expr.iter().zip(&aggregate.schema.fields()[first_call..]);
        let calls = calls.map(|(call, field)| Ok((input.resolve(call)?, field.data_type().clone())));
        let greatest = match required {
            RequiredRows::Greatest(rows, column) => aggregate
                .schema
                .maybe_index_of_column(column)
                .and_then(|place| Some((*rows, place.checked_sub(first_call)?))),
            _ => None,
        };
        Ok(Self {
            keys: written.iter().map(|key| input.resolve(key)).collect::<Result<_, _>>()?,
            calls: calls.collect::<Result<_, Obstacle>>()?,
            block,
            sets,
            greatest,
            is_detail: false,
        })
    }
}
