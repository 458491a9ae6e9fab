//! Builds a segment for each slot of some cells, from one scan: it copies the lookups, proves the joins, numbers the
//! dimensions' values, and writes the cuboids.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use datafusion::arrow::compute::concat;
use datafusion::logical_expr::ExprSchemable;
use futures::TryStreamExt;

use super::flat::Flat;
use super::input::{Input, Origin};
use super::layer::{Builder, Made, Sliced};
use super::plan::Pass;
use super::{Written, proofs, write_manifest};
use crate::catalog::{Built, Catalog, DataFile, Job, JobKind};
use crate::compute::Lane;
use crate::context::Context;
use crate::cube::lookups::columns_read;
use crate::cube::{Cell, CuboidTable, JoinProof, Manifest, Numbering, SeenLookup, Sighting, Slot, Standing};
use crate::error::{Result, bail};
use crate::execute::run_plan;
use crate::job::Steps;
use crate::measure::is_own_id;
use crate::source::CLOCK_TICK;
use crate::warehouse::{Area, Draft, write_parquet, write_split};

/// Of `engine.memory`, for each batch of values that are numbered together.
const MEMORY_PER_BATCH: usize = 16 << 20;

/// `snapshots` holds those of the job's earlier passes.
pub async fn build(
    context: &Context,
    standing: &Standing,
    (job, pass): (&Job, &Pass),
    snapshots: &mut Vec<DataFile>,
    steps: &mut Steps,
) -> Result<Written> {
    let (model, warehouse) = (&*standing.model, &context.engine.warehouse);
    let cells = Vec::from_iter(pass.cells.iter().map(|cell| &standing.cells[*cell]));
    let chosen = HashSet::<_>::from_iter(cells.iter().map(|cell| (cell.file, cell.slot)));
    let is_chosen = |cell: &Cell| chosen.contains(&(cell.file, cell.slot));
    let Some(facts) = standing.fact_rows(context, &[], is_chosen, |cell| !is_chosen(cell))? else {
        return Ok(Written { removed: pass.replaces.clone(), ..Written::default() });
    };
    let (draft, slots) =
        (context.draft(Area::of(&standing.cube))?, BTreeSet::from_iter(cells.iter().map(|cell| cell.slot)));
    let only_slot = slots.first().copied().filter(|_| slots.len() == 1);

    // Reading the copies, it cannot be misled by a lookup that changes meanwhile.
    let mut flat = Flat { tables: vec![facts], proofs: Vec::new(), numberings: BTreeMap::new() };
    for position in 1..=model.joins.len() {
        if snapshots.len() < position {
            snapshots.push(snapshot(context, standing, job, position, &draft).await?);
        }
        flat.tables.push(CuboidTable::snapshot_plan(
            &context.engine,
            model,
            position,
            &snapshots[position - 1],
        )?);
    }
    flat.proofs = proofs::prove(context, model, &flat, pass.rows).await?;
    steps.note(&proofs::summary(model, pass.rows, &flat.proofs));
    let mut unmatched = Vec::new();
    for (join, proof) in model.joins.iter().zip(&flat.proofs) {
        let mut files = Vec::new();
        if !proof.always_matched {
            let rows = run_plan(
                context,
                proofs::unmatched_keys(model, &flat, join, only_slot.is_none())?,
                Lane::Parallel,
            )
            .await?;
            let stem = draft.file(format!("unmatched-{}", join.position));
            files = write_split(warehouse, &stem, rows, if only_slot.is_none() { &[0] } else { &[] }).await?;
        }
        unmatched.push(Sliced::new(Vec::new(), files));
    }

    // Earlier passes have added to the dictionaries.
    let (latest, mut added) =
        (context.engine.log.current()?.cube(&standing.cube.name)?.clone(), Built::default());
    for stored in model.states.iter().filter(|stored| stored.state.kind.holds_ids) {
        let (name, data_type) = (stored.field.name(), stored.state.input.get_type(&model.schema)?);
        if is_own_id(&data_type) {
            continue;
        }
        let mut numbering = Numbering::new(context, &latest, name, data_type)?;
        // Executors cannot agree on new ids, and a large dictionary is best read once, so all values get theirs first.
        if context.is_on_cluster() || !numbering.can_hold_all() {
            let values =
                Input { context, model, origin: Origin::Source(&flat) }.distinct(&stored.state.input)?;
            let batches = run_plan(context, values, Lane::Parallel).await?;
            let mut groups = batches.try_chunks(context.engine.compute.memory() / MEMORY_PER_BATCH + 1);
            while let Some(group) = groups.try_next().await.map_err(|stopped| stopped.1)? {
                numbering
                    .extend(&concat(&Vec::from_iter(group.iter().map(|batch| batch.column(0).as_ref())))?)?;
            }
        }
        if context.is_on_cluster() {
            let files = numbering.write_new_values(warehouse, (name, &draft.file(name)), &mut added).await?;
            numbering = numbering.closed_with(warehouse, &files)?;
        }
        flat.numberings.insert(name.clone(), numbering);
    }
    steps.expect(pass.rows);
    let builder = Builder {
        context,
        standing,
        draft: &draft,
        flat: Some((&flat, pass.rows)),
        roots: Vec::new(),
        index_roots: Vec::new(),
        is_sliced: only_slot.is_none(),
    };
    let Made { cuboids, rankings, table_indexes } = builder.build_all(steps).await?;
    require_unchanged(context, standing, &cells)?;

    for (state, numbering) in flat.numberings.iter().filter(|_| !context.is_on_cluster()) {
        numbering.write_new_values(warehouse, (state, &draft.file(state)), &mut added).await?;
    }
    let mut by_slot = BTreeMap::<Slot, Vec<&Cell>>::new();
    cells.iter().for_each(|cell| by_slot.entry(cell.slot).or_default().push(cell));
    let columns =
        (1..=model.joins.len()).map(|position| columns_read(model, position)).collect::<Result<Vec<_>>>()?;
    for (slot, cells) in by_slot {
        let lookups = Vec::from_iter((0..model.joins.len()).map(|join| SeenLookup {
            position: join + 1,
            version: standing.versions[join].clone(),
            snapshot: snapshots[join].clone(),
            columns: columns[join].clone(),
            unmatched: unmatched[join].slice(slot).files,
        }));
        let proofs = flat.proofs.iter().zip(&lookups);
        let manifest = Manifest {
            revision: standing.cube.definition.revision,
            basis: standing.parts.basis(),
            covers: cells.iter().map(|cell| (standing.files[cell.file].clone(), vec![slot])).collect(),
            fact_rows: cells.iter().map(|cell| cell.rows).sum(),
            proofs: proofs
                .map(|(proof, seen)| JoinProof { always_matched: seen.unmatched.is_empty(), ..*proof })
                .collect(),
            states: model.state_names(),
            cuboids: cuboids.iter().map(|cuboid| cuboid.slice(slot)).collect(),
            rankings: rankings.iter().map(|(id, cuboid)| (*id, cuboid.slice(slot))).collect(),
            table_indexes: table_indexes.iter().map(|index| index.slice(slot)).collect(),
            lookups,
        };
        added.segments.push(write_manifest(context, &draft, &manifest, job.id)?);
    }
    Ok(Written { draft: Some(draft), removed: pass.replaces.clone(), added })
}

