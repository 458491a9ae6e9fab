//! The tables of the `system` database. SHOW statements about cubes show the same rows.

use std::sync::Arc;

use chrono::NaiveDateTime;
use cubegate_protocol::ErrorKind;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::DataType;

use crate::catalog::{Column, ColumnType, Cube, Name, SYSTEM_DATABASE, Segment};
use crate::context::Context;
use crate::cube::{FileRange, Freshness};
use crate::error::Result;
use crate::function::Unit;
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
    OfEachCube(fn(&Context, &Cube) -> Vec<Row>),
}

pub fn all() -> impl Iterator<Item = &'static SystemTable> {
    [&CUBES, &CUBOIDS, &ENGINE, &QUERIES, &SEGMENTS]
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
        let columns = self.columns.iter().map(|(name, data_type)| Column {
            name: (*name).to_owned(),
            column_type: ColumnType::from_arrow(data_type).unwrap_or(ColumnType::String),
            comment: None,
        });
        columns.collect()
    }

    pub fn read(&self, context: &Context) -> Result<RecordBatch> {
        self.read_for(context, context.catalog.cubes())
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
        let rows = context.engine.history.all().into_iter().map(|query| {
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

pub static CUBES: SystemTable = SystemTable {
    database: SYSTEM_DATABASE,
    name: "cubes",
    columns: &[
        ("database_name", TEXT),
        ("cube_name", TEXT),
        ("fact_table", TEXT),
        ("status", TEXT),
        ("dimensions", BIGINT),
        ("measures", BIGINT),
        ("cuboids", BIGINT),
        ("bytes", BIGINT),
        ("owner", TEXT),
        ("reason", TEXT),
    ],
    rows: Rows::OfEachCube(|context, cube| {
        let (definition, freshness) = (&cube.definition, Freshness::of_all_files(context, cube));
        let manifests =
            cube.segments.iter().filter_map(|segment| context.engine.cubes.manifest(context, segment).ok());
        vec![row![
            definition.tables[0].to_string(),
            freshness.status(),
            definition.dimensions.len() as u64,
            definition.measures.len() as u64,
            definition.cuboids_to_build().len() as u64,
            manifests.map(|manifest| manifest.bytes()).sum::<u64>(),
            cube.origin.owner.as_str(),
            freshness.reason(),
        ]]
    }),
};

pub static CUBOIDS: SystemTable = SystemTable {
    database: SYSTEM_DATABASE,
    name: "cuboids",
    columns: &[
        ("database_name", TEXT),
        ("cube_name", TEXT),
        ("cuboid", TEXT),
        ("row_count", BIGINT),
        ("bytes", BIGINT),
    ],
    rows: Rows::OfEachCube(|context, cube| {
        let manifest =
            cube.segments.first().and_then(|segment| context.engine.cubes.manifest(context, segment).ok());
        let rows = cube.definition.cuboids_to_build().into_iter().map(|dimensions| {
            let built = manifest
                .iter()
                .flat_map(|manifest| &manifest.cuboids)
                .filter(|built| built.dimensions.starts_with(&dimensions))
                .min_by_key(|built| built.dimensions.len());
            row![
                cube.definition.cuboid_name(&dimensions),
                built.map(|built| built.rows()),
                built.map(|built| built.bytes())
            ]
        });
        rows.collect()
    }),
};

pub static SEGMENTS: SystemTable = SystemTable {
    database: SYSTEM_DATABASE,
    name: "segments",
    columns: &[
        ("database_name", TEXT),
        ("cube_name", TEXT),
        ("segment", TEXT),
        ("status", TEXT),
        ("source_rows", BIGINT),
        ("bytes", BIGINT),
        ("built", TIMESTAMP),
        ("range_start", TIMESTAMP),
        ("range_end", TIMESTAMP),
    ],
    rows: Rows::OfEachCube(|context, cube| {
        cube.segments.iter().flat_map(|segment| segment_rows(context, cube, segment)).collect()
    }),
};

/// One for each range of a partitioned cube.
fn segment_rows(context: &Context, cube: &Cube, segment: &Segment) -> Vec<Row> {
    let (manifest, status) = (
        context.engine.cubes.manifest(context, segment).ok(),
        Freshness::of_all_files(context, cube).status(),
    );
    let (id, built, cuboids) =
        (segment.id, segment.built.timestamp_micros(), manifest.as_ref().map_or(&[][..], |it| &it.cuboids));
    let Some((ranges, every)) =
        cuboids.first().map(|first| &first.ranges).zip(cube.definition.partitioning.as_ref())
    else {
        return vec![row![
            id.to_string(),
            status,
            manifest.as_ref().map(|it| it.fact_rows),
            manifest.as_ref().map(|it| it.bytes()),
            built
        ]];
    };
    let micros = |time: Option<NaiveDateTime>| time.map(|time| time.and_utc().timestamp_micros());
    let rows = ranges.iter().enumerate().map(|(place, FileRange { start, joined_rows })| {
        let bytes: u64 =
            cuboids.iter().filter_map(|cuboid| cuboid.files.get(place)).map(|file| file.size).sum();
        let end = start.and_then(|start| Unit::named(&every.every).and_then(|unit| unit.add(1, start)).ok());
        row![format!("{id}/{place}"), status, *joined_rows, bytes, built, micros(*start), micros(end)]
    });
    rows.collect()
}
