//! A validity says which of a cube's segments are valid, and which fact rows they hold. It is checked anew for each
//! statement.
//!
//! The unit is the cell: the rows that one fact file has in one slot. At most one valid segment holds each.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

use chrono::{DateTime, NaiveDateTime, Utc};
use cubegate_base::error::Result;
use cubegate_connectors::files::FileVersion;
use cubegate_planner::view::StatementView;
use cubegate_storage::catalog::{Cube, Segment};
use cubegate_storage::warehouse::DataFile;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, ident, lit};
use datafusion::scalar::ScalarValue;

use crate::model::{Model, Options, Slot, slot_value};
use crate::reason::{CubeStatus, Verdict};
use crate::segment::{Manifest, ModelParts, Survey};

#[derive(Clone)]
pub struct Validity {
    pub cube: Arc<Cube>,
    pub model: Arc<Model>,
    pub parts: Arc<ModelParts>,
    /// The listing of the fact table.
    pub files: Arc<[FileVersion]>,
    /// The version of each join's lookup.
    pub versions: Vec<String>,
    pub segments: Vec<CheckedSegment>,
    pub cells: Vec<Cell>,
    /// The files that no build has seen.
    pub unsurveyed: Vec<usize>,
    /// The unsurveyed files that builds leave alone, such as a stream's fragments and tail.
    pub transient: Vec<usize>,
    /// Whether a table could have changed without showing it.
    pub lacks_versions: bool,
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
    /// The place of the valid segment that holds the cell, if one does.
    pub holder: Option<usize>,
}

#[derive(Clone)]
pub struct CheckedSegment {
    pub segment: Segment,
    pub manifest: Option<Arc<Manifest>>,
    pub slots: BTreeSet<Slot>,
    pub verdict: Verdict,
}

impl CheckedSegment {
    pub fn valid(&self) -> Option<&Arc<Manifest>> {
        self.manifest.as_ref().filter(|_| self.verdict.invalidation().is_none())
    }
}

impl Validity {
    pub fn to_survey(&self) -> impl Iterator<Item = usize> {
        self.unsurveyed.iter().copied().filter(|file| self.transient.binary_search(file).is_err())
    }

    pub fn dictionary_files(&self) -> impl Iterator<Item = &DataFile> {
        self.cube.built.dictionaries.values().flatten()
    }

    pub(crate) fn find_cells(&mut self, survey: &Survey) -> Result<()> {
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

    /// Returns the snapshots of the present version of the lookup at a position, each with the segment that has it.
    pub fn snapshots(&self, position: usize) -> impl Iterator<Item = (&Segment, &DataFile)> {
        self.segments.iter().flat_map(move |checked| {
            let seen = checked.manifest.iter().flat_map(|manifest| &manifest.lookups);
            seen.filter(move |seen| seen.position == position && seen.version == self.versions[position - 1])
                .map(|seen| (&checked.segment, &seen.snapshot))
        })
    }

    /// Returns the range of time that the slots span, or `None` if no slot has a time.
    pub fn range_of(&self, slots: &BTreeSet<Slot>) -> Option<Range<NaiveDateTime>> {
        let (first, last) = (*slots.iter().flatten().next()?, (*slots.last()?)?);
        Some(first..self.model.partition.as_ref()?.unit.add(1, last).ok()?)
    }

    /// Returns the retention's horizon: slots that start before it have expired.
    pub fn horizon(&self, now: DateTime<Utc>) -> Result<Option<NaiveDateTime>> {
        let Some((Some(newest), partition)) = self.bounds.keys().last().zip(self.model.partition.as_ref())
        else {
            return Ok(None);
        };
        // One row that is dated far ahead must not expire all the others.
        Ok(Options::of(&self.cube)?.horizon(partition.unit.start_of(now.naive_utc())?.min(*newest)))
    }

    pub fn status(&self, now: DateTime<Utc>) -> Result<CubeStatus> {
        let worst = self.segments.iter().map(|checked| &checked.verdict).max();
        let horizon = self.horizon(now)?;
        let is_owed = |cell: &Cell| cell.holder.is_none() && (cell.slot.is_none() || cell.slot >= horizon);
        let is_whole = self.cube.built.survey.is_some()
            && self.to_survey().next().is_none()
            && !self.cells.iter().any(is_owed);
        Ok(match worst {
            Some(worst) if worst.invalidation().is_some() => CubeStatus::Worst(worst.clone()),
            None if !is_whole => CubeStatus::Unbuilt,
            _ if !is_whole => CubeStatus::Partial(self.model.fact.clone()),
            _ => CubeStatus::Worst(worst.cloned().unwrap_or(Verdict::Ready)),
        })
    }

    /// Plans a scan of the fact rows of the `whole` files and of the `wanted` cells. The scan may give other rows too,
    /// but none of a cell that is `barred`.
    pub fn fact_rows(
        &self,
        view: &StatementView,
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
        let source = view.source(&self.model.fact)?;
        let mut all = None::<LogicalPlanBuilder>;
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
