//! Answers aggregates from cuboids, and single rows from table indexes, wherever that provably gives the source's rows.
//!
//! ```sql
//! SELECT d_year, AVG(price) FROM sales JOIN dates ON day = d_day WHERE region = 'ASIA' GROUP BY d_year
//! -- becomes
//! SELECT d_year, finish_avg(merge_sums(price_sum), merge_sums(price_count))
//! FROM cuboid WHERE region = 'ASIA' GROUP BY d_year
//! ```
//!
//! For each aggregate and cube the steps are [`joins`], [`pruning`], the [`search`] for the cheapest cuboid over which it
//! can be [`rewrite`]n, and the [`choice`] of the segments that have it. Each can refuse, with a reason in the user's
//! terms. The [`assembly`] then adds, as a [`hybrid`], the fact rows that those segments lack.

mod advice;
mod assembly;
mod choice;
mod demand;
mod grouping;
mod hybrid;
mod implication;
mod joins;
mod pruning;
mod report;
mod rewrite;
mod search;
mod states;
mod wording;

use std::collections::BTreeSet;
use std::sync::Arc;

use cubegate_conf::{Optimizer, Routing, keys};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan, Projection, lit};

pub use report::{Hit, RouteReport};

use self::choice::{Regrets, choose};
use self::demand::Demand;
use self::grouping::Grouping;
use crate::access::{Guarded, may_serve};
use crate::catalog::{Cube, Name};
use crate::compute::Lane;
use crate::context::Context;
use crate::cube::block::Obstacle;
use crate::cube::expressions::has_subquery;
use crate::error::Result;
use crate::source::{Source, provider_of};
use crate::unnest::{Extent, unnest};

/// Why a cube cannot answer.
type Refusal = String;

pub struct Routed {
    pub plan: LogicalPlan,
    pub lane: Lane,
    pub report: RouteReport,
}

struct Router<'a> {
    context: &'a Context,
    report: RouteReport,
    /// The cubes that have table indexes.
    indexed: Vec<&'a Arc<Cube>>,
}

/// Whether a cube would answer an analyzed aggregate, whatever `cube.routing` is.
pub fn is_answered_by_cubes(context: &Context, plan: LogicalPlan) -> Result<bool> {
    let mut router = Router { context, report: RouteReport::default(), indexed: Vec::new() };
    router.route(plan, &Demand::All).map(|_| !router.report.hits.is_empty())
}

