//! Maintains each stream in the job engine: moves its windows on, merges and drops its files, and has its cubes built.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::Utc;
use cubegate_base::digest::digest;
use cubegate_base::error::Result;
use cubegate_cubes::reason::{CubeStatus, Verdict};
use cubegate_cubes::validity::Validity;
use cubegate_storage::catalog::{Catalog, Cube, JobKind, Table, Task};
use cubegate_storage::ids::{CubeId, TableId};
use tokio_util::task::AbortOnDropHandle;

use super::fragments::crowds;
use super::windows::Merge;
use super::{find, rejects_of, retention, windows};
use crate::context::{EngineState, StatementContext};
use crate::job::{self, every, off_the_workers};
use crate::kafka::{StreamOptions, Topic, tail_of};

const TICK: Duration = Duration::from_millis(250);
/// How soon a cube is checked again although its stream has the same files: a lookup may have changed, or a build
/// failed.
const CUBE_CHECK: Duration = Duration::from_secs(30);

/// A task for each stream, so that one whose brokers are down holds up no other.
#[derive(Default)]
pub struct StreamMaintainers(HashMap<TableId, AbortOnDropHandle<()>>);

impl StreamMaintainers {
    pub fn attend(&mut self, engine: &Arc<EngineState>) -> Result<()> {
        let catalog = engine.log.polled()?;
        self.0.retain(|id, task| find(&catalog, *id).is_ok() && !task.is_finished());
        engine.streams.ends.retain(|id, _| self.0.contains_key(id));
        for id in catalog.streams().map(|(table, _)| table.id()) {
            self.0
                .entry(id)
                .or_insert_with(|| AbortOnDropHandle::new(tokio::spawn(maintain(engine.clone(), id))));
        }
        Ok(())
    }
}

async fn maintain(engine: Arc<EngineState>, id: TableId) {
    let own = engine.clone();
    let tick = engine.log.pace(TICK);
    let closing = every(tick, "ask where a stream's topic ends", async move || {
        let engine = own.clone();
        off_the_workers(move || close(&engine, id)).await
    });
    let own = engine.clone();
    let merging = every(tick, "merge a stream's files", async move || tidy(&own, id).await);
    let mut last_checks = HashMap::new();
    let building =
        every(tick, "build a cube on a stream", async move || build(&engine, id, &mut last_checks).await);
    tokio::join!(closing, merging, building);
}

fn close(engine: &Arc<EngineState>, id: TableId) -> Result<()> {
    let catalog = engine.log.current()?;
    let (table, stream) = find(&catalog, id)?;
    let asked = Utc::now();
    let ends = StatementContext::in_background(engine, &table.origin.owner)
        .and_then(|context| Topic::of(&catalog, &context.view.who, &stream.options))
        .and_then(|topic| {
            tail_of(&engine.streams, table, &topic)?.probe.ends_after(&stream.progress.offsets)
        });
    engine.streams.ends.insert(id, ends.as_ref().cloned().unwrap_or_default());
    windows::close(engine, table, &StreamOptions::of(&table.columns, &stream.options)?, (&ends?, asked))
}

async fn tidy(engine: &Arc<EngineState>, id: TableId) -> Result<()> {
    let catalog = engine.log.polled()?;
    let (table, _) = find(&catalog, id)?;
    retention::expire(engine, table)?;
    let context = StatementContext::in_background(engine, &table.origin.owner)?;
    let (table, stream) = find(&context.view.catalog, id)?;
    let rejects = rejects_of(&context.view.catalog, stream)?;
    let of_rejects = crowds(rejects.files(), |file| Some(file.partition.clone()))
        .into_iter()
        .map(|places| Merge { places, persists: false });
    for (table, merges) in [(table, windows::merges(table, stream)), (rejects, of_rejects.collect())] {
        if !merges.is_empty() {
            windows::carry_out(&context, table, &merges).await?;
        }
    }
    Ok(())
}

/// Starts the builds that a stream's cubes need. `last_checks` has, for each cube, what it was last checked with, and
/// when.
async fn build(
    engine: &Arc<EngineState>,
    id: TableId,
    last_checks: &mut HashMap<CubeId, (String, Instant)>,
) -> Result<()> {
    let catalog = engine.log.polled()?;
    let mut outcome = Ok(());
    let (table, _) = find(&catalog, id)?;
    let cubes = Vec::from_iter(
        catalog.cubes().filter(|cube| !cube.is_disabled && cube.definition.tables[0] == table.name),
    );
    last_checks.retain(|id, _| cubes.iter().any(|cube| cube.id() == *id));
    let Some(files) = persisted(table).filter(|_| !cubes.is_empty()) else { return Ok(()) };
    for cube in cubes.into_iter().filter(|cube| !job::is_busy(&catalog, cube)) {
        let seen = format!("{files} {}", cube.built.survey.is_some());
        if last_checks.get(&cube.id()).is_none_or(|(last, at)| *last != seen || at.elapsed() > CUBE_CHECK) {
            last_checks.insert(cube.id(), (seen, Instant::now()));
            outcome = build_if_owed(engine, &catalog, cube).await.and(outcome);
        }
    }
    outcome
}

/// Returns a digest of the files that cubes are built from, if there are any.
fn persisted(table: &Table) -> Option<String> {
    let paths = String::from_iter(
        table.files().iter().filter(|file| !file.is_fragment()).map(|file| file.written.path.as_str()),
    );
    (!paths.is_empty()).then(|| digest(paths))
}

async fn build_if_owed(engine: &Arc<EngineState>, catalog: &Catalog, cube: &Cube) -> Result<()> {
    let (context, cube) =
        (StatementContext::in_background(engine, &cube.origin.owner)?, catalog.cube(&cube.name)?);
    let validity = Validity::of_all_files(&context.cubes(), cube)?;
    let is_owed = if validity.lacks_versions {
        validity.to_survey().next().is_some()
    } else {
        validity.status(context.view.started)? != CubeStatus::Worst(Verdict::Ready)
    };
    if is_owed {
        job::submit(&context, cube, Task::whole(JobKind::Build)).await?;
    }
    Ok(())
}
