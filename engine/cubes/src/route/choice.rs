//! Chooses the segments of one cube that answer a grouping, and leaves the other fact rows to the source.
//!
//! ```sql
//! -- The segments of January and February are valid, and that of March is stale.
//! SELECT SUM(price) FROM sales
//! -- becomes
//! SELECT finish_sum(merge_sums(state)) FROM (
//!   SELECT price_sum AS state FROM cuboid_of_january_and_february
//!   UNION ALL
//!   SELECT wide_sum(price) FROM sales_of_march
//! )
//! ```

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use cubegate_base::error::for_client;
use cubegate_storage::catalog::{Cube, ItemId};
use cubegate_storage::warehouse::DataFile;
use datafusion::arrow::datatypes::DataType;

use super::grouping::Grouping;
use super::hybrid::Remainder;
use super::joins::match_joins;
use super::pruning::slots_ruled_out;
use super::report::{Hit, RouteReport};
use super::rewrite::{MatchedQuery, Rewritten};
use super::search::{Candidate, Search};
use crate::context::CubeContext;
use crate::model::{JoinProof, Slot, dimension_column};
use crate::reason::{Gap, Invalidation, Miss, Refusal, Slowdown, Verdict};
use crate::segment::{BuiltCuboid, Manifest};
use crate::validity::{Cell, Validity};
use crate::workload::{DimensionUsage, Need};

pub struct Choice {
    pub validity: Arc<Validity>,
    /// The chosen segments, by their places in the validity.
    segments: BTreeSet<usize>,
    /// The cuboid to scan, with the files of all chosen segments.
    pub cuboid: BuiltCuboid,
    is_ranking: bool,
    is_as_built: bool,
    pub rewritten: Rewritten,
    /// The snapshot of each lookup, by the lookup's position in the model. A lookup without one is read as it is now.
    pub snapshots: BTreeMap<usize, DataFile>,
    pub remainder: Option<Remainder>,
    /// Why fact rows come from the source.
    gap: Option<Gap>,
    /// The number of fact rows to read, and then the number of rows in the cuboid and its lookups.
    pub cost: (u64, u64),
}

struct SegmentChooser<'a> {
    context: &'a CubeContext,
    validity: &'a Arc<Validity>,
    query: &'a MatchedQuery<'a>,
    is_as_built: bool,
    ruled_out: BTreeSet<Slot>,
    /// The segments that may have rows for the query, and can be used.
    candidates: Vec<(usize, &'a Manifest)>,
}

/// What refused cubes have to report besides their reasons, if they nearly answered.
#[derive(Default)]
pub struct NearMisses {
    /// A warning for each cube that was refused only because of stale segments.
    pub warnings: Vec<Slowdown>,
    /// The cuboid that each cube would need, if it was refused only for want of one.
    pub cuboids: Vec<Need>,
}

