//! Provides the tables of `system` and `information_schema`. SHOW statements about cubes show the same rows.

mod cubes;
mod documents;
mod information_schema;
mod jobs;
pub mod metadata;
mod model;
mod mysql;
mod pattern;
mod streams;

use std::ops::Range;
use std::sync::Arc;

use chrono::{DateTime, NaiveDateTime, Utc};
use cubegate_base::error::Result;
use cubegate_base::rows::{BIGINT, DOUBLE, Row, TEXT, TIMESTAMP, row, table};
use cubegate_protocol::documents::Span;
use cubegate_storage::catalog::{Column, ColumnType, Cube, Name, SYSTEM_DATABASE};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::DataType;

pub use cubes::{CUBES, CUBOIDS, SEGMENTS};
pub use jobs::JOBS;
pub use metadata::{Listed, find_listed, list_tables};
pub use mysql::{all_privileges, create_database, create_table};
pub use pattern::Pattern;
pub use streams::{partitions, show_streams};

use self::cubes::WORKLOAD;
use self::streams::STREAMS;
use crate::context::StatementContext;

pub struct SystemTable {
    pub database: &'static str,
    pub name: &'static str,
    pub columns: &'static [(&'static str, DataType)],
    rows: Rows,
}

enum Rows {
    OfEngine(fn(&StatementContext) -> Vec<Row>),
    OfEachCube(fn(&StatementContext, &Arc<Cube>) -> Vec<Row>),
}

pub fn all() -> impl Iterator<Item = &'static SystemTable> {
    [&CUBES, &CUBOIDS, &ENGINE, &JOBS, &QUERIES, &SEGMENTS, &STREAMS, &WORKLOAD]
        .into_iter()
        .chain(information_schema::TABLES.iter().copied())
}

pub fn find(name: &Name) -> Option<&'static SystemTable> {
    all().find(|table| table.database == name.database && table.name == name.name)
}

fn micros(time: Option<DateTime<Utc>>) -> Option<i64> {
    time.map(|time| time.timestamp_micros())
}

fn span(range: Option<Range<NaiveDateTime>>) -> Span {
    range.map(|it| Span { start: Some(it.start.and_utc()), end: Some(it.end.and_utc()) }).unwrap_or_default()
}

impl SystemTable {
    pub const fn new(
        database: &'static str,
        name: &'static str,
        columns: &'static [(&'static str, DataType)],
        rows: fn(&StatementContext) -> Vec<Row>,
    ) -> Self {
        Self { database, name, columns, rows: Rows::OfEngine(rows) }
    }

    pub fn columns(&self) -> Vec<Column> {
        let columns = self.columns.iter().map(|(name, data_type)| {
            Column::new(*name, ColumnType::from_arrow(data_type).unwrap_or(ColumnType::String))
        });
        columns.collect()
    }

    pub fn read(&self, context: &StatementContext) -> Result<RecordBatch> {
        self.read_for(
            context,
            context.view.catalog.cubes().filter(|cube| context.view.rights().sees(&cube.object())),
        )
    }

    pub fn read_for<'a>(
        &self,
        context: &StatementContext,
        cubes: impl IntoIterator<Item = &'a Arc<Cube>>,
    ) -> Result<RecordBatch> {
        match self.rows {
            Rows::OfEngine(rows) => table(self.columns, rows(context)),
            Rows::OfEachCube(rows) => {
                let named = |cube: &Cube, row| {
                    [row![cube.name.database.as_str(), cube.name.name.as_str()], row].concat()
                };
                let rows_of =
                    |cube: &'a Arc<Cube>| rows(context, cube).into_iter().map(move |row| named(cube, row));
                table(self.columns, cubes.into_iter().flat_map(rows_of))
            }
        }
    }
}

static ENGINE: SystemTable = SystemTable {
    database: SYSTEM_DATABASE,
    name: "engine",
    columns: &[
        ("id", TEXT),
        ("pid", BIGINT),
        ("share_level", TEXT),
        ("owner", TEXT),
        ("subdomain", TEXT),
        ("version", TEXT),
        ("started", TIMESTAMP),
    ],
    rows: Rows::OfEngine(|context| {
        let identity = &context.engine.identity;
        let started = context.engine.started.timestamp_micros();
        let (id, owner) = (identity.id.as_str(), identity.owner.as_str());
        vec![row![
            id,
            std::process::id(),
            identity.share_level.as_str(),
            owner,
            identity.subdomain.as_str(),
            cubegate_protocol::VERSION,
            started
        ]]
    }),
};

static QUERIES: SystemTable = SystemTable {
    database: SYSTEM_DATABASE,
    name: "queries",
    columns: &[
        ("id", TEXT),
        ("session_id", TEXT),
        ("user_name", TEXT),
        ("statement", TEXT),
        ("started", TIMESTAMP),
        ("duration_ms", DOUBLE),
        ("state", TEXT),
        ("row_count", BIGINT),
        ("route", TEXT),
        ("cube_name", TEXT),
        ("cuboid", TEXT),
        ("reason", TEXT),
        ("error", TEXT),
    ],
    rows: Rows::OfEngine(|context| {
        let user = (!context.view.who.is_administrator).then(|| context.view.who.user.name());
        let rows = context.engine.history.latest(user, usize::MAX).into_iter().rev().map(|query| {
            let joined = |parts: Vec<String>| (!parts.is_empty()).then(|| parts.join("; "));
            let hits = &query.route.cuboids;
            row![
                query.id.to_string(),
                query.session.to_string(),
                query.user,
                query.statement,
                query.started.timestamp_micros(),
                query.milliseconds,
                query.state.name(),
                query.rows,
                query.route.kind.as_str(),
                joined(hits.iter().map(|hit| hit.cube.clone()).collect()).as_deref(),
                joined(hits.iter().map(|hit| hit.cuboid.clone()).collect()).as_deref(),
                joined(query.route.reasons).as_deref(),
                query.error.as_deref(),
            ]
        });
        rows.collect()
    }),
};
