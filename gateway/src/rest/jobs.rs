//! Serves the routes that start, list, pause, resume and cancel jobs.

use std::ops::Range;

use axum::Json;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use chrono::{DateTime, Datelike, NaiveDateTime};
use cubegate_protocol::documents::{Job, Subject};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;
use uuid::Uuid;

use super::Routes;
use super::caller::Caller;
use super::cubes::CubeName;
use super::failure::{Answer, Failure};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(start_job)).routes(routes!(list_jobs)).routes(routes!(get_job, steer_job))
}

#[derive(Clone, Copy, Debug, Default, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum JobKind {
    #[default]
    Build,
    Refresh,
    Merge,
}

#[derive(Clone, Copy, Debug, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Steering {
    Pause,
    Resume,
    Cancel,
}

pub async fn find(caller: &Caller, id: Uuid) -> Answer<Job> {
    let found = caller.documents(Subject::Jobs { id: Some(id) }).await?.pop();
    found.ok_or_else(|| Failure::not_found(format!("job {id}")))
}

/// Returns the jobs that the caller may see, newest first.
pub async fn all(caller: &Caller) -> Answer<impl Iterator<Item = Job> + use<>> {
    Ok(caller.documents(Subject::Jobs { id: None }).await?.into_iter().rev())
}

pub async fn submit(
    caller: &Caller,
    cube: &CubeName,
    kind: JobKind,
    range: Option<Range<NaiveDateTime>>,
    priority: i32,
) -> Answer<Job> {
    let range = range.map(|range| format!("FROM '{}' TO '{}'", range.start, range.end)).unwrap_or_default();
    let ids = caller.run(&format!("{kind:?} CUBE {} {range} PRIORITY {priority} ASYNC", cube.sql())).await?;
    find(caller, ids.first().and_then(|id| id.parse().ok()).unwrap_or_default()).await
}

pub async fn steer(caller: &Caller, id: Uuid, steering: Steering) -> Answer<Job> {
    find(caller, id).await?;
    caller.run(&format!("{steering:?} JOB '{id}'")).await.map_err(|failure| match failure.status {
        // The statement is ours, so the job's state is what does not fit.
        StatusCode::BAD_REQUEST => Failure { status: StatusCode::CONFLICT, ..failure },
        _ => failure,
    })?;
    find(caller, id).await
}

pub fn moment(milliseconds: i64) -> Answer<NaiveDateTime> {
    let time = DateTime::from_timestamp_millis(milliseconds).filter(|time| (1..=9999).contains(&time.year()));
    time.map(|time| time.naive_utc())
        .ok_or_else(|| Failure::bad_request(format!("{milliseconds} is no time in the years 1 to 9999")))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct JobRequest {
    #[serde(default)]
    #[schema(inline)]
    kind: JobKind,
    /// Both ends or neither. Each is the start of a unit of `PARTITION BY`, and the end is not included.
    start: Option<i64>,
    end: Option<i64>,
    #[serde(default)]
    priority: i32,
}

/// Start to build, refresh or merge a cube
#[utoipa::path(post, path = "/cubes/{database}/{cube}/jobs", params(CubeName), responses((status = ACCEPTED, body = Job)))]
async fn start_job(
    caller: Caller,
    Path(cube): Path<CubeName>,
    Json(asked): Json<JobRequest>,
) -> Answer<(StatusCode, Json<Job>)> {
    let range = match (asked.start, asked.end) {
        (Some(start), Some(end)) => Some(moment(start)?..moment(end)?),
        (None, None) => None,
        _ => return Err(Failure::bad_request("a range needs both start and end")),
    };
    Ok((StatusCode::ACCEPTED, Json(submit(&caller, &cube, asked.kind, range, asked.priority).await?)))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct JobFilter {
    database: Option<String>,
    cube: Option<String>,
    state: Option<String>,
}

/// The jobs that the caller may see, newest first
#[utoipa::path(get, path = "/jobs", params(JobFilter), responses((status = OK, body = [Job])))]
async fn list_jobs(caller: Caller, Query(filter): Query<JobFilter>) -> Answer<Json<Vec<Job>>> {
    let jobs = all(&caller).await?.filter(|job| {
        let pairs =
            [(&filter.database, &job.database), (&filter.cube, &job.cube), (&filter.state, &job.state)];
        pairs
            .into_iter()
            .all(|(wanted, own)| wanted.as_ref().is_none_or(|wanted| wanted.to_lowercase() == *own))
    });
    Ok(Json(jobs.collect()))
}

/// A job, with its log
#[utoipa::path(get, path = "/jobs/{job}", responses((status = OK, body = Job)))]
async fn get_job(caller: Caller, Path(job): Path<Uuid>) -> Answer<Json<Job>> {
    find(&caller, job).await.map(Json)
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct JobAction {
    action: Steering,
}

/// Pause, resume or cancel a job
#[utoipa::path(put, path = "/jobs/{job}", responses((status = OK, body = Job)))]
async fn steer_job(caller: Caller, Path(job): Path<Uuid>, Json(asked): Json<JobAction>) -> Answer<Json<Job>> {
    steer(&caller, job, asked.action).await.map(Json)
}
