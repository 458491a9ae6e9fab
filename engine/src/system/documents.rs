//! Describes cubes and the validity of their segments, for the system tables and for the REST API.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use cubegate_base::error::{Result, bail, for_client};
use cubegate_cubes::definition::create_cube_sql;
use cubegate_cubes::segment::BuiltCuboid;
use cubegate_cubes::validity::Validity;
use cubegate_cubes::workload::Need;
use cubegate_protocol::documents;
use cubegate_protocol::documents::{Cuboid, Hole, Measure, Partitioning, Segment, StreamWindow, Subject};
use cubegate_storage::catalog::{Cube, ItemId, Name};
use cubegate_storage::warehouse::DataFile;
use serde::Serialize;
use serde_json::json;

use super::{jobs, model, span};
use crate::context::StatementContext;
use crate::stream::unready_windows;

/// A cube's validity, or the reason why it cannot be told.
type Judgement = std::result::Result<Validity, String>;

/// Returns the documents on a subject that the user may see, each as JSON.
pub fn documents_on(context: &StatementContext, subject: Subject) -> Result<Vec<String>> {
    fn texts(documents: impl IntoIterator<Item = impl Serialize>) -> Vec<String> {
        documents.into_iter().map(|document| json!(document).to_string()).collect()
    }
    let visible = context.view.catalog.cubes().filter(|cube| context.view.rights().sees(&cube.object()));
    let mut cubes = Vec::from_iter(visible);
    cubes.sort_by_key(|cube| &cube.name);
    Ok(match subject {
        Subject::Cubes { database, name } => {
            let fits = |wanted: &Option<String>, own: &str| {
                wanted.as_ref().is_none_or(|it| it.to_lowercase() == own)
            };
            cubes.retain(|cube| fits(&database, &cube.name.database) && fits(&name, &cube.name.name));
            texts(cubes.into_iter().map(|cube| describe(context, cube)))
        }
        Subject::Cuboids { database, cube } => {
            let name = Name { database: database.to_lowercase(), name: cube.to_lowercase() };
            let Some(cube) = cubes.into_iter().find(|cube| cube.name == name) else {
                bail!(TableNotFound, "cube {name} not found")
            };
            texts(with_hits(context, cube, cuboids(context, cube))?)
        }
        Subject::Jobs { id } => {
            texts(jobs::visible(context, |job| id.is_none_or(|id| job.id.0 == id), id.is_some()))
        }
    })
}

fn describe(context: &StatementContext, cube: &Arc<Cube>) -> documents::Cube {
    let definition = &cube.definition;
    let validity = validity_of(context, cube);
    let (status, reason) = status(context, cube, &validity);
    let (tables, dimensions) =
        model::outline(definition, context.engine.cubes.cache.model(&context.view, cube).ok().as_deref());
    documents::Cube {
        id: cube.id().0,
        database: cube.name.database.clone(),
        name: cube.name.name.clone(),
        owner: cube.origin.owner.clone(),
        status: status.to_owned(),
        reason,
        bytes: stored_bytes(context, cube),
        cuboid_count: definition.cuboids_to_build().len(),
        statement: create_cube_sql(cube),
        tables,
        dimensions,
        measures: definition
            .measures
            .iter()
            .map(|it| Measure { name: it.name.clone(), sql: it.sql.clone() })
            .collect(),
        partitioning: definition.partitioning.clone().map(|it| Partitioning {
            column: it.column,
            format: it.format,
            every: it.every,
        }),
        is_on_stream: is_on_stream(context, cube),
        segments: segments(cube, &validity),
        holes: validity.as_ref().map(holes).unwrap_or_default(),
        windows: windows(context, cube, &validity),
        new_files: validity.map_or(0, |validity| validity.to_survey().count()),
    }
}

pub fn validity_of(context: &StatementContext, cube: &Arc<Cube>) -> Judgement {
    let validity = match is_on_stream(context, cube) {
        true => context.without_tails().and_then(|it| Validity::of_all_files(&it.cubes(), cube)),
        false => Validity::of_all_files(&context.cubes(), cube),
    };
    validity.map_err(|error| for_client(&error).message)
}

pub fn is_on_stream(context: &StatementContext, cube: &Cube) -> bool {
    context.view.catalog.find_table(&cube.definition.tables[0]).is_some_and(|fact| fact.stream().is_some())
}

pub fn windows(context: &StatementContext, cube: &Cube, validity: &Judgement) -> Vec<StreamWindow> {
    let fact = context.view.catalog.find_table(&cube.definition.tables[0]);
    fact.map(|fact| unready_windows(fact, validity.as_ref().ok())).unwrap_or_default()
}

/// Returns a cube's status, with what it lacks if it is not ready.
pub fn status(
    context: &StatementContext,
    cube: &Cube,
    validity: &Judgement,
) -> (&'static str, Option<String>) {
    let summary = validity.as_ref().map_err(String::clone).and_then(|it| {
        it.status(context.view.started)
            .map(|it| (it.name(), it.reason()))
            .map_err(|error| for_client(&error).message)
    });
    let (status, reason) = summary.unwrap_or_else(|reason| ("stale", Some(reason)));
    (if cube.is_disabled { "disabled" } else { status }, reason)
}

