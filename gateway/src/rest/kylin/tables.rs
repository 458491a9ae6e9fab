//! Serves Kylin's routes that list projects, tables and columns.

use axum::Json;
use axum::extract::Query;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use crate::rest::caller::Caller;
use crate::rest::columns::ColumnType;
use crate::rest::failure::Answer;
use crate::rest::{Routes, catalog};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(kylin_projects))
        .routes(routes!(kylin_tables_and_columns))
        .routes(routes!(kylin_tables))
}

/// Returns a type's name and code in `java.sql.Types`. A type that Kylin lacks travels as text.
pub fn jdbc_type(column: &ColumnType) -> (&'static str, i32) {
    match column.name.as_str() {
        "BOOLEAN" => ("BOOLEAN", 16),
        "TINYINT" => ("TINYINT", -6),
        "SMALLINT" => ("SMALLINT", 5),
        "INT" => ("INTEGER", 4),
        "BIGINT" => ("BIGINT", -5),
        "FLOAT" => ("FLOAT", 6),
        "DOUBLE" => ("DOUBLE", 8),
        "DECIMAL" => ("DECIMAL", 3),
        "DATE" => ("DATE", 91),
        name if name.starts_with("TIMESTAMP") => ("TIMESTAMP", 93),
        _ => ("VARCHAR", 12),
    }
}

fn whole_name(column: &ColumnType) -> String {
    match jdbc_type(column).0 {
        "DECIMAL" => format!("DECIMAL({}, {})", column.precision, column.scale),
        name => name.to_owned(),
    }
}

#[derive(Serialize, ToSchema)]
struct Project {
    name: String,
    status: &'static str,
}

/// The databases
#[utoipa::path(get, path = "/projects", responses((status = OK, body = [Project])))]
async fn kylin_projects(caller: Caller) -> Answer<Json<Vec<Project>>> {
    let names = catalog::databases(&caller).await?.into_iter();
    Ok(Json(names.map(|name| Project { name, status: "ENABLED" }).collect()))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct InProject {
    project: String,
}

#[derive(Serialize, ToSchema)]
struct ColumnMeta {
    #[serde(rename = "table_SCHEM")]
    database: String,
    #[serde(rename = "table_NAME")]
    table: String,
    #[serde(rename = "column_NAME")]
    name: String,
    #[serde(rename = "data_TYPE")]
    type_code: i32,
    #[serde(rename = "type_NAME")]
    type_name: String,
    #[serde(rename = "column_SIZE")]
    precision: i32,
    #[serde(rename = "decimal_DIGITS")]
    scale: i32,
    #[serde(rename = "ordinal_POSITION")]
    position: usize,
    nullable: i32,
    remarks: String,
}

#[derive(Serialize, ToSchema)]
struct TableMeta {
    #[serde(rename = "table_SCHEM")]
    database: String,
    #[serde(rename = "table_NAME")]
    name: String,
    #[serde(rename = "table_TYPE")]
    kind: String,
    remarks: String,
    columns: Vec<ColumnMeta>,
}

/// A project's tables, as JDBC has them
#[utoipa::path(get, path = "/tables_and_columns", params(InProject), responses((status = OK, body = [TableMeta])))]
async fn kylin_tables_and_columns(
    caller: Caller,
    Query(within): Query<InProject>,
) -> Answer<Json<Vec<TableMeta>>> {
    let tables = catalog::tables(&caller, &within.project).await?.into_iter().map(|table| {
        let columns = table.columns.into_iter().zip(1..).map(|(column, position)| {
            let column_type = ColumnType::named(&column.r#type);
            ColumnMeta {
                database: table.database.clone(),
                table: table.name.clone(),
                name: column.name,
                type_code: jdbc_type(&column_type).1,
                type_name: whole_name(&column_type),
                precision: column_type.precision,
                scale: column_type.scale,
                position,
                nullable: 1,
                remarks: column.comment,
            }
        });
        TableMeta {
            columns: columns.collect(),
            database: table.database,
            name: table.name,
            kind: table.kind,
            remarks: table.comment,
        }
    });
    Ok(Json(tables.collect()))
}

#[derive(Serialize, ToSchema)]
struct ColumnDesc {
    id: String,
    name: String,
    datatype: String,
    comment: String,
}

#[derive(Serialize, ToSchema)]
struct TableDesc {
    database: String,
    name: String,
    table_type: String,
    columns: Vec<ColumnDesc>,
}

/// A project's tables
#[utoipa::path(get, path = "/tables", params(InProject), responses((status = OK, body = [TableDesc])))]
async fn kylin_tables(caller: Caller, Query(within): Query<InProject>) -> Answer<Json<Vec<TableDesc>>> {
    let tables = catalog::tables(&caller, &within.project).await?.into_iter().map(|table| {
        let columns = table.columns.into_iter().zip(1..).map(|(column, position): (_, usize)| ColumnDesc {
            id: position.to_string(),
            name: column.name,
            datatype: whole_name(&ColumnType::named(&column.r#type)).to_lowercase(),
            comment: column.comment,
        });
        TableDesc {
            database: table.database,
            name: table.name,
            table_type: table.kind,
            columns: columns.collect(),
        }
    });
    Ok(Json(tables.collect()))
}
