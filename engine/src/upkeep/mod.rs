//! What an engine does besides statements, and what keeps a warehouse in order.

mod backup;
mod check;
mod cleanup;
mod import;
mod schedule;

use std::sync::Arc;
use std::time::Duration;

use cubegate_conf::{EngineMode, keys};
use datafusion::error::DataFusionError;
use tokio::time::sleep;

pub use backup::{backup, export};
pub use check::{FINDINGS, check};
pub use cleanup::clean_up;
pub use import::import;

use self::schedule::Schedules;
use crate::context::Shared;
use crate::error::{Result, for_client};
use crate::execute::refresh_all;
use crate::job::Lookout;
use crate::stream::{Keepers, Roster};

const JOB_CHECK: Duration = Duration::from_millis(250);
const SCHEDULE_CHECK: Duration = Duration::from_secs(1);
const HISTORY_CHECK: Duration = Duration::from_secs(2);
const CACHE_CHECK: Duration = Duration::from_secs(60);

pub async fn off_the_workers<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|cause| DataFusionError::ExecutionJoin(cause.into()))?
}

/// A failure is logged once, for as long as it stays the same.
pub async fn every(interval: Duration, chore: &str, mut run: impl AsyncFnMut() -> Result<()>) {
    let mut last = None;
    loop {
        sleep(interval).await;
        let failure = run().await.err().map(|error| for_client(&error));
        if let Some(error) = failure.as_ref().filter(|_| failure != last) {
            tracing::warn!("cannot {chore}: {error}");
        }
        last = failure;
    }
}

/// These are quick and must be punctual, so they do not belong on the workers. They run until they are dropped.
pub async fn keep_watch(engine: Arc<Shared>) {
    let (mode, grace) =
        (engine.settings.get(&keys::ENGINE_MODE), engine.settings.get(&keys::CLEANUP_GRACE).0);
    let (mut lookout, own) = (Lookout::default(), engine.clone());
    let jobs = every(own.log.pace(JOB_CHECK), "take over jobs", async move || {
        // An engine that waits for its turn frees the jobs in its way, but leaves them to the job engine.
        if mode == EngineMode::Job || !own.jobs.is_idle() {
            lookout.free_orphans(&own).await?;
        }
        if mode == EngineMode::Job { Lookout::adopt(&own).await } else { Ok(()) }
    });
    let own = engine.clone();
    let pins = every(grace / 4, "renew the pin", async move || own.pins.renew());
    let own = engine.clone();
    let history = every(HISTORY_CHECK, "save the query history", async move || {
        let engine = own.clone();
        if engine.workload.has_news() {
            off_the_workers(move || engine.workload.save()).await
        } else {
            Ok(())
        }
    });
    let (mut roster, own) = (Roster::default(), engine.clone());
    let receivers = async move {
        if matches!(mode, EngineMode::Job | EngineMode::Receiver) {
            every(own.log.pace(JOB_CHECK), "share out the streams", async move || roster.attend(&own).await)
                .await
        }
    };
    let cache = every(CACHE_CHECK, "trim the cache", async move || {
        engine.sources.trim(grace / 4);
        engine.streams.trim();
        if !engine.cubes.is_empty() {
            engine.cubes.trim(&*engine.log.current()?);
        }
        Ok(())
    });
    tokio::join!(jobs, pins, history, receivers, cache);
}

/// The job engine's, on its workers.
pub async fn do_chores(engine: Arc<Shared>) {
    let (mut schedules, own) = (Schedules::default(), engine.clone());
    let builds =
        every(SCHEDULE_CHECK, "start a scheduled build", async move || schedules.start_due(&own).await);
    let (mut keepers, own) = (Keepers::default(), engine.clone());
    let streams = every(JOB_CHECK, "keep the streams", async move || keepers.attend(&own));
    let (interval, own) = (engine.settings.get(&keys::SOURCE_REFRESH).0, engine.clone());
    let mirrors =
        every(interval, "refresh the tables of a connection", async move || refresh_all(&own).await);
    let interval = engine.settings.get(&keys::CLEANUP_INTERVAL).0;
    let cleaning = every(interval, "clean up", async move || clean_up(&engine).await.map(drop));
    tokio::join!(builds, streams, mirrors, cleaning);
}