pub fn choose(
    context: &CubeContext,
    cube: &Arc<Cube>,
    grouping: &Grouping,
    near_misses: &mut NearMisses,
) -> Result<Choice, Refusal> {
    let message = |error| Refusal::Failure(for_client(&error).message);
    if cube.is_disabled {
        return Err(Refusal::Disabled(cube.name.clone()));
    } else if cube.built.survey.is_none() {
        return Err(Refusal::NotBuilt(cube.name.clone()));
    }
    let validity = Validity::of(context, cube).map_err(message)?;
    let model = &*validity.model;
    let is_as_built = context.takes_as_built(cube);
    if validity.lacks_versions && !is_as_built {
        return Err(Refusal::Invalid(Invalidation::NoChangeQuery));
    }
    let matched = match_joins(model, &grouping.block)?;
    let query = MatchedQuery::new(model, &matched, grouping).map_err(message)?;
    let ruled_out = if is_as_built { BTreeSet::new() } else { slots_ruled_out(context, &validity, &matched) };
    let candidates = validity.segments.iter().enumerate().filter(|(_, it)| !it.slots.is_subset(&ruled_out));
    let candidates = candidates.filter_map(|(place, checked)| match checked.verdict {
        Verdict::Stale(_) if is_as_built => Some((place, &**checked.manifest.as_ref()?)),
        _ => Some((place, &**checked.valid()?)),
    });
    let chooser = SegmentChooser {
        context,
        validity: &validity,
        query: &query,
        is_as_built,
        candidates: candidates.collect(),
        ruled_out,
    };
    let mut choice =
        chooser.cheapest(grouping, near_misses).map_err(|refusal| with_zones(refusal, context, &validity))?;
    let Some(gap) = &choice.gap else { return Ok(choice) };
    let spares_nothing = choice.segments.is_empty()
        && validity.cells.iter().all(|cell| !chooser.ruled_out.contains(&cell.slot));
    if is_as_built || spares_nothing || context.store.warehouse.damage(validity.dictionary_files()).is_some()
    {
        near_misses.warnings.extend(gap.slowdown(&cube.name));
        return Err(Refusal::Gap { cube: cube.name.clone(), gap: gap.clone() });
    }
    let is_held = |cell: &Cell| cell.holder.is_some_and(|it| choice.segments.contains(&it));
    let unsurveyed = &validity.unsurveyed;
    let facts = validity.fact_rows(
        &context.view,
        unsurveyed,
        |cell| !is_held(cell) && !chooser.ruled_out.contains(&cell.slot),
        is_held,
    );
    choice.remainder =
        facts.map_err(message)?.map(|facts| Remainder::new(facts, &query, grouping)).transpose()?;
    Ok(choice)
}

fn with_zones(refusal: Refusal, context: &CubeContext, validity: &Validity) -> Refusal {
    let own = &validity.cube.definition.written_in.time_zone;
    let has_zone = |it: &DataType| matches!(it, DataType::Timestamp(_, Some(_)));
    match *own != context.view.sql_setting.time_zone
        && validity.model.schema.fields().iter().any(|it| has_zone(it.data_type()))
    {
        true => Refusal::InOtherZone {
            refusal: refusal.into(),
            of_cube: own.clone(),
            of_session: context.view.sql_setting.time_zone.clone(),
        },
        false => refusal,
    }
}

