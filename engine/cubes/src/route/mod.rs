//! Answers aggregates from cuboids, and single rows from table indexes, wherever that provably gives the source's rows.
//!
//! ```sql
//! SELECT d_year, AVG(price) FROM sales JOIN dates ON day = d_day WHERE region = 'ASIA' GROUP BY d_year
//! -- becomes
//! SELECT d_year, finish_avg(merge_sums(price_sum), merge_sums(price_count))
//! FROM cuboid WHERE region = 'ASIA' GROUP BY d_year
//! ```
//!
//! For each aggregate and cube, `joins` matches the tables, `pruning` rules out slots, `search` finds the cheapest
//! cuboid over which `rewrite` can restate the query, and `choice` picks the segments that have that cuboid. A cube
//! that cannot answer is refused, with a reason in the user's terms. Then `assembly` makes the plan, to which `hybrid`
//! adds the fact rows that those segments lack.

mod advice;
mod assembly;
mod choice;
mod grouping;
mod hybrid;
mod implication;
mod joins;
mod printer;
mod pruning;
mod report;
mod required_rows;
mod rewrite;
mod search;
mod states;

use std::collections::BTreeSet;
use std::sync::Arc;

use cubegate_base::error::Result;
use cubegate_base::expressions::has_subquery;
use cubegate_base::plans::provider_of;
use cubegate_conf::{Optimizer, Routing};
use cubegate_connectors::source::Source;
use cubegate_exec::mode::RunMode;
use cubegate_optimizer::unnest::{Extent, unnest};
use cubegate_planner::barrier::SecurityBarrier;
use cubegate_protocol::Principal;
use cubegate_storage::access::Rights;
use cubegate_storage::catalog::{Cube, Name, Object, Privilege};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan, Projection, lit};

pub use report::RouteReport;

use self::choice::{NearMisses, choose};
use self::grouping::Grouping;
use self::required_rows::RequiredRows;
use crate::context::CubeContext;
use crate::reason::{Miss, Obstacle, Slowdown};

pub struct Routed {
    pub plan: LogicalPlan,
    pub mode: RunMode,
    pub report: RouteReport,
}

struct Router<'a> {
    context: &'a CubeContext,
    report: RouteReport,
    /// The cubes that have table indexes.
    indexed: Vec<&'a Arc<Cube>>,
}

/// Whether a cube would answer an analyzed aggregate, whatever `cube.routing` is.
pub fn is_answered_by_cubes(context: &CubeContext, plan: LogicalPlan) -> Result<bool> {
    let mut router = Router { context, report: RouteReport::default(), indexed: Vec::new() };
    router.route(plan, &RequiredRows::All).map(|_| !router.report.hits.is_empty())
}

/// Routes an analyzed plan. The result has the same column names and types.
pub fn route(context: &CubeContext, mut plan: LogicalPlan) -> Result<Routed> {
    let routing = context.routing;
    let indexed =
        context.view.catalog.cubes().filter(|cube| !cube.definition.table_indexes.is_empty()).collect();
    let mut router = Router { context, report: RouteReport::default(), indexed };
    if routing != Routing::Off {
        plan = router.route(unnest(plan, Extent::Correlated)?, &RequiredRows::All)?.data;
    }
    let mut report = router.report;
    let tables = tables_read(&plan)?;
    let is_fact =
        |table: &&Name| context.view.catalog.cubes().any(|cube| cube.definition.tables[0] == **table);
    let is_served = |table: &&Name| {
        context
            .view
            .catalog
            .cubes()
            .any(|cube| cube.definition.tables[0] == **table && may_serve(context, cube))
    };
    report.reads_facts =
        if report.hits.is_empty() { !tables.is_empty() } else { tables.iter().any(|table| is_fact(&table)) };
    if report.reads_facts && report.misses.is_empty() {
        report.misses.push(match tables.iter().find(is_served) {
            _ if routing == Routing::Off => Miss::RoutingOff,
            Some(fact) => Miss::SingleRows(fact.clone()),
            None => Miss::NoCube(tables.clone()),
        });
    }
    let mode = match context.optimizer {
        Optimizer::Off => RunMode::Unoptimized,
        Optimizer::On if !report.hits.is_empty() && tables.is_empty() => RunMode::Serial,
        Optimizer::On => RunMode::Parallel,
    };
    if report.is_concealed || context.view.notes.is_concealed() {
        report = report.without_details();
    }
    Ok(Routed { plan, mode, report })
}

