//! Serves the routes that list databases, tables and columns.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::Path;
use cubegate_protocol::text::cell_writers;
use cubegate_protocol::{ErrorKind, Metadata, Request, Result};
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::Routes;
use super::caller::Caller;
use super::failure::Answer;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_databases)).routes(routes!(list_tables))
}

#[derive(Serialize, ToSchema)]
pub struct Table {
    pub database: String,
    pub name: String,
    /// `TABLE`, `VIEW` or `SYSTEM TABLE`.
    pub kind: String,
    pub comment: String,
    pub columns: Vec<Column>,
}

#[derive(Serialize, ToSchema)]
pub struct Column {
    pub name: String,
    /// Such as `decimal(10,2)`.
    pub r#type: String,
    pub comment: String,
}

/// Makes one of JDBC's catalog calls, and returns the columns at `places` as text. NULL becomes an empty string.
async fn ask<const N: usize>(
    caller: &Caller,
    question: Metadata,
    places: [usize; N],
) -> Answer<Vec<[String; N]>> {
    let mut rows = Vec::new();
    for batch in caller.rows(Request::Metadata(question)).await? {
        let writers = cell_writers(&batch)?;
        for row in 0..batch.num_rows() {
            let mut cells = writers.iter().map(|cells| cells.text(row)).collect::<Result<Vec<_>>>()?;
            rows.push(places.map(|place| cells.get_mut(place).and_then(Option::take).unwrap_or_default()));
        }
    }
    Ok(rows)
}

pub async fn databases(caller: &Caller) -> Answer<Vec<String>> {
    caller.texts(Request::Metadata(Metadata::Schemas { schema: None })).await
}

pub async fn tables(caller: &Caller, database: &str) -> Answer<Vec<Table>> {
    let database = database.to_lowercase();
    if !databases(caller).await?.contains(&database) {
        return Err(ErrorKind::DatabaseNotFound.error(format!("database {database} not found")).into());
    }
    // As a LIKE pattern, the name may match other databases too.
    let schema = || Some(database.replace(|c: char| !c.is_alphanumeric(), "_"));
    let listed =
        ask(caller, Metadata::Tables { schema: schema(), table: None, types: Vec::new() }, [1, 2, 3, 4])
            .await?;
    let own = listed.into_iter().filter(|[owner, ..]| *owner == database);
    let mut tables = BTreeMap::from_iter(own.map(|[database, name, kind, comment]| {
        (name.clone(), Table { database, name, kind, comment, columns: Vec::new() })
    }));
    let columns = Metadata::Columns { schema: schema(), table: None, column: None };
    for [owner, table, name, type_name, comment] in ask(caller, columns, [1, 2, 3, 5, 11]).await? {
        if let Some(table) = tables.get_mut(&table).filter(|_| owner == database) {
            table.columns.push(Column { name, r#type: type_name.to_lowercase(), comment });
        }
    }
    Ok(tables.into_values().collect())
}

/// The databases that the caller may see
#[utoipa::path(get, path = "/databases", responses((status = OK, body = [String])))]
async fn list_databases(caller: Caller) -> Answer<Json<Vec<String>>> {
    databases(&caller).await.map(Json)
}

/// A database's tables and views, with their columns
#[utoipa::path(get, path = "/databases/{database}/tables", responses((status = OK, body = [Table])))]
async fn list_tables(caller: Caller, Path(database): Path<String>) -> Answer<Json<Vec<Table>>> {
    tables(&caller, &database).await.map(Json)
}