/// Routes an analyzed plan. The result has the same column names and types.
pub fn route(context: &Context, mut plan: LogicalPlan) -> Result<Routed> {
    let routing = context.state.settings.get(&keys::CUBE_ROUTING);
    let indexed = context.catalog.cubes().filter(|cube| !cube.definition.table_indexes.is_empty()).collect();
    let mut router = Router { context, report: RouteReport::default(), indexed };
    if routing != Routing::Off {
        plan = router.route(unnest(plan, Extent::Correlated)?, &Demand::All)?.data;
    }
    let mut report = router.report;
    let tables = tables_read(&plan)?;
    let is_fact = |table: &&Name| context.catalog.cubes().any(|cube| cube.definition.tables[0] == **table);
    let is_served = |table: &&Name| {
        context.catalog.cubes().any(|cube| cube.definition.tables[0] == **table && may_serve(context, cube))
    };
    report.reads_facts =
        if report.hits.is_empty() { !tables.is_empty() } else { tables.iter().any(|table| is_fact(&table)) };
    if report.reads_facts && report.misses.is_empty() {
        report.misses.push(match tables.iter().find(is_served) {
            _ if routing == Routing::Off => "cube.routing is off".to_owned(),
            Some(fact) => format!("the query reads single rows of {fact}, and no table index has them"),
            None => no_cube_on(&tables),
        });
    }
    let lane = match context.state.settings.get(&keys::OPTIMIZER) {
        Optimizer::Off => Lane::Unoptimized,
        Optimizer::On if !report.hits.is_empty() && tables.is_empty() => Lane::Serial,
        Optimizer::On => Lane::Parallel,
    };
    if report.is_concealed || context.operation.is_concealed() {
        report = report.without_details();
    }
    Ok(Routed { plan, lane, report })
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
            && let Some(guarded) = provider_of::<Guarded>(scan)
        {
            tables.extend(tables_read(&guarded.plan)?);
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(tables)
}

fn no_cube_on(tables: &[Name]) -> String {
    format!(
        "no cube has {} as its fact table",
        tables.iter().map(Name::to_string).collect::<Vec<_>>().join(" or ")
    )
}

impl Router<'_> {
    fn route(&mut self, plan: LogicalPlan, demand: &Demand) -> Result<Transformed<LogicalPlan>> {
        if let Some(routed) = self.answer(&plan, demand)? {
            return Ok(Transformed::yes(routed));
        }
        if !self.indexed.is_empty()
            && let Some(routed) = self.by_table_index(&plan)?
        {
            return Ok(Transformed::yes(routed));
        }
        let of_inputs = demand.of_inputs(&plan);
        self.route_subqueries_of(plan)?
            .transform_data(|plan| plan.map_children(|input| self.route(input, &of_inputs)))
    }

    fn route_subqueries_of(&mut self, plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
        plan.map_expressions(|expression| self.route_subqueries(expression))
    }

    fn route_subqueries(&mut self, expression: Expr) -> Result<Transformed<Expr>> {
        expression.transform_up(|mut part| {
            let (subquery, demand) = match &mut part {
                Expr::InSubquery(within) if within.subquery.outer_ref_columns.is_empty() => {
                    (&mut within.subquery, Demand::DistinctRows)
                }
                Expr::InSubquery(within) => (&mut within.subquery, Demand::All),
                Expr::SetComparison(comparison) => (&mut comparison.subquery, Demand::All),
                Expr::Exists(exists) => (&mut exists.subquery, Demand::All),
                Expr::ScalarSubquery(subquery) => (subquery, Demand::All),
                _ => return Ok(Transformed::no(part)),
            };
            let routed = self.route(subquery.subquery.as_ref().clone(), &demand)?;
            subquery.subquery = routed.data.into();
            Ok(Transformed::new_transformed(part, routed.transformed))
        })
    }

    /// A plan over a cuboid, if this one groups rows and a cube can do that.
    fn answer(&mut self, plan: &LogicalPlan, demand: &Demand) -> Result<Option<LogicalPlan>> {
        if !Grouping::is_asked_by(plan, demand) {
            return Ok(None);
        }
        let (context, tables) = (self.context, tables_read(plan)?);
        let cubes = Vec::from_iter(
            context
                .catalog
                .cubes()
                .filter(|cube| tables.contains(&cube.definition.tables[0]) && may_serve(context, cube)),
        );
        if tables.is_empty() {
            return Ok(None);
        }
        let facts = Vec::from_iter(cubes.iter().map(|cube| &cube.definition.tables[0]));
        let grouping =
            match Grouping::of(plan, demand).and_then(|grouping| require_facts_in_sight(grouping, &facts)) {
                Ok(grouping) => grouping,
                Err(obstacle) => {
                    let miss = obstacle
                        .filter(|_| !cubes.is_empty())
                        .map(|obstacle| format!("a cube cannot answer an aggregate over {obstacle}"));
                    self.report.misses.extend(miss);
                    return Ok(None);
                }
            };
        self.by_best_cube(&grouping, &cubes, plan.schema())
    }

    /// The same for a plan that selects rows, or for the rows beneath an aggregate that no cuboid has.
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
        let (context, mut choices, mut refusals, mut regrets) =
            (self.context, Vec::new(), Vec::new(), Regrets::default());
        for cube in cubes {
            let (is_seen, earlier) = (context.rights().sees(&cube.object()), regrets.warnings.len());
            match choose(context, cube, grouping, &mut regrets) {
                Ok(choice) => choices.push(choice),
                Err(refusal) if is_seen => refusals.push(format!("cube {}: {refusal}", cube.name)),
                Err(_) => {
                    refusals.push("a cube on which you lack SELECT cannot answer".to_owned());
                    regrets.warnings[earlier..].fill(report::STALE.to_owned());
                }
            }
        }
        let Some(mut choice) = choices.into_iter().min_by_key(|choice| choice.cost) else {
            refusals.retain(|refusal| !grouping.is_detail || !self.report.misses.contains(refusal));
            self.report.misses.extend(refusals);
            if regrets.warnings.is_empty() && !grouping.is_detail {
                let facts = Vec::from_iter(cubes.iter().map(|cube| &cube.definition.tables[0]));
                self.report.advice.extend(advice::outline_for(grouping, &facts));
            }
            self.report.warnings.extend(regrets.warnings);
            self.report.cuboids.extend(regrets.cuboids);
            return Ok(None);
        };
        self.report.passed_over.extend(refusals);
        self.report.is_concealed |= !context.rights().sees(&choice.standing.cube.object());
        choice.report_to(&mut self.report);
        // What the query joins to the cuboid, or filters it by, may have aggregates of its own.
        for outsider in &mut choice.rewritten.outsiders {
            outsider.plan = self.route(std::mem::take(&mut outsider.plan), &Demand::All)?.data;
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

/// The error is what hides the fact table, or none if that is in a subquery, which is routed by itself.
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
