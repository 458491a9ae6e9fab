//! The connector for MySQL and PostgreSQL scans a table by sending a SELECT to its server.

mod columns;
mod link;
mod pushdown;
mod snapshot;

use std::sync::Arc;

use async_trait::async_trait;
use cubegate_base::error::{Result, bail, for_client, wrap};
use cubegate_base::passthrough::Role;
use cubegate_storage::catalog::{Column, ColumnType, Table, schema_of};
use datafusion::physical_plan::ExecutionPlan;
use futures::StreamExt;
use tokio::sync::OnceCell;

pub use link::{LinkPool, Server};
pub use snapshot::{DatabaseSnapshot, DatabaseSnapshots};

use self::columns::{RemoteColumn, RemoteTable};
use self::link::{Scan, Texts};
use self::pushdown::Conditions;
use self::snapshot::Spooled;
use crate::endpoint::{ServerKind, Tls};
use crate::feed::{Feed, Rows};
use crate::files::FileVersion;
use crate::source::{Connector, Listing, Request, Source};
use crate::text::{Notation, Style};

/// The number of rows that is assumed for a table whose server has no estimate.
const GUESSED_ROWS: u64 = 1000;

pub struct DatabaseTable {
    server: Server,
    database: String,
    name: String,
    snapshot: Arc<DatabaseSnapshot>,
    /// The table as the server describes it during this statement, so that a changed type cannot be misread.
    described: OnceCell<Result<RemoteTable, cubegate_protocol::Error>>,
}

impl DatabaseTable {
    pub fn new(server: Server, database: String, name: String, snapshot: Arc<DatabaseSnapshot>) -> Self {
        Self { server, database, name, snapshot, described: OnceCell::new() }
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
        let server = self.server.clone();
        let table = &source.table;
        let described = self.described.get_or_init(async || {
            server.table(&self.database, &self.name).await.map_err(|error| for_client(&error))
        });
        let described = described.await.as_ref().map_err(|error| wrap(error.clone()))?;
        let wanted = Vec::from_iter(request.columns.iter().map(|it| table.columns[*it].clone()));
        let mut selected = Vec::new();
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
        // sqlx takes a MySQL row for the end of the result if its first value has 16 MiB.
        let is_long =
            |it: &&RemoteColumn| matches!(it.column.column_type, ColumnType::String | ColumnType::Binary);
        let has_filler = selected.first().is_none_or(|first| is_long(first) && !server.is_postgres());
        let values =
            has_filler.then_some("1").into_iter().chain(selected.iter().map(|column| column.sql.as_str()));
        let values = Vec::from_iter(values).join(", ");
        let is_bytes =
            selected.iter().map(|it| it.column.column_type == ColumnType::Binary && !server.is_postgres());
        let (skipped, is_bytes) = (usize::from(has_filler), Vec::from_iter(is_bytes));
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
        let schema = schema_of(&wanted);
        let rows = if described.rows == 0 { GUESSED_ROWS } else { described.rows };
        let (snapshot, scan) = (self.snapshot.clone(), Scan { sql, skipped, is_bytes, snapshot: None });
        snapshot.expect_scan();
        let feed = Feed::plan((&table.name, schema), scan.sql.clone(), (rows, 1), move |_| {
            let wanted = wanted.clone();
            snapshot
                .clone()
                .read(server.clone(), scan.clone())
                .map(move |texts| typed(&wanted, texts?))
                .boxed()
        });
        Ok(if self.server.is_postgres() { feed } else { Spooled(self.snapshot.clone()).above(feed) })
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

pub static MYSQL: ServerKind = ServerKind {
    name: "MYSQL",
    options: &["ca_file", "host", "password", "password_file", "port", "timeout", "tls", "user"],
    required: &["host", "user"],
    default_port: Some(3306),
    default_tls: Tls::Preferred,
};

pub static POSTGRESQL: ServerKind = ServerKind {
    name: "POSTGRESQL",
    options: &["ca_file", "database", "host", "password", "password_file", "port", "timeout", "tls", "user"],
    default_port: Some(5432),
    ..MYSQL
};
