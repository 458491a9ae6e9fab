//! Plans what a job has to do, given the cube's validity. A job that starts again plans anew, and so skips what it has
//! done.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, NaiveDateTime, Utc};
use cubegate_base::error::{Result, bail};
use cubegate_storage::catalog::{Job, JobKind, Task};
use cubegate_storage::ids::SegmentId;

use super::layer::ranked_cuboids;
use crate::model::{Options, Slot};
use crate::reason::Verdict;
use crate::segment::Manifest;
use crate::validity::{Cell, CheckedSegment, Validity};

/// Segments are limited because each has a file for each cuboid, which a query looks for.
const MOST_SEGMENTS: usize = 10_000;
/// Segments over one range, from files that came one by one, are merged when there are this many.
const LATE_SEGMENTS: usize = 8;

/// One scan of the source.
#[derive(Default)]
pub struct Pass {
    /// The cells to build, by their places in the validity.
    pub cells: Vec<usize>,
    pub rows: u64,
    pub replaces: Vec<SegmentId>,
    /// The last slot that the same pass must take, so that no file is read twice and no segment is replaced by half.
    reach: Slot,
}

fn is_within(task: &Task, slot: Slot) -> bool {
    task.range.as_ref().is_none_or(|range| slot.is_some_and(|start| range.contains(&start)))
}

/// Whether a segment's own cuboids can be made into those that the cube now has.
fn supplies_cuboids(validity: &Validity, manifest: &Manifest) -> bool {
    let model = &validity.model;
    model.states.iter().all(|stored| manifest.has_state(stored.field.name()))
        && model.cuboids.iter().all(|cuboid| manifest.parent_of(cuboid).is_some())
        && model.table_indexes.iter().all(|columns| manifest.table_index(columns).is_some())
}

fn needs_source(validity: &Validity, checked: &CheckedSegment) -> bool {
    let Some(manifest) = checked.valid().filter(|_| checked.verdict == Verdict::Outdated) else {
        return false;
    };
    let ranked = ranked_cuboids(&validity.model, &validity.cube.definition);
    !supplies_cuboids(validity, manifest)
        || ranked.iter().any(|(_, cuboid)| manifest.parent_of(cuboid).is_none())
}

/// Returns the slots in which the task builds all that is unbuilt.
fn scope(validity: &Validity, task: &Task, now: DateTime<Utc>) -> Result<BTreeSet<Slot>> {
    if matches!(task.kind, JobKind::Backfill | JobKind::Merge) {
        return Ok(BTreeSet::new());
    }
    let horizon = validity.horizon(now)?.filter(|_| task.range.is_none());
    let known = validity.bounds.keys().chain(validity.segments.iter().flat_map(|checked| &checked.slots));
    let mut scope = BTreeSet::from_iter(known.copied().filter(|slot| is_within(task, *slot)));
    // A stale segment could become valid again, so it must not stay beside one that has some of its rows.
    let invalid = || validity.segments.iter().filter(|checked| checked.valid().is_none());
    while let Some(checked) =
        invalid().find(|it| !it.slots.is_disjoint(&scope) && !it.slots.is_subset(&scope))
    {
        scope.extend(&checked.slots);
    }
    scope.retain(|slot| slot.is_none() || *slot >= horizon);
    Ok(scope)
}

