//! Holds our physical rules, and the corrections that keep DataFusion's rules from changing an answer.
//!
//! Most corrections put an [`Opaque`] step into the plan, which DataFusion's rules cannot see past.
//!
//! ```sql
//! SELECT word, k FROM kept LEFT JOIN padded ON half = id AND word = 'one' ORDER BY word, k
//! -- before: Sort(k) <- HashJoin, since `word` passes for constant although the join pads it with NULL
//! -- after:  Sort(word, k) <- Opaque <- HashJoin
//! ```
//!
//! Each correction has its query in `tests/sql/optimizer.slt`.

mod estimate;
mod together;

use std::collections::HashSet;
use std::sync::Arc;

use cubegate_base::error::Result;
use cubegate_base::passthrough::{PassThroughExec, Role};
use cubegate_base::work::checkpoint;
use datafusion::common::config::{ConfigExtension, ConfigOptions};
use datafusion::common::extensions_options;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::DataFusionError;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{JoinType, LogicalPlan, Operator};
use datafusion::physical_expr::expressions::{BinaryExpr, CaseExpr, Column, Literal};
use datafusion::physical_expr::{EquivalenceProperties, Partitioning, PhysicalExpr, split_conjunction};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizerContext;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec, SortMergeJoinExec};
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::projection::{ProjectionExec, remove_unnecessary_projections};
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, PlanProperties};

pub use estimate::{estimates, rows_of};

use self::together::start_together;

type Plan = Arc<dyn ExecutionPlan>;
pub type Rule = Arc<dyn PhysicalOptimizerRule + Send + Sync>;

extensions_options! {
    /// While this option is set, no rule learns which columns are constant or equal.
    struct Wary {}
}

impl ConfigExtension for Wary {
    const PREFIX: &str = "wary";
}

/// Makes the physical plan. A sort leaves out keys that are constant, and takes one of equal keys for another.
/// DataFusion cannot always prove that again when it checks the plan, which is then made anew without such knowledge.
pub async fn physical_plan(plan: &LogicalPlan, state: &SessionState) -> Result<Plan> {
    match state.query_planner().create_physical_plan(plan, state).await {
        Err(error) if matches!(error.find_root(), DataFusionError::Plan(it) if it.starts_with("Plan: [")) => {
            let mut wary = state.clone();
            wary.config_mut().options_mut().extensions.insert(Wary::default());
            wary.query_planner().create_physical_plan(plan, &wary).await
        }
        planned => planned,
    }
}

/// A step of a plan that keeps rules from moving anything past it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Opaque {
    /// The step also hides what is known of the rows: their order, and which columns are constant or equal.
    Forgetting,
    /// The step hides as much as `Forgetting`, but is taken out again after one rule has run.
    ForgettingForNow,
    ForNow,
}

impl Role for Opaque {
    const NAME: &'static str = "Opaque";

    fn again(&self) -> Self {
        *self
    }

    fn properties(&self, input: &Plan) -> Arc<PlanProperties> {
        let known = input.properties();
        if *self == Self::ForNow {
            return known.clone();
        }
        let partitions = Partitioning::UnknownPartitioning(known.partitioning.partition_count());
        let unknown = EquivalenceProperties::new(input.schema());
        PlanProperties::clone(known).with_partitioning(partitions).with_eq_properties(unknown).into()
    }
}

/// One of DataFusion's rules, and the correction that runs it.
#[derive(Debug)]
pub struct Corrected(pub Rule, pub fn(&Rule, Plan, &ConfigOptions) -> Result<Plan>);

impl PhysicalOptimizerRule for Corrected {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        self.1(&self.0, plan, config)
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn schema_check(&self) -> bool {
        self.0.schema_check()
    }
}

/// Puts a checkpoint before a rule, since each rule may take seconds over a plan with hundreds of joins.
#[derive(Debug)]
pub struct Stoppable(pub Rule);