fn tables_read(plan: &LogicalPlan) -> Result<Vec<Name>> {
    let mut tables = Vec::new();
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node
            && let Some(source) =
                provider_of::<Source>(scan).filter(|source| !tables.contains(&source.table.name))
        {
            tables.push(source.table.name.clone());
        } else if let LogicalPlan::TableScan(scan) = node
            && let Some(barrier) = provider_of::<SecurityBarrier>(scan)
        {
            tables.extend(tables_read(&barrier.plan)?);
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(tables)
}

impl Router<'_> {
    fn route(&mut self, plan: LogicalPlan, required: &RequiredRows) -> Result<Transformed<LogicalPlan>> {
        if let Some(routed) = self.answer(&plan, required)? {
            return Ok(Transformed::yes(routed));
        }
        if !self.indexed.is_empty()
            && let Some(routed) = self.by_table_index(&plan)?
        {
            return Ok(Transformed::yes(routed));
        }
        let of_inputs = required.of_inputs(&plan);
        self.route_subqueries_of(plan)?
            .transform_data(|plan| plan.map_children(|input| self.route(input, &of_inputs)))
    }

    fn route_subqueries_of(&mut self, plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
        plan.map_expressions(|expression| self.route_subqueries(expression))
    }

    fn route_subqueries(&mut self, expression: Expr) -> Result<Transformed<Expr>> {
        expression.transform_up(|mut part| {
            let (subquery, required) = match &mut part {
                Expr::InSubquery(within) if within.subquery.outer_ref_columns.is_empty() => {
                    (&mut within.subquery, RequiredRows::DistinctRows)
                }
                Expr::InSubquery(within) => (&mut within.subquery, RequiredRows::All),
                Expr::SetComparison(comparison) => (&mut comparison.subquery, RequiredRows::All),
                Expr::Exists(exists) => (&mut exists.subquery, RequiredRows::All),
                Expr::ScalarSubquery(subquery) => (subquery, RequiredRows::All),
                _ => return Ok(Transformed::no(part)),
            };
            let routed = self.route(subquery.subquery.as_ref().clone(), &required)?;
            subquery.subquery = routed.data.into();
            Ok(Transformed::new_transformed(part, routed.transformed))
        })
    }

    /// Returns a plan over a cuboid, if `plan` groups rows and a cube can answer it.
    fn answer(&mut self, plan: &LogicalPlan, required: &RequiredRows) -> Result<Option<LogicalPlan>> {
        if !Grouping::is_asked_by(plan, required) {
            return Ok(None);
        }
        let context = self.context;
        let tables = tables_read(plan)?;
        let cubes = Vec::from_iter(
            context
                .view
                .catalog
                .cubes()
                .filter(|cube| tables.contains(&cube.definition.tables[0]) && may_serve(context, cube)),
        );
        if tables.is_empty() {
            return Ok(None);
        }
        let facts = Vec::from_iter(cubes.iter().map(|cube| &cube.definition.tables[0]));
        let grouping = match Grouping::of(plan, required)
            .and_then(|grouping| require_facts_in_sight(grouping, &facts))
        {
            Ok(grouping) => grouping,
            Err(obstacle) => {
                let miss = obstacle.filter(|_| !cubes.is_empty()).map(Miss::Obstacle);
                self.report.misses.extend(miss);
                return Ok(None);
            }
        };
        self.by_best_cube(&grouping, &cubes, plan.schema())
    }

    /// Returns a plan over a table index, for a plan that selects rows or for the input of an aggregate that no cuboid
    /// answers.
    fn by_table_index(&mut self, plan: &LogicalPlan) -> Result<Option<LogicalPlan>> {
        let rows = match plan {
            LogicalPlan::Projection(_) => plan.clone(),
            LogicalPlan::Aggregate(aggregate) if !plan.expressions().iter().any(has_subquery) => {
                let read = BTreeSet::from_iter(
                    aggregate.group_expr.iter().chain(&aggregate.aggr_expr).flat_map(Expr::column_refs),
                );
                let columns = read.into_iter().cloned().map(Expr::from).chain([lit(1_i64).alias("One")]);
                LogicalPlan::Projection(Projection::try_new(columns.collect(), aggregate.input.clone())?)
            }
            _ => return Ok(None),
        };
        // Without a join or a filter, the table is as quick to read.
        let Some(detail) = Grouping::of_detail(&rows)
            .ok()
            .filter(|it| it.block.tables.len() + it.block.conditions.len() > 1)
        else {
            return Ok(None);
        };
        let is_on_a_table =
            |cube: &Cube| detail.block.tables.iter().any(|it| it.name() == cube.definition.tables.first());
        let cubes = Vec::from_iter(
            self.indexed.iter().copied().filter(|it| is_on_a_table(it) && may_serve(self.context, it)),
        );
        Ok(match (self.by_best_cube(&detail, &cubes, rows.schema())?, plan) {
            (Some(routed), LogicalPlan::Aggregate(aggregate)) => {
                let mut aggregate = aggregate.clone();
                aggregate.input = routed.into();
                Some(LogicalPlan::Aggregate(aggregate))
            }
            (routed, _) => routed,
        })
    }

    fn by_best_cube(
        &mut self,
        grouping: &Grouping,
        cubes: &[&Arc<Cube>],
        schema: &DFSchema,
    ) -> Result<Option<LogicalPlan>> {
        let context = self.context;
        let mut choices = Vec::new();
        let mut refusals = Vec::new();
        let mut near_misses = NearMisses::default();
        for cube in cubes {
            let is_seen = context.view.rights().sees(&cube.object());
            let earlier = near_misses.warnings.len();
            match choose(context, cube, grouping, &mut near_misses) {
                Ok(choice) => choices.push(choice),
                Err(refusal) if is_seen => refusals.push(Miss::Refused { cube: cube.name.clone(), refusal }),
                Err(_) => {
                    refusals.push(Miss::RefusedUnseen);
                    near_misses.warnings[earlier..].fill(Slowdown(None));
                }
            }
        }
        let Some(mut choice) = choices.into_iter().min_by_key(|choice| choice.cost) else {
            refusals.retain(|refusal| !grouping.is_detail || !self.report.misses.contains(refusal));
            self.report.misses.extend(refusals);
            if near_misses.warnings.is_empty() && !grouping.is_detail {
                let facts = Vec::from_iter(cubes.iter().map(|cube| &cube.definition.tables[0]));
                self.report.advice.extend(advice::outline_for(grouping, &facts));
            }
            self.report.warnings.extend(near_misses.warnings);
            self.report.cuboids.extend(near_misses.cuboids);
            return Ok(None);
        };
        self.report.passed_over.extend(refusals);
        self.report.is_concealed |= !context.view.rights().sees(&choice.validity.cube.object());
        choice.report_to(&mut self.report);
        // What the query joins to the cuboid, or filters it by, may have aggregates of its own.
        for extra_table in &mut choice.rewritten.extra_tables {
            extra_table.plan = self.route(std::mem::take(&mut extra_table.plan), &RequiredRows::All)?.data;
        }
        for condition in &mut choice.rewritten.conditions {
            *condition = self.route_subqueries(std::mem::take(condition))?.data;
        }
        if let Some(remainder) = &mut choice.remainder {
            let reported = std::mem::take(&mut self.report);
            for condition in &mut remainder.conditions {
                *condition = self.route_subqueries(std::mem::take(condition))?.data;
            }
            self.report = reported;
        }
        assembly::assemble(context, choice, schema).map(Some)
    }
}

