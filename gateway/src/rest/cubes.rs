//! Serves the routes for cubes, with their segments and cuboids.

use axum::Json;
use axum::extract::{Path, Query};
use cubegate_protocol::documents::{Cube, Cuboid, Segment, Subject};
use cubegate_protocol::text::in_backticks;
use serde::Deserialize;
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::Routes;
use super::caller::Caller;
use super::failure::{Answer, Failure};
use crate::kylin_import::{Import, import};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_cubes))
        .routes(routes!(get_cube, switch_cube, drop_cube))
        .routes(routes!(list_segments, purge_cube))
        .routes(routes!(list_cuboids))
        .routes(routes!(translate_kylin))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct CubeName {
    pub database: String,
    pub cube: String,
}

impl CubeName {
    pub fn of(cube: &Cube) -> Self {
        Self { database: cube.database.clone(), cube: cube.name.clone() }
    }

    pub fn sql(&self) -> String {
        format!("{}.{}", in_backticks(&self.database), in_backticks(&self.cube))
    }

    pub async fn find(&self, caller: &Caller) -> Answer<Cube> {
        let subject = Subject::Cubes { database: Some(self.database.clone()), name: Some(self.cube.clone()) };
        let found = caller.documents(subject).await?.pop();
        found.ok_or_else(|| Failure::not_found(format!("cube {}.{}", self.database, self.cube)))
    }

    pub async fn switch(&self, caller: &Caller, enabled: bool) -> Answer<Cube> {
        caller
            .run(&format!("ALTER CUBE {} {}", self.sql(), if enabled { "ENABLE" } else { "DISABLE" }))
            .await?;
        self.find(caller).await
    }

    pub async fn purge(&self, caller: &Caller) -> Answer<Cube> {
        caller.run(&format!("PURGE CUBE {}", self.sql())).await?;
        self.find(caller).await
    }

    pub async fn drop(&self, caller: &Caller) -> Answer<()> {
        caller.run(&format!("DROP CUBE {}", self.sql())).await.map(drop)
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct InDatabase {
    database: Option<String>,
}

/// The cubes that the caller may see
#[utoipa::path(get, path = "/cubes", params(InDatabase), responses((status = OK, body = [Cube])))]
async fn list_cubes(caller: Caller, Query(within): Query<InDatabase>) -> Answer<Json<Vec<Cube>>> {
    caller.documents(Subject::Cubes { database: within.database, name: None }).await.map(Json)
}

/// Describe a cube
#[utoipa::path(get, path = "/cubes/{database}/{cube}", params(CubeName), responses((status = OK, body = Cube)))]
async fn get_cube(caller: Caller, Path(name): Path<CubeName>) -> Answer<Json<Cube>> {
    name.find(&caller).await.map(Json)
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Switch {
    enabled: bool,
}

/// Enable or disable a cube
#[utoipa::path(patch, path = "/cubes/{database}/{cube}", params(CubeName), responses((status = OK, body = Cube)))]
async fn switch_cube(
    caller: Caller,
    Path(name): Path<CubeName>,
    Json(asked): Json<Switch>,
) -> Answer<Json<Cube>> {
    name.switch(&caller, asked.enabled).await.map(Json)
}

/// Drop a cube
#[utoipa::path(delete, path = "/cubes/{database}/{cube}", params(CubeName), responses((status = OK)))]
async fn drop_cube(caller: Caller, Path(name): Path<CubeName>) -> Answer<()> {
    name.drop(&caller).await
}

/// A cube's segments, in the order of their ranges
#[utoipa::path(get, path = "/cubes/{database}/{cube}/segments", params(CubeName), responses((status = OK, body = [Segment])))]
async fn list_segments(caller: Caller, Path(name): Path<CubeName>) -> Answer<Json<Vec<Segment>>> {
    Ok(Json(name.find(&caller).await?.segments))
}

/// Drop all of a cube's segments, and cancel its jobs
#[utoipa::path(delete, path = "/cubes/{database}/{cube}/segments", params(CubeName), responses((status = OK, body = Cube)))]
async fn purge_cube(caller: Caller, Path(name): Path<CubeName>) -> Answer<Json<Cube>> {
    name.purge(&caller).await.map(Json)
}

/// A cube's cuboids and table indexes
#[utoipa::path(get, path = "/cubes/{database}/{cube}/cuboids", params(CubeName), responses((status = OK, body = [Cuboid])))]
async fn list_cuboids(
    caller: Caller,
    Path(CubeName { database, cube }): Path<CubeName>,
) -> Answer<Json<Vec<Cuboid>>> {
    caller.documents(Subject::Cuboids { database, cube }).await.map(Json)
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct KylinDescriptions {
    #[schema(value_type = Object)]
    model: Value,
    #[schema(value_type = Object)]
    cube: Value,
}

/// Turn Kylin's model and cube JSON into CREATE CUBE, without running it
#[utoipa::path(post, path = "/kylin-import", responses((status = OK, body = Import)))]
async fn translate_kylin(_: Caller, Json(given): Json<KylinDescriptions>) -> Answer<Json<Import>> {
    Ok(Json(import(vec![given.model, given.cube])?))
}
