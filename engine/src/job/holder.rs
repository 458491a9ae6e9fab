//! Holds one job under a lease: waits until it may start, runs it, shows signs of life, and records its end.

use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use chrono::Utc;
use cubegate_base::error::{Result, failure, for_client};
use cubegate_base::panics::contain_panic;
use cubegate_base::work::Work;
use cubegate_conf::keys;
use cubegate_cubes::journal::Journal;
use cubegate_ha::{Entry, Lease, Space};
use cubegate_protocol::{Error, ErrorKind};
use cubegate_storage::catalog::{Catalog, Change, Job, JobState};
use cubegate_storage::ids::{JobId, LeaseId};
use tokio_util::task::AbortOnDropHandle;

use super::run::carry_out;
use super::webhook;
use crate::context::EngineState;

/// How often the catalog is looked at for other engines' changes.
pub const LOOK_INTERVAL: Duration = Duration::from_millis(100);
/// The most jobs that the catalog keeps after they have ended.
const MOST_KEPT: usize = 500;

/// A lease, taken before the commit that names it so that nobody takes its job for an orphan.
pub struct Hold {
    pub id: LeaseId,
    engine: Arc<EngineState>,
    lease: Option<Box<dyn Lease>>,
}

impl Hold {
    pub async fn take(engine: &Arc<EngineState>) -> Result<Self> {
        let id = LeaseId::random();
        let registry = engine.jobs.registry.clone();
        let register =
            async move { registry.register(&Space::Jobs, &Entry::new(id.to_string(), String::new())).await };
        let lease = AbortOnDropHandle::new(engine.jobs.network.spawn(register))
            .await
            .map_err(|cause| cause.to_string());
        let lease = lease.and_then(|lease| lease.map_err(|cause| cause.to_string()));
        let lease =
            Some(lease.map_err(|cause| failure!(Unavailable, "cannot take a lease for the job: {cause}"))?);
        engine.jobs.held.insert(id, None);
        Ok(Self { id, engine: engine.clone(), lease })
    }

    /// Runs the job in the background, for as long as the catalog names this lease as its holder.
    pub fn attend(self, job: JobId) {
        self.engine.jobs.network.clone().spawn(async move {
            let journal = Journal::of(&self.engine.warehouse, job);
            journal.show_life();
            let run = async { self.finish(job, self.run(job, &journal).await).await };
            tokio::select! {
                () = run => {}
                () = self.keep(job, &journal) => {}
            }
        });
    }

    /// Shows signs of life, and returns when the job has been paused, canceled or taken over.
    async fn keep(&self, job: JobId, journal: &Journal) {
        let engine = &self.engine;
        let mut news = self.engine.jobs.news.subscribe();
        let interval = (engine.settings.get(&keys::JOB_LEASE).0 / 10).min(5 * engine.log.pace(LOOK_INTERVAL));
        let is_held = |catalog: Arc<Catalog>| catalog.job(job).is_ok_and(|job| job.holder == Some(self.id));
        while engine.log.current().map_or(true, is_held) {
            journal.show_life();
            let _ = tokio::time::timeout(interval, news.changed()).await;
        }
    }

    async fn run(&self, id: JobId, journal: &Journal) -> cubegate_protocol::Result<()> {
        let job = self.start(id, journal).await.map_err(|error| for_client(&error))?;
        journal
            .log(&format!("Job {id} runs in engine {}, attempt {}", self.engine.identity.id, job.attempts));
        let engine = self.engine.clone();
        let work = Work::new(None);
        let steps = contain_panic(async move {
            Box::pin(carry_out(engine, job)).await.map_err(|error| for_client(&error))
        });
        let _while_held = work.stop_on_drop();
        match AbortOnDropHandle::new(self.engine.jobs.workers.spawn(work.run(steps))).await {
            Ok(outcome) if !self.engine.jobs.is_stopping.load(Ordering::Relaxed) => outcome,
            // The engine is stopping, and another will take the job over.
            _ => std::future::pending().await,
        }
    }

