//! Builds cuboids in layers, each from the smallest cuboids of earlier layers that contain it.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt, stream};

use super::flat;
use super::input::{Dictionaries, Input};
use super::scan::{self, can_pack, in_task};
use super::steps::Steps;
use super::write::write_cuboid;
use crate::catalog::{CubeDefinition, DataFile, ItemId};
use crate::compute::Lane;
use crate::cube::{BuiltCuboid, Manifest, Reach};
use crate::error::Result;
use crate::execute::run_plan;
use crate::storage::{Draft, Layout, write_parquet};

/// More cuboids than this would leave each too little memory, so their input is read again.
const CUBOIDS_PER_SCAN: usize = 32;

type Cuboid = Vec<ItemId>;

fn contains(parent: &Cuboid, child: &Cuboid) -> bool {
    child.iter().all(|id| parent.contains(id))
}

/// Each cuboid comes one layer after the last that contains it.
pub fn layers(mut cuboids: Vec<Cuboid>) -> Vec<Vec<Cuboid>> {
    cuboids.sort_by_key(|cuboid| std::cmp::Reverse(cuboid.len()));
    let mut layers: Vec<Vec<Cuboid>> = Vec::new();
    for cuboid in cuboids {
        let last_parent =
            layers.iter().rposition(|layer| layer.iter().any(|parent| contains(parent, &cuboid)));
        match layers.get_mut(last_parent.map_or(0, |layer| layer + 1)) {
            Some(layer) => layer.push(cuboid),
            None => layers.push(vec![cuboid]),
        }
    }
    layers
}

pub fn dimensions_in(layers: &[Vec<Cuboid>]) -> Vec<ItemId> {
    Vec::from_iter(BTreeSet::from_iter(layers.iter().flatten().flatten().copied()))
}

pub struct Builder<'a> {
    pub source: Input<'a>,
    pub definition: &'a CubeDefinition,
    pub dictionaries: Dictionaries,
    pub draft: &'a Draft,
}

impl Builder<'_> {
    pub async fn build(
        &self,
        layer: Vec<Cuboid>,
        so_far: &Manifest,
        steps: &mut Steps<'_>,
    ) -> Result<Vec<BuiltCuboid>> {
        let mut by_parent: BTreeMap<Option<usize>, Vec<Cuboid>> = BTreeMap::new();
        for cuboid in layer {
            let parents =
                so_far.cuboids.iter().enumerate().filter(|(_, parent)| contains(&parent.dimensions, &cuboid));
            by_parent
                .entry(parents.min_by_key(|(_, parent)| parent.rows()).map(|(place, _)| place))
                .or_default()
                .push(cuboid);
        }
        let parent_at = |place: &Option<usize>| place.map(|place| &so_far.cuboids[place]);
        steps.expect_rows(
            by_parent.keys().map(|place| parent_at(place).map_or(so_far.fact_rows, BuiltCuboid::rows)).sum(),
        );

        let (context, mut built) = (self.source.context, Vec::new());
        let mut paths =
            (so_far.cuboids.len()..).map(|number| format!("{}/cuboid-{number}", self.draft.relative));
        for (place, cuboids) in by_parent {
            let input = Input { parent: parent_at(&place), ..self.source };
            let (packed, plain): (Vec<_>, _) =
                cuboids.into_iter().partition(|cuboid| can_pack(cuboid, &self.dictionaries));
            for cuboids in packed.chunks(CUBOIDS_PER_SCAN) {
                let grouped =
                    scan::group(input, cuboids, &self.dictionaries, |rows| steps.saw_rows(rows)).await?;
                let spills = Vec::from_iter(grouped.iter().map(scan::Grouped::spills));
                let writes = Vec::from_iter(grouped.into_iter().zip(&mut paths).enumerate().map(
                    |(place, (grouped, path))| {
                        let (warehouse, dimensions) =
                            (context.engine.warehouse.clone(), cuboids[place].clone());
                        in_task(async move {
                            Ok((
                                place,
                                write_cuboid(&warehouse, path, dimensions, grouped.into_rows()?).await?,
                            ))
                        })
                    },
                ));
                let mut files = stream::iter(writes).buffer_unordered(context.engine.compute.threads);
                while let Some((place, cuboid)) = files.try_next().await? {
                    built.push(cuboid);
                    steps.note(&self.describe(&built[built.len() - 1], input, spills[place]));
                }
            }
            for (dimensions, path) in plain.into_iter().zip(&mut paths) {
                let rows = run_plan(context, input.grouped(&dimensions)?, Lane::Parallel).await?;
                built.push(write_cuboid(&context.engine.warehouse, path, dimensions, rows).await?);
                steps.note(&self.describe(&built[built.len() - 1], input, 0));
            }
        }
        Ok(built)
    }

    /// For each `TOP_N` measure, one beside each cuboid that lacks its key. Lists of segments could not be merged,
    /// so these are of the whole cube.
    pub async fn rankings(&self, built: &[BuiltCuboid]) -> Result<Vec<(ItemId, BuiltCuboid)>> {
        let (Input { context, model, .. }, mut rankings) = (self.source, Vec::new());
        for ranking in &model.rankings {
            for within in
                self.definition.cuboids_to_build().iter().filter(|cuboid| !cuboid.contains(&ranking.key))
            {
                let dimensions = [&within[..], &[ranking.key]].concat();
                let parent = built
                    .iter()
                    .filter(|parent| contains(&parent.dimensions, &dimensions))
                    .min_by_key(|parent| parent.rows());
                let rows = run_plan(
                    context,
                    Input { parent, ..self.source }.ranked(within, ranking)?,
                    Lane::Parallel,
                )
                .await?;
                let stem = format!("{}/ranking-{}", self.draft.relative, rankings.len());
                rankings.push((
                    ranking.id,
                    write_cuboid(&context.engine.warehouse, stem, dimensions, rows).await?,
                ));
            }
        }
        Ok(rankings)
    }

    /// Of each lookup that has one row for a key, where some cuboid has that key.
    pub async fn snapshots(&self) -> Result<Vec<(usize, DataFile)>> {
        let (Input { context, model, proofs, .. }, mut snapshots) = (self.source, Vec::new());
        let is_unique = Vec::from_iter(proofs.iter().map(|proof| proof.at_most_once));
        for position in 1..=model.joins.len() {
            if model.cuboids.iter().any(|cuboid| Reach::new(model, proofs, &is_unique, cuboid).join(position))
            {
                let rows =
                    run_plan(context, flat::scan(context, model, position)?.build()?, Lane::Parallel).await?;
                let path = format!("{}/lookup-{position}.parquet", self.draft.relative);
                snapshots.push((
                    position,
                    write_parquet(&context.engine.warehouse, path, Layout::Table, rows).await?,
                ));
            }
        }
        Ok(snapshots)
    }

    fn describe(&self, cuboid: &BuiltCuboid, input: Input, spills: usize) -> String {
        let name = |cuboid: &BuiltCuboid| self.definition.cuboid_name(&cuboid.dimensions);
        let from = input.parent.map_or("the source".to_owned(), name);
        let spilled = if spills == 0 { String::new() } else { format!(", after {spills} spills to disk") };
        format!("{} from {from}: {} rows{spilled}", name(cuboid), cuboid.rows())
    }
}
