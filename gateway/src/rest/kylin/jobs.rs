//! Serves Kylin's routes for builds and their jobs.

use std::ops::Range;

use axum::Json;
use axum::extract::{Path, Query};
use chrono::{Datelike, Months, NaiveDate, NaiveDateTime, TimeDelta, Timelike, Utc};
use cubegate_protocol::documents::Job;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;
use uuid::Uuid;

use super::cubes::{Selection, find, range_name};
use super::given;
use crate::rest::Routes;
use crate::rest::caller::Caller;
use crate::rest::cubes::CubeName;
use crate::rest::failure::{Answer, Failure};
use crate::rest::jobs::{self, JobKind, Steering, moment};
use crate::rest::listings::millis;

/// The start of the year 9999. Scripts give the greatest number for "no end".
const LATEST: i64 = 253_370_764_800_000;

/// Our states, with Kylin's names and the numbers by which it filters.
const STATES: [(&str, &str, &str); 6] = [
    ("pending", "PENDING", "1"),
    ("running", "RUNNING", "2"),
    ("finished", "FINISHED", "4"),
    ("failed", "ERROR", "8"),
    ("canceled", "DISCARDED", "16"),
    ("paused", "STOPPED", "32"),
];

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(kylin_rebuild))
        .routes(routes!(kylin_build))
        .routes(routes!(kylin_jobs))
        .routes(routes!(kylin_job))
        .routes(routes!(kylin_steer))
}

#[derive(Serialize, ToSchema)]
struct JobInstance {
    uuid: Uuid,
    name: String,
    /// `BUILD`, `REFRESH`, `MERGE` or `BACKFILL`.
    r#type: String,
    project_name: String,
    related_cube: String,
    submitter: String,
    /// `PENDING`, `RUNNING`, `FINISHED`, `ERROR`, `DISCARDED` or `STOPPED`.
    job_status: &'static str,
    /// From 0 to 100.
    progress: f64,
    /// In seconds.
    duration: i64,
    exec_start_time: i64,
    exec_end_time: i64,
    last_modified: i64,
    error: Option<String>,
}

impl From<Job> for JobInstance {
    fn from(job: Job) -> Self {
        let kind = job.kind.to_uppercase();
        Self {
            uuid: job.id,
            name: format!("{kind} CUBE - {} - {}", job.cube, range_name(job.range)),
            r#type: kind,
            project_name: job.database,
            related_cube: job.cube,
            submitter: job.submitter,
            job_status: STATES.iter().find(|(own, ..)| *own == job.state).map_or("NEW", |(_, name, _)| name),
            progress: job.progress * 100.0,
            duration: job
                .started
                .map_or(0, |start| (job.ended.unwrap_or_else(Utc::now) - start).num_seconds()),
            exec_start_time: millis(job.started),
            exec_end_time: millis(job.ended),
            last_modified: millis(job.ended.or(job.started).or(Some(job.submitted))),
            error: job.error,
        }
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "UPPERCASE")]
enum BuildType {
    Build,
    Refresh,
    Merge,
}

