//! The tables of the `system` database. SHOW statements about cubes show the same rows.

mod cubes;

use std::sync::Arc;

use cubegate_protocol::ErrorKind;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::DataType;

pub use cubes::{CUBES, CUBOIDS, JOBS, SEGMENTS, WORKLOAD};

use crate::catalog::{Column, ColumnType, Cube, Name, SYSTEM_DATABASE};
use crate::context::Context;
use crate::error::Result;
use crate::mysql::information_schema;
use crate::rows::{BIGINT, DOUBLE, Row, TEXT, TIMESTAMP, row, table};

pub struct SystemTable {
    pub database: &'static str,
    pub name: &'static str,
    columns: &'static [(&'static str, DataType)],
    rows: Rows,
}

enum Rows {
    OfEngine(fn(&Context) -> Vec<Row>),
    OfEachCube(fn(&Context, &Arc<Cube>) -> Vec<Row>),
}

pub fn all() -> impl Iterator<Item = &'static SystemTable> {
    [&CUBES, &CUBOIDS, &ENGINE, &JOBS, &QUERIES, &SEGMENTS, &WORKLOAD]
        .into_iter()
        .chain(information_schema::TABLES.iter().copied())
}

pub fn find(name: &Name) -> Option<&'static SystemTable> {
    all().find(|table| table.database == name.database && table.name == name.name)
}

impl SystemTable {
    pub const fn new(
        database: &'static str,
        name: &'static str,
        columns: &'static [(&'static str, DataType)],
        rows: fn(&Context) -> Vec<Row>,
    ) -> Self {
        Self { database, name, columns, rows: Rows::OfEngine(rows) }
    }

    pub fn columns(&self) -> Vec<Column> {
        let columns = self.columns.iter().map(|(name, data_type)| {
            Column::new(*name, ColumnType::from_arrow(data_type).unwrap_or(ColumnType::String))
        });
        columns.collect()
    }

    pub fn read(&self, context: &Context) -> Result<RecordBatch> {
        self.read_for(context, context.catalog.cubes().filter(|cube| context.rights().sees(&cube.object())))
    }

    pub fn read_for<'a>(
        &self,
        context: &Context,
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
        let (identity, started) = (&context.engine.identity, context.engine.started.timestamp_micros());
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
        let (all, who) = (context.engine.history.all().into_iter(), &context.who);
        let rows = all.filter(|query| who.is_administrator || query.user == who.user).map(|query| {
            let error = query.outcome.as_ref().err();
            let state = match error.map(|error| error.kind) {
                None => "finished",
                Some(ErrorKind::Canceled) => "canceled",
                Some(ErrorKind::TimedOut) => "timed out",
                Some(_) => "failed",
            };
            let joined = |parts: Vec<String>| (!parts.is_empty()).then(|| parts.join("; "));
            row![
                query.id.to_string(),
                query.session.to_string(),
                query.user.name(),
                query.statement.as_str(),
                query.started.timestamp_micros(),
                query.duration.as_micros() as f64 / 1000.0,
                state,
                query.outcome.as_ref().ok().copied(),
                query.route.name(),
                joined(query.route.hits.iter().map(|hit| hit.cube.to_string()).collect()).as_deref(),
                joined(query.route.hits.iter().map(|hit| hit.cuboid.clone()).collect()).as_deref(),
                joined(query.route.misses.clone()).as_deref(),
                error.map(|error| error.message.as_str()),
            ]
        });
        rows.collect()
    }),
};
