//! Most cube queries filter, group and sort one cuboid. For those, only the rules that can apply run.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Distinct, Expr, FetchType, LogicalPlan};

use crate::cube::CuboidTable;
use crate::cube::expressions::has_subquery;
use crate::source::provider_of;

/// With one partition, no operator needs its input sorted or dealt out.
pub const PHYSICAL_RULES: [&str; 2] = ["ForgetAbovePadding", "CombinePartialFinalAggregate"];

pub fn suits(plan: &LogicalPlan) -> bool {
    let is_plain = match plan {
        LogicalPlan::TableScan(scan) => provider_of::<CuboidTable>(scan).is_some(),
        LogicalPlan::Aggregate(aggregate) => {
            aggregate.aggr_expr.iter().all(|call| match call.clone().unalias() {
                Expr::AggregateFunction(call) => call.params.order_by.is_empty() && !call.params.distinct,
                _ => false,
            })
        }
        // A sort cannot keep no rows, which two limits together may also ask of it.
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
    let look = plan.apply_expressions(|expression| {
        Ok(if has_subquery(expression) { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    });
    is_plain && matches!(look, Ok(TreeNodeRecursion::Continue)) && plan.inputs().into_iter().all(suits)
}