pub fn passes(validity: &Validity, job: &Job, step_rows: u64, now: DateTime<Utc>) -> Result<Vec<Pass>> {
    let task = &job.task;
    let scope = scope(validity, &job.task, now)?;
    let is_new = |cell: &&Cell| cell.holder.is_none() && scope.contains(&cell.slot);
    let new_slots = BTreeSet::from_iter(validity.cells.iter().filter(is_new).map(|cell| cell.slot));
    let is_replaced = |checked: &CheckedSegment| {
        let is_in_scope = !checked.slots.is_disjoint(&scope);
        match task.kind {
            JobKind::Merge => false,
            JobKind::Backfill => needs_source(validity, checked),
            _ if checked.valid().is_none() => {
                is_in_scope || task.range.is_none() || checked.manifest.is_none()
            }
            JobKind::Refresh if checked.segment.job != job.id => is_in_scope,
            // Two lists of the greatest sums cannot be made one.
            _ if !validity.model.rankings.is_empty() && checked.slots.is_subset(&new_slots) => true,
            _ => is_in_scope && needs_source(validity, checked),
        }
    };
    let replaced = Vec::from_iter(validity.segments.iter().map(is_replaced));
    let mut by_slot = BTreeMap::<Slot, Pass>::new();
    for (checked, _) in validity.segments.iter().zip(&replaced).filter(|(_, is_replaced)| **is_replaced) {
        let pass = by_slot.entry(checked.slots.first().copied().flatten()).or_default();
        pass.replaces.push(checked.segment.id);
        pass.reach = pass.reach.max(checked.slots.last().copied().flatten());
    }
    let mut last_of_file = BTreeMap::new();
    for (place, cell) in validity.cells.iter().enumerate().rev() {
        if is_new(&cell) || cell.holder.is_some_and(|holder| replaced[holder]) {
            let pass = by_slot.entry(cell.slot).or_default();
            pass.cells.push(place);
            pass.rows += cell.rows;
            pass.reach = pass.reach.max(*last_of_file.entry(cell.file).or_insert(cell.slot));
        }
    }
    let count = replaced.iter().filter(|it| !**it).count()
        + by_slot.values().filter(|it| !it.cells.is_empty()).count();
    if count > MOST_SEGMENTS {
        bail!(
            Exhausted,
            "it would have {count} segments, and the limit is {MOST_SEGMENTS}; build and merge range by range, or partition by a longer unit"
        );
    }
    let mut passes = Vec::<Pass>::new();
    for (slot, next) in by_slot {
        match passes.last_mut().filter(|last| last.rows < step_rows || last.reach >= slot) {
            Some(last) => {
                last.cells.extend(next.cells);
                last.replaces.extend(next.replaces);
                (last.rows, last.reach) = (last.rows + next.rows, last.reach.max(next.reach));
            }
            None => passes.push(next),
        }
    }
    Ok(passes)
}

pub fn expired(validity: &Validity, task: &Task, now: DateTime<Utc>) -> Result<Vec<SegmentId>> {
    let horizon = validity.horizon(now)?.filter(|_| task.range.is_none() && task.kind != JobKind::Merge);
    let has_expired = |checked: &&CheckedSegment| {
        checked.slots.last().is_some_and(|last| last.is_some() && *last < horizon)
    };
    Ok(validity.segments.iter().filter(has_expired).map(|checked| checked.segment.id).collect())
}

/// Returns the groups of segments that are each merged into one.
pub fn merges<'a>(validity: &'a Validity, task: &Task) -> Result<Vec<Vec<&'a CheckedSegment>>> {
    let tiers = Options::of(&validity.cube)?.merge_tiers;
    let newest = validity.segments.iter().filter_map(|checked| *checked.slots.last()?).max();
    let closed_span = |first: NaiveDateTime, last: NaiveDateTime| {
        let spans = tiers
            .iter()
            .filter_map(|tier| tier.start_of(first).and_then(|start| Ok((start, tier.add(1, start)?))).ok());
        spans.filter(|(_, end)| last < *end && Some(*end) <= newest).max_by_key(|(start, end)| *end - *start)
    };
    // A group's key is how many segments it takes to merge them, and their span.
    let mut groups = BTreeMap::<(usize, Option<(NaiveDateTime, NaiveDateTime)>), Vec<&CheckedSegment>>::new();
    for checked in
        validity.segments.iter().filter(|it| it.valid().is_some_and(|it| supplies_cuboids(validity, it)))
    {
        let span = checked.slots.first().copied().flatten().zip(checked.slots.last().copied().flatten());
        let key = match task.kind {
            JobKind::Merge if !checked.slots.iter().all(|slot| is_within(task, *slot)) => continue,
            JobKind::Merge => (2, span.map(|_| Default::default())),
            _ => span
                .and_then(|(first, last)| closed_span(first, last))
                .map_or((LATE_SEGMENTS, span), |span| (2, Some(span))),
        };
        groups.entry(key).or_default().push(checked);
    }
    let merges = groups.into_iter().flat_map(|((least, _), group)| match group.len() >= least {
        true => vec![group],
        false => group
            .into_iter()
            .filter(|checked| checked.verdict == Verdict::Outdated)
            .map(|checked| vec![checked])
            .collect(),
    });
    Ok(merges.collect())
}
