//! Lifts the security barriers of a query in which nothing that could be tried on a hidden row can fail. Its row
//! filters become ordinary conditions, which a cube can answer.
//!
//! ```sql
//! -- With the row filter region = 'EU', the scan of sales behind its barrier in
//! SELECT SUM(price) FROM sales WHERE store = 7
//! -- becomes a plain subquery
//! SELECT SUM(price) FROM (SELECT * FROM sales WHERE region = 'EU') AS sales WHERE store = 7
//! ```

use cubegate_base::error::Result;
use cubegate_base::expressions::{has_subquery, subquery_of};
use cubegate_base::plans::provider_of;
use cubegate_connectors::source::Source;
use cubegate_functions::analysis::is_infallible;
use cubegate_functions::declared::HasProperties;
use cubegate_functions::property::Property;
use cubegate_optimizer::expression::constant_of;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Cast, Expr, LogicalPlan, SubqueryAlias};

use super::{SecurityBarrier, has_barrier};

/// Whether an operator above can be moved down past this one, taking this one's expressions along.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Pushdown {
    None,
    /// A top-N passes its bound down, as far as the next aggregate.
    OfSort,
    OfCondition,
}

/// Inlines all barriers of an analyzed plan, unless any of its expressions could reveal a hidden row.
pub fn lift_needless_barriers(plan: LogicalPlan) -> Result<LogicalPlan> {
    if !has_barrier(&plan) || may_leak(&plan, Pushdown::None)? {
        return Ok(plan);
    }
    let lifted = plan.transform_down_with_subqueries(|node| {
        let LogicalPlan::TableScan(scan) = &node else { return Ok(Transformed::no(node)) };
        let Some(barrier) = provider_of::<SecurityBarrier>(scan) else { return Ok(Transformed::no(node)) };
        let inlined = SubqueryAlias::try_new(barrier.plan.clone().into(), scan.table_name.clone())?;
        Ok(Transformed::yes(LogicalPlan::SubqueryAlias(inlined)))
    });
    Ok(lifted?.data)
}

fn may_leak(plan: &LogicalPlan, above: Pushdown) -> Result<bool> {
    let (tried, below) = match plan {
        LogicalPlan::TableScan(scan) => {
            // A row filter's own condition is not the user's, and nothing lies below it.
            let view =
                provider_of::<SecurityBarrier>(scan).filter(|it| it.table.is_view()).map(|it| &it.plan);
            let view = view.or_else(|| provider_of::<Source>(scan)?.view.as_ref());
            return view.map_or(Ok(false), |view| may_leak(view, above));
        }
        LogicalPlan::Subquery(_) => return Ok(true),
        LogicalPlan::Filter(_) | LogicalPlan::Join(_) => (plan.expressions(), Pushdown::OfCondition),
        LogicalPlan::Sort(_) => {
            (plan.expressions(), if above == Pushdown::None { Pushdown::OfSort } else { above })
        }
        LogicalPlan::Aggregate(it) if above == Pushdown::OfCondition => (it.group_expr.clone(), above),
        LogicalPlan::Aggregate(_) => (Vec::new(), Pushdown::None),
        LogicalPlan::Window(_) => (Vec::new(), above),
        _ if above == Pushdown::None => (Vec::new(), above),
        _ => (plan.expressions(), above),
    };
    let mut schema = DFSchema::empty();
    let mut totals = Vec::new();
    for input in plan.inputs() {
        schema.merge(input.schema());
        totals.extend(totals_in(input));
    }
    // Where names repeat, the places no longer agree.
    if totals.len() != schema.fields().len() {
        totals.clear();
    }
    let mut leaks = tried.iter().any(|expression| may_reveal_a_row(expression, &schema, &totals));
    plan.apply_expressions(|expression| {
        expression.apply(|part| {
            if let Some(subquery) = subquery_of(part) {
                leaks |= !subquery.outer_ref_columns.is_empty()
                    || may_leak(&subquery.subquery, Pushdown::OfCondition)?;
            }
            Ok(TreeNodeRecursion::Continue)
        })
    })?;
    plan.inputs().into_iter().try_fold(leaks, |leaks, input| Ok(leaks || may_leak(input, below)?))
}

/// Returns for each column whether it comes from an aggregate, and so cannot be had before the row filters have acted.
fn totals_in(plan: &LogicalPlan) -> Vec<bool> {
    let width = plan.schema().fields().len();
    match plan {
        LogicalPlan::Aggregate(it) => (0..width).map(|place| place >= width - it.aggr_expr.len()).collect(),
        LogicalPlan::Projection(it) => {
            let totals = totals_in(&it.input);
            it.expr.iter().map(|expression| needs_total(expression, it.input.schema(), &totals)).collect()
        }
        LogicalPlan::Filter(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::Limit(_)
        | LogicalPlan::SubqueryAlias(_) => totals_in(plan.inputs()[0]),
        _ => vec![false; width],
    }
}

/// Whether an expression needs an aggregate's result. It looks only through arithmetic, since a simplifier can drop the
/// aggregate from the likes of `coalesce(1, SUM(x))`.
fn needs_total(expression: &Expr, schema: &DFSchema, totals: &[bool]) -> bool {
    let needs = |part: &Expr| needs_total(part, schema, totals);
    match expression {
        Expr::Column(column) => {
            schema.maybe_index_of_column(column).is_some_and(|place| totals.get(place) == Some(&true))
        }
        Expr::Alias(alias) => needs(&alias.expr),
        Expr::Cast(Cast { expr, .. }) | Expr::Negative(expr) => needs(expr),
        Expr::ScalarFunction(call) if call.func.has(Property::NeedsAllArguments) => {
            call.args.iter().any(needs)
        }
        _ => false,
    }
}

fn may_reveal_a_row(expression: &Expr, schema: &DFSchema, totals: &[bool]) -> bool {
    let verdict = expression.apply(|part| {
        let is_safe = if part.any_column_refs() || has_subquery(part) {
            needs_total(part, schema, totals) || is_infallible(part, schema)
        } else if is_constant(part) {
            return Ok(TreeNodeRecursion::Jump);
        } else {
            false
        };
        Ok(if is_safe { TreeNodeRecursion::Continue } else { TreeNodeRecursion::Stop })
    });
    !matches!(verdict, Ok(TreeNodeRecursion::Continue | TreeNodeRecursion::Jump))
}

/// Whether an expression folds to a constant. `1 / 0` does not: in a CASE it would fail only for some rows.
fn is_constant(expression: &Expr) -> bool {
    matches!(constant_of(expression.clone().unalias()), Ok(Some(_)))
}
