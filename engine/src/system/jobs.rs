//! Describes jobs as a user may see them, for `system.jobs` and for the REST API.

use cubegate_base::rows::{BIGINT, DOUBLE, TEXT, TIMESTAMP, row};
use cubegate_cubes::journal::Journal;
use cubegate_protocol::documents;
use cubegate_storage::catalog::{Job, JobState, SYSTEM_DATABASE};

use super::{Rows, SystemTable, micros, span};
use crate::context::StatementContext;

/// Describes the `wanted` jobs that the user may see, oldest first.
pub fn visible(
    context: &StatementContext,
    wanted: impl Fn(&Job) -> bool,
    with_logs: bool,
) -> Vec<documents::Job> {
    let rights = context.view.rights();
    let jobs = context.view.catalog.jobs().filter(|job| wanted(job) && rights.sees_job(job)).map(|job| {
        let journal = Journal::of(&context.engine.warehouse, job.id);
        let is_done = job.state == JobState::Finished;
        let progress = if is_done { None } else { journal.progress() };
        documents::Job {
            id: job.id.0,
            database: job.cube.database.clone(),
            cube: job.cube.name.clone(),
            kind: job.task.kind.name(),
            state: job.state.name(),
            progress: progress
                .as_ref()
                .map_or(f64::from(is_done), |it| f64::from(it.done) / f64::from(it.total)),
            step: progress.map(|progress| progress.step),
            range: span(job.task.range.clone()),
            priority: job.task.priority,
            submitter: job.submitter.clone(),
            submitted: job.submitted,
            started: job.started,
            ended: job.ended,
            engine: job.engine.clone(),
            attempts: job.attempts,
            error: rights.error_of(job).map(|(_, message)| message.to_owned()),
            log: (with_logs && rights.reads_all_of(&job.cube))
                .then(|| journal.read_log(&mut 0).trim_end().to_owned()),
        }
    });
    let mut jobs = Vec::from_iter(jobs);
    jobs.sort_by_key(|job| job.submitted);
    jobs
}

pub static JOBS: SystemTable = SystemTable {
    database: SYSTEM_DATABASE,
    name: "jobs",
    columns: &[
        ("id", TEXT),
        ("database_name", TEXT),
        ("cube_name", TEXT),
        ("kind", TEXT),
        ("state", TEXT),
        ("step", TEXT),
        ("progress", DOUBLE),
        ("range_start", TIMESTAMP),
        ("range_end", TIMESTAMP),
        ("priority", BIGINT),
        ("submitter", TEXT),
        ("submitted", TIMESTAMP),
        ("started", TIMESTAMP),
        ("ended", TIMESTAMP),
        ("engine", TEXT),
        ("attempts", BIGINT),
        ("error", TEXT),
        ("log", TEXT),
    ],
    rows: Rows::OfEngine(|context| {
        let rows = visible(context, |_| true, true).into_iter().map(|job| {
            row![
                job.id.to_string(),
                job.database,
                job.cube,
                job.kind,
                job.state,
                job.step.as_deref(),
                job.progress,
                micros(job.range.start),
                micros(job.range.end),
                job.priority,
                job.submitter,
                micros(Some(job.submitted)),
                micros(job.started),
                micros(job.ended),
                job.engine.as_deref(),
                job.attempts,
                job.error.as_deref(),
                job.log.as_deref(),
            ]
        });
        rows.collect()
    }),
};
