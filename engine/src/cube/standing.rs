//! Which of a cube's segments are valid, and which fact rows they hold. It is checked anew for each statement.
//!
//! The unit is the cell: the rows that one fact file has in one slot. At most one valid segment holds each.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

use chrono::{NaiveDateTime, Utc};
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, ident, lit};
use datafusion::scalar::ScalarValue;

use super::partition::slot_value;
use super::{Manifest, Model, Options, Parts, Sighting, Slot, Survey, lookups};
use crate::catalog::{Cube, DataFile, Segment};
use crate::context::Context;
use crate::error::{Result, for_client, is_outage};
use crate::source::FileVersion;

pub const BLIND: &str = "it has no change_query, so its database may have changed since it was built";

#[derive(Clone)]
pub struct Standing {
    pub cube: Arc<Cube>,
    pub model: Arc<Model>,
    pub parts: Arc<Parts>,
    /// The listing of the fact table.
    pub files: Arc<[FileVersion]>,
    /// Of each join's lookup.
    pub versions: Vec<String>,
    pub segments: Vec<Judged>,
    pub cells: Vec<Cell>,
    /// The files that no build has seen.
    pub unsurveyed: Vec<usize>,
    /// Those of them that builds leave alone.
    pub transient: Vec<usize>,
    /// Whether a table could have changed without showing it.
    pub is_blind: bool,
    /// The least and the greatest value of the partition column in each slot of the cells.
    pub bounds: BTreeMap<Slot, Option<(ScalarValue, ScalarValue)>>,
    /// Whether a failure, which may pass, decided a verdict.
    pub is_provisional: bool,
}

#[derive(Clone)]
pub struct Cell {
    pub file: usize,
    pub slot: Slot,
    pub rows: u64,
    /// The valid segment.
    pub holder: Option<usize>,
}

#[derive(Clone)]
pub struct Judged {
    pub segment: Segment,
    pub manifest: Option<Arc<Manifest>>,
    pub slots: BTreeSet<Slot>,
    pub verdict: Verdict,
}

/// From best to worst.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Ready,
    /// Valid, but built for an earlier definition.
    Outdated,
    Stale(String),
    /// Stale, and not even right as built: its definition has come to mean something else.
    Obsolete(String),
    Damaged(String),
}

impl Verdict {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Ready => "ready",
            Self::Outdated => "outdated",
            Self::Stale(_) | Self::Obsolete(_) => "stale",
            Self::Damaged(_) => "damaged",
        }
    }

    /// Why the segment is not valid.
    pub fn objection(&self) -> Option<&str> {
        if let Self::Stale(reason) | Self::Obsolete(reason) | Self::Damaged(reason) = self {
            Some(reason)
        } else {
            None
        }
    }
}

impl Judged {
    pub fn valid(&self) -> Option<&Arc<Manifest>> {
        self.manifest.as_ref().filter(|_| self.verdict.objection().is_none())
    }
}

/// What was read, or its damage. A job must not drop the segments that it only cannot reach.
fn unless_outage<T>(context: &Context, read: Result<T>) -> Result<Result<T, String>> {
    match read {
        Err(error) if context.job.is_some() && is_outage(&error) => Err(error),
        read => Ok(read.map_err(|error| for_client(&error).message)),
    }
}

impl Standing {
    pub fn of(context: &Context, cube: &Arc<Cube>) -> Result<Arc<Self>> {
        let (cache, model) = (&context.engine.cubes, context.engine.cubes.model(context, cube)?);
        let Sighting { files, transient, versions, is_blind } = Sighting::of(context, cube)?;
        let known = cache.standings.get(&cube.origin.id).map(|known| known.clone());
        if let Some(known) = known.filter(|known| {
            Arc::ptr_eq(&known.cube, cube)
                && Arc::ptr_eq(&known.model, &model)
                && known.files == files
                && known.versions == versions
                && known.transient == transient
                && !known.is_provisional
        }) {
            return Ok(known);
        }
        let (segments, cells, unsurveyed, bounds, is_provisional) = Default::default();
        let mut standing = Self {
            cube: cube.clone(),
            parts: Arc::new(Parts::of(&model, &context.source(&model.fact)?.table)?),
            model,
            files,
            versions,
            segments,
            cells,
            unsurveyed,
            transient,
            is_blind,
            bounds,
            is_provisional,
        };
        standing.judge_all(context)?;
        let standing = Arc::new(standing);
        cache.standings.insert(cube.origin.id, standing.clone());
        Ok(standing)
    }

