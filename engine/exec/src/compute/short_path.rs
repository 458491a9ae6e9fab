//! Decides which plans take the short path, on which only the few rules that can apply to them run.
//!
//! Most cube queries qualify, since they only filter, group and sort one cuboid.

use cubegate_base::expressions::has_subquery;
use cubegate_base::plans::{has_expression, provider_of};
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{Distinct, Expr, FetchType, LogicalPlan};

use crate::cuboid::CuboidTable;

pub fn suits(plan: &LogicalPlan) -> bool {
    let is_plain = match plan {
        LogicalPlan::TableScan(scan) => provider_of::<CuboidTable>(scan).is_some(),
        LogicalPlan::Aggregate(aggregate) => {
            aggregate.aggr_expr.iter().all(|call| match call.clone().unalias() {
                Expr::AggregateFunction(call) => call.params.order_by.is_empty() && !call.params.distinct,
                _ => false,
            })
        }
        // A sort cannot be limited to zero rows, which two limits together may also ask of it.
        LogicalPlan::Limit(limit) => {
            matches!(limit.get_fetch_type(), Ok(FetchType::Literal(None | Some(1..))))
                && matches!(limit.input.exists(|it| Ok(matches!(it, LogicalPlan::Limit(_)))), Ok(false))
        }
        LogicalPlan::Distinct(Distinct::All(_))
        | LogicalPlan::Filter(_)
        | LogicalPlan::Projection(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::SubqueryAlias(_) => true,
        _ => false,
    };
    is_plain && !has_expression(plan, has_subquery) && plan.inputs().into_iter().all(suits)
}
