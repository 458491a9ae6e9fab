//! Turns a bound plan into one that runs, and then into one that runs fast.
//!
//! The logical rules are ours, but for four of DataFusion's. A rule is here only if it holds for NULL, empty input,
//! lossy casts, NaN and -0, volatile functions and errors. `tests/judge` compares plans with them and without.

mod distinct;
mod draws;
mod filters;
mod floats;
mod guards;
mod joins;
mod order_keys;
mod physical;
mod simplify;
mod together;
mod windows;

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, FunctionalDependencies};
use datafusion::logical_expr::{
    Aggregate, ExprSchemable, Join, LogicalPlan, Projection, SubqueryAlias, Unnest, Window,
};
use datafusion::optimizer::common_subexpr_eliminate::CommonSubexprEliminate;
use datafusion::optimizer::eliminate_limit::EliminateLimit;
use datafusion::optimizer::optimize_projections::OptimizeProjections;
use datafusion::optimizer::push_down_limit::PushDownLimit;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

pub use guards::guard_arguments;
#[cfg(feature = "cluster")]
pub use physical::Opaque;
pub use physical::{NEEDED_RULES, physical_plan, physical_rules};
pub use simplify::{constant_of, executable};

use crate::error::Result;
use crate::function::sort_bytes;
use crate::plans::{Names, has_node};
use crate::unnest::{Extent, unnest};
use crate::work::checkpoint;

#[derive(Clone, Copy, PartialEq)]
pub enum Effort {
    /// Only what a plan needs in order to run.
    None,
    /// Also what keeps it from reading or computing what is not used.
    Light,
    Full,
}

/// The result still wants [`settle`].
pub fn optimize(plan: LogicalPlan, effort: Effort, config: &dyn OptimizerConfig) -> Result<LogicalPlan> {
    let plan = distinct::as_grouping(draws::hoist(unnest(plan, Extent::All)?)?)?;
    let mut plan = simplify::simplify_plan(plan, effort != Effort::None, &config.options())?;
    if effort == Effort::None {
        return apply(&EliminateLimit::new(), plan, config);
    }
    plan = filters::push_down(plan, Vec::new())?;
    if has_node(&plan, |node| matches!(node, LogicalPlan::Limit(_))) {
        plan = apply(&PushDownLimit::new(), apply(&EliminateLimit::new(), plan, config)?, config)?;
    }
    if effort == Effort::Full {
        plan = distinct::group_twice(windows::merge_equal_calls(plan)?)?;
        plan = apply(&CommonSubexprEliminate::new(), plan, config)?;
    }
    prune_columns(plan, config)
}

pub fn prune_columns(plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<LogicalPlan> {
    apply(&OptimizeProjections::new(), forget_dependencies(plan)?, config)
}

/// The last changes. They remove ways in which an answer would depend on the plan's shape.
pub fn settle(plan: LogicalPlan) -> Result<LogicalPlan> {
    let mut names = Names::of_stage('K');
    let settled = plan.transform_up(|node| {
        checkpoint()?;
        let node = settle_recursion(settle_nested_keys(distinct::settle(node)?)?)?;
        order_keys::settle(floats::settle(guards::settle(node)?)?, &mut names).map(Transformed::yes)
    });
    Ok(settled?.data)
}

/// It would refuse a step whose column may be NULL, as a cuboid's or a join's may, where the bound one could not.
fn settle_recursion(mut node: LogicalPlan) -> Result<LogicalPlan> {
    if let LogicalPlan::RecursiveQuery(query) = &mut node {
        let fields = query
            .schema
            .iter()
            .map(|(table, it)| (table.cloned(), Field::clone(it).with_nullable(true).into()));
        query.schema = DFSchema::new_with_metadata(fields.collect(), Default::default())?.into();
    }
    Ok(node)
}

fn settle_nested_keys(mut node: LogicalPlan) -> Result<LogicalPlan> {
    if let LogicalPlan::Sort(sort) = &mut node {
        for key in sort.expr.iter_mut().filter(|key| key.asc != key.nulls_first) {
            if matches!(key.expr.get_type(sort.input.schema())?, DataType::List(_) | DataType::Struct(_)) {
                key.expr = sort_bytes(std::mem::take(&mut key.expr));
            }
        }
    }
    Ok(node)
}

fn apply(rule: &dyn OptimizerRule, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<LogicalPlan> {
    let rewrite = |node| checkpoint().and_then(|()| rule.rewrite(node, config));
    let rewritten = match rule.apply_order() {
        Some(ApplyOrder::TopDown) => plan.transform_down(rewrite),
        Some(ApplyOrder::BottomUp) => plan.transform_up(rewrite),
        None => rewrite(plan),
    };
    Ok(rewritten?.data)
}

/// DataFusion takes a key for unique after a join or an explode has repeated it, and would drop other keys from
/// GROUP BY on that ground.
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
