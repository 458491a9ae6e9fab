//! Answers aggregates from cuboids wherever that provably gives the source's rows.
//!
//! ```sql
//! SELECT d_year, AVG(price) FROM sales JOIN dates ON day = d_day WHERE region = 'ASIA' GROUP BY d_year
//! -- becomes
//! SELECT d_year, finish_avg(merge_sums(price_sum), merge_sums(price_count))
//! FROM cuboid WHERE region = 'ASIA' GROUP BY d_year
//! ```
//!
//! For each aggregate and cube the steps are [`joins`], [`rewrite`], the choice of a cuboid and freshness.
//! Each can refuse, with a reason in the user's terms.

mod joins;
mod report;
mod rewrite;
mod wording;

use std::sync::Arc;

use cubegate_conf::{Routing, keys};
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::logical_expr::{Aggregate, LogicalPlan};

pub use report::{Hit, RouteReport};

use self::joins::match_joins;
use self::rewrite::{Grouping, Rewritten};
use crate::catalog::{Cube, Name};
use crate::compute::Lane;
use crate::context::Context;
use crate::cube::block::Block;
use crate::cube::{BuiltCuboid, Freshness, Model};
use crate::error::{Result, for_client};
use crate::source::{Source, provider_of};

/// Up to here one thread reads a whole cuboid about as fast as several can be set to work.
const SMALL_CUBOID_ROWS: u64 = 200_000;

/// Why a cube cannot answer.
type Refusal = String;

pub struct Routed {
    pub plan: LogicalPlan,
    pub lane: Lane,
    pub report: RouteReport,
}

struct Candidate<'a> {
    cube: &'a Cube,
    model: Arc<Model>,
    cuboid: BuiltCuboid,
    rewritten: Rewritten,
}

struct Router<'a> {
    context: &'a Context,
    report: RouteReport,
    has_large_scan: bool,
}

/// Routes an analyzed plan. The result has the same column names and types.
pub fn route(context: &Context, mut plan: LogicalPlan) -> Result<Routed> {
    let routing = context.state.settings.get(&keys::CUBE_ROUTING);
    let mut router = Router { context, report: RouteReport::default(), has_large_scan: false };
    if routing != Routing::Off {
        let rewrite = |node| match &node {
            LogicalPlan::Aggregate(aggregate) => {
                Ok(router.answer(aggregate)?.map_or_else(|| Transformed::no(node), Transformed::yes))
            }
            _ => Ok(Transformed::no(node)),
        };
        plan = plan.transform_down_with_subqueries(rewrite)?.data;
    }
    let Router { mut report, has_large_scan, .. } = router;
    let tables = tables_read(&plan)?;
    let is_fact = |table: &&Name| context.catalog.cubes().any(|cube| cube.definition.tables[0] == **table);
    report.reads_facts =
        if report.hits.is_empty() { !tables.is_empty() } else { tables.iter().any(|table| is_fact(&table)) };
    if report.reads_facts && report.misses.is_empty() {
        report.misses.push(match tables.iter().find(is_fact) {
            _ if routing == Routing::Off => "cube.routing is off".to_owned(),
            Some(fact) => format!("the query reads single rows of {fact}, and a cube holds only aggregates"),
            None => no_cube_on(&tables),
        });
    }
    let is_small = !report.hits.is_empty() && tables.is_empty() && !has_large_scan;
    Ok(Routed { plan, lane: if is_small { Lane::Serial } else { Lane::Parallel }, report })
}

fn tables_read(plan: &LogicalPlan) -> Result<Vec<Name>> {
    let mut tables = Vec::new();
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node
            && let Some(source) =
                provider_of::<Source>(scan).filter(|source| !tables.contains(&source.table.name))
        {
            tables.push(source.table.name.clone());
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

impl<'a> Router<'a> {
    fn answer(&mut self, aggregate: &Aggregate) -> Result<Option<LogicalPlan>> {
        let context = self.context;
        let tables = tables_read(&aggregate.input)?;
        let cubes: Vec<_> =
            context.catalog.cubes().filter(|cube| tables.contains(&cube.definition.tables[0])).collect();
        if cubes.is_empty() {
            return Ok(None);
        }
        let flattened = Block::flatten(&aggregate.input)
            .and_then(|(block, input)| Ok((Grouping::of(aggregate, &input)?, block)));
        let (grouping, block) = match flattened {
            Ok(flattened) => flattened,
            Err(obstacle) => {
                self.report.misses.push(format!("a cube cannot answer an aggregate over {obstacle}"));
                return Ok(None);
            }
        };
        let (mut candidates, mut refusals) = (Vec::new(), Vec::new());
        for cube in cubes {
            match self.consider(cube, &block, &grouping) {
                Ok(candidate) => candidates.push(candidate),
                Err(refusal) => refusals.push(format!("cube {}: {refusal}", cube.name)),
            }
        }
        let Some(Candidate { cube, model, cuboid, rewritten }) =
            candidates.into_iter().min_by_key(|it| it.cuboid.rows())
        else {
            self.report.misses.extend(refusals);
            return Ok(None);
        };
        self.report.passed_over.extend(refusals);
        self.has_large_scan |=
            cuboid.rows() > SMALL_CUBOID_ROWS && !rewritten.filters_by(cuboid.dimensions.first());
        self.report.hits.push(Hit {
            cube: cube.name.clone(),
            cuboid: cube.definition.cuboid_name(&cuboid.dimensions),
            rows: cuboid.rows(),
            segments: cube.segments.iter().map(|segment| segment.id).collect(),
        });
        rewritten.into_plan(&context.engine.warehouse, &model, &cuboid, &aggregate.schema).map(Some)
    }

    fn consider(
        &self,
        cube: &'a Cube,
        block: &Block,
        grouping: &Grouping,
    ) -> std::result::Result<Candidate<'a>, Refusal> {
        let context = self.context;
        let model = context.engine.cubes.model(context, cube).map_err(|error| for_client(&error).message)?;
        let matched = match_joins(&model, block)?;
        let rewritten = Rewritten::new(&model, &matched, grouping)?;
        let manifest = match Freshness::of(context, cube) {
            Freshness::Ready(manifest) => manifest,
            unfit => {
                return Err(format!(
                    "{}; run BUILD CUBE {}",
                    unfit.reason().unwrap_or_default(),
                    cube.name.sql()
                ));
            }
        };
        matched.check_proofs(&model, &manifest.proofs)?;
        let needed = rewritten.dimensions();
        let fitting =
            manifest.cuboids.iter().filter(|cuboid| needed.iter().all(|id| cuboid.dimensions.contains(id)));
        let Some(cuboid) = fitting.min_by_key(|cuboid| cuboid.rows()).cloned() else {
            return Err(format!("no cuboid has all of {}", cube.definition.cuboid_name(&needed)));
        };
        match cuboid.damage(&context.engine.warehouse) {
            Some(damage) => Err(format!("{damage}; run BUILD CUBE {}", cube.name.sql())),
            None => Ok(Candidate { cube, model, cuboid, rewritten }),
        }
    }
}
