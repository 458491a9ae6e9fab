//! Lists the optimizer's rules in the order in which they run, each with the efforts at which it runs.

use std::sync::Arc;

use cubegate_base::error::Result;
use cubegate_base::plans::{Names, has_node};
use cubegate_base::work::checkpoint;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::OptimizerConfig;
use datafusion::optimizer::common_subexpr_eliminate::CommonSubexprEliminate;
use datafusion::optimizer::eliminate_limit::EliminateLimit;
use datafusion::optimizer::push_down_limit::PushDownLimit;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::aggregate_statistics::AggregateStatistics;
use datafusion::physical_optimizer::combine_partial_final_agg::CombinePartialFinalAggregate;
use datafusion::physical_optimizer::ensure_coop::EnsureCooperative;
use datafusion::physical_optimizer::ensure_requirements::EnsureRequirements;
use datafusion::physical_optimizer::filter_pushdown::FilterPushdown;
use datafusion::physical_optimizer::hash_join_buffering::HashJoinBuffering;
use datafusion::physical_optimizer::join_selection::JoinSelection;
use datafusion::physical_optimizer::limit_pushdown::LimitPushdown;
use datafusion::physical_optimizer::limit_pushdown_past_window::LimitPushPastWindows;
use datafusion::physical_optimizer::limited_distinct_aggregation::LimitedDistinctAggregation;
use datafusion::physical_optimizer::output_requirements::OutputRequirements;
use datafusion::physical_optimizer::projection_pushdown::ProjectionPushdown;
use datafusion::physical_optimizer::pushdown_sort::PushdownSort;
use datafusion::physical_optimizer::sanity_checker::SanityCheckPlan;
use datafusion::physical_optimizer::topk_aggregation::TopKAggregation;
use datafusion::physical_optimizer::topk_repartition::TopKRepartition;
use datafusion::physical_optimizer::update_aggr_exprs::OptimizeAggregateOrder;
use datafusion::physical_optimizer::window_topn::WindowTopN;

use crate::cost::{Estimator, group_below_joins, group_long_partitions, inline_cheap_shares, order_joins};
use crate::expression::{guard_fallible, normalize_floats, simplify_plan};
use crate::logical::{
    allow_null_in_recursion, apply_stock_rule, compute_order_keys, count_distinct_texts_compactly,
    distinct_as_grouping, group_for_each_distinct, group_twice_for_distinct, hoist_volatile_calls,
    merge_equal_calls, prune_columns, push_down_filters, share_repeated, sort_nested_by_bytes,
};
use crate::physical::{
    Corrected, ForgetAbovePadding, Rule, Stoppable, keep_guards, push_dynamic_filters,
    push_filters_into_scans, sort_in_place, without_filtered_totals, without_stale_limits,
};
use crate::unnest::{Extent, unnest};

/// How hard the optimizer works on a plan.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effort {
    /// Runs only the rules that a plan needs in order to run.
    None,
    /// Also runs the rules that keep a plan from reading or computing what is not used.
    Light,
    Full,
    /// Works as `Full` does, for a plan that Ballista runs.
    Cluster,
}

/// The efforts at which a rule runs.
type When = &'static [Effort];

const ALWAYS: When = &[Effort::None, Effort::Light, Effort::Full, Effort::Cluster];
const OPTIMIZING: When = &[Effort::Light, Effort::Full, Effort::Cluster];
const THOROUGH: When = &[Effort::Full, Effort::Cluster];

type LogicalRule = fn(LogicalPlan, &dyn OptimizerConfig) -> Result<LogicalPlan>;

const LOGICAL: &[(When, LogicalRule)] = &[
    (ALWAYS, |plan, _| unnest(plan, Extent::All)),
    (ALWAYS, |plan, _| hoist_volatile_calls(plan)),
    (ALWAYS, |plan, _| distinct_as_grouping(plan)),
    (&[Effort::None], |plan, config| simplify_plan(plan, false, &config.options())),
    (OPTIMIZING, |plan, config| simplify_plan(plan, true, &config.options())),
    (OPTIMIZING, |plan, _| push_down_filters(plan, Vec::new())),
    (ALWAYS, |plan, config| {
        if has_limit(&plan) { apply_stock_rule(&EliminateLimit::new(), plan, config) } else { Ok(plan) }
    }),
    (OPTIMIZING, |plan, config| {
        if has_limit(&plan) { apply_stock_rule(&PushDownLimit::new(), plan, config) } else { Ok(plan) }
    }),
    (THOROUGH, |plan, _| merge_equal_calls(plan)),
    (THOROUGH, |plan, _| group_twice_for_distinct(plan)),
    (THOROUGH, |plan, _| group_for_each_distinct(plan)),
    (&[Effort::Full], |plan, _| share_repeated(plan)),
    (THOROUGH, |plan, config| apply_stock_rule(&CommonSubexprEliminate::new(), plan, config)),
    (OPTIMIZING, prune_columns),
];