    /// Also looks for all of each segment's files. A query looks only for those that it reads.
    pub fn of_all_files(context: &Context, cube: &Arc<Cube>) -> Result<Self> {
        let (mut standing, warehouse) = (Self::clone(&*Self::of(context, cube)?), &context.engine.warehouse);
        warehouse.marks.refresh()?;
        let of_all = warehouse.damage_now(standing.dictionary_files())?;
        // Segments of one step share a folder, which a server then lists once.
        let manifests = standing.segments.iter().filter_map(|judged| judged.manifest.as_ref());
        let is_whole = warehouse.damage_now(manifests.flat_map(|manifest| manifest.files()))?.is_none();
        for (place, judged) in standing.segments.iter_mut().enumerate() {
            let suspects = judged.manifest.iter().filter(|_| !is_whole).flat_map(|manifest| manifest.files());
            if let Some(damage) = of_all.clone().or(warehouse.damage_now(suspects)?) {
                judged.verdict = Verdict::Damaged(damage);
                standing.cells.iter_mut().for_each(|cell| _ = cell.holder.take_if(|holder| *holder == place));
            }
        }
        Ok(standing)
    }

    pub fn to_survey(&self) -> impl Iterator<Item = usize> {
        self.unsurveyed.iter().copied().filter(|file| self.transient.binary_search(file).is_err())
    }

    pub fn dictionary_files(&self) -> impl Iterator<Item = &DataFile> {
        self.cube.built.dictionaries.values().flatten()
    }

    fn judge_all(&mut self, context: &Context) -> Result<()> {
        let (cube, files, cache) = (self.cube.clone(), self.files.clone(), &context.engine.cubes);
        let survey =
            cube.built.survey.as_ref().map(|path| cache.survey(context, cube.origin.id, path)).transpose();
        let survey = unless_outage(context, survey)?;
        self.is_provisional = survey.is_err();
        let fitting =
            survey.as_ref().ok().and_then(Option::as_deref).filter(|it| self.parts.fit_survey(&it.basis));
        self.find_cells(fitting.unwrap_or(&Survey::default()))?;
        let places = HashMap::<_, _>::from_iter(
            self.cells.iter().enumerate().map(|(place, cell)| ((&files[cell.file], cell.slot), place)),
        );
        for segment in &cube.built.segments {
            let manifest = unless_outage(context, cache.manifest(context, segment))?;
            let verdict = match (&survey, &manifest) {
                (Err(damage), _) | (_, Err(damage)) => Verdict::Damaged(damage.clone()),
                (_, Ok(manifest)) if let Some(reason) = self.parts.objection(manifest) => {
                    Verdict::Obsolete(reason)
                }
                _ if self.is_blind => Verdict::Stale(BLIND.to_owned()),
                (_, Ok(manifest)) => self.judge(context, manifest, &places),
            };
            self.is_provisional |= manifest.is_err();
            let (manifest, segment) = (manifest.ok(), segment.clone());
            let slots = manifest.as_deref().map(Manifest::slots).unwrap_or_default();
            self.segments.push(Judged { segment, manifest, slots, verdict });
        }
        Ok(())
    }

    fn find_cells(&mut self, survey: &Survey) -> Result<()> {
        let surveyed = HashMap::<_, _>::from_iter(survey.files.iter().map(|(file, tallies)| (file, tallies)));
        for (file, version) in self.files.iter().enumerate() {
            self.unsurveyed.extend((!surveyed.contains_key(version)).then_some(file));
            for tally in surveyed.get(version).copied().into_iter().flatten() {
                self.cells.push(Cell { file, slot: tally.slot, rows: tally.rows, holder: None });
                let bounds = self.bounds.entry(tally.slot).or_default();
                if let Some(((least, greatest), partition)) =
                    tally.bounds.as_ref().zip(self.model.partition.as_ref())
                {
                    let typed = |text: &str| ScalarValue::from(text).cast_to(&partition.data_type);
                    let (least, greatest) = (typed(least)?, typed(greatest)?);
                    *bounds = Some(match bounds.take() {
                        Some((low, high)) => (
                            if low < least { low } else { least },
                            if high > greatest { high } else { greatest },
                        ),
                        None => (least, greatest),
                    });
                }
            }
        }
        Ok(())
    }

    /// If the segment is valid, it becomes the holder of its cells.
    fn judge(
        &mut self,
        context: &Context,
        manifest: &Manifest,
        places: &HashMap<(&FileVersion, Slot), usize>,
    ) -> Verdict {
        let cells = manifest
            .covers
            .iter()
            .flat_map(|(file, slots)| slots.iter().map(move |slot| places.get(&(file, *slot))));
        let Some(cells) = cells.collect::<Option<Vec<_>>>() else {
            return Verdict::Stale(format!("table {} has changed since the cube was built", self.model.fact));
        };
        let is_foreign = manifest.proofs.len() != self.versions.len()
            || manifest.lookups.iter().any(|seen| !(1..=self.versions.len()).contains(&seen.position));
        if is_foreign || cells.iter().any(|cell| self.cells[**cell].holder.is_some()) {
            return Verdict::Damaged("a manifest does not belong where it is".to_owned());
        }
        for seen in manifest.lookups.iter().filter(|seen| seen.version != self.versions[seen.position - 1]) {
            let objection = lookups::objection(context, &self.model, seen, &self.versions[seen.position - 1]);
            self.is_provisional |= objection.is_err();
            if let Some(reason) = objection.unwrap_or_else(|error| Some(for_client(&error).message)) {
                return Verdict::Stale(reason);
            }
        }
        cells.into_iter().for_each(|cell| self.cells[*cell].holder = Some(self.segments.len()));
        if manifest.revision == self.cube.definition.revision { Verdict::Ready } else { Verdict::Outdated }
    }

