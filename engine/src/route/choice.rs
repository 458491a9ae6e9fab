//! Chooses the segments of one cube that answer a grouping, and leaves the other fact rows to the source.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;

use super::grouping::Grouping;
use super::hybrid::Remainder;
use super::joins::match_joins;
use super::pruning::slots_ruled_out;
use super::rewrite::{Question, Rewritten};
use super::search::{Search, Way};
use super::{Hit, Refusal, RouteReport};
use crate::catalog::{Cube, DataFile, ItemId};
use crate::context::Context;
use crate::cube::{BLIND, BuiltCuboid, Cell, JoinProof, Manifest, Slot, Standing, Verdict, dimension_column};
use crate::design::{Need, Usage};
use crate::error::for_client;

pub struct Choice {
    pub standing: Arc<Standing>,
    /// By their places in the standing.
    segments: BTreeSet<usize>,
    /// With the files of all those segments.
    pub cuboid: BuiltCuboid,
    is_ranking: bool,
    is_as_built: bool,
    pub rewritten: Rewritten,
    /// By position. A lookup without one is read as it is now.
    pub snapshots: BTreeMap<usize, DataFile>,
    pub remainder: Option<Remainder>,
    shortfall: Option<Shortfall>,
    /// The fact rows to be read, and then the cuboid's.
    pub cost: (u64, u64),
}

/// Why fact rows come from the source.
struct Shortfall {
    reason: String,
    is_staleness: bool,
}

struct Chooser<'a> {
    context: &'a Context,
    standing: &'a Arc<Standing>,
    question: &'a Question<'a>,
    is_as_built: bool,
    ruled_out: BTreeSet<Slot>,
    /// The segments that may have rows for the query, and can be used.
    candidates: Vec<(usize, &'a Manifest)>,
}

/// What a refusal leaves besides its reason.
#[derive(Default)]
pub struct Regrets {
    /// If it is only because of stale segments.
    pub warnings: Vec<String>,
    /// If it is only for want of a cuboid.
    pub cuboids: Vec<Need>,
}

pub fn choose(
    context: &Context,
    cube: &Arc<Cube>,
    grouping: &Grouping,
    regrets: &mut Regrets,
) -> Result<Choice, Refusal> {
    let message = |error| for_client(&error).message;
    if cube.is_disabled {
        return Err(format!("it is disabled; run ALTER CUBE {} ENABLE", cube.name.sql()));
    } else if cube.built.survey.is_none() {
        return Err(format!("it has not been built; run BUILD CUBE {}", cube.name.sql()));
    }
    let standing = Standing::of(context, cube).map_err(message)?;
    let (model, is_as_built) = (&*standing.model, context.takes_as_built(cube));
    if standing.is_blind && !is_as_built {
        return Err(BLIND.to_owned());
    }
    let matched = match_joins(model, &grouping.block)?;
    let question = Question::new(model, &matched, grouping).map_err(message)?;
    let ruled_out = if is_as_built { BTreeSet::new() } else { slots_ruled_out(context, &standing, &matched) };
    let candidates = standing.segments.iter().enumerate().filter(|(_, it)| !it.slots.is_subset(&ruled_out));
    let candidates = candidates.filter_map(|(place, judged)| match judged.verdict {
        Verdict::Stale(_) if is_as_built => Some((place, &**judged.manifest.as_ref()?)),
        _ => Some((place, &**judged.valid()?)),
    });
    let chooser = Chooser {
        context,
        standing: &standing,
        question: &question,
        is_as_built,
        candidates: candidates.collect(),
        ruled_out,
    };
    let mut choice =
        chooser.cheapest(grouping, regrets).map_err(|refusal| refusal + &zone_hint(context, &standing))?;
    let Some(shortfall) = &choice.shortfall else { return Ok(choice) };
    let spares_nothing = choice.segments.is_empty()
        && standing.cells.iter().all(|cell| !chooser.ruled_out.contains(&cell.slot));
    if is_as_built || spares_nothing || context.engine.warehouse.damage(standing.dictionary_files()).is_some()
    {
        regrets.warnings.extend(shortfall.warning(cube));
        return Err(shortfall.reason.clone());
    }
    let (is_held, unsurveyed) =
        (|cell: &Cell| cell.holder.is_some_and(|it| choice.segments.contains(&it)), &standing.unsurveyed);
    let facts = standing.fact_rows(
        context,
        unsurveyed,
        |cell| !is_held(cell) && !chooser.ruled_out.contains(&cell.slot),
        is_held,
    );
    choice.remainder =
        facts.map_err(message)?.map(|facts| Remainder::new(facts, &question, grouping)).transpose()?;
    Ok(choice)
}

