//! DataFusion's physical rules, kept from changing an answer. Each mend has its query in `tests/sql/optimizer.slt`.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::JoinType;
use datafusion::physical_expr::expressions::CaseExpr;
use datafusion::physical_expr::{EquivalenceProperties, Partitioning, PhysicalExpr};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec, SortMergeJoinExec};
use datafusion::physical_plan::projection::{ProjectionExec, remove_unnecessary_projections};
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};

use crate::error::Result;

type Plan = Arc<dyn ExecutionPlan>;
type Rule = Arc<dyn PhysicalOptimizerRule + Send + Sync>;

/// Without these a plan would not run, not stop, or not sort.
pub const NEEDED_RULES: [&str; 6] = [
    "ForgetAbovePadding",
    "OutputRequirements",
    "EnsureRequirements",
    "EnsureCooperative",
    "YieldAboveJoins",
    "SanityCheckPlan",
];

/// Ballista may deal a join's rows out in another way than was planned, so above one nothing is known of them then.
pub fn physical_rules(is_for_cluster: bool) -> Vec<Rule> {
    let mended = PhysicalOptimizer::new().rules.into_iter().flat_map(|rule| match rule.name() {
        name if name.starts_with("FilterPushdown") => vec![Arc::new(WithinBounds(rule)) as Rule],
        "ProjectionPushdown" => vec![Arc::new(KeepGuards(rule)) as Rule],
        "EnsureCooperative" => vec![rule, Arc::new(YieldAboveJoins)],
        _ => vec![rule],
    });
    [Arc::new(ForgetAbovePadding { and_hash_joins: is_for_cluster }) as Rule]
        .into_iter()
        .chain(mended)
        .collect()
}

/// Passes rows on. No rule moves anything through it.
#[derive(Debug)]
pub struct Opaque {
    input: Plan,
    /// Whether it hides what is known of the rows: their order, and which columns are constant or equal.
    forgets: bool,
    properties: Arc<PlanProperties>,
}

impl Opaque {
    pub fn above(input: Plan, forgets: bool) -> Plan {
        let mut properties = input.properties().clone();
        if forgets {
            let partitions = Partitioning::UnknownPartitioning(properties.partitioning.partition_count());
            let unknown = EquivalenceProperties::new(input.schema());
            properties = PlanProperties::clone(&properties)
                .with_partitioning(partitions)
                .with_eq_properties(unknown)
                .into();
        }
        Arc::new(Self { input, forgets, properties })
    }
}

impl DisplayAs for Opaque {
    fn fmt_as(&self, _: DisplayFormatType, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

impl ExecutionPlan for Opaque {
    fn name(&self) -> &str {
        "Opaque"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(Self::above(children.swap_remove(0), self.forgets))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        self.input.execute(partition, context)
    }
}

/// Columns that were constant or equal no longer are once grouping sets or an outer join have put NULL in some.
/// ORDER BY would skip them, and GROUP BY take them for sorted.
#[derive(Debug)]
struct ForgetAbovePadding {
    and_hash_joins: bool,
}

fn pads_with_nulls(node: &dyn ExecutionPlan) -> bool {
    let hashed = node.downcast_ref::<HashJoinExec>().map(|join| *join.join_type());
    let looped = node.downcast_ref::<NestedLoopJoinExec>().map(|join| *join.join_type());
    let merged = node.downcast_ref::<SortMergeJoinExec>().map(SortMergeJoinExec::join_type);
    hashed.or(looped).or(merged).is_some_and(JoinType::is_outer)
        || node.downcast_ref::<AggregateExec>().is_some_and(|it| it.group_expr().has_grouping_set())
}

/// A sort that has been moved into such a union skips one of the equal keys, and the plan then fails its check.
fn unites_equal_columns(node: &Plan) -> bool {
    let has_equal =
        |input: &Plan| input.properties().eq_properties.eq_group().iter().any(|class| class.len() > 1);
    node.is::<UnionExec>() && node.children().into_iter().any(has_equal)
}

impl PhysicalOptimizerRule for ForgetAbovePadding {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let covered = plan.transform_up(|node| {
            match pads_with_nulls(node.as_ref())
                || unites_equal_columns(&node)
                || self.and_hash_joins && node.is::<HashJoinExec>()
            {
                true => Ok(Transformed::yes(Opaque::above(node, true))),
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

/// That rule finds a filter's columns by name. Where a join has two of one name, it would filter the wrong table.
/// It would also move a filter that has been left above an operator because it can fail, or because of a total.
#[derive(Debug)]
struct WithinBounds(Rule);

fn is_scan(node: &Plan) -> bool {
    node.children().is_empty()
        || (node.is::<ProjectionExec>() || node.is::<UnionExec>()) && node.children().into_iter().all(is_scan)
}

impl PhysicalOptimizerRule for WithinBounds {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        let moves_filters = self.0.name() == "FilterPushdown";
        // The parts of a join wait for each other to make its filter, and above shared rows they can wait for good.
        let mut config = Cow::Borrowed(config);
        if !moves_filters && plan.exists(|node| Ok(node.name() == "WithExec"))? {
            config.to_mut().optimizer.enable_join_dynamic_filter_pushdown = false;
        }
        let covered = plan.transform_up(|node| {
            if moves_filters && node.is::<FilterExec>() && !is_scan(node.children()[0]) {
                let input = Opaque::above(node.children()[0].clone(), false);
                return node.map_children(|_| Ok(Transformed::yes(input.clone())));
            }
            let (schema, mut names) = (node.schema(), HashSet::new());
            let has_namesakes = !schema.fields().iter().all(|field| names.insert(field.name()));
            Ok(if has_namesakes {
                Transformed::yes(Opaque::above(node, false))
            } else {
                Transformed::no(node)
            })
        })?;
        let optimized = self.0.optimize(covered.data, &config)?;
        if !covered.transformed {
            return Ok(optimized);
        }
        let bare = optimized.transform_up(|node| {
            match node.downcast_ref::<Opaque>().filter(|cover| !cover.forgets) {
                Some(cover) => Ok(Transformed::yes(cover.input.clone())),
                None => Ok(Transformed::no(node)),
            }
        });
        Ok(bare?.data)
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn schema_check(&self) -> bool {
        self.0.schema_check()
    }
}

/// That rule computes parts of a join's condition for all rows of one side, even those that a CASE guards.
#[derive(Debug)]
struct KeepGuards(Rule);

impl PhysicalOptimizerRule for KeepGuards {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        let has_guard = plan.exists(|node| {
            let condition = node.downcast_ref::<NestedLoopJoinExec>().and_then(NestedLoopJoinExec::filter);
            condition.map_or(Ok(false), |it| {
                it.expression().exists(|part| Ok(part.downcast_ref::<CaseExpr>().is_some()))
            })
        })?;
        match has_guard {
            true => Ok(plan.transform_down(remove_unnecessary_projections)?.data),
            false => self.0.optimize(plan, config),
        }
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn schema_check(&self) -> bool {
        self.0.schema_check()
    }
}

/// Only scans give way, and a join can make rows for hours from a few batches. It could not be canceled meanwhile.
#[derive(Debug)]
struct YieldAboveJoins;

impl PhysicalOptimizerRule for YieldAboveJoins {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let yielding =
            plan.transform_up(|node| match node.children().len() == 2 && node.name().contains("Join") {
                true => Ok(Transformed::yes(Arc::new(CooperativeExec::new(node)) as Plan)),
                false => Ok(Transformed::no(node)),
            });
        Ok(yielding?.data)
    }

    fn name(&self) -> &str {
        "YieldAboveJoins"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
