//! Builds cuboids in layers, each from the smallest cuboids of earlier layers that contain it.

use std::collections::{BTreeMap, BTreeSet};

use cubegate_base::error::{Result, failure};
use cubegate_base::rows::time_in;
use cubegate_exec::mode::RunMode;
use cubegate_scan::CuboidFile;
use cubegate_storage::catalog::{CubeDefinition, ItemId};
use cubegate_storage::warehouse::{DataFile, Draft, Warehouse, write_split_with};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::scalar::ScalarValue;
use futures::{StreamExt, TryStreamExt, stream};

use super::flat::FlatTable;
use super::input::{Dictionaries, Input, InputRows};
use super::sample::Sample;
use super::scan;
use super::scan::{can_pack, in_task};
use super::strategy::{Cuboid, layers, needs_estimates, sharing_the_scan};
use crate::context::CubeContext;
use crate::journal::JobProgress;
use crate::model::{Model, SEGMENT, Slot, TopN};
use crate::segment::BuiltCuboid;
use crate::validity::Validity;

/// More cuboids than this would leave each too little memory, so their input is read again.
const CUBOIDS_PER_SCAN: usize = 32;

/// Returns the cuboids of each `TOP_N` measure: one for each cuboid that lacks the measure's key, with that key last.
pub fn ranked_cuboids<'a>(model: &'a Model, definition: &CubeDefinition) -> Vec<(&'a TopN, Cuboid)> {
    let beside = |ranking: &'a TopN| {
        let cuboids =
            definition.cuboids_to_build().into_iter().filter(|cuboid| !cuboid.contains(&ranking.key));
        cuboids.map(move |within| (ranking, [&within[..], &[ranking.key]].concat()))
    };
    model.rankings.iter().flat_map(beside).collect()
}

/// A cuboid with a file for each slot.
pub struct Sliced {
    pub whole: BuiltCuboid,
    /// The place of each slot's file. It is empty if there is only one slot.
    places: BTreeMap<Slot, usize>,
}

impl Sliced {
    pub fn new(dimensions: Cuboid, files: Vec<(Vec<ScalarValue>, DataFile)>) -> Self {
        let places = files
            .iter()
            .zip(0..)
            .filter_map(|((key, _), place)| Some((time_in(key.first()?), place)))
            .collect();
        Self {
            whole: BuiltCuboid { dimensions, files: files.into_iter().map(|(_, file)| file).collect() },
            places,
        }
    }

    pub fn slice(&self, slot: Slot) -> BuiltCuboid {
        let place = if self.places.is_empty() { Some(0) } else { self.places.get(&slot).copied() };
        BuiltCuboid {
            dimensions: self.whole.dimensions.iter().copied().filter(|id| *id != SEGMENT).collect(),
            files: Vec::from_iter(place.and_then(|place| self.whole.files.get(place)).cloned()),
        }
    }
}

async fn write(
    warehouse: Warehouse,
    stem: String,
    dimensions: Cuboid,
    rows: SendableRecordBatchStream,
) -> Result<Sliced> {
    let keys = Vec::from_iter((dimensions.first() == Some(&SEGMENT)).then_some(0));
    let create = |path, schema| CuboidFile::create(&warehouse, path, schema, dimensions.len());
    let files = write_split_with(create, &stem, rows, &keys).await?;
    Ok(Sliced::new(dimensions, files))
}

pub struct Builder<'a> {
    pub context: &'a CubeContext,
    pub validity: &'a Validity,
    pub draft: &'a Draft,
    /// The joined source and the number of its facts. A merge has none.
    pub flat: Option<(&'a FlatTable, u64)>,
    /// For a merge, the files from which each cuboid can be made.
    pub roots: Vec<BuiltCuboid>,
    /// For a merge, the files from which each table index can be made.
    pub index_roots: Vec<BuiltCuboid>,
    /// Whether the rows have several slots. Sorted by those first, all segments come from one scan.
    pub is_sliced: bool,
}

pub struct Made {
    pub cuboids: Vec<Sliced>,
    pub rankings: Vec<(ItemId, Sliced)>,
    pub table_indexes: Vec<Sliced>,
}