/// Scripts write times both ways.
#[derive(Deserialize, ToSchema)]
#[serde(untagged, expecting = "a time is a number of milliseconds")]
enum Time {
    Number(f64),
    Text(String),
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct BuildRequest {
    build_type: BuildType,
    start_time: Option<Time>,
    /// If both are 0 or left out, the job is for the whole cube.
    end_time: Option<Time>,
    priority_offset: Option<i32>,
}

fn milliseconds(time: Option<Time>) -> Answer<i64> {
    match time {
        None => Ok(0),
        Some(Time::Number(number)) => Ok(number as i64),
        Some(Time::Text(text)) => {
            text.parse().map_err(|_| Failure::bad_request(format!("'{text}' is no number of milliseconds")))
        }
    }
}

/// Widens a range to whole units of `PARTITION BY`, since Kylin's ranges are free. Building more changes no answer.
fn widened(Range { start, end }: Range<NaiveDateTime>, unit: &str) -> Option<Range<NaiveDateTime>> {
    let start_of = |time: NaiveDateTime| match unit {
        "HOUR" => time.date().and_hms_opt(time.hour(), 0, 0),
        "DAY" => Some(time.date().into()),
        "MONTH" => time.date().with_day(1).map(Into::into),
        _ => NaiveDate::from_yo_opt(time.year(), 1).map(Into::into),
    };
    let last = start_of(end - TimeDelta::milliseconds(1))?;
    let after = match unit {
        "HOUR" => last + TimeDelta::hours(1),
        "DAY" => last + TimeDelta::days(1),
        "MONTH" => last + Months::new(1),
        _ => last + Months::new(12),
    };
    Some(start_of(start)?..after)
}

/// Start to build, refresh or merge a cube
///
/// The range is widened to whole units of `PARTITION BY`, and ignored for a cube without that.
#[utoipa::path(put, path = "/cubes/{cube}/rebuild", responses((status = OK, body = JobInstance)))]
async fn kylin_rebuild(
    caller: Caller,
    Path(cube): Path<String>,
    Json(asked): Json<BuildRequest>,
) -> Answer<Json<JobInstance>> {
    let (cube, start, end) =
        (find(&caller, &cube).await?, milliseconds(asked.start_time)?, milliseconds(asked.end_time)?);
    let range = match &cube.partitioning {
        Some(_) if start >= end && (start, end) != (0, 0) => {
            return Err(Failure::bad_request("endTime must be after startTime"));
        }
        Some(partitioning) if start < end && (start > 0 || end < LATEST) => {
            widened(moment(start)?..moment(end.min(LATEST))?, &partitioning.every)
        }
        _ => None,
    };
    let kind = match asked.build_type {
        BuildType::Build => JobKind::Build,
        BuildType::Refresh => JobKind::Refresh,
        BuildType::Merge => JobKind::Merge,
    };
    Ok(Json(
        jobs::submit(&caller, &CubeName::of(&cube), kind, range, asked.priority_offset.unwrap_or(0))
            .await?
            .into(),
    ))
}

/// The same as rebuild
#[utoipa::path(put, path = "/cubes/{cube}/build", responses((status = OK, body = JobInstance)))]
async fn kylin_build(
    caller: Caller,
    Path(cube): Path<String>,
    Json(asked): Json<BuildRequest>,
) -> Answer<Json<JobInstance>> {
    kylin_rebuild(caller, Path(cube), Json(asked)).await
}

/// List jobs, newest first
#[utoipa::path(
    get,
    path = "/jobs",
    params(Selection, ("status" = Option<Vec<u8>>, Query, description = "1 pending, 2 running, 4 finished, 8 error, 16 discarded, 32 stopped")),
    responses((status = OK, body = [JobInstance]))
)]
async fn kylin_jobs(
    caller: Caller,
    Query(selection): Query<Selection>,
    Query(all): Query<Vec<(String, String)>>,
) -> Answer<Json<Vec<JobInstance>>> {
    let numbers = Vec::from_iter(
        all.iter()
            .filter(|(key, list)| key == "status" && !list.is_empty())
            .flat_map(|(_, list)| list.split(',')),
    );
    let [database, cube] = [&selection.project_name, &selection.cube_name].map(|name| given(name.clone()));
    let wanted = jobs::all(&caller).await?.filter(|job| {
        let has_state = STATES.iter().any(|(own, _, number)| *own == job.state && numbers.contains(number));
        (has_state || numbers.is_empty())
            && database.as_ref().is_none_or(|name| *name == job.database)
            && cube.as_ref().is_none_or(|name| *name == job.cube)
    });
    Ok(Json(selection.page(wanted).map(JobInstance::from).collect()))
}

/// How a job stands
#[utoipa::path(get, path = "/jobs/{job}", responses((status = OK, body = JobInstance)))]
async fn kylin_job(caller: Caller, Path(job): Path<Uuid>) -> Answer<Json<JobInstance>> {
    Ok(Json(jobs::find(&caller, job).await?.into()))
}

/// Pause, resume or cancel a job
#[utoipa::path(
    put,
    path = "/jobs/{job}/{action}",
    params(("job" = Uuid, Path), ("action" = inline(Steering), Path)),
    responses((status = OK, body = JobInstance))
)]
async fn kylin_steer(
    caller: Caller,
    Path((job, action)): Path<(Uuid, Steering)>,
) -> Answer<Json<JobInstance>> {
    Ok(Json(jobs::steer(&caller, job, action).await?.into()))
}
