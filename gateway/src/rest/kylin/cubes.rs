//! Serves Kylin's routes for cubes and their segments.

use axum::Json;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use cubegate_protocol::documents::{Cube, Span, Subject};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;
use uuid::Uuid;

use super::given;
use crate::rest::Routes;
use crate::rest::caller::Caller;
use crate::rest::cubes::CubeName;
use crate::rest::failure::{Answer, Failure};
use crate::rest::listings::millis;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(kylin_cubes))
        .routes(routes!(kylin_cube, kylin_drop))
        .routes(routes!(kylin_enable))
        .routes(routes!(kylin_disable))
        .routes(routes!(kylin_purge))
}

/// Kylin's names are unique without their project. Where ours are not, `database.cube` chooses.
pub async fn find(caller: &Caller, name: &str) -> Answer<Cube> {
    let mut found: Vec<Cube> =
        caller.documents(Subject::Cubes { database: None, name: Some(name.to_owned()) }).await?;
    match (found.pop(), found.first(), name.split_once('.')) {
        (Some(cube), None, _) => Ok(cube),
        (Some(one), Some(other), _) => Err(Failure::new(
            StatusCode::CONFLICT,
            format!(
                "several databases have this cube; write {}.{name} or {}.{name}",
                other.database, one.database
            ),
        )),
        (None, _, Some((database, cube))) => {
            CubeName { database: database.to_owned(), cube: cube.to_owned() }.find(caller).await
        }
        (None, _, None) => Err(Failure::not_found(format!("cube {name}"))),
    }
}

pub fn range_name(range: Span) -> String {
    let ends = range
        .start
        .zip(range.end)
        .map(|ends| <[_; 2]>::from(ends).map(|end| end.format("%Y%m%d%H%M%S").to_string()));
    ends.map_or("FULL_BUILD".to_owned(), |ends| ends.join("_"))
}

#[derive(Serialize, ToSchema)]
struct CubeSegment {
    uuid: Uuid,
    name: String,
    /// `READY`, or `NEW` if it must be built again.
    status: &'static str,
    date_range_start: i64,
    date_range_end: i64,
    input_records: u64,
    size_kb: u64,
    last_build_time: i64,
    last_build_job_id: Uuid,
}

#[derive(Serialize, ToSchema)]
struct CubeInstance {
    uuid: Uuid,
    name: String,
    project: String,
    owner: String,
    descriptor: String,
    model: String,
    /// `READY`, or `DISABLED` if it is so or has not been built.
    status: &'static str,
    size_kb: u64,
    input_records_count: u64,
    segments: Vec<CubeSegment>,
}

impl From<Cube> for CubeInstance {
    fn from(cube: Cube) -> Self {
        let segments = Vec::from_iter(cube.segments.into_iter().map(|segment| CubeSegment {
            uuid: segment.id,
            name: range_name(segment.range),
            status: if segment.reason.is_none() { "READY" } else { "NEW" },
            date_range_start: millis(segment.range.start),
            date_range_end: millis(segment.range.end),
            input_records: segment.rows.unwrap_or(0),
            size_kb: segment.bytes.unwrap_or(0).div_ceil(1024),
            last_build_time: segment.built.timestamp_millis(),
            last_build_job_id: segment.job,
        }));
        Self {
            uuid: cube.id,
            descriptor: cube.name.clone(),
            model: cube.name.clone(),
            name: cube.name,
            project: cube.database,
            owner: cube.owner,
            status: if ["disabled", "unbuilt"].contains(&cube.status.as_str()) {
                "DISABLED"
            } else {
                "READY"
            },
            size_kb: cube.bytes.div_ceil(1024),
            input_records_count: segments.iter().map(|segment| segment.input_records).sum(),
            segments,
        }
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
pub struct Selection {
    pub project_name: Option<String>,
    /// The whole name.
    #[serde(alias = "modelName")]
    pub cube_name: Option<String>,
    offset: Option<usize>,
    limit: Option<usize>,
}

impl Selection {
    pub fn page<T>(&self, all: impl IntoIterator<Item = T>) -> impl Iterator<Item = T> {
        all.into_iter().skip(self.offset.unwrap_or(0)).take(self.limit.unwrap_or(usize::MAX))
    }

    pub async fn cubes(&self, caller: &Caller) -> Answer<Vec<Cube>> {
        let subject = Subject::Cubes {
            database: given(self.project_name.clone()),
            name: given(self.cube_name.clone()),
        };
        Ok(self.page(caller.documents(subject).await?).collect())
    }
}

/// List cubes
#[utoipa::path(get, path = "/cubes", params(Selection), responses((status = OK, body = [CubeInstance])))]
async fn kylin_cubes(caller: Caller, Query(selection): Query<Selection>) -> Answer<Json<Vec<CubeInstance>>> {
    Ok(Json(selection.cubes(&caller).await?.into_iter().map(CubeInstance::from).collect()))
}

/// A cube with its segments
#[utoipa::path(get, path = "/cubes/{cube}", responses((status = OK, body = CubeInstance)))]
async fn kylin_cube(caller: Caller, Path(cube): Path<String>) -> Answer<Json<CubeInstance>> {
    Ok(Json(find(&caller, &cube).await?.into()))
}

/// Drop a cube
#[utoipa::path(delete, path = "/cubes/{cube}", responses((status = OK)))]
async fn kylin_drop(caller: Caller, Path(cube): Path<String>) -> Answer<()> {
    CubeName::of(&find(&caller, &cube).await?).drop(&caller).await
}

/// Enable a cube
#[utoipa::path(put, path = "/cubes/{cube}/enable", responses((status = OK, body = CubeInstance)))]
async fn kylin_enable(caller: Caller, Path(cube): Path<String>) -> Answer<Json<CubeInstance>> {
    Ok(Json(CubeName::of(&find(&caller, &cube).await?).switch(&caller, true).await?.into()))
}

/// Disable a cube
#[utoipa::path(put, path = "/cubes/{cube}/disable", responses((status = OK, body = CubeInstance)))]
async fn kylin_disable(caller: Caller, Path(cube): Path<String>) -> Answer<Json<CubeInstance>> {
    Ok(Json(CubeName::of(&find(&caller, &cube).await?).switch(&caller, false).await?.into()))
}

/// Drop all of a cube's segments
#[utoipa::path(put, path = "/cubes/{cube}/purge", responses((status = OK, body = CubeInstance)))]
async fn kylin_purge(caller: Caller, Path(cube): Path<String>) -> Answer<Json<CubeInstance>> {
    Ok(Json(CubeName::of(&find(&caller, &cube).await?).purge(&caller).await?.into()))
}
