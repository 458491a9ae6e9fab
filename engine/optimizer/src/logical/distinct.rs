//! Turns DISTINCT into a grouping, both after SELECT and within aggregates.
//!
//! ```sql
//! SELECT DISTINCT a, b FROM t
//! -- becomes
//! SELECT a, b FROM t GROUP BY a, b
//! ```

use std::sync::Arc;

use cubegate_base::error::Result;
use cubegate_base::plans::{Names, aggregate, columns_of, named, without_alias};
use cubegate_functions::aggregate::count_distinct_texts;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::logical_expr::{Aggregate, Distinct, Expr, ExprSchemable, LogicalPlan};

use super::stages::Stages;

/// `SELECT DISTINCT a, b` becomes `SELECT a, b … GROUP BY a, b`.
pub fn distinct_as_grouping(plan: LogicalPlan) -> Result<LogicalPlan> {
    let grouped = plan.transform_up(|node| {
        let LogicalPlan::Distinct(Distinct::All(input)) = node else { return Ok(Transformed::no(node)) };
        let keys = columns_of(&input);
        aggregate(Arc::unwrap_or_clone(input), keys, Vec::new()).map(Transformed::yes)
    });
    Ok(grouped?.data)
}

/// Computes distinct aggregates of one value by grouping twice. Groups can be shared among threads and spilled, which
/// one group's set of values cannot.
///
/// ```sql
/// SELECT k, COUNT(DISTINCT x), MAX(y) FROM t GROUP BY k
/// -- becomes
/// SELECT k, COUNT(x), MAX(most) FROM (SELECT k, x, MAX(y) AS most FROM t GROUP BY k, x) GROUP BY k
/// ```
pub fn group_twice_for_distinct(plan: LogicalPlan) -> Result<LogicalPlan> {
    let mut names = Names::of_stage('D');
    let grouped = plan.transform_up(|node| {
        let LogicalPlan::Aggregate(node) = node else { return Ok(Transformed::no(node)) };
        let Some(value) = only_distinct_value(&node).cloned() else {
            return Ok(Transformed::no(LogicalPlan::Aggregate(node)));
        };
        let (column, mut stages) = (names.column_for(&value), Stages::default());
        for call in &node.aggr_expr {
            match without_alias(call).clone() {
                Expr::AggregateFunction(mut it) if it.params.distinct => {
                    (it.params.distinct, it.params.args) = (false, vec![column.clone().into()]);
                    stages.add_to_second(Expr::AggregateFunction(it), &mut names);
                }
                _ if stages.split(call, &mut names).is_some() => {}
                _ => return Ok(Transformed::no(LogicalPlan::Aggregate(node))),
            }
        }
        let keys = node.schema.iter().take(node.group_expr.len()).map(Expr::from).collect();
        let finer = node.group_expr.into_iter().chain([named(value, &column)]).collect();
        let values = aggregate(Arc::unwrap_or_clone(node.input), finer, stages.first())?;
        stages.second(values, keys, &node.schema).map(Transformed::yes)
    });
    Ok(grouped?.data)
}

/// Uses a compact accumulator for the distinct counts of texts that stand beside other aggregates, and so could not be
/// grouped twice.
///
/// ```sql
/// SELECT k, COUNT(DISTINCT name), COUNT(DISTINCT x) FROM t GROUP BY k
/// -- becomes
/// SELECT k, count_distinct_texts(name), COUNT(DISTINCT x) FROM t GROUP BY k
/// ```
pub fn count_distinct_texts_compactly(mut node: LogicalPlan) -> Result<LogicalPlan> {
    let LogicalPlan::Aggregate(Aggregate { input, group_expr, aggr_expr, .. }) = &mut node else {
        return Ok(node);
    };
    for call in aggr_expr.iter_mut().filter(|_| !group_expr.is_empty()) {
        if let Expr::Alias(named) = call
            && let Expr::AggregateFunction(call) = &mut *named.expr
            && call.params.distinct
            && call.func == count_udaf()
            && let [value] = &call.params.args[..]
            && value.get_type(input.schema())?.is_string()
        {
            (call.func, call.params.distinct) = (count_distinct_texts(), false);
        }
    }
    Ok(node)
}

fn only_distinct_value(node: &Aggregate) -> Option<&Expr> {
    let is_distinct =
        |call: &&Expr| matches!(without_alias(call), Expr::AggregateFunction(it) if it.params.distinct);
    let mut values = node.aggr_expr.iter().filter(is_distinct).map(|call| match without_alias(call) {
        Expr::AggregateFunction(it)
            if it.params.distinct && it.params.filter.is_none() && it.params.order_by.is_empty() =>
        {
            it.params.args.first().filter(|_| it.params.args.len() == 1)
        }
        _ => None,
    });
    let first = values.next()??;
    let has_sets = matches!(node.group_expr[..], [Expr::GroupingSet(_)]);
    (!has_sets && values.all(|value| value == Some(first))).then_some(first)
}