    /// The copies of the lookup at a position as it is now, each with the segment that has it.
    pub fn snapshots(&self, position: usize) -> impl Iterator<Item = (&Segment, &DataFile)> {
        self.segments.iter().flat_map(move |judged| {
            let seen = judged.manifest.iter().flat_map(|manifest| &manifest.lookups);
            seen.filter(move |seen| seen.position == position && seen.version == self.versions[position - 1])
                .map(|seen| (&judged.segment, &seen.snapshot))
        })
    }

    /// None if no slot has a time.
    pub fn range_of(&self, slots: &BTreeSet<Slot>) -> Option<Range<NaiveDateTime>> {
        let (first, last) = (*slots.iter().flatten().next()?, (*slots.last()?)?);
        Some(first..self.model.partition.as_ref()?.unit.add(1, last).ok()?)
    }

    /// Slots that start before this have expired.
    pub fn horizon(&self) -> Result<Option<NaiveDateTime>> {
        let Some((Some(newest), partition)) = self.bounds.keys().last().zip(self.model.partition.as_ref())
        else {
            return Ok(None);
        };
        // One row that is dated far ahead must not expire all the others.
        Ok(Options::of(&self.cube)?.horizon(partition.unit.start_of(Utc::now().naive_utc())?.min(*newest)))
    }

    /// The cube's status, and what it lacks.
    pub fn summary(&self) -> Result<(&'static str, Option<String>)> {
        let (worst, horizon) = (self.segments.iter().map(|judged| &judged.verdict).max(), self.horizon()?);
        let is_owed = |cell: &Cell| cell.holder.is_none() && (cell.slot.is_none() || cell.slot >= horizon);
        let is_whole = self.cube.built.survey.is_some()
            && self.to_survey().next().is_none()
            && !self.cells.iter().any(is_owed);
        Ok(match worst {
            Some(worst) if worst.objection().is_some() => {
                (worst.name(), worst.objection().map(str::to_owned))
            }
            None if !is_whole => ("unbuilt", Some("it has not been built".to_owned())),
            _ if !is_whole => {
                ("partial", Some(format!("table {} has rows that are not built", self.model.fact)))
            }
            Some(Verdict::Outdated) => {
                ("outdated", Some("segments were built before it was altered".to_owned()))
            }
            _ => ("ready", None),
        })
    }

    /// The fact rows of the `whole` files and of the `wanted` cells. They may come with others, but with none of a
    /// cell that is `barred`.
    pub fn fact_rows(
        &self,
        context: &Context,
        whole: &[usize],
        wanted: impl Fn(&Cell) -> bool,
        barred: impl Fn(&Cell) -> bool,
    ) -> Result<Option<LogicalPlanBuilder>> {
        // Files from which the same slots are picked are read together.
        let mut by_slots = BTreeMap::<Option<Vec<Slot>>, Vec<usize>>::new();
        whole.iter().for_each(|file| by_slots.entry(None).or_default().push(*file));
        for cells in
            self.cells.chunk_by(|one, other| one.file == other.file).filter(|cells| cells.iter().any(&wanted))
        {
            let slots = cells.iter().filter(|cell| wanted(cell)).map(|cell| cell.slot);
            by_slots
                .entry(cells.iter().any(&barred).then(|| slots.collect()))
                .or_default()
                .push(cells[0].file);
        }
        let (source, mut all) = (context.source(&self.model.fact)?, None::<LogicalPlanBuilder>);
        for (slots, files) in by_slots {
            let mut rows = source.only(files)?.plan()?;
            if let Some(condition) = slots.and_then(|slots| self.is_in(&slots)) {
                rows = rows.filter(condition)?;
            }
            all = Some(match all {
                Some(all) => all.union(rows.build()?)?,
                None => rows,
            });
        }
        Ok(all)
    }

    fn is_in(&self, slots: &[Slot]) -> Option<Expr> {
        let partition = self.model.partition.as_ref()?;
        let column = ident(&partition.column.name);
        let bounds = || slots.iter().filter_map(|slot| self.bounds.get(slot)?.as_ref());
        let least =
            bounds().map(|(least, _)| least).reduce(|one, other| if one < other { one } else { other });
        let greatest =
            bounds().map(|(_, greatest)| greatest).reduce(|one, other| if one > other { one } else { other });
        let dated = least.zip(greatest).map(|(least, greatest)| {
            let starts = slots.iter().filter(|slot| slot.is_some()).map(|slot| lit(slot_value(*slot)));
            // The bounds add nothing, but they let a scan skip row groups.
            let is_near = column.clone().between(lit(least.clone()), lit(greatest.clone()));
            is_near.and(partition.slot_of(column.clone()).in_list(starts.collect(), false))
        });
        dated.into_iter().chain(slots.contains(&None).then(|| column.is_null())).reduce(Expr::or)
    }
}
