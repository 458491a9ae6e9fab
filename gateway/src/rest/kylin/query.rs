//! Serves Kylin's route for queries, and lays the result out as Kylin does.

use std::time::Instant;

use axum::Json;
use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use cubegate_protocol::{OpenSession, Request};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::given;
use super::tables::jdbc_type;
use crate::rest::Routes;
use crate::rest::caller::{Caller, Errand};
use crate::rest::columns::ColumnType;
use crate::rest::failure::Answer;
use crate::rest::stream::{Layout, Outflow};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(kylin_query))
}

#[derive(Deserialize, ToSchema)]
struct KylinQuery {
    #[schema(example = "SELECT 1 AS one")]
    sql: String,
    project: Option<String>,
    /// It holds unless the query has a LIMIT. 0 means none.
    limit: Option<u32>,
    offset: Option<u32>,
}

#[derive(Clone, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct ResultColumnMeta {
    name: String,
    label: String,
    column_type: i32,
    column_type_name: &'static str,
    precision: i32,
    scale: i32,
    display_size: i32,
    is_nullable: i32,
}

#[derive(Clone, Default, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct KylinResult {
    is_exception: bool,
    exception_message: Option<String>,
    /// Those that answered, each as `CUBE[name=…]`.
    cube: String,
    push_down: bool,
    storage_cache_used: bool,
    affected_row_count: u64,
    column_metas: Option<Vec<ResultColumnMeta>>,
    results: Option<Vec<Vec<Option<String>>>>,
    partial: bool,
    duration: u64,
}

/// Run a query
///
/// One that fails has the status 200, with `isException` and `exceptionMessage`.
#[utoipa::path(post, path = "/query", responses((status = OK, body = KylinResult)))]
async fn kylin_query(caller: Caller, Json(asked): Json<KylinQuery>) -> Answer<Response> {
    let errand = caller
        .errand(OpenSession { database: given(asked.project.clone()), ..OpenSession::default() })
        .await?;
    match answer(&caller, errand, asked).await {
        Ok(body) => Ok(([(CONTENT_TYPE, "application/json")], body).into_response()),
        Err(failure) if failure.status.is_server_error() => Err(failure),
        Err(failure) => {
            let exception_message = Some(failure.message);
            Ok(Json(KylinResult { is_exception: true, exception_message, ..KylinResult::default() })
                .into_response())
        }
    }
}

async fn answer(caller: &Caller, mut errand: Errand, asked: KylinQuery) -> Answer<Body> {
    let (clock, skipped) = (Instant::now(), asked.offset.unwrap_or(0) as usize);
    if let Some(limit) = asked.limit.filter(|limit| *limit > 0) {
        let setting = format!("SET @@sql_select_limit = {}", limit as usize + skipped);
        errand.run(Request::Statement(setting.as_str().into())).await?;
    }
    let (operation, status) = errand.run(Request::Statement(asked.sql.as_str().into())).await?;
    let (schema, route) =
        (caller.backend().schema(&caller.user, operation).await?, errand.route(operation).await?);
    let columns = schema.fields().iter().map(|field| {
        let column = ColumnType::of(field.data_type());
        let (column_type_name, column_type) = jdbc_type(&column);
        let ColumnType { precision, scale, .. } = column;
        let (name, label) = (field.name().clone(), field.name().clone());
        ResultColumnMeta {
            name,
            label,
            column_type,
            column_type_name,
            precision,
            scale,
            display_size: precision,
            is_nullable: 1,
        }
    });
    let cubes = route.iter().flat_map(|route| &route.cuboids).map(|hit| {
        format!("CUBE[name={}]", hit.cube.split_once('.').map_or(hit.cube.as_str(), |(_, name)| name))
    });
    let result = KylinResult {
        cube: Vec::from_iter(cubes).join(","),
        push_down: route.as_ref().is_some_and(|route| route.kind == "source"),
        storage_cache_used: route.as_ref().is_some_and(|route| route.kind == "cache"),
        affected_row_count: status.affected_rows.unwrap_or(0),
        column_metas: Some(columns.collect()),
        results: Some(Vec::new()),
        ..KylinResult::default()
    };
    let document = move |partial| {
        let duration = clock.elapsed().as_millis() as u64;
        serde_json::to_string(&KylinResult { partial, duration, ..result.clone() }).expect("it is plain data")
    };
    let layout = Layout::Json { as_text: true, document: Box::new(document) };
    Outflow { errand, operation, layout, skipped, most: usize::MAX }.into_body().await
}