impl SegmentChooser<'_> {
    /// Makes the cheapest choice. Segments differ in what they store and in what they proved, so the search is run on
    /// one segment of each kind, and the others take part if they can.
    fn cheapest(&self, grouping: &Grouping, near_misses: &mut NearMisses) -> Result<Choice, Refusal> {
        let Validity { model, cube, .. } = &**self.validity;
        let query = self.query;
        let weakest =
            JoinProof::common(model.joins.len(), self.candidates.iter().map(|(_, it)| &it.proofs[..]));
        let mut leaders = Vec::<(&Manifest, &[JoinProof])>::new();
        for (manifest, proofs) in
            self.candidates.iter().flat_map(|(_, it)| [(*it, &weakest[..]), (*it, &it.proofs[..])])
        {
            match leaders
                .iter_mut()
                .find(|(known, same)| known.revision == manifest.revision && *same == proofs)
            {
                Some((known, _)) if known.fact_rows < manifest.fact_rows => *known = manifest,
                Some(_) => {}
                None => leaders.push((manifest, proofs)),
            }
        }
        let choices = leaders.iter().flat_map(|(manifest, proofs)| {
            let search = Search { query, manifest, proofs };
            let ranked = grouping.greatest.filter(|_| self.candidates.len() == 1).into_iter();
            let ranked = Vec::from_iter(ranked.flat_map(|greatest| search.rankings(greatest)));
            let ranked = ranked
                .into_iter()
                .map(|candidate| self.choice_for(candidate, proofs, true))
                .filter(|it| it.gap.is_none());
            ranked.chain(search.cheapest().map(|candidate| self.choice_for(candidate, proofs, false)))
        });
        if let Some(choice) = choices.min_by_key(|choice| choice.cost) {
            return Ok(choice);
        }
        // No segment can answer. A manifest without rows shows whether a new segment could.
        let empty = |all: &[Vec<ItemId>]| {
            all.iter().map(|it| BuiltCuboid { dimensions: it.clone(), files: Vec::new() }).collect()
        };
        let (cuboids, table_indexes) = (empty(&model.cuboids), empty(&model.table_indexes));
        let manifest =
            Manifest { states: model.state_names(), cuboids, table_indexes, ..Manifest::default() };
        let search = Search { query, manifest: &manifest, proofs: &weakest };
        if let Some(candidate) = search.cheapest() {
            return Ok(self.choice_for(candidate, &weakest, false));
        }
        let usage = search.least_cuboid(&cube.definition)?;
        let name = cube.definition.cuboid_name(&Vec::from_iter(usage.dimensions.iter().copied()));
        near_misses.cuboids.push(Need::Cuboid { cube: cube.id(), usage });
        Err(Refusal::CuboidMissing(name))
    }

    fn choice_for(
        &self,
        Candidate { cuboid: lead, rewritten, .. }: Candidate,
        proofs: &[JoinProof],
        is_ranking: bool,
    ) -> Choice {
        let validity = self.validity;
        let warehouse = &self.context.store.warehouse;
        let columns = rewritten.columns();
        let needed = Vec::from_iter(
            lead.dimensions.iter().copied().filter(|id| columns.contains(dimension_column(*id).as_str())),
        );
        let states = Vec::from_iter(
            validity.model.states.iter().map(|it| it.field.name()).filter(|it| columns.contains(it.as_str())),
        );
        let mut snapshots = BTreeMap::new();
        for position in rewritten.lookups.keys().copied() {
            let newest = self
                .candidates
                .iter()
                .rev()
                .flat_map(|(_, it)| &it.lookups)
                .find(|seen| seen.position == position);
            let present = || validity.snapshots(position).map(|(_, file)| file).next();
            let file = if self.is_as_built { newest.map(|seen| &seen.snapshot) } else { present() };
            snapshots.extend(
                file.filter(|file| warehouse.damage([*file]).is_none()).map(|file| (position, file.clone())),
            );
        }
        let mut segments = BTreeSet::new();
        let mut files = Vec::new();
        let mut damage = None;
        for (place, manifest) in &self.candidates {
            // As built, a segment's rows go with the very lookup that it saw.
            let has_other_lookup = manifest.lookups.iter().any(|seen| {
                self.is_as_built
                    && rewritten.lookups.contains_key(&seen.position)
                    && snapshots.get(&seen.position) != Some(&seen.snapshot)
            });
            let is_able = manifest.proofs.iter().zip(proofs).all(|(own, needed)| own.implies(*needed))
                && states.iter().all(|state| manifest.has_state(state))
                && !has_other_lookup;
            let own = match rewritten.is_detail {
                _ if is_ranking => Some(lead),
                true => manifest.table_index(&lead.dimensions),
                false => manifest.parent_of(&needed),
            };
            if let Some(cuboid) = own.filter(|_| is_able) {
                match warehouse.damage(&cuboid.files) {
                    None => {
                        segments.insert(*place);
                        files.extend(cuboid.files.iter().cloned());
                    }
                    found => damage = found,
                }
            }
        }
        let cuboid = BuiltCuboid { dimensions: lead.dimensions.clone(), files };
        let lookup_rows =
            |position: &usize| self.candidates.first().map_or(0, |(_, it)| it.lookup_rows(*position));
        let cost = (
            self.rows_left(&segments),
            cuboid.rows() + rewritten.lookups.keys().map(lookup_rows).sum::<u64>(),
        );
        let gap = (cost.0 > 0).then(|| self.gap(&segments, damage));
        Choice {
            validity: validity.clone(),
            segments,
            cuboid,
            is_ranking,
            is_as_built: self.is_as_built,
            rewritten,
            snapshots,
            remainder: None,
            gap,
            cost,
        }
    }

    /// Counts the fact rows that these segments lack. A file that no build has seen counts as one, for every cube
    /// alike.
    fn rows_left(&self, segments: &BTreeSet<usize>) -> u64 {
        let Validity { cells, unsurveyed, segments: all, .. } = &**self.validity;
        if self.is_as_built {
            return (all.len() - segments.len()) as u64;
        }
        let is_left = |cell: &&Cell| {
            !cell.holder.is_some_and(|it| segments.contains(&it)) && !self.ruled_out.contains(&cell.slot)
        };
        cells.iter().filter(is_left).map(|cell| cell.rows).sum::<u64>() + unsurveyed.len() as u64
    }

    fn gap(&self, segments: &BTreeSet<usize>, damage: Option<String>) -> Gap {
        let Validity { model, segments: all, .. } = &**self.validity;
        let unused = || {
            all.iter().enumerate().filter(|(place, it)| {
                !segments.contains(place) && (it.slots.is_empty() || !it.slots.is_subset(&self.ruled_out))
            })
        };
        let invalidation = || unused().find_map(|(_, it)| it.verdict.invalidation().cloned());
        let of_dictionaries = || self.context.store.warehouse.damage(self.validity.dictionary_files());
        let stale = damage
            .map(Invalidation::Failure)
            .or_else(invalidation)
            .or_else(|| of_dictionaries().map(Invalidation::Failure));
        match (stale, unused().map(|(_, checked)| &checked.verdict).max()) {
            (Some(stale), _) => Gap::Invalid(stale),
            (_, Some(Verdict::Outdated)) => Gap::Outdated,
            (_, Some(_)) => Gap::JoinsUnproved,
            (_, None) if !self.validity.transient.is_empty() => Gap::OpenWindows(model.fact.clone()),
            (_, None) => Gap::UnbuiltRows(model.fact.clone()),
        }
    }
}

