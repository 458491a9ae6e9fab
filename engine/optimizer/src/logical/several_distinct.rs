//! Computes distinct aggregates of several values by grouping once for each. Groups can be shared among threads and
//! spilled, which one group's sets of values cannot.
//!
//! ```sql
//! SELECT k, COUNT(DISTINCT x), COUNT(DISTINCT y) FROM t GROUP BY k
//! -- becomes
//! SELECT k, COUNT(x), COUNT(y)
//! FROM (SELECT k, x, NULL AS y FROM t GROUP BY k, x UNION ALL SELECT k, NULL, y FROM t GROUP BY k, y) GROUP BY k
//! ```

use cubegate_base::error::Result;
use cubegate_base::plans::{Names, aggregate, columns_of, named, project, union_all, without_alias};
use cubegate_functions::aggregate::{Total, is};
use cubegate_functions::measure::only_where;
use datafusion::common::Column;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::functions_aggregate::count::Count;
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan, lit};
use datafusion::scalar::ScalarValue;

use super::stages::Stages;
use crate::unnest::is_repeatable;

/// Each value reads the input once more.
const MOST_VALUES: usize = 8;

pub fn group_for_each_distinct(plan: LogicalPlan) -> Result<LogicalPlan> {
    let mut names = Names::of_stage('M');
    let grouped = plan.transform_up(|node| {
        let rewritten =
            if let LogicalPlan::Aggregate(it) = &node { rewritten(it, &mut names)? } else { None };
        Ok(rewritten.map_or(Transformed::no(node), Transformed::yes))
    });
    Ok(grouped?.data)
}

fn rewritten(node: &Aggregate, names: &mut Names) -> Result<Option<LogicalPlan>> {
    let (mut stages, mut values) = (Stages::default(), Vec::<(Expr, Column)>::new());
    for call in &node.aggr_expr {
        match without_alias(call).clone() {
            // These pass over the NULLs that stand in the rows of the other values.
            Expr::AggregateFunction(mut it)
                if it.params.distinct
                    && it.params.args.len() == 1
                    && (is::<Count>(&it.func) || is::<Total>(&it.func)) =>
            {
                let value = it.params.args.remove(0);
                let value = it
                    .params
                    .filter
                    .take()
                    .into_iter()
                    .fold(value, |value, filter| only_where(*filter, value));
                let place = values.iter().position(|(known, _)| *known == value).unwrap_or_else(|| {
                    values.push((value.clone(), names.column_for(&value)));
                    values.len() - 1
                });
                (it.params.distinct, it.params.args, it.params.order_by) =
                    (false, vec![values[place].1.clone().into()], Vec::new());
                stages.add_to_second(Expr::AggregateFunction(it), names);
            }
            _ if stages.split(call, names).is_some() => {}
            _ => return Ok(None),
        }
    }
    let is_volatile = node.group_expr.iter().chain(&node.aggr_expr).any(Expr::is_volatile);
    if !(1..=MOST_VALUES).contains(&values.len())
        || matches!(node.group_expr[..], [Expr::GroupingSet(_)])
        || values.len() > 1 && (is_volatile || !is_repeatable(&node.input))
    {
        return Ok(None);
    }
    let keys =
        Vec::from_iter(node.group_expr.iter().map(|key| (key.clone(), names.column_for(without_alias(key)))));
    let groupings = values.iter().enumerate().map(|(place, value)| {
        let finer = keys.iter().chain([value]).map(|(key, column)| named(key.clone(), column));
        aggregate(
            LogicalPlan::clone(&node.input),
            finer.collect(),
            if place == 0 { stages.first() } else { Vec::new() },
        )
    });
    let groupings = groupings.collect::<Result<Vec<_>>>()?;
    let later = groupings[1..].iter().map(|it| it.schema().field(keys.len()));
    let fields = Vec::from_iter(groupings[0].schema().fields().iter().chain(later).cloned());
    let padded = groupings.into_iter().map(|grouping| {
        let (own, schema) = (columns_of(&grouping), grouping.schema().clone());
        let values = fields.iter().map(|field| match schema.index_of_column_by_name(None, field.name()) {
            Some(place) => Ok(own[place].clone()),
            None => Ok(lit(ScalarValue::try_from(field.data_type())?).alias(field.name())),
        });
        project(grouping, values.collect::<Result<Vec<_>>>()?)
    });
    let keys =
        keys.into_iter().zip(node.schema.columns()).map(|((_, own), column)| named(own.into(), &column));
    stages.second(union_all(padded.collect::<Result<_>>()?)?, keys.collect(), &node.schema).map(Some)
}
