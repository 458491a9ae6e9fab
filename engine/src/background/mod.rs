//! Runs the periodic tasks that an engine has besides statements, for as long as it lives.

mod schedule;

use std::sync::Arc;
use std::time::Duration;

use cubegate_conf::{EngineMode, keys};

use self::schedule::Schedules;
use crate::context::EngineState;
use crate::job::{JobMonitor, every, off_the_workers};
use crate::maintenance::clean_up;
use crate::statement::refresh_all;
use crate::stream::{PartitionAssigner, StreamMaintainers};

const JOB_CHECK: Duration = Duration::from_millis(250);

const SCHEDULE_CHECK: Duration = Duration::from_secs(1);

const HISTORY_CHECK: Duration = Duration::from_secs(2);

const CACHE_CHECK: Duration = Duration::from_secs(60);

/// Runs the quick tasks that must be punctual, and so do not belong on the workers. They run until the future is
/// dropped.
pub async fn keep_watch(engine: Arc<EngineState>) {
    let mode = engine.settings.get(&keys::ENGINE_MODE);
    let grace = engine.settings.get(&keys::CLEANUP_GRACE).0;
    let mut monitor = JobMonitor::default();
    let own = engine.clone();
    let jobs = every(own.log.pace(JOB_CHECK), "take over jobs", async move || {
        // An engine whose job is waiting frees the orphans that block it, but leaves them to the job engine.
        if mode == EngineMode::Job || !own.jobs.is_idle() {
            monitor.free_orphans(&own).await?;
        }
        if mode == EngineMode::Job { JobMonitor::adopt(&own).await } else { Ok(()) }
    });
    let own = engine.clone();
    let pins = every(grace / 4, "renew the pin", async move || own.pins.renew());
    let own = engine.clone();
    let history = every(HISTORY_CHECK, "save the query history", async move || {
        let engine = own.clone();
        if engine.cubes.workload.has_news() {
            off_the_workers(move || engine.cubes.workload.save()).await
        } else {
            Ok(())
        }
    });
    let mut assigner = PartitionAssigner::default();
    let own = engine.clone();
    let receivers = async move {
        if matches!(mode, EngineMode::Job | EngineMode::Receiver) {
            every(own.log.pace(JOB_CHECK), "share out the streams", async move || assigner.attend(&own).await)
                .await
        }
    };
    let cache = every(CACHE_CHECK, "trim the cache", async move || {
        engine.planning.connectors.trim(grace / 4);
        engine.streams.trim();
        if !engine.cubes.cache.is_empty() {
            engine.cubes.cache.trim(&*engine.log.current()?);
        }
        Ok(())
    });
    tokio::join!(jobs, pins, history, receivers, cache);
}

/// Runs the tasks that only the job engine has. They belong on its workers.
pub async fn do_chores(engine: Arc<EngineState>) {
    let mut schedules = Schedules::default();
    let own = engine.clone();
    let builds =
        every(SCHEDULE_CHECK, "start a scheduled build", async move || schedules.start_due(&own).await);
    let mut maintainers = StreamMaintainers::default();
    let own = engine.clone();
    let streams = every(JOB_CHECK, "keep the streams", async move || maintainers.attend(&own));
    let interval = engine.settings.get(&keys::SOURCE_REFRESH).0;
    let own = engine.clone();
    let mirrors =
        every(interval, "refresh the tables of a connection", async move || refresh_all(&own).await);
    let interval = engine.settings.get(&keys::CLEANUP_INTERVAL).0;
    let cleaning = every(interval, "clean up", async move || clean_up(&engine).await.map(drop));
    tokio::join!(builds, streams, mirrors, cleaning);
}