/// Checks that the grouping's own tables include one of the `facts`, if there are any. The error is the obstacle that
/// hides the fact table, or `None` if that is in a subquery, which is routed by itself.
fn require_facts_in_sight(
    grouping: Grouping,
    facts: &[&Name],
) -> std::result::Result<Grouping, Option<Obstacle>> {
    let tables = &grouping.block.tables;
    if facts.is_empty() || tables.iter().any(|joined| joined.name().is_some_and(|name| facts.contains(&name)))
    {
        return Ok(grouping);
    }
    let has_facts =
        |plan| tables_read(plan).is_ok_and(|tables| tables.iter().any(|table| facts.contains(&table)));
    Err(tables
        .iter()
        .find(|joined| has_facts(&joined.plan))
        .and_then(|joined| joined.table.as_ref().err().copied()))
}

/// Whether the cube may be considered for this user's queries. A cube can slow those down, so one whose owner may only
/// read the facts serves only that owner.
pub fn may_serve(context: &CubeContext, cube: &Cube) -> bool {
    let owner = &cube.origin.owner;
    let fact = &cube.definition.tables[0];
    let is_trusted = |who: &Principal| {
        let rights = Rights { catalog: &context.view.catalog, who };
        rights.owns(&Object::Table(fact.clone()))
            || rights.has(Privilege::Build, &Object::Database(fact.database.clone()))
    };
    !context.view.services.directory.enforces_rights
        || owner == context.view.who.user.name()
        || context.view.principal(owner).is_ok_and(|who| is_trusted(&who))
}