/// Sums the sizes of files. Each counts once, since segments share their snapshots.
fn bytes<'a>(files: impl Iterator<Item = &'a DataFile>) -> u64 {
    HashSet::<_>::from_iter(files.map(|file| (&file.path, file.size))).into_iter().map(|(_, size)| size).sum()
}

pub fn stored_bytes(context: &StatementContext, cube: &Cube) -> u64 {
    let manifests = context.engine.cubes.cache.manifests(&context.engine.warehouse, cube);
    bytes(
        manifests
            .iter()
            .flat_map(|manifest| manifest.files())
            .chain(cube.built.dictionaries.values().flatten()),
    )
}

/// Describes a cube's segments, in the order of their ranges.
pub fn segments(cube: &Cube, validity: &Judgement) -> Vec<Segment> {
    let segments = cube.built.segments.iter().enumerate().map(|(place, segment)| {
        let checked = validity.as_ref().map(|validity| &validity.segments[place]);
        let manifest = checked.ok().and_then(|checked| checked.manifest.as_deref());
        Segment {
            id: segment.id.0,
            status: checked.map_or("stale", |checked| checked.verdict.name()).to_owned(),
            reason: checked.map_or_else(
                |reason| Some(reason.to_string()),
                |it| it.verdict.invalidation().map(ToString::to_string),
            ),
            range: span(validity.as_ref().ok().and_then(|it| it.range_of(&it.segments[place].slots))),
            rows: manifest.map(|manifest| manifest.fact_rows),
            bytes: manifest.map(|manifest| bytes(manifest.own_files())),
            built: segment.built,
            job: segment.job.0,
        }
    });
    let mut segments = Vec::from_iter(segments);
    segments.sort_by_key(|segment| (segment.range.start, segment.built));
    segments
}

/// Returns the ranges with rows that no valid segment holds. Ranges that touch are joined.
fn holes(validity: &Validity) -> Vec<Hole> {
    let mut unbuilt = BTreeMap::<_, u64>::new();
    let mut holes = Vec::<Hole>::new();
    for cell in validity.cells.iter().filter(|cell| cell.holder.is_none()) {
        *unbuilt.entry(cell.slot).or_default() += cell.rows;
    }
    for (slot, rows) in unbuilt {
        let range = span(validity.range_of(&BTreeSet::from([slot])));
        match holes.last_mut().filter(|last| last.range.end == range.start) {
            Some(last) => (last.range.end, last.rows) = (range.end, last.rows + rows),
            None => holes.push(Hole { range, rows }),
        }
    }
    holes
}

/// Describes a cube's cuboids, and after them its table indexes.
pub fn cuboids(context: &StatementContext, cube: &Cube) -> Vec<Cuboid> {
    let definition = &cube.definition;
    let manifests = context.engine.cubes.cache.manifests(&context.engine.warehouse, cube);
    let describe = |ids: &[ItemId], is_table_index, parts: Vec<&BuiltCuboid>| {
        let total = |size: fn(&BuiltCuboid) -> u64| {
            parts.iter().map(|part| size(part)).reduce(|sum, next| sum + next)
        };
        Cuboid {
            name: format!(
                "{}{}",
                if is_table_index { "table index " } else { "" },
                definition.cuboid_name(ids)
            ),
            dimensions: definition.names_of(ids).map(str::to_owned).collect(),
            is_table_index,
            rows: total(BuiltCuboid::rows),
            bytes: total(BuiltCuboid::bytes),
            hits: None,
        }
    };
    let cuboids = definition.cuboids_to_build().into_iter().map(|ids| {
        // Extended columns come after the dimensions.
        let parts = manifests.iter().filter_map(|manifest| {
            manifest
                .cuboids
                .iter()
                .filter(|it| it.dimensions.starts_with(&ids))
                .min_by_key(|it| it.dimensions.len())
        });
        describe(&ids, false, parts.collect())
    });
    let indexes = definition.table_indexes.iter().map(|columns| {
        let ids = Vec::from_iter(columns.iter().map(|column| column.id));
        describe(&ids, true, manifests.iter().filter_map(|it| it.table_index(&ids)).collect())
    });
    cuboids.chain(indexes).collect()
}

fn with_hits(context: &StatementContext, cube: &Cube, mut cuboids: Vec<Cuboid>) -> Result<Vec<Cuboid>> {
    let model = context.engine.cubes.cache.model(&context.view, cube).ok();
    if let Some(model) = model.filter(|_| context.view.rights().reads_all_of(&cube.name)) {
        let history = context.engine.cubes.workload.all()?;
        for (cuboid, ids) in cuboids.iter_mut().zip(model.cuboids.iter().chain(&model.table_indexes)) {
            let hit = Need::Hit { cube: cube.id(), dimensions: ids.iter().copied().collect() };
            cuboid.hits = Some(history.get(&hit).copied().unwrap_or(0));
        }
    }
    Ok(cuboids)
}