/// A rewrite of one node, which gets the names for any columns that it adds.
type FinalRule = fn(LogicalPlan, &mut Names) -> Result<LogicalPlan>;

/// The rules that run last, at every effort. They remove the ways in which an answer would depend on the plan's shape.
const FINAL: &[FinalRule] = &[
    |node, _| count_distinct_texts_compactly(node),
    |node, _| sort_nested_by_bytes(node),
    |node, _| allow_null_in_recursion(node),
    |node, _| guard_fallible(node),
    |node, _| normalize_floats(node),
    compute_order_keys,
];

fn physical(effort: Effort) -> Vec<(When, Rule)> {
    fn plain(rule: impl PhysicalOptimizerRule + Send + Sync + 'static) -> Rule {
        Arc::new(rule)
    }
    let corrected = |rule, correction| plain(Corrected(rule, correction));
    vec![
        // Ballista may partition a join's rows in another way than was planned, so on a cluster nothing is known of the
        // rows above a hash join.
        (ALWAYS, plain(ForgetAbovePadding { and_hash_joins: effort == Effort::Cluster })),
        (ALWAYS, plain(OutputRequirements::new_add_mode())),
        (THOROUGH, corrected(plain(AggregateStatistics::new()), without_filtered_totals)),
        (THOROUGH, plain(JoinSelection::new())),
        (THOROUGH, plain(LimitedDistinctAggregation::new())),
        (THOROUGH, corrected(plain(FilterPushdown::new()), push_filters_into_scans)),
        (THOROUGH, plain(WindowTopN::new())),
        (ALWAYS, corrected(plain(EnsureRequirements::new()), sort_in_place)),
        (THOROUGH, plain(CombinePartialFinalAggregate::new())),
        (THOROUGH, plain(OptimizeAggregateOrder::new())),
        (THOROUGH, corrected(plain(ProjectionPushdown::new()), keep_guards)),
        (ALWAYS, plain(OutputRequirements::new_remove_mode())),
        (THOROUGH, plain(TopKAggregation::new())),
        (THOROUGH, plain(LimitPushPastWindows::new())),
        (THOROUGH, plain(HashJoinBuffering::new())),
        (THOROUGH, plain(LimitPushdown::new())),
        (THOROUGH, plain(TopKRepartition::new())),
        (THOROUGH, corrected(plain(ProjectionPushdown::new()), keep_guards)),
        (THOROUGH, plain(PushdownSort::new())),
        (THOROUGH, plain(EnsureCooperative::new())),
        (THOROUGH, corrected(plain(FilterPushdown::new_post_optimization()), push_dynamic_filters)),
        (ALWAYS, corrected(plain(SanityCheckPlan::new()), without_stale_limits)),
    ]
}

/// Runs the logical rules on an analyzed plan. The result still needs [`finalize`].
pub fn optimize(plan: LogicalPlan, effort: Effort, config: &dyn OptimizerConfig) -> Result<LogicalPlan> {
    let mut rules = LOGICAL.iter().filter(|(when, _)| when.contains(&effort));
    rules.try_fold(plan, |plan, (_, rule)| rule(plan, config))
}

pub fn finalize(plan: LogicalPlan) -> Result<LogicalPlan> {
    let mut names = Names::of_stage('K');
    let finalized = plan.transform_up(|node| {
        checkpoint()?;
        FINAL.iter().try_fold(node, |node, rule| rule(node, &mut names)).map(Transformed::yes)
    });
    Ok(finalized?.data)
}

/// Runs the rules that go by estimates, on a finalized plan whose tables are [`crate::cost::Planned`]. Shared rows, and
/// a window's partition, may take `room` bytes. It is 0 for a plan that our own operators do not run.
pub fn choose_by_cost(plan: LogicalPlan, room: usize) -> Result<LogicalPlan> {
    let estimator = &mut Estimator::default();
    let plan = inline_cheap_shares(plan, room, estimator)?;
    if !has_node(&plan, |node| matches!(node, LogicalPlan::Join(_) | LogicalPlan::Window(_))) {
        return Ok(plan);
    }
    estimator.of(&plan);
    let names = &mut Names::of_stage('G');
    let plan = group_below_joins(order_joins(plan, estimator)?, estimator, names)?;
    if room == 0 { Ok(plan) } else { group_long_partitions(plan, room, estimator, names) }
}

pub fn physical_rules(effort: Effort) -> Vec<Rule> {
    let rules = physical(effort).into_iter().filter(|(when, _)| when.contains(&effort));
    rules.map(|(_, rule)| Arc::new(Stoppable(rule)) as Rule).collect()
}

fn has_limit(plan: &LogicalPlan) -> bool {
    has_node(plan, |node| matches!(node, LogicalPlan::Limit(_)))
}
