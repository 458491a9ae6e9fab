//! Groups one side of a join before the join, where that leaves few rows to be joined and grouped by the other's keys.
//!
//! ```sql
//! SELECT name, SUM(price) FROM customers JOIN sales ON id = customer GROUP BY name
//! -- becomes
//! SELECT name, SUM(part) FROM customers
//!   JOIN (SELECT customer, SUM(price) AS part FROM sales GROUP BY customer) ON id = customer GROUP BY name
//! ```
//!
//! The parts are the wide states that cubes store too, so the result is the same to the last digit.

use std::sync::Arc;

use cubegate_base::error::Result;
use cubegate_base::expressions::is_plain_column;
use cubegate_base::plans::{Names, aggregate, conditions_of, inline, map_inputs, named, reads_only};
use cubegate_functions::analysis::may_fail;
use cubegate_functions::markers::holds_floats;
use datafusion::logical_expr::{Aggregate, Expr, ExprSchemable, Join, JoinType, LogicalPlan};

use super::estimator::Estimator;
use crate::logical::Stages;

/// Fewer rows are grouped quickly anyway.
const FEWEST_ROWS: f64 = 50_000.0;
/// A group must stand for at least this many of the join's rows.
const LEAST_ROWS_PER_GROUP: f64 = 4.0;

pub fn group_below_joins(
    plan: LogicalPlan,
    estimator: &mut Estimator,
    names: &mut Names,
) -> Result<LogicalPlan> {
    let plan = map_inputs(plan, |input| group_below_joins(input, estimator, names))?;
    let LogicalPlan::Aggregate(node) = &plan else { return Ok(plan) };
    Ok(grouped_below(node, estimator, names)?.unwrap_or(plan))
}

fn grouped_below(
    node: &Aggregate,
    estimator: &mut Estimator,
    names: &mut Names,
) -> Result<Option<LogicalPlan>> {
    let (mut input, mut keys, mut calls) = (&*node.input, node.group_expr.clone(), node.aggr_expr.clone());
    while let LogicalPlan::Projection(it) = input {
        let inlined = |values: Vec<Expr>| {
            Vec::from_iter(values.into_iter().map(|value| inline(value, &it.schema, &it.expr)))
        };
        (input, keys, calls) = (&it.input, inlined(keys), inlined(calls));
    }
    let LogicalPlan::Join(join) = input else { return Ok(None) };
    // The longer side is on the right.
    let (long, conditions) = (&join.right, conditions_of(join));
    // The keys of grouping sets are columns, which must keep their names.
    let has_sets = matches!(keys[..], [Expr::GroupingSet(_)]);
    let Some(stages) =
        Stages::of(&calls, names).filter(|_| (!has_sets || keys == node.group_expr) && !join.on.is_empty())
    else {
        return Ok(None);
    };
    let can_move = |value: &Expr| match join.join_type {
        JoinType::Inner | JoinType::Right => {
            reads_only(value, long.schema()) && !value.is_volatile() && !may_fail(value, long.schema())
        }
        // A row without a partner adds nothing, as it would have if the value is NULL there.
        JoinType::Left => {
            is_plain_column(value) && reads_only(value, long.schema()) && !may_fail(value, long.schema())
        }
        _ => false,
    };
    let is_read = |column: &Expr| {
        keys.iter()
            .chain(&conditions)
            .any(|it| it.column_refs().into_iter().any(|read| column.try_as_col() == Some(read)))
    };
    let own_keys = Vec::from_iter(long.schema().iter().map(Expr::from).filter(is_read));
    if !stages.inputs().all(can_move)
        || !matches!(join.join_type, JoinType::Inner | JoinType::Left | JoinType::Right)
        || keys.iter().all(|key| reads_only(key, long.schema()))
        || keys.iter().chain(&conditions).any(Expr::is_volatile)
        || own_keys.iter().any(|key| !key.get_type(long.schema()).is_ok_and(|it| !holds_floats(&it)))
    {
        return Ok(None);
    }
    let (short, estimate) = (estimator.of(&join.left), estimator.of(long));
    let joined = estimator.of_node(input, &[&short, &estimate]).rows;
    if joined < FEWEST_ROWS
        || estimate.groups(&own_keys, long.schema()) * LEAST_ROWS_PER_GROUP > joined.min(estimate.rows)
    {
        return Ok(None);
    }
    let parts = Arc::new(aggregate(LogicalPlan::clone(long), own_keys, stages.first())?);
    let Join { left, on, filter, join_type, join_constraint, null_equality, .. } = join.clone();
    let rows = LogicalPlan::Join(Join::try_new(
        left,
        parts,
        on,
        filter,
        join_type,
        join_constraint,
        null_equality,
        false,
    )?);
    let keys = keys
        .into_iter()
        .zip(node.schema.columns())
        .map(|(key, column)| if has_sets { key } else { named(key, &column) });
    stages.second(rows, keys.collect(), &node.schema).map(Some)
}
