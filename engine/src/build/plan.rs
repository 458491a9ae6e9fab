//! What a job has to do, given how the cube stands. A job that starts again plans anew, and so skips what it has done.

use std::collections::{BTreeMap, BTreeSet};

use chrono::NaiveDateTime;
use uuid::Uuid;

use crate::catalog::{Job, JobKind, Task};
use crate::cube::{Judged, Manifest, Options, Slot, Standing, Verdict};
use crate::error::{Result, bail};

/// Each is a file for each cuboid, which a query looks for.
const MOST_SEGMENTS: usize = 10_000;
/// Segments over one range, from files that came one by one, are merged when there are this many.
const LATE_SEGMENTS: usize = 8;

/// One scan of the source.
#[derive(Default)]
pub struct Pass {
    /// By their places in the standing.
    pub cells: Vec<usize>,
    pub rows: u64,
    pub replaces: Vec<Uuid>,
    /// The last slot that the same pass must take, so that no file is read twice and no segment is replaced by half.
    reach: Slot,
}

fn is_within(task: &Task, slot: Slot) -> bool {
    task.range.as_ref().is_none_or(|range| slot.is_some_and(|start| range.contains(&start)))
}

/// Whether a segment's own cuboids can be made into those that the cube now has.
fn supplies_cuboids(standing: &Standing, manifest: &Manifest) -> bool {
    let model = &standing.model;
    model.states.iter().all(|stored| manifest.has_state(stored.field.name()))
        && model.cuboids.iter().all(|cuboid| manifest.parent_of(cuboid).is_some())
        && model.table_indexes.iter().all(|columns| manifest.table_index(columns).is_some())
}

fn needs_source(standing: &Standing, judged: &Judged) -> bool {
    let Some(manifest) = judged.valid().filter(|_| judged.verdict == Verdict::Outdated) else { return false };
    let ranked = super::layer::ranked_cuboids(&standing.model, &standing.cube.definition);
    !supplies_cuboids(standing, manifest)
        || ranked.iter().any(|(_, cuboid)| manifest.parent_of(cuboid).is_none())
}

/// The slots in which all that is unbuilt gets built.
fn scope(standing: &Standing, task: &Task) -> Result<BTreeSet<Slot>> {
    if matches!(task.kind, JobKind::Backfill | JobKind::Merge) {
        return Ok(BTreeSet::new());
    }
    let horizon = standing.horizon()?.filter(|_| task.range.is_none());
    let known = standing.bounds.keys().chain(standing.segments.iter().flat_map(|judged| &judged.slots));
    let mut scope = BTreeSet::from_iter(known.copied().filter(|slot| is_within(task, *slot)));
    // A stale segment could become valid again, so it must not stay beside one that has some of its rows.
    let invalid = || standing.segments.iter().filter(|judged| judged.valid().is_none());
    while let Some(judged) = invalid().find(|it| !it.slots.is_disjoint(&scope) && !it.slots.is_subset(&scope))
    {
        scope.extend(&judged.slots);
    }
    scope.retain(|slot| slot.is_none() || *slot >= horizon);
    Ok(scope)
}

pub fn passes(standing: &Standing, job: &Job, step_rows: u64) -> Result<Vec<Pass>> {
    let (task, scope) = (&job.task, scope(standing, &job.task)?);
    let is_new = |cell: &&crate::cube::Cell| cell.holder.is_none() && scope.contains(&cell.slot);
    let new_slots = BTreeSet::from_iter(standing.cells.iter().filter(is_new).map(|cell| cell.slot));
    let is_replaced = |judged: &Judged| {
        let is_in_scope = !judged.slots.is_disjoint(&scope);
        match task.kind {
            JobKind::Merge => false,
            JobKind::Backfill => needs_source(standing, judged),
            _ if judged.valid().is_none() => is_in_scope || task.range.is_none() || judged.manifest.is_none(),
            JobKind::Refresh if judged.segment.job != job.id => is_in_scope,
            // Two lists of the greatest sums cannot be made one.
            _ if !standing.model.rankings.is_empty() && judged.slots.is_subset(&new_slots) => true,
            _ => is_in_scope && needs_source(standing, judged),
        }
    };
    let replaced = Vec::from_iter(standing.segments.iter().map(is_replaced));
    let mut by_slot = BTreeMap::<Slot, Pass>::new();
    for (judged, _) in standing.segments.iter().zip(&replaced).filter(|(_, is_replaced)| **is_replaced) {
        let pass = by_slot.entry(judged.slots.first().copied().flatten()).or_default();
        pass.replaces.push(judged.segment.id);
        pass.reach = pass.reach.max(judged.slots.last().copied().flatten());
    }
    let mut last_of_file = BTreeMap::new();
    for (place, cell) in standing.cells.iter().enumerate().rev() {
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

pub fn expired(standing: &Standing, task: &Task) -> Result<Vec<Uuid>> {
    let horizon = standing.horizon()?.filter(|_| task.range.is_none() && task.kind != JobKind::Merge);
    let has_expired =
        |judged: &&Judged| judged.slots.last().is_some_and(|last| last.is_some() && *last < horizon);
    Ok(standing.segments.iter().filter(has_expired).map(|judged| judged.segment.id).collect())
}

/// The segments that each become one.
pub fn merges<'a>(standing: &'a Standing, task: &Task) -> Result<Vec<Vec<&'a Judged>>> {
    let tiers = Options::of(&standing.cube)?.merge_tiers;
    let newest = standing.segments.iter().filter_map(|judged| *judged.slots.last()?).max();
    let closed_span = |first: NaiveDateTime, last: NaiveDateTime| {
        let spans = tiers
            .iter()
            .filter_map(|tier| tier.start_of(first).and_then(|start| Ok((start, tier.add(1, start)?))).ok());
        spans.filter(|(_, end)| last < *end && Some(*end) <= newest).max_by_key(|(start, end)| *end - *start)
    };
    // By how many it takes to merge them, and their span.
    let mut groups = BTreeMap::<(usize, Option<(NaiveDateTime, NaiveDateTime)>), Vec<&Judged>>::new();
    for judged in
        standing.segments.iter().filter(|it| it.valid().is_some_and(|it| supplies_cuboids(standing, it)))
    {
        let span = judged.slots.first().copied().flatten().zip(judged.slots.last().copied().flatten());
        let key = match task.kind {
            JobKind::Merge if !judged.slots.iter().all(|slot| is_within(task, *slot)) => continue,
            JobKind::Merge => (2, span.map(|_| Default::default())),
            _ => span
                .and_then(|(first, last)| closed_span(first, last))
                .map_or((LATE_SEGMENTS, span), |span| (2, Some(span))),
        };
        groups.entry(key).or_default().push(judged);
    }
    let merges = groups.into_iter().flat_map(|((least, _), group)| match group.len() >= least {
        true => vec![group],
        false => group
            .into_iter()
            .filter(|judged| judged.verdict == Verdict::Outdated)
            .map(|judged| vec![judged])
            .collect(),
    });
    Ok(merges.collect())
}