fn zone_hint(context: &Context, standing: &Standing) -> String {
    let (own, has_zone) = (&standing.cube.definition.written_in.time_zone, |it: &DataType| {
        matches!(it, DataType::Timestamp(_, Some(_)))
    });
    match *own != context.sql_setting.time_zone
        && standing.model.schema.fields().iter().any(|it| has_zone(it.data_type()))
    {
        true => format!(
            " (it reads times in the zone {own}, and this session in {})",
            context.sql_setting.time_zone
        ),
        false => String::new(),
    }
}

impl Shortfall {
    fn warning(&self, cube: &Cube) -> Option<String> {
        self.is_staleness
            .then(|| format!("stale segments of cube {} slow this query down: {}", cube.name, self.reason))
    }
}

impl Chooser<'_> {
    /// Segments differ in what they store and in what they proved. Each kind gets a turn to lead, and the others
    /// take part if they can.
    fn cheapest(&self, grouping: &Grouping, regrets: &mut Regrets) -> Result<Choice, Refusal> {
        let (Standing { model, cube, .. }, question) = (&**self.standing, self.question);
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
        let ways = leaders.iter().flat_map(|(manifest, proofs)| {
            let search = Search { question, manifest, proofs };
            let ranked = grouping.greatest.filter(|_| self.candidates.len() == 1).into_iter();
            let ranked = Vec::from_iter(ranked.flat_map(|greatest| search.rankings(greatest)));
            let ranked = ranked
                .into_iter()
                .map(|way| self.take_part(way, proofs, true))
                .filter(|it| it.shortfall.is_none());
            ranked.chain(search.cheapest().map(|way| self.take_part(way, proofs, false)))
        });
        if let Some(choice) = ways.min_by_key(|choice| choice.cost) {
            return Ok(choice);
        }
        // No segment can. One without rows shows whether a new one could.
        let empty = |all: &[Vec<ItemId>]| {
            all.iter().map(|it| BuiltCuboid { dimensions: it.clone(), files: Vec::new() }).collect()
        };
        let (cuboids, table_indexes) = (empty(&model.cuboids), empty(&model.table_indexes));
        let manifest =
            Manifest { states: model.state_names(), cuboids, table_indexes, ..Manifest::default() };
        let search = Search { question, manifest: &manifest, proofs: &weakest };
        if let Some(way) = search.cheapest() {
            return Ok(self.take_part(way, &weakest, false));
        }
        let usage = search.least_cuboid(&cube.definition)?;
        let name = cube.definition.cuboid_name(&Vec::from_iter(usage.dimensions.iter().copied()));
        regrets.cuboids.push(Need::Cuboid { cube: cube.origin.id, usage });
        Err(format!("no cuboid has all of {name}"))
    }

    fn take_part(&self, (_, lead, rewritten): Way, proofs: &[JoinProof], is_ranking: bool) -> Choice {
        let (standing, warehouse, columns) =
            (self.standing, &self.context.engine.warehouse, rewritten.columns());
        let needed = Vec::from_iter(
            lead.dimensions.iter().copied().filter(|id| columns.contains(dimension_column(*id).as_str())),
        );
        let states = Vec::from_iter(
            standing.model.states.iter().map(|it| it.field.name()).filter(|it| columns.contains(it.as_str())),
        );
        let mut snapshots = BTreeMap::new();
        for position in rewritten.lookups.keys().copied() {
            let newest = self
                .candidates
                .iter()
                .rev()
                .flat_map(|(_, it)| &it.lookups)
                .find(|seen| seen.position == position);
            let present = || standing.snapshots(position).map(|(_, file)| file).next();
            let file = if self.is_as_built { newest.map(|seen| &seen.snapshot) } else { present() };
            snapshots.extend(
                file.filter(|file| warehouse.damage([*file]).is_none()).map(|file| (position, file.clone())),
            );
        }
        let (mut segments, mut files, mut damage) = (BTreeSet::new(), Vec::new(), None);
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
        let shortfall = (cost.0 > 0).then(|| self.shortfall(&segments, damage));
        Choice {
            standing: standing.clone(),
            segments,
            cuboid,
            is_ranking,
            is_as_built: self.is_as_built,
            rewritten,
            snapshots,
            remainder: None,
            shortfall,
            cost,
        }
    }

    /// The fact rows that these segments lack. A file that no build has seen counts as one, for every cube alike.
    fn rows_left(&self, segments: &BTreeSet<usize>) -> u64 {
        let Standing { cells, unsurveyed, segments: all, .. } = &**self.standing;
        if self.is_as_built {
            return (all.len() - segments.len()) as u64;
        }
        let is_left = |cell: &&Cell| {
            !cell.holder.is_some_and(|it| segments.contains(&it)) && !self.ruled_out.contains(&cell.slot)
        };
        cells.iter().filter(is_left).map(|cell| cell.rows).sum::<u64>() + unsurveyed.len() as u64
    }

    fn shortfall(&self, segments: &BTreeSet<usize>, damage: Option<String>) -> Shortfall {
        let Standing { cube, model, segments: all, .. } = &**self.standing;
        let unused = || {
            all.iter().enumerate().filter(|(place, it)| {
                !segments.contains(place) && (it.slots.is_empty() || !it.slots.is_subset(&self.ruled_out))
            })
        };
        let objection = || unused().find_map(|(_, it)| it.verdict.objection().map(str::to_owned));
        let stale = damage
            .or_else(objection)
            .or_else(|| self.context.engine.warehouse.damage(self.standing.dictionary_files()));
        let (is_staleness, build) = (stale.is_some(), format!("run BUILD CUBE {}", cube.name.sql()));
        let reason = match (stale, unused().map(|(_, judged)| &judged.verdict).max()) {
            (Some(stale), _) => format!("{stale}; {build}"),
            (_, Some(Verdict::Outdated)) => format!("segments were built before it was altered; wait for the backfill, or {build}"),
            (_, Some(_)) => "in some segments, facts found no match or several in a join that the query makes in another way".to_owned(),
            (_, None) if !self.standing.transient.is_empty() => format!("stream {} has events in windows that are not ready", model.fact),
            (_, None) => format!("table {} has rows that are not built; {build}", model.fact),
        };
        Shortfall { reason, is_staleness }
    }
}

