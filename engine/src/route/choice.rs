//! Finds the cheapest way in which one cube can answer a grouping.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::logical_expr::{BinaryExpr, Cast, Expr, LogicalPlan, Operator, ident};

use super::grouping::Grouping;
use super::implication::constant;
use super::joins::match_joins;
use super::rewrite::{Question, Rewritten};
use super::{Hit, Refusal};
use crate::catalog::{Cube, ItemId};
use crate::context::Context;
use crate::cube::expressions::is_widening;
use crate::cube::{BuiltCuboid, CuboidTable, Dimension, Freshness, Manifest, Model, Reach, dimension_column};
use crate::error::{Result, for_client};
use crate::measure::recipe_for;
use crate::storage::Warehouse;

/// Up to here one thread reads a whole cuboid about as fast as several can be set to work.
const SMALL_ROWS: u64 = 200_000;
const SMALL_BYTES: u64 = 16 << 20;

pub struct Choice<'a> {
    cube: &'a Cube,
    model: Arc<Model>,
    manifest: Arc<Manifest>,
    cuboid: BuiltCuboid,
    pub rewritten: Rewritten,
    /// The rows to be read.
    pub cost: u64,
}

pub fn choose<'a>(context: &Context, cube: &'a Cube, grouping: &Grouping) -> Result<Choice<'a>, Refusal> {
    let model = context.engine.cubes.model(context, cube).map_err(|error| for_client(&error).message)?;
    let matched = match_joins(&model, &grouping.block)?;
    let rebuild = |reason: &str| format!("{reason}; run BUILD CUBE {}", cube.name.sql());
    let manifest = match Freshness::of(context, cube) {
        Freshness::Ready(manifest) => manifest,
        unfit => return Err(rebuild(unfit.reason().unwrap_or_default())),
    };
    let to_match = matched.check_proofs(&model, &manifest.proofs)?;
    let question =
        Question::new(&model, &matched, to_match, grouping).map_err(|error| for_client(&error).message)?;
    let has_snapshot =
        Vec::from_iter((1..=model.joins.len()).map(|position| manifest.snapshot(position).is_some()));
    let search = Search { question: &question, manifest: &manifest, has_snapshot: &has_snapshot };
    let ranked = grouping.greatest.into_iter().flat_map(|greatest| search.rankings(greatest));
    let Some((cost, cuboid, rewritten)) =
        search.cheapest().into_iter().chain(ranked).min_by_key(|(cost, ..)| *cost)
    else {
        return Err(search.refusal(cube));
    };
    let snapshots = rewritten.lookups.keys().filter_map(|position| manifest.snapshot(*position));
    match context.engine.warehouse.damage(cuboid.files.iter().chain(snapshots)) {
        Some(damage) => Err(rebuild(&damage)),
        None => Ok(Choice {
            cube,
            cuboid: cuboid.clone(),
            model: model.clone(),
            manifest: manifest.clone(),
            rewritten,
            cost,
        }),
    }
}

struct Search<'a> {
    question: &'a Question<'a>,
    manifest: &'a Manifest,
    has_snapshot: &'a [bool],
}

/// With its cost.
type Way<'a> = (u64, &'a BuiltCuboid, Rewritten);

impl<'a> Search<'a> {
    fn rewrite(&self, dimensions: &[ItemId]) -> Result<Rewritten, Refusal> {
        self.question.rewrite(Reach::new(
            self.question.model,
            &self.manifest.proofs,
            self.has_snapshot,
            dimensions,
        ))
    }

    /// Those that read a column which the query, or a join, reads.
    fn relevant_dimensions(&self) -> Vec<ItemId> {
        let Question { model, matched, keys, calls, .. } = self.question;
        let outer_conditions =
            matched.outsiders.iter().flat_map(|outsider| outsider.outer_on.iter().flatten());
        let join_keys =
            model.joins.iter().flat_map(|join| &join.keys).flat_map(|key| [&key.foreign, &key.own]);
        let expressions = keys.iter().chain(&matched.conditions).chain(calls.iter().map(|(call, _)| call));
        let read: HashSet<_> =
            expressions.chain(outer_conditions).chain(join_keys).flat_map(Expr::column_refs).collect();
        model
            .dimensions
            .iter()
            .filter(|dimension| dimension.expression.column_refs().is_subset(&read))
            .map(|dimension| dimension.id)
            .collect()
    }