impl Choice {
    /// Returns the dimensions that a cuboid needs in order to answer the query as this choice does.
    fn usage(&self) -> DimensionUsage<ItemId> {
        let all = &self.cuboid.dimensions;
        let columns = self.rewritten.columns();
        let is_declared =
            |id: &ItemId| self.validity.cube.definition.dimensions.iter().any(|it| it.id == *id);
        let read =
            Vec::from_iter(all.iter().copied().filter(|id| columns.contains(dimension_column(*id).as_str())));
        // An extended column comes with its dimension, and a list of the greatest sums with its cuboid.
        let needed = match self.is_ranking {
            true => &all[..all.len() - 1],
            false if read.iter().all(is_declared) => &read,
            false => all,
        };
        self.rewritten.usage(needed.iter().copied().filter(is_declared))
    }

    pub fn report_to(&self, report: &mut RouteReport) {
        let Validity { cube, segments, .. } = &*self.validity;
        let as_built =
            self.is_as_built.then(|| "as built: later changes to its tables are left out".to_owned());
        let used = self.segments.iter().map(|place| {
            let range = self.validity.range_of(&segments[*place].slots);
            let range = range.map(|range| format!(", {} to {}", range.start, range.end)).unwrap_or_default();
            format!("segment {}{range}", segments[*place].segment.id)
        });
        let lookups = self.rewritten.lookups.keys().map(|position| {
            let kind = if self.snapshots.contains_key(position) { "snapshot of" } else { "joined to" };
            format!("{kind} {}", cube.definition.tables[*position])
        });
        let kind = match self.rewritten.is_detail {
            _ if self.is_ranking => ", greatest sums",
            true => ", table index",
            false => "",
        };
        report.is_as_built |= self.is_as_built;
        if !self.rewritten.is_detail {
            report.cuboids.push(Need::Cuboid { cube: cube.id(), usage: self.usage() });
        }
        let stored = &self.cuboid.dimensions[..self.cuboid.dimensions.len() - usize::from(self.is_ranking)];
        report.cuboids.push(Need::Hit { cube: cube.id(), dimensions: stored.iter().copied().collect() });
        report.hits.push(Hit {
            cube: cube.name.clone(),
            cuboid: cube.definition.cuboid_name(&self.cuboid.dimensions) + kind,
            rows: self.cuboid.rows(),
            details: as_built.into_iter().chain(used).chain(lookups).collect(),
        });
        if let Some(gap) = &self.gap {
            report.misses.push(Miss::Partly { cube: cube.name.clone(), gap: gap.clone() });
            report.warnings.extend(gap.slowdown(&cube.name));
        }
    }
}
