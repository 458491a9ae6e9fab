//! Hands the order of a subquery or a view to the query that reads it, unless that query joins, groups or sorts.
//!
//! ```sql
//! SELECT name FROM (SELECT * FROM shops ORDER BY size) WHERE open LIMIT 3
//! -- is read as
//! SELECT name FROM shops WHERE open ORDER BY size LIMIT 3
//! ```

use cubegate_base::error::Result;
use cubegate_base::plans::{columns_of, inline, named, project};
use cubegate_functions::declared::HasProperties;
use cubegate_functions::property::Property;
use datafusion::logical_expr::{Expr, LogicalPlan, SortExpr, SubqueryAlias, WindowFunctionDefinition};

use super::Binder;
use super::scope::Computed;

/// Removes the sort at the top of a plan, for a reader that keeps no order.
pub fn unordered(plan: LogicalPlan) -> LogicalPlan {
    match plan {
        LogicalPlan::Sort(sort) if sort.fetch.is_none() => LogicalPlan::clone(&sort.input),
        LogicalPlan::Projection(mut it) => {
            it.input = unordered(LogicalPlan::clone(&it.input)).into();
            LogicalPlan::Projection(it)
        }
        LogicalPlan::SubqueryAlias(mut it) => {
            it.input = unordered(LogicalPlan::clone(&it.input)).into();
            LogicalPlan::SubqueryAlias(it)
        }
        other => other,
    }
}

/// Returns the empty orders of those calls whose results depend on the order of their rows.
pub fn open_orders(calls: &mut Computed) -> Vec<&mut Vec<SortExpr>> {
    let orders = calls.0.iter_mut().filter_map(|(call, _)| match call {
        Expr::AggregateFunction(it) if it.func.has(Property::OrderSensitive) && !it.params.distinct => {
            Some(&mut it.params.order_by)
        }
        Expr::WindowFunction(it) if !ranks_peers(&it.fun) => Some(&mut it.params.order_by),
        _ => None,
    });
    orders.filter(|order| order.is_empty()).collect()
}

impl Binder<'_> {
    /// Gives the order of the rows to the `takers`, and returns the rows without their sort.
    pub(super) fn hand_order_to(
        &mut self,
        rows: LogicalPlan,
        takers: Vec<&mut Vec<SortExpr>>,
    ) -> Result<LogicalPlan> {
        let lifted = if takers.is_empty() { None } else { self.lift_order(&rows)? };
        let Some((rows, order)) = lifted else { return Ok(unordered(rows)) };
        takers.into_iter().for_each(|it| it.clone_from(&order));
        Ok(rows)
    }

    /// Returns the rows with a column for each sort key, and their order, or `None` if they have no order.
    fn lift_order(&mut self, plan: &LogicalPlan) -> Result<Option<(LogicalPlan, Vec<SortExpr>)>> {
        Ok(match plan {
            LogicalPlan::Sort(sort) => Some((unordered(plan.clone()), sort.expr.clone())),
            LogicalPlan::Limit(limit) if let LogicalPlan::Sort(sort) = &*limit.input => {
                Some((plan.clone(), sort.expr.clone()))
            }
            LogicalPlan::Projection(node)
                if let Some((input, mut order)) = self.lift_order(&node.input)? =>
            {
                let mut values = node.expr.clone();
                for key in &mut order {
                    let column = self.names.column("order");
                    values.push(named(std::mem::replace(&mut key.expr, column.clone().into()), &column));
                }
                Some((project(input, values)?, order))
            }
            LogicalPlan::SubqueryAlias(view)
                if let Some((input, order)) = self.lift_order(&view.input)? =>
            {
                let inner = input.schema().clone();
                let rows =
                    LogicalPlan::SubqueryAlias(SubqueryAlias::try_new(input.into(), view.alias.clone())?);
                let columns = columns_of(&rows);
                let order = order.iter().map(|key| key.with_expr(inline(key.expr.clone(), &inner, &columns)));
                Some((rows, order.collect()))
            }
            _ => None,
        })
    }
}

/// To a rank without an order of its own all rows are peers, so it must not be given one.
fn ranks_peers(function: &WindowFunctionDefinition) -> bool {
    matches!(function, WindowFunctionDefinition::WindowUDF(it) if it.has(Property::RanksPeers))
}