    fn cheapest(&self) -> Option<Way<'a>> {
        let (relevant, mut cuboids) = (self.relevant_dimensions(), Vec::from_iter(&self.manifest.cuboids));
        cuboids.sort_by_key(|cuboid| cuboid.rows());
        let (mut tried, mut best) = (HashSet::new(), None::<Way>);
        for cuboid in cuboids {
            if best.as_ref().is_some_and(|(cost, ..)| *cost <= cuboid.rows()) {
                break;
            }
            let useful = Vec::from_iter(relevant.iter().copied().filter(|id| cuboid.dimensions.contains(id)));
            if tried.insert(useful.clone())
                && let Ok(rewritten) = self.rewrite(&useful)
            {
                let snapshots =
                    rewritten.lookups.keys().filter_map(|position| self.manifest.snapshot(*position));
                let cost = cuboid.rows() + snapshots.map(|file| file.rows).sum::<u64>();
                best = best.filter(|(least, ..)| *least <= cost).or(Some((cost, cuboid, rewritten)));
            }
        }
        best
    }

    /// A list of the greatest sums answers only if it is neither added to another nor thinned out.
    fn rankings(&self, (rows, call): (usize, usize)) -> impl Iterator<Item = Way<'a>> {
        let Question { model, calls, sets, .. } = self.question;
        let states = if let Expr::AggregateFunction(call) = &calls[call].0 {
            recipe_for(call).map(|recipe| recipe.states)
        } else {
            None
        };
        self.manifest.rankings.iter().filter_map(move |(measure, cuboid)| {
            let ranking = model.rankings.iter().find(|ranking| ranking.id == *measure && rows <= ranking.rows)?;
            let rewritten = self.rewrite(&cuboid.dimensions).ok()?;
            let is_whole = |dimension: &Dimension| {
                let column = ident(dimension.field.name());
                let fixes = |condition: &Expr| matches!(condition, Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) if is_same_value(left, &column, dimension.field.data_type()) && constant(right).is_some());
                rewritten.keys.contains(&column) || rewritten.conditions.iter().any(fixes)
            };
            let is_exact = states.as_deref() == Some(std::slice::from_ref(&ranking.sum))
                && sets.is_none()
                && rewritten.lookups.is_empty()
                && rewritten.outsiders.is_empty()
                && !rewritten.filters_by(&dimension_column(ranking.key))
                && model.dimensions_of(&cuboid.dimensions).all(is_whole);
            is_exact.then(|| (cuboid.rows(), cuboid, rewritten))
        })
    }

    /// What even a cuboid of all dimensions would lack, or else the least cuboid that would do.
    fn refusal(&self, cube: &Cube) -> Refusal {
        let declared = BTreeSet::from_iter(
            self.question
                .model
                .cuboids
                .iter()
                .flatten()
                .chain(cube.definition.dimensions.iter().map(|it| &it.id)),
        );
        let mut needed =
            Vec::from_iter(self.relevant_dimensions().into_iter().filter(|id| declared.contains(id)));
        let lookups = match self.rewrite(&needed) {
            Ok(rewritten) => rewritten.lookups.len(),
            Err(refusal) => return refusal,
        };
        for id in needed.clone() {
            let fewer = Vec::from_iter(needed.iter().copied().filter(|kept| *kept != id));
            if self.rewrite(&fewer).is_ok_and(|rewritten| rewritten.lookups.len() <= lookups) {
                needed = fewer;
            }
        }
        format!("no cuboid has all of {}", cube.definition.cuboid_name(&needed))
    }
}

fn is_same_value(operand: &Expr, column: &Expr, column_type: &DataType) -> bool {
    match operand {
        Expr::Cast(Cast { expr, field }) => **expr == *column && is_widening(column_type, field.data_type()),
        _ => operand == column,
    }
}

impl Choice<'_> {
    pub fn is_large_scan(&self) -> bool {
        let skips_most = self
            .cuboid
            .dimensions
            .first()
            .is_some_and(|first| self.rewritten.filters_by(&dimension_column(*first)));
        (self.cost > SMALL_ROWS || self.cuboid.bytes() > SMALL_BYTES) && !skips_most
    }

    pub fn hit(&self) -> Hit {
        let definition = &self.cube.definition;
        let is_ranking = self.manifest.rankings.iter().any(|(_, ranked)| ranked.files == self.cuboid.files);
        Hit {
            cube: self.cube.name.clone(),
            cuboid: definition.cuboid_name(&self.cuboid.dimensions)
                + if is_ranking { ", greatest sums" } else { "" },
            rows: self.cuboid.rows(),
            segments: self.cube.segments.iter().map(|segment| segment.id).collect(),
            snapshots: self
                .rewritten
                .lookups
                .keys()
                .map(|position| definition.tables[*position].clone())
                .collect(),
        }
    }

    pub fn into_plan(self, warehouse: &Warehouse, schema: &DFSchema) -> Result<LogicalPlan> {
        let Self { model, manifest, cuboid, rewritten, .. } = self;
        let snapshot =
            |position| CuboidTable::snapshot_plan(warehouse, &model, position, manifest.snapshot(position));
        rewritten.into_plan(CuboidTable::plan(warehouse, &model, &cuboid)?, snapshot, schema)
    }
}
