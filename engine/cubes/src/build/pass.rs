//! Builds a segment for each slot of some cells, from one scan: it copies the lookups, proves the joins, numbers the
//! dimensions' values, and writes the cuboids.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use cubegate_base::error::{Result, bail};
use cubegate_connectors::files::CLOCK_TICK;
use cubegate_exec::mode::RunMode;
use cubegate_functions::measure::is_own_id;
use cubegate_storage::catalog::{Built, Job, JobKind};
use cubegate_storage::warehouse::{DataFile, Draft, write_parquet, write_split};
use datafusion::arrow::compute::concat;
use datafusion::logical_expr::ExprSchemable;
use futures::TryStreamExt;

use super::flat::FlatTable;
use super::input::{Input, InputRows};
use super::layer::{Builder, Made, Sliced};
use super::plan::Pass;
use super::{StepOutput, proofs, write_manifest};
use crate::context::CubeContext;
use crate::freshness::{TableVersions, columns_read};
use crate::journal::JobProgress;
use crate::model::{JoinProof, Slot};
use crate::segment::{GlobalDictionary, Manifest, SeenLookup};
use crate::validity::{Cell, Validity};

/// Values get their global ids in groups of batches, with one batch for each this many bytes of `engine.memory`.
const MEMORY_PER_BATCH: usize = 16 << 20;

