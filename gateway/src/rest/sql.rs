//! Serves the route that runs a statement and streams its result in one call, and the list of the latest queries.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use arrow::ipc::writer::StreamWriter;
use axum::Json;
use axum::extract::Query;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use cubegate_protocol::report::{self, Route};
use cubegate_protocol::text::type_name;
use cubegate_protocol::{Error, OpenSession, Request, Statement, Topic};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;
use uuid::Uuid;

use super::Routes;
use super::caller::Caller;
use super::failure::{Answer, Failure};
use super::parameters::{Parameter, one_row};
use super::stream::{Layout, Outflow};

const USUAL_QUERIES: u16 = 200;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(run_sql)).routes(routes!(list_queries))
}

#[derive(Clone, Copy, Default, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum Format {
    #[default]
    Json,
    Csv,
    /// An IPC stream.
    Arrow,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct SqlRequest {
    /// One statement.
    #[schema(example = "SELECT 1 AS one")]
    sql: String,
    /// A value for each `?`.
    #[serde(default)]
    #[schema(value_type = Vec<Option<Parameter>>)]
    parameters: Vec<Box<RawValue>>,
    /// An open session. Without one the statement has its own.
    session: Option<Uuid>,
    /// Not together with a session.
    database: Option<String>,
    /// With a session, for this statement alone. Without, whatever a login can set.
    #[serde(default)]
    settings: BTreeMap<String, String>,
    #[serde(default)]
    #[schema(inline)]
    format: Format,
    /// In JSON, every value as a string, for readers that would round long numbers.
    #[serde(default)]
    values_as_text: bool,
    /// In CSV, no apostrophe before text that a spreadsheet would run as a formula.
    #[serde(default)]
    raw: bool,
    max_rows: Option<usize>,
    /// In seconds. 0 means no limit.
    timeout: Option<u64>,
}

#[derive(Clone, Serialize, ToSchema)]
struct ResultColumn {
    name: String,
    /// Such as `decimal(10,2)`.
    r#type: String,
}

#[derive(Clone, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct SqlResult {
    /// Of the operation, as the logs and the history have it.
    id: Uuid,
    /// The session's, after the statement.
    database: Option<String>,
    /// Null unless it ran a query.
    route: Option<Route>,
    warnings: Vec<String>,
    affected_rows: Option<u64>,
    /// None if it has no result.
    columns: Vec<ResultColumn>,
    rows: Vec<Vec<Value>>,
    /// Whether `maxRows` left rows out.
    truncated: bool,
    milliseconds: f64,
}

/// Run a statement and stream its result
///
/// Hanging up cancels it. If it fails after the first megabyte, the response ends in `Error: …` and breaks off.
#[utoipa::path(post, path = "/sql", responses((
    status = OK,
    content((SqlResult = "application/json"), (String = "text/csv"), ("application/vnd.apache.arrow.stream")),
    headers(("X-Cubegate-Operation" = Uuid), ("X-Cubegate-Route" = String, description = "The route's kind, or `none`"))
)))]
async fn run_sql(caller: Caller, Json(asked): Json<SqlRequest>) -> Answer<Response> {
    let (clock, timeout) =
        (Instant::now(), asked.timeout.filter(|seconds| *seconds > 0).map(Duration::from_secs));
    let mut statement = Statement {
        sql: asked.sql,
        parameters: one_row(&asked.parameters)?,
        timeout,
        ..Statement::default()
    };
    // One extra row shows whether rows are left out.
    statement.max_rows = asked.max_rows.map(|rows| (rows as u64).saturating_add(1));
    let mut errand = match (asked.session, asked.database) {
        (Some(_), Some(_)) => {
            return Err(Failure::bad_request("a session has its own database; leave one of the two out"));
        }
        (Some(session), None) => {
            statement.settings = asked.settings;
            caller.errand_in(session).await?
        }
        (None, database) => {
            let opening = OpenSession::from_configuration(asked.settings);
            caller.errand(OpenSession { database: database.or(opening.database.clone()), ..opening }).await?
        }
    };
    let (operation, status) = errand.run(Request::Statement(statement)).await?;
    let (schema, route) =
        (caller.backend().schema(&caller.user, operation).await?, errand.route(operation).await?);
    let route_kind = route.as_ref().map_or("none", |route| &route.kind).to_owned();
    let (media_type, layout) = match asked.format {
        Format::Csv => ("text/csv; charset=utf-8", Layout::Csv { raw: asked.raw }),
        Format::Arrow => {
            let writer = StreamWriter::try_new(Vec::new(), &schema).map_err(Error::from)?;
            ("application/vnd.apache.arrow.stream", Layout::Arrow(writer.into()))
        }
        Format::Json => {
            let columns = schema
                .fields()
                .iter()
                .map(|it| ResultColumn { name: it.name().clone(), r#type: type_name(it.data_type()) });
            let result = SqlResult {
                id: operation.0.id,
                database: status.session.map(|session| session.database),
                route,
                warnings: status.warnings.into_iter().map(|warning| warning.message).collect(),
                affected_rows: status.affected_rows,
                columns: columns.collect(),
                rows: Vec::new(),
                truncated: false,
                milliseconds: 0.0,
            };
            let document = move |truncated| {
                let milliseconds = clock.elapsed().as_micros() as f64 / 1000.0;
                serde_json::to_string(&SqlResult { truncated, milliseconds, ..result.clone() })
                    .expect("it is plain data")
            };
            ("application/json", Layout::Json { as_text: asked.values_as_text, document: Box::new(document) })
        }
    };
    let body = Outflow { errand, operation, layout, skipped: 0, most: asked.max_rows.unwrap_or(usize::MAX) }
        .into_body()
        .await?;
    let own_headers =
        [("x-cubegate-operation", operation.0.id.to_string()), ("x-cubegate-route", route_kind)];
    Ok(([(CONTENT_TYPE, media_type)], own_headers, body).into_response())
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Latest {
    /// 200 by default.
    limit: Option<u16>,
}

/// The latest queries, newest first
///
/// They are the caller's, or everybody's for an administrator. Each engine keeps its last 1,000 while it runs.
#[utoipa::path(get, path = "/queries", params(Latest), responses((status = OK, body = [report::Query])))]
async fn list_queries(caller: Caller, Query(latest): Query<Latest>) -> Answer<Json<Vec<report::Query>>> {
    let (who, most) = (caller.principal().await?, latest.limit.unwrap_or(USUAL_QUERIES).into());
    let topic = Topic::Queries { user: (!who.is_administrator).then(|| who.user.to_string()), most };
    let engines = caller.api.control.ask_all(&topic).await?;
    let mut queries = Vec::from_iter(engines.into_iter().flat_map(|it| it.report).flat_map(|it| it.queries));
    queries.sort_by_key(|query| std::cmp::Reverse(query.started));
    queries.truncate(most);
    Ok(Json(queries))
}
