//! Pushes conditions down the plan, so that they drop rows as early as possible.
//!
//! ```sql
//! SELECT * FROM (SELECT k, SUM(x) AS total FROM t GROUP BY k) WHERE k = 1 AND total > 5
//! -- becomes
//! SELECT * FROM (SELECT k, SUM(x) AS total FROM t WHERE k = 1 GROUP BY k) WHERE total > 5
//! ```
//!
//! A condition that can fail never comes to see a row that it would not have seen: it passes no join that drops rows,
//! and no operator at which another condition stops.

mod joins;

use std::sync::Arc;

use cubegate_base::error::Result;
use cubegate_base::expressions::has_part;
use cubegate_base::plans::{columns_of, filter, inline, map_inputs, without_alias};
use cubegate_functions::analysis::may_fail;
use cubegate_functions::markers::holds_floats;
use datafusion::common::DFSchema;
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{
    EmptyRelation, Expr, ExprSchemable, LogicalPlan, TableProviderFilterPushDown, TableScan,
};
use datafusion::scalar::ScalarValue;

pub use joins::keyed;

use crate::expression::Simplifier;

/// Divides the conditions into those that may go below an operator, and those that stay above it.
pub fn divide(
    conditions: Vec<Expr>,
    schema: &DFSchema,
    can_pass: impl Fn(&Expr) -> bool,
) -> (Vec<Expr>, Vec<Expr>) {
    let can_pass = |condition: &Expr| can_pass(condition) && !condition.is_volatile();
    if conditions.iter().all(can_pass) {
        return (conditions, Vec::new());
    }
    conditions.into_iter().partition(|it| can_pass(it) && !may_fail(it, schema))
}

/// Returns a plan for the rows of `plan` that meet the conditions, with all filters pushed down.
pub fn push_down_filters(plan: LogicalPlan, mut conditions: Vec<Expr>) -> Result<LogicalPlan> {
    conditions.retain(|it| it.as_literal() != Some(&ScalarValue::Boolean(Some(true))));
    if conditions.iter().any(|it| it.as_literal().is_some()) {
        return Ok(LogicalPlan::EmptyRelation(EmptyRelation {
            produce_one_row: false,
            schema: plan.schema().clone(),
        }));
    }
    let plan = match plan {
        LogicalPlan::Filter(node) => {
            let mut all = split_conjunction_owned(node.predicate);
            conditions.retain(|it| !all.contains(it));
            all.extend(conditions);
            return push_down_filters(Arc::unwrap_or_clone(node.input), all);
        }
        LogicalPlan::Join(join) => return joins::push_through_join(join, conditions),
        other if conditions.is_empty() => {
            return map_inputs(other, |input| push_down_filters(input, Vec::new()));
        }
        LogicalPlan::TableScan(scan) => return into_scan(scan, conditions),
        other => other,
    };
    let schema = plan.schema().clone();
    let passed = passed_values(&plan);
    let is_passed = |part: &Expr| {
        let place = part.try_as_col().map(|column| schema.maybe_index_of_column(column));
        place.is_none_or(|place| {
            passed.as_ref().zip(place).is_some_and(|(passed, place)| passed[place].is_some())
        })
    };
    let drops_rows = matches!(plan, LogicalPlan::Unnest(_));
    let (below, above) = divide(conditions, &schema, |it| {
        passed.is_some() && !has_part(it, |part| !is_passed(part)) && !(drops_rows && may_fail(it, &schema))
    });
    let is_projection = matches!(plan, LogicalPlan::Projection(_) | LogicalPlan::Aggregate(_));
    let values = Vec::from_iter(passed.iter().flatten().map(|it| it.clone().unwrap_or_default()));
    let plan = map_inputs(plan, |input| {
        let own = if is_projection { values.clone() } else { columns_of(&input) };
        let simplifier = Simplifier::new(input.schema().clone());
        let mut conditions = Vec::new();
        for condition in &below {
            let is_computed = |part: &Expr| {
                part.try_as_col()
                    .and_then(|it| schema.maybe_index_of_column(it))
                    .is_some_and(|it| own[it].try_as_col().is_none())
            };
            let inlined = inline(condition.clone(), &schema, &own);
            match has_part(condition, is_computed) {
                true => conditions.extend(split_conjunction_owned(simplifier.simplify(inlined, true)?)),
                false => conditions.push(inlined),
            }
        }
        push_down_filters(input, conditions)
    })?;
    Ok(filter(plan, above))
}

/// Returns, for each of the node's columns, its value below the node, if a condition on it can be tested there. Returns
/// `None` if not even a constant condition can pass the node.
fn passed_values(node: &LogicalPlan) -> Option<Vec<Option<Expr>>> {
    let columns = columns_of(node);
    let only = |is_passed: &dyn Fn(&Expr) -> bool| {
        Some(columns.iter().map(|it| is_passed(it).then(|| it.clone())).collect())
    };
    // One group holds both 0 and -0, which a condition could tell apart.
    let is_exact = |key: &Expr| key.get_type(node.inputs()[0].schema()).is_ok_and(|it| !holds_floats(&it));
    match node {
        LogicalPlan::Projection(it) => Some(
            it.expr
                .iter()
                .map(|value| (!value.is_volatile()).then(|| without_alias(value).clone()))
                .collect(),
        ),
        LogicalPlan::SubqueryAlias(_) | LogicalPlan::Union(_) => only(&|_| true),
        LogicalPlan::Sort(sort) if sort.fetch.is_none() => only(&|_| true),
        // An aggregate without keys gives its row whatever is left of its input, so no condition passes it.
        LogicalPlan::Aggregate(it) if !matches!(it.group_expr[..], [] | [Expr::GroupingSet(_)]) => {
            let keys = it.group_expr.iter().map(|key| is_exact(key).then(|| without_alias(key).clone()));
            Some(keys.chain(it.aggr_expr.iter().map(|_| None)).collect())
        }
        LogicalPlan::Window(window) => only(&|column| {
            window.window_expr.iter().all(|call| {
                matches!(without_alias(call), Expr::WindowFunction(it) if it.params.partition_by.contains(column))
            }) && is_exact(column)
        }),
        LogicalPlan::Unnest(it) if it.struct_type_columns.is_empty() => {
            only(&|column| column.try_as_col().is_some_and(|column| !it.exec_columns.contains(column)))
        }
        _ => None,
    }
}

fn into_scan(mut scan: TableScan, conditions: Vec<Expr>) -> Result<LogicalPlan> {
    if scan.fetch.is_some() {
        return Ok(filter(LogicalPlan::TableScan(scan), conditions));
    }
    let support = scan.source.supports_filters_pushdown(&Vec::from_iter(&conditions))?;
    let mut kept = Vec::new();
    for (condition, support) in conditions.into_iter().zip(support) {
        let is_taken = support != TableProviderFilterPushDown::Unsupported && !condition.is_volatile();
        if is_taken && !scan.filters.contains(&condition) {
            scan.filters.push(condition.clone());
        }
        kept.extend((!is_taken || support != TableProviderFilterPushDown::Exact).then_some(condition));
    }
    Ok(filter(LogicalPlan::TableScan(scan), kept))
}
