//! Drops a stream's old events, in one commit with their segments.

use std::collections::HashSet;
use std::path::Path;

use chrono::{NaiveDateTime, Utc};
use cubegate_base::error::Result;
use cubegate_cubes::segment::{Manifest, read_stored};
use cubegate_storage::catalog::{Built, Change, Table, TableFile, writing};

use super::fragments::day_of;
use super::{find, rejects_of};
use crate::context::EngineState;
use crate::kafka::StreamOptions;

fn paths(table: &Table, has_expired: impl Fn(&TableFile) -> bool) -> Vec<String> {
    table.files().iter().filter(|file| has_expired(file)).map(|file| file.written.path.clone()).collect()
}

pub fn expire(engine: &EngineState, table: &Table) -> Result<()> {
    engine.log.commit(None, |catalog| {
        let (table, stream) = find(catalog, table.id())?;
        let options = StreamOptions::of(&table.columns, &stream.options)?;
        let Some((count, unit)) = options.retention else { return Ok(Vec::new()) };
        let Ok(horizon) = unit.add(-i128::from(count), unit.start_of(Utc::now().naive_utc())?) else {
            return Ok(Vec::new());
        };
        let is_past = |start: NaiveDateTime| options.window.add(1, start).is_ok_and(|end| end <= horizon);
        let rejects = rejects_of(catalog, stream)?;
        let expired = paths(table, |file| file.window.is_some_and(|part| is_past(part.start)));
        let mut changes = writing(
            rejects,
            paths(rejects, |file| day_of(file).is_some_and(|day| day < horizon.date())),
            Vec::new(),
        );
        if expired.is_empty() {
            return Ok(changes);
        }
        let gone = HashSet::<_>::from_iter(expired.iter().map(Path::new));
        let mut progress = stream.progress.clone();
        for cube in catalog.cubes().filter(|cube| cube.definition.tables[0] == table.name) {
            let covers_gone = |manifest: Manifest| {
                manifest.covers.iter().any(|(file, _)| gone.contains(file.path.as_path()))
            };
            let segments = cube
                .built
                .segments
                .iter()
                .filter(|it| read_stored(&engine.warehouse, &it.manifest).is_ok_and(covers_gone));
            let removed = Vec::from_iter(segments.map(|segment| segment.id));
            changes.extend((!removed.is_empty()).then(|| Change::WriteSegments {
                cube: cube.name.clone(),
                removed,
                added: Built::default(),
            }));
        }
        progress.windows.retain(|start, _| !is_past(*start));
        Ok([
            changes,
            writing(table, expired, Vec::new()),
            vec![Change::PutProgress(table.name.clone(), progress)],
        ]
        .concat())
    })
}
