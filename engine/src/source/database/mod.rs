//! Tables of MySQL and PostgreSQL.

mod columns;
mod link;
mod pushdown;

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::physical_plan::ExecutionPlan;
use futures::StreamExt;
use tokio::sync::OnceCell;

pub use link::{Link, Server};

use self::columns::RemoteTable;
use self::link::Texts;
use self::pushdown::Conditions;
use super::feed::{Feed, Rows};
use super::text::{Notation, Style};
use super::{Connector, Endpoint, FileVersion, Listing, Request, Source, SourceCache};
use crate::catalog::{Column, Table, schema_of};
use crate::error::{Result, bail, for_client, wrap};

/// For a table whose server has no estimate.
const GUESSED_ROWS: u64 = 1000;

pub struct DatabaseTable {
    server: Server,
    database: String,
    name: String,
    /// As it is now, so that a changed type cannot be misread.
    described: OnceCell<Result<RemoteTable, cubegate_protocol::Error>>,
}

impl DatabaseTable {
    pub fn new(endpoint: Endpoint, cache: &Arc<SourceCache>, database: String, name: String) -> Self {
        Self { server: Server::new(endpoint, cache), database, name, described: OnceCell::new() }
    }

    async fn describe(&self) -> Result<RemoteTable> {
        let Self { server, database, name, .. } = self;
        let table = server.tables(database, Some(name)).await?.remove(name);
        table.ok_or_else(|| {
            server.endpoint.failure(format!("it has no table {database}.{name} that its user may read"))
        })
    }
}

#[async_trait]
impl Connector for DatabaseTable {
    fn list(&self, _: &Table) -> Result<Arc<Listing>> {
        Ok(Arc::new(vec![FileVersion::new(format!("{}.{}", self.database, self.name), 0)].into()))
    }

    fn has_versions(&self) -> bool {
        false
    }

    fn takes_filters(&self, _: &Table) -> bool {
        true
    }

    async fn scan(&self, source: &Source, request: Request<'_>) -> Result<Arc<dyn ExecutionPlan>> {
        let (server, table) = (self.server.clone(), &source.table);
        let described =
            self.described.get_or_init(async || self.describe().await.map_err(|error| for_client(&error)));
        let described = described.await.as_ref().map_err(|error| wrap(error.clone()))?;
        let (wanted, mut selected) =
            (Vec::from_iter(request.columns.iter().map(|it| table.columns[*it].clone())), Vec::new());
        for Column { name, column_type, .. } in &wanted {
            match described
                .columns
                .iter()
                .find(|it| it.column.name == *name && it.column.column_type == *column_type)
            {
                Some(column) => selected.push(column),
                None => bail!(
                    Invalid,
                    "column '{name}' has gone or changed its type on the server; run REFRESH TABLE {}",
                    table.name.sql()
                ),
            }
        }
        let values = Vec::from_iter(selected.iter().map(|column| column.sql.as_str())).join(", ");
        let values = if values.is_empty() { "1" } else { &values };
        let mut sql =
            format!("SELECT {values} FROM {}.{}", server.quoted(&self.database), server.quoted(&self.name));
        let conditions = Conditions(selected);
        let conditions = Vec::from_iter(request.filters.iter().filter_map(|filter| conditions.of(filter, 0)));
        if !conditions.is_empty() {
            sql += &format!(" WHERE {}", conditions.join(" AND "));
        } else if let Some(limit) =
            request.limit.filter(|limit| request.filters.is_empty() && i64::try_from(*limit).is_ok())
        {
            sql += &format!(" LIMIT {limit}");
        }
        let (schema, rows) =
            (schema_of(&wanted), if described.rows == 0 { GUESSED_ROWS } else { described.rows });
        Ok(Feed::plan((&table.name, schema), sql.clone(), (rows, 1), move |_| {
            let wanted = wanted.clone();
            server.read(sql.clone()).map(move |texts| typed(&wanted, texts?)).boxed()
        }))
    }
}

fn typed(columns: &[Column], (texts, count): Texts) -> Result<Rows> {
    let style = Style::from(Notation::Database);
    let values = columns.iter().zip(&texts).map(|(column, texts)| {
        let parsed = style.parse(texts, &column.column_type)?;
        match parsed.misfits.first() {
            Some(row) => bail!(Data, "{}", style.complaint(column, texts.value(*row))),
            None => Ok(parsed.values),
        }
    });
    Ok((values.collect::<Result<_>>()?, count))
}
