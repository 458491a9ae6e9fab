//! Lets statements submit, follow, pause, resume and cancel jobs.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use chrono::Utc;
use cubegate_base::error::{Result, bail, wrap};
use cubegate_conf::{EngineMode, keys};
use cubegate_cubes::journal::Journal;
use cubegate_protocol::{ErrorKind, Progress};
use cubegate_storage::catalog::{Catalog, Change, Cube, Job, JobState, Task};
use cubegate_storage::ids::JobId;
use cubegate_syntax::command::Steering;

use super::holder::{Hold, LOOK_INTERVAL, ending};
use crate::context::{EngineState, StatementContext};

const MOST_WAITING: usize = 1000;

/// Takes a lease for a job, unless this engine leaves its jobs to the job engine.
pub async fn hold(engine: &Arc<EngineState>) -> Result<Option<Hold>> {
    match engine.settings.get(&keys::ENGINE_MODE) {
        EngineMode::Query | EngineMode::Receiver => Ok(None),
        _ => Hold::take(engine).await.map(Some),
    }
}

pub fn is_busy(catalog: &Catalog, cube: &Cube) -> bool {
    catalog.jobs().any(|job| job.cube_id == cube.id() && !job.state.has_ended())
}

/// Returns the change that adds a job.
pub fn submission(
    catalog: &Catalog,
    cube: &Cube,
    (id, task): (JobId, Task),
    user: &str,
    hold: Option<&Hold>,
) -> Result<Change> {
    if catalog.jobs().filter(|job| job.submitter == user && !job.state.has_ended()).count() >= MOST_WAITING {
        bail!(Exhausted, "{MOST_WAITING} jobs of user {user} are waiting already");
    } else if catalog.cube(&cube.name)?.id() != cube.id() {
        bail!(Conflict, "cube {} has just been replaced", cube.name);
    }
    Ok(Change::PutJob(Arc::new(Job {
        id,
        cube: cube.name.clone(),
        cube_id: cube.id(),
        task,
        submitter: user.to_owned(),
        submitted: Utc::now(),
        state: JobState::Pending,
        holder: hold.map(|hold| hold.id),
        engine: None,
        attempts: 0,
        losses: 0,
        started: None,
        ended: None,
        error: None,
    })))
}

pub async fn submit(context: &StatementContext, cube: &Cube, task: Task) -> Result<JobId> {
    let (id, hold, user) = (JobId::random(), hold(&context.engine).await?, context.session.user.name());
    context.engine.log.commit(None, |catalog| {
        Ok(vec![submission(catalog, cube, (id, task.clone()), user, hold.as_ref())?])
    })?;
    match hold {
        Some(hold) => hold.attend(id),
        None => Journal::of(&context.engine.warehouse, id).log("Waiting for the job engine"),
    }
    Ok(id)
}

/// Cancels a job if the statement that waits for it ends first.
struct Waiting<'a>(&'a EngineState, Option<JobId>);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        if let Some(id) = self.1.filter(|_| !self.0.jobs.is_stopping.load(Ordering::Relaxed)) {
            let _ = self.0.log.commit(None, |catalog| Ok(canceling(catalog, catalog.job(id)?)));
            self.0.jobs.news.send_replace(());
        }
    }
}

/// Shows the job's log and progress as the statement's own, until it ends.
pub async fn follow(context: &StatementContext, id: JobId) -> Result<()> {
    let (engine, operation) = (&context.engine, &context.operation);
    let journal = Journal::of(&engine.warehouse, id);
    let mut waiting = Waiting(engine, Some(id));
    let mut news = engine.jobs.news.subscribe();
    let mut offset = 0;
    operation.stand_aside();
    loop {
        let job = engine.log.current()?.job(id)?.clone();
        if context.view.rights().reads_all_of(&job.cube) {
            journal.read_log(&mut offset).lines().for_each(|line| operation.notes.log(line.to_owned()));
        }
        journal.progress().into_iter().for_each(|progress| operation.show_progress(progress));
        let unrecorded = job.holder.and_then(|holder| engine.jobs.held.get(&holder)?.clone());
        if job.state.has_ended() || unrecorded.is_some() {
            waiting.1 = None;
            let whole = journal.progress().filter(|_| job.state == JobState::Finished);
            whole.into_iter().for_each(|last| operation.show_progress(Progress { done: last.total, ..last }));
            let recorded = context
                .view
                .rights()
                .error_of(&job)
                .map(|(state, message)| ErrorKind::from_sql_state(state).error(message));
            let canceled = (job.state == JobState::Canceled)
                .then(|| ErrorKind::Conflict.error(format!("job {id} was canceled")));
            return unrecorded.or(recorded).or(canceled).map(wrap).map_or(Ok(()), Err);
        }
        let _ = tokio::time::timeout(engine.log.pace(LOOK_INTERVAL), news.changed()).await;
    }
}

fn canceling(catalog: &Catalog, job: &Job) -> Vec<Change> {
    if job.state.has_ended() {
        Vec::new()
    } else {
        ending(catalog, Job { state: JobState::Canceled, ..job.clone() })
    }
}

/// Returns the changes that cancel a cube's jobs, for the commit that drops or purges the cube.
pub fn cancel_all(catalog: &Catalog, cube: &Cube) -> Vec<Change> {
    catalog.jobs().filter(|job| job.cube_id == cube.id()).flat_map(|job| canceling(catalog, job)).collect()
}

pub async fn steer(engine: &Arc<EngineState>, id: JobId, steering: Steering) -> Result<()> {
    let hold = if steering == Steering::Resume { hold(engine).await? } else { None };
    engine.log.commit(None, |catalog| {
        let job = Job::clone(catalog.job(id)?);
        let has_cube = catalog.find_cube(&job.cube).is_some_and(|cube| cube.id() == job.cube_id);
        let changed = match (steering, job.state) {
            (Steering::Cancel, state) if !state.has_ended() => return Ok(canceling(catalog, &job)),
            (Steering::Pause, JobState::Pending | JobState::Running) => {
                Job { state: JobState::Paused, holder: None, ..job }
            }
            (Steering::Resume, _) if !has_cube => bail!(Invalid, "the cube of job {id} has been dropped"),
            (Steering::Resume, JobState::Paused | JobState::Failed) => Job {
                state: JobState::Pending,
                holder: hold.as_ref().map(|hold| hold.id),
                ended: None,
                error: None,
                losses: 0,
                ..job
            },
            (_, state) => bail!(
                Invalid,
                "cannot {} job {id}: it is {}",
                format!("{steering:?}").to_lowercase(),
                state.name()
            ),
        };
        Ok(vec![Change::PutJob(changed.into())])
    })?;
    hold.into_iter().for_each(|hold| hold.attend(id));
    engine.jobs.news.send_replace(());
    Ok(())
}