impl Choice {
    /// The dimensions that a cuboid needs in order to answer the same way.
    fn usage(&self) -> Usage<ItemId> {
        let (all, columns) = (&self.cuboid.dimensions, self.rewritten.columns());
        let is_declared =
            |id: &ItemId| self.standing.cube.definition.dimensions.iter().any(|it| it.id == *id);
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
        let Standing { cube, segments, .. } = &*self.standing;
        let as_built =
            self.is_as_built.then(|| "as built: later changes to its tables are left out".to_owned());
        let used = self.segments.iter().map(|place| {
            let range = self.standing.range_of(&segments[*place].slots);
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
            report.cuboids.push(Need::Cuboid { cube: cube.origin.id, usage: self.usage() });
        }
        let stored = &self.cuboid.dimensions[..self.cuboid.dimensions.len() - usize::from(self.is_ranking)];
        report.cuboids.push(Need::Hit { cube: cube.origin.id, dimensions: stored.iter().copied().collect() });
        report.hits.push(Hit {
            cube: cube.name.clone(),
            cuboid: cube.definition.cuboid_name(&self.cuboid.dimensions) + kind,
            rows: self.cuboid.rows(),
            details: as_built.into_iter().chain(used).chain(lookups).collect(),
        });
        if let Some(shortfall) = &self.shortfall {
            report.misses.push(format!("cube {}, for some rows: {}", cube.name, shortfall.reason));
            report.warnings.extend(shortfall.warning(cube));
        }
    }
}