impl PhysicalOptimizerRule for Stoppable {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        checkpoint().and_then(|()| self.0.optimize(plan, config))
    }

    fn optimize_with_context(&self, plan: Plan, context: &dyn PhysicalOptimizerContext) -> Result<Plan> {
        checkpoint().and_then(|()| self.0.optimize_with_context(plan, context))
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn schema_check(&self) -> bool {
        self.0.schema_check()
    }
}

/// Skips `AggregateStatistics` if an aggregate without keys has a FILTER. The rule would pass over that aggregate, and
/// put the result of one further down in its place.
pub fn without_filtered_totals(rule: &Rule, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
    let has_filter =
        |it: &AggregateExec| it.group_expr().is_empty() && it.filter_expr().iter().any(Option::is_some);
    match plan.exists(|node| Ok(node.downcast_ref::<AggregateExec>().is_some_and(has_filter)))? {
        true => Ok(plan),
        false => rule.optimize(plan, config),
    }
}

/// Takes the limit off a DISTINCT whose rows have turned out to be in order. A DISTINCT may stop at its LIMIT, but with
/// ordered rows it would fail when it runs.
pub fn without_stale_limits(rule: &Rule, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
    let is_stale = |it: &&AggregateExec| {
        it.limit_options().is_some_and(|limit| limit.descending.is_none())
            && it.aggr_expr().is_empty()
            && !it.is_unordered_unfiltered_group_by_distinct()
    };
    let corrected = plan.transform_up(|node| match node.downcast_ref::<AggregateExec>().filter(is_stale) {
        Some(distinct) => Ok(Transformed::yes(Arc::new(distinct.with_new_limit_options(None)) as Plan)),
        None => Ok(Transformed::no(node)),
    });
    rule.optimize(corrected?.data, config)
}

/// Runs the rule, and then takes out the [`Opaque`] steps that were put in for it.
fn run_covered(covered: Transformed<Plan>, rule: impl FnOnce(Plan) -> Result<Plan>) -> Result<Plan> {
    let optimized = rule(covered.data)?;
    if !covered.transformed {
        return Ok(optimized);
    }
    let bare = optimized.transform_up(|node| {
        match node.downcast_ref::<PassThroughExec<Opaque>>().filter(|cover| cover.role != Opaque::Forgetting)
        {
            Some(cover) => Ok(Transformed::yes(cover.input.clone())),
            None => Ok(Transformed::no(node)),
        }
    });
    Ok(bare?.data)
}

/// Keeps `EnsureRequirements` from moving sorts into unions or below an OFFSET. In a union, a sort skips keys that are
/// equal or constant in one input, and the plan fails its check. Below an OFFSET, it keeps only as many rows as the
/// LIMIT, and so too few.
pub fn sort_in_place(rule: &Rule, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
    let has_offset =
        |node: &Plan| node.downcast_ref::<GlobalLimitExec>().is_some_and(|limit| limit.skip() > 0);
    let covered = plan.transform_up(|node| match node.is::<UnionExec>() || has_offset(&node) {
        true => Ok(Transformed::yes(Opaque::ForgettingForNow.above(node))),
        false => Ok(Transformed::no(node)),
    });
    run_covered(covered?, |plan| rule.optimize(plan, config))
}

/// Hides what is known of the rows above grouping sets and outer joins. Columns that were constant or equal no longer
/// are once these have put NULL in some rows. ORDER BY would skip such columns, and GROUP BY take them for sorted.
#[derive(Debug)]
pub struct ForgetAbovePadding {
    pub and_hash_joins: bool,
}

fn pads_with_nulls(node: &dyn ExecutionPlan) -> bool {
    let hashed = node.downcast_ref::<HashJoinExec>().map(|join| *join.join_type());
    let looped = node.downcast_ref::<NestedLoopJoinExec>().map(|join| *join.join_type());
    let merged = node.downcast_ref::<SortMergeJoinExec>().map(SortMergeJoinExec::join_type);
    hashed.or(looped).or(merged).is_some_and(JoinType::is_outer)
        || node.downcast_ref::<AggregateExec>().is_some_and(|it| it.group_expr().has_grouping_set())
}

