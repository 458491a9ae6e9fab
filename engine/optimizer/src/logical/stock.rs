//! Runs the four of DataFusion's logical rules that we use: two for limits, one for common expressions and one for
//! unused columns.
//!
//! ```sql
//! SELECT a FROM (SELECT a, b FROM t) LIMIT 5
//! -- becomes
//! SELECT a FROM (SELECT a FROM t LIMIT 5)
//! ```

use cubegate_base::error::Result;
use cubegate_base::plans::has_node;
use cubegate_base::work::checkpoint;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, FunctionalDependencies};
use datafusion::logical_expr::{Aggregate, Join, LogicalPlan, Projection, SubqueryAlias, Unnest, Window};
use datafusion::optimizer::optimize_projections::OptimizeProjections;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

pub fn prune_columns(plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<LogicalPlan> {
    apply_stock_rule(&OptimizeProjections::new(), forget_dependencies(plan)?, config)
}

pub fn apply_stock_rule(
    rule: &dyn OptimizerRule,
    plan: LogicalPlan,
    config: &dyn OptimizerConfig,
) -> Result<LogicalPlan> {
    let rewrite = |node| checkpoint().and_then(|()| rule.rewrite(node, config));
    let rewritten = match rule.apply_order() {
        Some(ApplyOrder::TopDown) => plan.transform_down(rewrite),
        Some(ApplyOrder::BottomUp) => plan.transform_up(rewrite),
        None => rewrite(plan),
    };
    Ok(rewritten?.data)
}

/// Removes the plan's functional dependencies. DataFusion takes a key for unique after a join or an explode has
/// repeated it, and would drop other keys from GROUP BY on that ground.
fn forget_dependencies(plan: LogicalPlan) -> Result<LogicalPlan> {
    let is_misled = |node: &LogicalPlan| matches!(node, LogicalPlan::Aggregate(it) if !it.input.schema().functional_dependencies().is_empty());
    if !has_node(&plan, is_misled) {
        return Ok(plan);
    }
    let forgetful = plan.transform_up(|mut node| {
        if let LogicalPlan::Aggregate(Aggregate { schema, .. })
        | LogicalPlan::Join(Join { schema, .. })
        | LogicalPlan::Projection(Projection { schema, .. })
        | LogicalPlan::SubqueryAlias(SubqueryAlias { schema, .. })
        | LogicalPlan::Unnest(Unnest { schema, .. })
        | LogicalPlan::Window(Window { schema, .. }) = &mut node
        {
            *schema =
                DFSchema::clone(schema).with_functional_dependencies(FunctionalDependencies::empty())?.into();
        }
        Ok(Transformed::yes(node))
    });
    Ok(forgetful?.data)
}
