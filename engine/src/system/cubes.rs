//! Defines the system tables about cubes: `cubes`, `cuboids`, `workload` and `segments`.

use std::collections::HashMap;

use cubegate_base::error::for_client;
use cubegate_base::rows::{BIGINT, NULL, TEXT, TIMESTAMP, row};
use cubegate_cubes::workload::{CubeSuggestion, Need};
use cubegate_storage::catalog::SYSTEM_DATABASE;

use super::documents::{cuboids, is_on_stream, segments, status, stored_bytes, validity_of, windows};
use super::{Rows, SystemTable, micros};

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
        let (definition, (status, reason)) =
            (&cube.definition, status(context, cube, &validity_of(context, cube)));
        vec![row![
            definition.tables[0].to_string(),
            status,
            definition.dimensions.len() as u64,
            definition.measures.len() as u64,
            definition.cuboids_to_build().len() as u64,
            stored_bytes(context, cube),
            cube.origin.owner.as_str(),
            reason.as_deref(),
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
        cuboids(context, cube).into_iter().map(|it| row![it.name, it.rows, it.bytes]).collect()
    }),
};

pub static WORKLOAD: SystemTable = SystemTable {
    database: SYSTEM_DATABASE,
    name: "workload",
    columns: &[
        ("queries", BIGINT),
        ("cube_name", TEXT),
        ("dimensions", TEXT),
        ("filtered", TEXT),
        ("user_name", TEXT),
        ("source", TEXT),
        ("measures", TEXT),
    ],
    rows: Rows::OfEngine(|context| {
        let cubes =
            context.view.catalog.cubes().filter(|cube| context.view.rights().reads_all_of(&cube.name));
        let (cubes, who) =
            (HashMap::<_, _>::from_iter(cubes.map(|cube| (cube.id(), cube))), &context.view.who);
        let all = context
            .engine
            .cubes
            .workload
            .all()
            .inspect_err(|error| context.operation.notes.warn(for_client(error)));
        let rows = all.into_iter().flatten().filter_map(|(need, count)| match need {
            Need::Cuboid { cube, usage } => {
                let cube = cubes.get(&cube)?;
                let names = |ids| cube.definition.cuboid_name(&Vec::from_iter(ids));
                Some(row![count, cube.name.to_string(), names(usage.dimensions), names(usage.filtered)])
            }
            Need::Hit { .. } => None,
            Need::Cube { user, outline } => (who.is_administrator || user == who.user.name()).then(|| {
                let list = |items| format!("({})", Vec::<String>::from_iter(items).join(", "));
                let CubeSuggestion { from, usage, measures, .. } = outline;
                row![
                    count,
                    None::<&str>,
                    list(usage.dimensions),
                    list(usage.filtered),
                    user,
                    from,
                    list(measures)
                ]
            }),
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
        ("job_id", TEXT),
        ("reason", TEXT),
    ],
    rows: Rows::OfEachCube(|context, cube| {
        let validity = validity_of(context, cube);
        let windows = windows(context, cube, &validity).into_iter().map(|it| {
            row![NULL, it.state, it.rows, it.bytes, NULL, micros(it.range.start), micros(it.range.end)]
        });
        let rows = segments(cube, &validity).into_iter().map(|segment| {
            let is_window = segment.status == "ready" && is_on_stream(context, cube);
            row![
                segment.id.to_string(),
                if is_window { "READY" } else { &segment.status },
                segment.rows,
                segment.bytes,
                micros(Some(segment.built)),
                micros(segment.range.start),
                micros(segment.range.end),
                segment.job.to_string(),
                segment.reason.as_deref(),
            ]
        });
        rows.chain(windows).collect()
    }),
};