/// Whether the node is a filter that equates a computed value with another. After `abs(a) = b`, rows would be sorted by
/// `abs(a)` in place of `b`, and a window then miss its order.
fn equates_computed(node: &dyn ExecutionPlan) -> bool {
    let is_computed_equality = |condition: &Arc<dyn PhysicalExpr>| {
        condition.downcast_ref::<BinaryExpr>().is_some_and(|it| {
            let sides = [it.left(), it.right()];
            *it.op() == Operator::Eq
                && sides.iter().all(|side| side.downcast_ref::<Literal>().is_none())
                && sides.iter().any(|side| side.downcast_ref::<Column>().is_none())
        })
    };
    node.downcast_ref::<FilterExec>()
        .is_some_and(|filter| split_conjunction(filter.predicate()).into_iter().any(is_computed_equality))
}

impl PhysicalOptimizerRule for ForgetAbovePadding {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        let is_wary = config.extensions.get::<Wary>().is_some();
        let covered = plan.transform_up(|node| {
            let is_doubted = is_wary && !node.equivalence_properties().eq_group().is_empty()
                || equates_computed(node.as_ref());
            match is_doubted
                || pads_with_nulls(node.as_ref())
                || self.and_hash_joins && node.is::<HashJoinExec>()
            {
                true => Ok(Transformed::yes(Opaque::Forgetting.above(node))),
                false => Ok(Transformed::no(node)),
            }
        });
        Ok(covered?.data)
    }

    fn name(&self) -> &str {
        "ForgetAbovePadding"
    }

    fn schema_check(&self) -> bool {
        false
    }
}

fn is_scan(node: &Plan) -> bool {
    node.children().is_empty()
        || (node.is::<ProjectionExec>() || node.is::<UnionExec>()) && node.children().into_iter().all(is_scan)
}

/// Runs `FilterPushdown` only where it is safe. The rule finds a filter's columns by name, so where a join has two of
/// one name, it would filter the wrong table. It would also move a filter that has been left above an operator because
/// the filter can fail, or because the operator is an aggregate without keys.
fn push_filters_safely(rule: &Rule, plan: Plan, config: &ConfigOptions, moves_filters: bool) -> Result<Plan> {
    let covered = plan.transform_up(|node| {
        if moves_filters && node.is::<FilterExec>() && !is_scan(node.children()[0]) {
            let input = Opaque::ForNow.above(node.children()[0].clone());
            return node.map_children(|_| Ok(Transformed::yes(input.clone())));
        }
        let schema = node.schema();
        let mut names = HashSet::new();
        let has_namesakes = !schema.fields().iter().all(|field| names.insert(field.name()));
        Ok(if has_namesakes { Transformed::yes(Opaque::ForNow.above(node)) } else { Transformed::no(node) })
    })?;
    run_covered(covered, |plan| rule.optimize(plan, config))
}

pub fn push_filters_into_scans(rule: &Rule, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
    push_filters_safely(rule, plan, config, true)
}

pub fn push_dynamic_filters(rule: &Rule, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
    start_together(push_filters_safely(rule, plan, config, false)?)
}

/// Runs `ProjectionPushdown` only where it is safe. The rule computes parts of a join's condition for all rows of one
/// side, even those that a CASE guards. It also moves a projection below a filter without regard to the filter's own
/// projection, and so takes the wrong columns.
pub fn keep_guards(rule: &Rule, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
    let has_guard = plan.exists(|node| {
        let condition = node.downcast_ref::<NestedLoopJoinExec>().and_then(NestedLoopJoinExec::filter);
        condition.map_or(Ok(false), |it| {
            it.expression().exists(|part| Ok(part.downcast_ref::<CaseExpr>().is_some()))
        })
    })?;
    let covered = plan.transform_up(|node| {
        match node.downcast_ref::<FilterExec>().is_some_and(|filter| filter.projection().is_some()) {
            true => Ok(Transformed::yes(Opaque::ForNow.above(node))),
            false => Ok(Transformed::no(node)),
        }
    })?;
    run_covered(covered, |plan| match has_guard {
        true => Ok(plan.transform_down(remove_unnecessary_projections)?.data),
        false => rule.optimize(plan, config),
    })
}