    async fn start(&self, id: JobId, journal: &Journal) -> Result<Job> {
        let engine = &self.engine;
        let mut news = self.engine.jobs.news.subscribe();
        let mut told = None;
        let most = usize::from(engine.settings.get(&keys::MOST_JOBS).get());
        // One tenant's builds must not keep all others' waiting.
        let share = if engine.directory.enforces_rights { (most - 1).max(1) } else { most };
        loop {
            let mut outcome = Err("its holder");
            engine.log.commit(None, |catalog| {
                let job = catalog.job(id)?;
                outcome = obstacle(catalog, job, self.id, (most, share)).map_or(Ok(()), Err).map(|()| Job {
                    state: JobState::Running,
                    engine: Some(engine.identity.id.clone()),
                    attempts: job.attempts + 1,
                    started: job.started.or(Some(Utc::now())),
                    ..Job::clone(job)
                });
                Ok(outcome.iter().map(|job| Change::PutJob(job.clone().into())).collect())
            })?;
            match outcome {
                Ok(job) => return Ok(job),
                Err(obstacle) if told.replace(obstacle) != Some(obstacle) => {
                    journal.log(&format!("Waiting for {obstacle}"))
                }
                Err(_) => {}
            }
            let _ = tokio::time::timeout(engine.log.pace(LOOK_INTERVAL), news.changed()).await;
        }
    }

    /// Records the job's end, and keeps trying if that fails, since the disk may be full.
    async fn finish(&self, id: JobId, outcome: cubegate_protocol::Result<()>) {
        let engine = &self.engine;
        let error = outcome.err();
        while let Err(cause) = end(engine, id, Some(self.id), error.as_ref()) {
            let unrecorded = || {
                ErrorKind::Storage.error(format!("the job's end cannot be recorded: {}", for_client(&cause)))
            };
            engine.jobs.held.insert(self.id, Some(error.clone().unwrap_or_else(unrecorded)));
            tokio::time::sleep(10 * LOOK_INTERVAL).await;
        }
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let _for_its_tasks = self.engine.jobs.network.enter();
        drop(self.lease.take());
        self.engine.jobs.held.remove(&self.id);
        self.engine.jobs.news.send_replace(());
    }
}

/// Returns what a job has to wait for, or None if it may start.
fn obstacle(
    catalog: &Catalog,
    job: &Job,
    holder: LeaseId,
    (most, share): (usize, usize),
) -> Option<&'static str> {
    let running =
        Vec::from_iter(catalog.jobs().filter(|it| it.state == JobState::Running).map(|it| it.cube_id));
    let has_share = |job: &Job| {
        catalog.jobs().filter(|it| it.state == JobState::Running && it.submitter == job.submitter).count()
            >= share
    };
    let rank = |job: &Job| (Reverse(job.task.priority), job.submitted, job.id);
    let goes_first = |other: &Arc<Job>| {
        other.state == JobState::Pending
            && other.holder.is_some()
            && !running.contains(&other.cube_id)
            && rank(other) < rank(job)
            && !has_share(other)
    };
    if job.holder != Some(holder) {
        Some("another engine")
    } else if running.contains(&job.cube_id) {
        Some("another job of this cube")
    } else if running.len() >= most {
        Some("one of the running jobs to end, as job.max.parallel allows no more")
    } else if has_share(job) {
        Some("another job of the same user")
    } else {
        catalog.jobs().any(goes_first).then_some("a job that goes first")
    }
}

/// Returns the changes that store a job in its last state. The oldest ended jobs are dropped to make room.
pub fn ending(catalog: &Catalog, job: Job) -> Vec<Change> {
    let mut ended = Vec::from_iter(catalog.jobs().filter(|other| other.state.has_ended()));
    ended.sort_by_key(|other| Reverse(other.ended));
    let dropped = ended.into_iter().skip(MOST_KEPT - 1).map(|other| Change::DropJob(other.id));
    dropped.chain([Change::PutJob(Job { holder: None, ended: Some(Utc::now()), ..job }.into())]).collect()
}

/// Finishes or fails a job, if it still has this holder.
pub fn end(engine: &EngineState, id: JobId, holder: Option<LeaseId>, error: Option<&Error>) -> Result<()> {
    let mut changes = Vec::new();
    engine.log.commit(None, |catalog| {
        let state = if error.is_some() { JobState::Failed } else { JobState::Finished };
        let error = error.map(|error| (error.kind.sql_state().to_owned(), error.message.clone()));
        let job = catalog.job(id).ok().filter(|job| job.holder == holder);
        changes = job.map(|job| ending(catalog, Job { state, error, ..Job::clone(job) })).unwrap_or_default();
        Ok(changes.clone())
    })?;
    if let Some(Change::PutJob(job)) = changes.pop() {
        error.inspect(|error| Journal::of(&engine.warehouse, id).log(&format!("Failed: {error}")));
        webhook::announce(engine, &job);
    }
    Ok(())
}
