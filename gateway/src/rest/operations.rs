//! Serves Kyuubi's routes for operations: their state, columns, rows and log.

use arrow::datatypes::DataType;
use axum::extract::{Path, Query, Request};
use axum::http::{Method, StatusCode};
use axum::middleware::{Next, from_fn};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use chrono::Utc;
use cubegate_protocol::http::Delivery;
use cubegate_protocol::text::{CellWriter, cell_writers};
use cubegate_protocol::{Fetch, Result};
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;
use uuid::Uuid;

use super::Routes;
use super::caller::Caller;
use super::columns::ColumnType;
use super::failure::Answer;
use super::listings::Operation;

const DEFAULT_ROWS: usize = 100;
/// Each cell takes about a hundred bytes of the gateway's memory.
const MOST_CELLS: usize = 500_000;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(get_operation))
        .routes(routes!(end_operation))
        .routes(routes!(get_columns))
        .routes(routes!(fetch_rows))
        .routes(routes!(fetch_log))
        .route_layer(from_fn(refuse_head))
}

/// Refuses HEAD, which would fetch a page as GET does, and drop it.
async fn refuse_head(request: Request, next: Next) -> Response {
    match *request.method() {
        Method::HEAD => StatusCode::METHOD_NOT_ALLOWED.into_response(),
        _ => next.run(request).await,
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct OperationEvent {
    statement_id: Uuid,
    /// Engines run every statement so.
    should_run_async: bool,
    event_time: i64,
    #[serde(flatten)]
    operation: Operation,
}

/// How an operation stands
#[utoipa::path(get, path = "/operations/{operation}/event", responses((status = OK, body = OperationEvent)))]
async fn get_operation(caller: Caller, Path(operation): Path<Uuid>) -> Answer<Json<OperationEvent>> {
    // Unlike a report, a status call keeps the operation from expiring.
    caller.backend().status(&caller.user, caller.operation(operation).await?, Default::default()).await?;
    Ok(Json(OperationEvent {
        statement_id: operation,
        should_run_async: true,
        event_time: Utc::now().timestamp_millis(),
        operation: Operation::new(&caller.api.address, caller.operation_report(operation).await?),
    }))
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum Ending {
    #[serde(alias = "CANCEL")]
    Cancel,
    #[serde(alias = "CLOSE")]
    Close,
}

#[derive(Deserialize, ToSchema)]
struct OperationAction {
    action: Ending,
}

/// Cancel or close an operation
#[utoipa::path(put, path = "/operations/{operation}", responses((status = OK)))]
async fn end_operation(
    caller: Caller,
    Path(operation): Path<Uuid>,
    Json(asked): Json<OperationAction>,
) -> Answer<()> {
    let (backend, handle) = (caller.backend(), caller.operation(operation).await?);
    backend.status(&caller.user, handle, Default::default()).await?;
    Ok(match asked.action {
        Ending::Cancel => backend.cancel(&caller.user, handle).await,
        Ending::Close => backend.close_operation(&caller.user, handle).await,
    }?)
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct ColumnDescription {
    column_name: String,
    /// Such as `INT_TYPE`.
    data_type: String,
    /// From 0.
    column_index: usize,
    precision: i32,
    scale: i32,
    comment: String,
}

#[derive(Serialize, ToSchema)]
struct ResultColumns {
    columns: Vec<ColumnDescription>,
}

/// The columns of the result, once there is one
#[utoipa::path(get, path = "/operations/{operation}/resultsetmetadata", responses((status = OK, body = ResultColumns)))]
async fn get_columns(caller: Caller, Path(operation): Path<Uuid>) -> Answer<Json<ResultColumns>> {
    let schema = caller.backend().schema(&caller.user, caller.operation(operation).await?).await?;
    let columns = schema.fields().iter().enumerate().map(|(column_index, field)| {
        let ColumnType { name, precision, scale } = ColumnType::of(field.data_type());
        let name = match name.as_str() {
            "VOID" => "NULL",
            "TIME" | "INTERVAL" => "STRING",
            name => name,
        };
        let (column_name, data_type) = (field.name().clone(), format!("{name}_TYPE"));
        ColumnDescription { column_name, data_type, column_index, precision, scale, comment: String::new() }
    });
    Ok(Json(ResultColumns { columns: columns.collect() }))
}

#[derive(Deserialize, PartialEq, ToSchema)]
enum Orientation {
    #[serde(rename = "FETCH_NEXT")]
    Next,
    #[serde(rename = "FETCH_FIRST")]
    First,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Paging {
    /// 100 by default. A page may have fewer; only an empty one is the end.
    maxrows: Option<i32>,
    #[param(inline)]
    fetchorientation: Option<Orientation>,
}

impl Paging {
    fn fetch(&self) -> Fetch {
        let asked = self.maxrows.and_then(|rows| usize::try_from(rows).ok()).filter(|rows| *rows > 0);
        Fetch {
            rewind: self.fetchorientation == Some(Orientation::First),
            ..Fetch::next(asked.unwrap_or(DEFAULT_ROWS))
        }
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Field {
    /// Such as `I32_VAL`. What Thrift has no type for is a `STRING_VAL`.
    data_type: &'static str,
    #[schema(value_type = Value)]
    value: Box<RawValue>,
}

impl Field {
    fn new(data_type: &DataType, cells: &CellWriter, row: usize) -> Result<Self> {
        let data_type = match data_type {
            DataType::Boolean => "BOOL_VAL",
            DataType::Int8 => "BYTE_VAL",
            DataType::Int16 | DataType::UInt8 => "I16_VAL",
            DataType::Int32 | DataType::UInt16 => "I32_VAL",
            DataType::Int64 | DataType::UInt32 => "I64_VAL",
            DataType::Float32 | DataType::Float64 => "DOUBLE_VAL",
            _ => "STRING_VAL",
        };
        let text = cells.text(row)?;
        // NaN and infinity stay text.
        let bare = text
            .clone()
            .filter(|_| data_type != "STRING_VAL")
            .and_then(|text| RawValue::from_string(text).ok());
        let quoted = || to_raw_value(&text).expect("text is JSON");
        Ok(Self { data_type, value: bare.unwrap_or_else(quoted) })
    }
}

#[derive(Serialize, ToSchema)]
struct Row {
    fields: Vec<Field>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct RowSet {
    rows: Vec<Row>,
    row_count: usize,
}

/// The next rows, once there is a result
#[utoipa::path(get, path = "/operations/{operation}/rowset", params(Paging), responses((status = OK, body = RowSet)))]
async fn fetch_rows(
    caller: Caller,
    Path(operation): Path<Uuid>,
    Query(paging): Query<Paging>,
) -> Answer<(Extension<Delivery>, Json<RowSet>)> {
    let (operation, fetcher, mut fetch) =
        (caller.operation(operation).await?, Fetch::new_fetcher(), paging.fetch());
    let width = caller.backend().schema(&caller.user, operation).await?.fields().len();
    (fetch.fetcher, fetch.max_rows) = (Some(fetcher), fetch.max_rows.min(MOST_CELLS.div_ceil(width.max(1))));
    let (page, mut rows) = (caller.backend().fetch(&caller.user, operation, fetch).await?, Vec::new());
    for batch in &page.batches {
        let writers = cell_writers(batch)?;
        for row in 0..batch.num_rows() {
            let fields = writers
                .iter()
                .zip(page.schema.fields())
                .map(|(cells, it)| Field::new(it.data_type(), cells, row));
            rows.push(Row { fields: fields.collect::<Result<_>>()? });
        }
    }
    Ok((
        Extension(Delivery { user: caller.user, operation, fetcher }),
        Json(RowSet { row_count: rows.len(), rows }),
    ))
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Log {
    log_row_set: Vec<String>,
    row_count: usize,
}

/// The next lines of the log
#[utoipa::path(get, path = "/operations/{operation}/log", params(Paging), responses((status = OK, body = Log)))]
async fn fetch_log(
    caller: Caller,
    Path(operation): Path<Uuid>,
    Query(paging): Query<Paging>,
) -> Answer<Json<Log>> {
    let lines =
        caller.backend().fetch_log(&caller.user, caller.operation(operation).await?, paging.fetch()).await?;
    Ok(Json(Log { row_count: lines.len(), log_row_set: lines }))
}