/// A refresh trusts no file that was there before.
async fn snapshot(
    context: &Context,
    standing: &Standing,
    job: &Job,
    position: usize,
    draft: &Draft,
) -> Result<DataFile> {
    let warehouse = &context.engine.warehouse;
    let mut known = standing
        .snapshots(position)
        .filter(|(segment, _)| job.task.kind != JobKind::Refresh || segment.job == job.id);
    if let Some((_, file)) = known.find(|(_, file)| warehouse.damage([*file]).is_none()) {
        return Ok(file.clone());
    }
    drop(known);
    tokio::time::sleep(CLOCK_TICK).await;
    let plan = context.source(&standing.model.joins[position - 1].table)?.plan()?.build()?;
    let rows = run_plan(context, plan, Lane::Parallel).await?;
    write_parquet(warehouse, draft.file(format!("lookup-{position}.parquet")), rows).await
}

/// An external file that was written while it was read may have given rows that it never held.
fn require_unchanged(context: &Context, standing: &Standing, cells: &[&Cell]) -> Result<()> {
    let now = Sighting::of(&context.with_catalog(Catalog::clone(&context.catalog)), &standing.cube)?;
    let present = HashSet::<_>::from_iter(now.files.iter());
    if cells.iter().any(|cell| !present.contains(&standing.files[cell.file])) {
        bail!(Conflict, "table {} changed while the cube was being built", standing.model.fact);
    }
    Ok(())
}