impl Builder<'_> {
    pub async fn build_all(&self, steps: &mut JobProgress) -> Result<Made> {
        let context = self.context;
        let draft = self.draft;
        let model = &self.validity.model;
        let with_slot_first = |cuboid: &Cuboid| {
            Vec::from_iter(self.is_sliced.then_some(SEGMENT).into_iter().chain(cuboid.clone()))
        };
        let cuboids = Vec::from_iter(model.cuboids.iter().map(with_slot_first));
        let mut dictionaries = Dictionaries::new();
        let mut built = Vec::new();
        let mut rankings = Vec::new();
        // Packed keys are grouped in this engine's memory. Without them, each cuboid is a plan of its own.
        let packs = !context.runner.is_on_cluster();
        for id in BTreeSet::from_iter(cuboids.iter().flatten().copied().filter(|_| packs)) {
            dictionaries
                .extend(self.input(self.parent(&[id], &[]), &[])?.dictionary(id).await?.map(|it| (id, it)));
        }
        let mut sharing = Vec::new();
        if let Some((flat, facts)) =
            self.flat.filter(|(_, facts)| packs && needs_estimates(&cuboids, &dictionaries, *facts))
        {
            let memory = context.runner.compute.memory() as f64 / 4.0;
            sharing = sharing_the_scan(&cuboids, &Sample::of(context, model, flat, facts).await?, memory);
            sharing.retain(|cuboid| can_pack(cuboid, &dictionaries));
        }
        for layer in layers(cuboids, &sharing) {
            let next = self.build_layer(layer, &built, &dictionaries, steps).await?;
            built.extend(next);
        }
        for (ranking, cuboid) in ranked_cuboids(model, &self.validity.cube.definition) {
            let dimensions = with_slot_first(&cuboid);
            if let Ok(input) = self.input(self.parent(&dimensions, &built), &built) {
                let rows = context.runner.run(input.ranked(&dimensions, ranking)?, RunMode::Parallel).await?;
                let stem = draft.file(format!("ranking-{}", rankings.len()));
                rankings.push((
                    ranking.id,
                    write(context.store.warehouse.clone(), stem, dimensions, rows).await?,
                ));
            }
        }
        let mut table_indexes = Vec::new();
        for (place, columns) in model.table_indexes.iter().enumerate() {
            let input = match self.index_roots.get(place) {
                Some(root) => Input { context, model, origin: InputRows::Cuboid(root) },
                None => self.input(None, &[])?,
            };
            let rows =
                context.runner.run(input.table_index(&with_slot_first(columns))?, RunMode::Parallel).await?;
            let stem = draft.file(format!("table-index-{place}"));
            let index = write(context.store.warehouse.clone(), stem, with_slot_first(columns), rows).await?;
            steps.note(&format!("table index {}", self.describe(&index.whole, input, 0)));
            table_indexes.push(index);
        }
        Ok(Made { cuboids: built, rankings, table_indexes })
    }

    fn parents<'b>(&'b self, built: &'b [Sliced]) -> impl Iterator<Item = &'b BuiltCuboid> {
        built.iter().map(|cuboid| &cuboid.whole).chain(&self.roots)
    }

    /// Returns the place among `parents` of the smallest one that contains the cuboid.
    fn parent(&self, cuboid: &[ItemId], built: &[Sliced]) -> Option<usize> {
        let parents = self.parents(built).enumerate().filter(|(_, parent)| parent.contains(cuboid));
        parents.min_by_key(|(_, parent)| parent.rows()).map(|(place, _)| place)
    }

    fn input<'b>(&'b self, parent: Option<usize>, built: &'b [Sliced]) -> Result<Input<'b>> {
        let parent = parent.and_then(|place| self.parents(built).nth(place));
        let origin = parent.map(InputRows::Cuboid).or(self.flat.map(|(flat, _)| InputRows::Source(flat)));
        let origin =
            origin.ok_or_else(|| failure!(Internal, "no cuboid of the segments has these dimensions"))?;
        Ok(Input { context: self.context, model: &self.validity.model, origin })
    }

    async fn build_layer(
        &self,
        layer: Vec<Cuboid>,
        so_far: &[Sliced],
        dictionaries: &Dictionaries,
        steps: &mut JobProgress,
    ) -> Result<Vec<Sliced>> {
        let mut by_parent: BTreeMap<Option<usize>, Vec<Cuboid>> = BTreeMap::new();
        layer
            .into_iter()
            .for_each(|cuboid| by_parent.entry(self.parent(&cuboid, so_far)).or_default().push(cuboid));
        let mut built = Vec::new();
        let mut stems = (so_far.len()..).map(|number| self.draft.file(format!("cuboid-{number}")));
        for (parent, cuboids) in by_parent {
            let input = self.input(parent, so_far)?;
            let (packed, plain): (Vec<_>, _) = cuboids
                .into_iter()
                .partition(|cuboid| !self.context.runner.is_on_cluster() && can_pack(cuboid, dictionaries));
            for cuboids in packed.chunks(CUBOIDS_PER_SCAN) {
                let grouped =
                    scan::group(input, cuboids, dictionaries, |rows| steps.advance(rows as u64)).await?;
                let writes = Vec::from_iter(grouped.into_iter().zip(cuboids.to_vec()).zip(&mut stems).map(
                    |((grouped, cuboid), stem)| {
                        let warehouse = self.context.store.warehouse.clone();
                        let spills = grouped.spills();
                        in_task(async move {
                            Ok((write(warehouse, stem, cuboid, grouped.into_rows()?).await?, spills))
                        })
                    },
                ));
                let mut files = stream::iter(writes).buffer_unordered(self.context.runner.compute.threads);
                while let Some((cuboid, spills)) = files.try_next().await? {
                    steps.note(&self.describe(&cuboid.whole, input, spills));
                    built.push(cuboid);
                }
            }
            for (dimensions, stem) in plain.into_iter().zip(&mut stems) {
                let rows = self.context.runner.run(input.grouped(&dimensions)?, RunMode::Parallel).await?;
                let cuboid = write(self.context.store.warehouse.clone(), stem, dimensions, rows).await?;
                steps.note(&self.describe(&cuboid.whole, input, 0));
                built.push(cuboid);
            }
        }
        Ok(built)
    }

    fn describe(&self, cuboid: &BuiltCuboid, input: Input, spills: usize) -> String {
        let name = |cuboid: &BuiltCuboid| self.validity.cube.definition.cuboid_name(&cuboid.dimensions);
        let from =
            if let InputRows::Cuboid(parent) = input.origin { name(parent) } else { "the source".to_owned() };
        let spilled = if spills == 0 { String::new() } else { format!(", after {spills} spills to disk") };
        format!("{} from {from}: {} rows{spilled}", name(cuboid), cuboid.rows())
    }
}
