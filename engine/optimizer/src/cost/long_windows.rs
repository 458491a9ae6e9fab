//! Computes an aggregate over whole partitions by a grouping and a join, where a partition is too long to be held.
//!
//! ```sql
//! SELECT price / SUM(price) OVER (PARTITION BY region) FROM sales
//! -- becomes
//! SELECT price / total
//! FROM (SELECT region AS k, SUM(price) AS total FROM sales GROUP BY region) JOIN sales ON k <=> region
//! ```

use cubegate_base::error::Result;
use cubegate_base::plans::{
    Names, aggregate, columns_of, has_node, is_same, keep, map_inputs, named, without_alias,
};
use cubegate_functions::aggregate::{Adapted, Extreme, Total, is};
use datafusion::functions_aggregate::count::Count;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, Window, WindowFunctionDefinition};

use super::estimator::Estimator;
use super::planned::Planned;
use crate::logical::keyed;
use crate::unnest::is_repeatable;

/// About what a window takes for each row besides its values, and for each value.
const ROW_BYTES: f64 = 80.0;
const CELL_BYTES: f64 = 32.0;

/// Rewrites the windows whose partitions are expected to take more than `room` bytes each.
pub fn group_long_partitions(
    plan: LogicalPlan,
    room: usize,
    estimator: &mut Estimator,
    names: &mut Names,
) -> Result<LogicalPlan> {
    let plan = map_inputs(plan, |input| group_long_partitions(input, room, estimator, names))?;
    let LogicalPlan::Window(window) = &plan else { return Ok(plan) };
    let Some((keys, calls)) = as_aggregates(window) else { return Ok(plan) };
    let (input, schema) = (estimator.of(&window.input), window.input.schema());
    // Keys of which nothing is known may well have few values.
    let is_known = keys
        .iter()
        .all(|key| key.try_as_col().and_then(input.lookup(schema)).is_some_and(|it| it.distinct.is_some()));
    let rows = input.rows / if is_known { input.groups(keys, schema) } else { 1.0 };
    let may_change = |node: &LogicalPlan| Planned::of(node).is_some_and(|it| !it.is_repeatable);
    if rows * (ROW_BYTES + CELL_BYTES * schema.fields().len() as f64) <= room as f64
        || !is_repeatable(&window.input)
        || has_node(&window.input, may_change)
    {
        return Ok(plan);
    }
    let keys = Vec::from_iter(keys.iter().map(|key| (key.clone(), names.column_for(key))));
    let results = window.schema.columns().split_off(schema.fields().len());
    let calls = calls.into_iter().zip(&results).map(|(call, result)| named(call, result));
    let rows = LogicalPlan::clone(&window.input);
    let totals = aggregate(
        rows.clone(),
        keys.iter().map(|(key, own)| named(key.clone(), own)).collect(),
        calls.collect(),
    )?;
    let conditions = keys.into_iter().map(|(key, own)| is_same(own.into(), key));
    keep(keyed(totals, JoinType::Inner, rows, conditions.collect())?, columns_of(&plan))
}

/// Returns the partitions' keys and the calls as plain aggregates, if each is one over whole partitions in any order.
fn as_aggregates(window: &Window) -> Option<(&[Expr], Vec<Expr>)> {
    let (mut keys, mut calls) = (None, Vec::new());
    for call in &window.window_expr {
        let Expr::WindowFunction(call) = without_alias(call) else { return None };
        let (WindowFunctionDefinition::AggregateUDF(function), it) = (&call.fun, &call.params) else {
            return None;
        };
        let is_whole = it.window_frame.start_bound.is_unbounded() && it.window_frame.end_bound.is_unbounded();
        if !is_whole
            || !it.order_by.is_empty()
            || *keys.get_or_insert(&it.partition_by) != &it.partition_by
            || it.args.iter().any(Expr::is_volatile)
        {
            return None;
        }
        let function =
            (function.inner().as_ref() as &dyn std::any::Any).downcast_ref::<Adapted>()?.inner.clone();
        if it.args.len() != 1
            || !(is::<Total>(&function) || is::<Count>(&function) || is::<Extreme>(&function))
        {
            return None;
        }
        let call = AggregateFunction::new_udf(
            function,
            it.args.clone(),
            it.distinct,
            it.filter.clone(),
            Vec::new(),
            it.null_treatment,
        );
        calls.push(Expr::AggregateFunction(call));
    }
    Some((keys?, calls))
}
