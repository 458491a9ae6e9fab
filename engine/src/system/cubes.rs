//! The system tables about cubes and their jobs.

use std::collections::{HashMap, HashSet};

use chrono::{DateTime, NaiveDateTime, Utc};

use super::{Rows, SystemTable};
use crate::catalog::{DataFile, JobState, SYSTEM_DATABASE};
use crate::cube::{Manifest, Standing};
use crate::design::{Need, Outline};
use crate::error::for_client;
use crate::job::Journal;
use crate::rows::{BIGINT, DOUBLE, TEXT, TIMESTAMP, row};

fn micros(time: Option<DateTime<Utc>>) -> Option<i64> {
    time.map(|time| time.timestamp_micros())
}

fn ends(range: Option<&std::ops::Range<NaiveDateTime>>) -> [Option<i64>; 2] {
    [range.map(|range| range.start), range.map(|range| range.end)]
        .map(|end| micros(end.map(|end| end.and_utc())))
}

/// Each once, since segments share their snapshots.
fn bytes<'a>(files: impl Iterator<Item = &'a DataFile>) -> u64 {
    HashSet::<_>::from_iter(files.map(|file| (&file.path, file.size))).into_iter().map(|(_, size)| size).sum()
}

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
        let summary = Standing::of_all_files(context, cube).and_then(|standing| standing.summary());
        let (status, reason) = summary.unwrap_or_else(|error| ("stale", Some(for_client(&error).message)));
        let (definition, manifests) = (&cube.definition, context.engine.cubes.manifests(context, cube));
        let files = manifests
            .iter()
            .flat_map(|manifest| manifest.files())
            .chain(cube.built.dictionaries.values().flatten());
        vec![row![
            definition.tables[0].to_string(),
            if cube.is_disabled { "disabled" } else { status },
            definition.dimensions.len() as u64,
            definition.measures.len() as u64,
            definition.cuboids_to_build().len() as u64,
            bytes(files),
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
        let manifests = context.engine.cubes.manifests(context, cube);
        let rows = cube.definition.cuboids_to_build().into_iter().map(|dimensions| {
            // Extended columns come after the dimensions.
            let own = manifests.iter().filter_map(|manifest| {
                manifest
                    .cuboids
                    .iter()
                    .filter(|it| it.dimensions.starts_with(&dimensions))
                    .min_by_key(|it| it.dimensions.len())
            });
            let sizes = own
                .map(|built| (built.rows(), built.bytes()))
                .reduce(|sum, next| (sum.0 + next.0, sum.1 + next.1));
            row![cube.definition.cuboid_name(&dimensions), sizes.map(|it| it.0), sizes.map(|it| it.1)]
        });
        let indexes = cube.definition.table_indexes.iter().map(|columns| {
            let columns = Vec::from_iter(columns.iter().map(|column| column.id));
            let sizes =
                manifests.iter().filter_map(|it| it.table_index(&columns)).map(|it| (it.rows(), it.bytes()));
            let sizes = sizes.reduce(|sum, next| (sum.0 + next.0, sum.1 + next.1));
            row![
                format!("table index {}", cube.definition.cuboid_name(&columns)),
                sizes.map(|it| it.0),
                sizes.map(|it| it.1)
            ]
        });
        rows.chain(indexes).collect()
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
        let cubes = context.catalog.cubes().filter(|cube| context.rights().reads_all_of(&cube.name));
        let (cubes, who) =
            (HashMap::<_, _>::from_iter(cubes.map(|cube| (cube.origin.id, cube))), &context.who);
        let all =
            context.engine.workload.all().inspect_err(|error| context.operation.warn(for_client(error)));
        let rows = all.into_iter().flatten().filter_map(|(need, count)| match need {
            Need::Cuboid { cube, usage } => {
                let cube = cubes.get(&cube)?;
                let names = |ids| cube.definition.cuboid_name(&Vec::from_iter(ids));
                Some(row![count, cube.name.to_string(), names(usage.dimensions), names(usage.filtered)])
            }
            Need::Cube { user, outline } => (who.is_administrator || user == who.user.name()).then(|| {
                let list = |items| format!("({})", Vec::<String>::from_iter(items).join(", "));
                let Outline { from, usage, measures, .. } = outline;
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
        let standing = Standing::of_all_files(context, cube).map_err(|error| for_client(&error).message);
        let rows = cube.built.segments.iter().enumerate().map(|(place, segment)| {
            let judged = standing.as_ref().map(|standing| &standing.segments[place]);
            let manifest: Option<&Manifest> = judged.ok().and_then(|judged| judged.manifest.as_deref());
            let range = standing
                .as_ref()
                .ok()
                .and_then(|standing| standing.range_of(&standing.segments[place].slots));
            let [start, end] = ends(range.as_ref());
            let row = row![
                segment.id.to_string(),
                judged.map_or("stale", |judged| judged.verdict.name()),
                manifest.map(|manifest| manifest.fact_rows),
                manifest.map(|manifest| bytes(manifest.own_files())),
                micros(Some(segment.built)),
                start,
                end,
                segment.job.to_string(),
                judged.map_or_else(|reason| Some(reason.as_str()), |judged| judged.verdict.objection()),
            ];
            ((start, segment.built), row)
        });
        let mut rows = Vec::from_iter(rows);
        rows.sort_by_key(|(order, _)| *order);
        rows.into_iter().map(|(_, row)| row).collect()
    }),
};

pub static JOBS: SystemTable = SystemTable {
    database: SYSTEM_DATABASE,
    name: "jobs",
    columns: &[
        ("id", TEXT),
        ("database_name", TEXT),
        ("cube_name", TEXT),
        ("kind", TEXT),
        ("state", TEXT),
        ("step", TEXT),
        ("progress", DOUBLE),
        ("range_start", TIMESTAMP),
        ("range_end", TIMESTAMP),
        ("priority", BIGINT),
        ("submitter", TEXT),
        ("submitted", TIMESTAMP),
        ("started", TIMESTAMP),
        ("ended", TIMESTAMP),
        ("engine", TEXT),
        ("attempts", BIGINT),
        ("error", TEXT),
        ("log", TEXT),
    ],
    rows: Rows::OfEngine(|context| {
        let mut jobs = Vec::from_iter(context.catalog.jobs().filter(|job| context.rights().sees_job(job)));
        jobs.sort_by_key(|job| job.submitted);
        let rows = jobs.into_iter().map(|job| {
            let (journal, is_done) =
                (Journal::of(&context.engine.warehouse, job.id), job.state == JobState::Finished);
            let (progress, [start, end]) =
                (journal.progress().filter(|_| !is_done), ends(job.task.range.as_ref()));
            row![
                job.id.to_string(),
                job.cube.database.as_str(),
                job.cube.name.as_str(),
                job.task.kind.name(),
                job.state.name(),
                progress.as_ref().map(|progress| progress.step.as_str()),
                progress.as_ref().map_or(f64::from(is_done), |progress| f64::from(progress.done)
                    / f64::from(progress.total)),
                start,
                end,
                job.task.priority,
                job.submitter.as_str(),
                micros(Some(job.submitted)),
                micros(job.started),
                micros(job.ended),
                job.engine.as_deref(),
                job.attempts,
                context.rights().error_of(job).map(|(_, message)| message),
                context
                    .rights()
                    .reads_all_of(&job.cube)
                    .then(|| journal.read_log(&mut 0))
                    .as_deref()
                    .map(str::trim_end),
            ]
        });
        rows.collect()
    }),
};