/// Runs one pass. `snapshots` holds the lookups' snapshots from the job's earlier passes, and gains any new ones.
pub async fn build(
    context: &CubeContext,
    validity: &Validity,
    (job, pass): (&Job, &Pass),
    snapshots: &mut Vec<DataFile>,
    steps: &mut JobProgress,
) -> Result<StepOutput> {
    let model = &*validity.model;
    let warehouse = &context.store.warehouse;
    let cells = Vec::from_iter(pass.cells.iter().map(|cell| &validity.cells[*cell]));
    let chosen = HashSet::<_>::from_iter(cells.iter().map(|cell| (cell.file, cell.slot)));
    let is_chosen = |cell: &Cell| chosen.contains(&(cell.file, cell.slot));
    let Some(facts) = validity.fact_rows(&context.view, &[], is_chosen, |cell| !is_chosen(cell))? else {
        return Ok(StepOutput { removed: pass.replaces.clone(), ..StepOutput::default() });
    };
    let draft = context.draft(validity.cube.area())?;
    let slots = BTreeSet::from_iter(cells.iter().map(|cell| cell.slot));
    let only_slot = slots.first().copied().filter(|_| slots.len() == 1);

    // The pass reads snapshots, so it cannot be misled by a lookup that changes meanwhile.
    let mut flat =
        FlatTable { tables: vec![facts], proofs: Vec::new(), global_dictionaries: BTreeMap::new() };
    for position in 1..=model.joins.len() {
        if snapshots.len() < position {
            snapshots.push(snapshot(context, validity, job, position, &draft).await?);
        }
        flat.tables.push(context.store.scan_snapshot(model, position, &snapshots[position - 1])?);
    }
    flat.proofs = proofs::prove(context, model, &flat, pass.rows).await?;
    steps.note(&proofs::summary(model, pass.rows, &flat.proofs));
    let mut unmatched = Vec::new();
    for (join, proof) in model.joins.iter().zip(&flat.proofs) {
        let mut files = Vec::new();
        if !proof.always_matched {
            let rows = context
                .runner
                .run(proofs::unmatched_keys(model, &flat, join, only_slot.is_none())?, RunMode::Parallel)
                .await?;
            let stem = draft.file(format!("unmatched-{}", join.position));
            files = write_split(warehouse, &stem, rows, if only_slot.is_none() { &[0] } else { &[] }).await?;
        }
        unmatched.push(Sliced::new(Vec::new(), files));
    }

    // Earlier passes have added to the dictionaries.
    let latest = context.store.log.current()?.cube(&validity.cube.name)?.clone();
    let mut added = Built::default();
    for stored in model.states.iter().filter(|stored| stored.state.kind.holds_ids) {
        let name = stored.field.name();
        let data_type = stored.state.input.get_type(&model.schema)?;
        if is_own_id(&data_type) {
            continue;
        }
        let mut global_dictionary = GlobalDictionary::new(
            &context.store.warehouse,
            &context.runner.compute,
            &latest,
            name,
            data_type,
        )?;
        // Executors cannot agree on new ids, and a large dictionary is best read once, so all values get theirs first.
        if context.runner.is_on_cluster() || !global_dictionary.can_hold_all() {
            let values =
                Input { context, model, origin: InputRows::Source(&flat) }.distinct(&stored.state.input)?;
            let batches = context.runner.run(values, RunMode::Parallel).await?;
            let mut groups = batches.try_chunks(context.runner.compute.memory() / MEMORY_PER_BATCH + 1);
            while let Some(group) = groups.try_next().await.map_err(|stopped| stopped.1)? {
                global_dictionary
                    .extend(&concat(&Vec::from_iter(group.iter().map(|batch| batch.column(0).as_ref())))?)?;
            }
        }
        if context.runner.is_on_cluster() {
            let files =
                global_dictionary.write_new_values(warehouse, (name, &draft.file(name)), &mut added).await?;
            global_dictionary = global_dictionary.closed_with(warehouse, &files)?;
        }
        flat.global_dictionaries.insert(name.clone(), global_dictionary);
    }
    steps.expect(pass.rows);
    let builder = Builder {
        context,
        validity,
        draft: &draft,
        flat: Some((&flat, pass.rows)),
        roots: Vec::new(),
        index_roots: Vec::new(),
        is_sliced: only_slot.is_none(),
    };
    let Made { cuboids, rankings, table_indexes } = builder.build_all(steps).await?;
    require_unchanged(context, validity, &cells)?;

    for (state, global_dictionary) in
        flat.global_dictionaries.iter().filter(|_| !context.runner.is_on_cluster())
    {
        global_dictionary.write_new_values(warehouse, (state, &draft.file(state)), &mut added).await?;
    }
    let mut by_slot = BTreeMap::<Slot, Vec<&Cell>>::new();
    cells.iter().for_each(|cell| by_slot.entry(cell.slot).or_default().push(cell));
    let columns =
        (1..=model.joins.len()).map(|position| columns_read(model, position)).collect::<Result<Vec<_>>>()?;
    for (slot, cells) in by_slot {
        let lookups = Vec::from_iter((0..model.joins.len()).map(|join| SeenLookup {
            position: join + 1,
            version: validity.versions[join].clone(),
            snapshot: snapshots[join].clone(),
            columns: columns[join].clone(),
            unmatched: unmatched[join].slice(slot).files,
        }));
        let proofs = flat.proofs.iter().zip(&lookups);
        let manifest = Manifest {
            revision: validity.cube.definition.revision,
            basis: validity.parts.basis(),
            covers: cells.iter().map(|cell| (validity.files[cell.file].clone(), vec![slot])).collect(),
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
    Ok(StepOutput { draft: Some(draft), removed: pass.replaces.clone(), added })
}

/// Reuses or writes a snapshot of the lookup at a position. A refresh trusts no file that was there before it.
async fn snapshot(
    context: &CubeContext,
    validity: &Validity,
    job: &Job,
    position: usize,
    draft: &Draft,
) -> Result<DataFile> {
    let warehouse = &context.store.warehouse;
    let mut known = validity
        .snapshots(position)
        .filter(|(segment, _)| job.task.kind != JobKind::Refresh || segment.job == job.id);
    if let Some((_, file)) = known.find(|(_, file)| warehouse.damage([*file]).is_none()) {
        return Ok(file.clone());
    }
    drop(known);
    tokio::time::sleep(CLOCK_TICK).await;
    let plan = context.view.source(&validity.model.joins[position - 1].table)?.plan()?.build()?;
    let rows = context.runner.run(plan, RunMode::Parallel).await?;
    write_parquet(warehouse, draft.file(format!("lookup-{position}.parquet")), rows).await
}

/// Fails if the cells' files have changed. An external file that was written while it was read may have given rows that
/// it never held.
fn require_unchanged(context: &CubeContext, validity: &Validity, cells: &[&Cell]) -> Result<()> {
    let now = TableVersions::of(&context.reopened(), &validity.cube)?;
    let present = HashSet::<_>::from_iter(now.files.iter());
    if cells.iter().any(|cell| !present.contains(&validity.files[cell.file])) {
        bail!(Conflict, "table {} changed while the cube was being built", validity.model.fact);
    }
    Ok(())
}
