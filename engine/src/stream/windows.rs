//! Moves a stream's windows from state to state: closes them, and merges their fragments into persisted files.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use chrono::{DateTime, NaiveDateTime, Utc};
use cubegate_base::error::{Result, bail};
use cubegate_cubes::validity::Validity;
use cubegate_protocol::documents::{Span, StreamWindow};
use cubegate_storage::catalog::{
    Catalog, Change, Offsets, Stream, StreamProgress, Table, TableFile, Window, WindowPart, still_there,
    writing,
};
use cubegate_storage::warehouse::Area;

use super::find;
use super::fragments::{FAN_IN, crowds, is_small, merge};
use crate::context::{EngineState, StatementContext};
use crate::kafka::{StreamOptions, distance};

/// The most windows, and the most groups of other fragments, that one commit merges.
const MOST_MERGES: usize = 200;

/// Closes the windows that were due when the topic had these ends.
pub fn close(
    engine: &EngineState,
    table: &Table,
    options: &StreamOptions,
    (ends, asked): (&Offsets, DateTime<Utc>),
) -> Result<()> {
    let is_due = |start: NaiveDateTime, window: &Window| {
        // A window that is dated ahead would otherwise stay open, and in each commit, for years.
        let is_ahead = start.and_utc() > asked;
        let quiet_since = options
            .window
            .add(1, start)
            .map(|end| if is_ahead { window.opened } else { end.and_utc().max(window.opened) });
        window.closed_at.is_none()
            && quiet_since.is_ok_and(|since| (asked - since).to_std().is_ok_and(|it| it >= options.grace))
    };
    let before = table.require_stream()?;
    engine.log.commit(None, |catalog| {
        let (table, stream) = find(catalog, table.id())?;
        let mut progress = stream.progress.clone();
        let is_unaltered = progress.restarts == before.progress.restarts && stream.options == before.options;
        for (_, window) in
            progress.windows.iter_mut().filter(|(start, window)| is_unaltered && is_due(**start, window))
        {
            window.closed_at = Some(ends.clone());
        }
        Ok(Vec::from_iter(
            (progress != stream.progress).then(|| Change::PutProgress(table.name.clone(), progress)),
        ))
    })
}

/// Files that become one, or a single one that stays as it is.
pub struct Merge {
    pub places: Vec<usize>,
    /// Whether the result is no fragment any more.
    pub persists: bool,
}

/// Chooses the merges that a stream is due. A persisted file is merged again only if late events have made many, since
/// that makes its segments stale.
pub fn merges(table: &Table, Stream { progress, .. }: &Stream) -> Vec<Merge> {
    let is_complete = |window: &Window| {
        window.closed_at.as_ref().is_some_and(|ends| distance(&progress.offsets, ends) == 0)
    };
    let complete = progress.windows.iter().filter(|(_, window)| is_complete(window)).take(MOST_MERGES);
    let (complete, files, mut merges) =
        (BTreeSet::from_iter(complete.map(|(start, _)| *start)), table.files(), Vec::new());
    for start in &complete {
        let own =
            (0..files.len()).filter(|place| files[*place].window.is_some_and(|part| part.start == *start));
        let (mut small, large): (Vec<_>, Vec<_>) = own.partition(|place| is_small(&files[*place]));
        if small.iter().filter(|place| !files[**place].is_fragment()).count() < FAN_IN - 1 {
            small.retain(|place| files[*place].is_fragment());
        }
        let alone = large.into_iter().filter(|place| files[*place].is_fragment()).map(|place| vec![place]);
        merges.extend(
            alone
                .chain([small])
                .filter(|places| !places.is_empty())
                .map(|places| Merge { places, persists: true }),
        );
    }
    let open = crowds(files, |file| {
        file.window.filter(|part| part.is_fragment && !complete.contains(&part.start)).map(|part| part.start)
    });
    merges.extend(open.into_iter().take(MOST_MERGES).map(|places| Merge { places, persists: false }));
    merges
}

/// Carries out the merges in one commit. `table` is a stream, or holds a stream's rejected events.
pub async fn carry_out(context: &StatementContext, table: &Arc<Table>, merges: &[Merge]) -> Result<()> {
    let draft = context.draft(Area::Tables)?;
    let mut added = Vec::new();
    for (number, Merge { places, persists }) in merges.iter().enumerate() {
        let file = match places[..] {
            [only] => table.files()[only].clone(),
            _ => merge(context, table, places, draft.file(format!("rows-{number}.parquet"))).await?,
        };
        added.push(TableFile {
            window: file.window.map(|part| WindowPart { is_fragment: !persists, ..part }),
            ..file
        });
    }
    let removed = Vec::from_iter(
        merges.iter().flat_map(|merge| &merge.places).map(|place| table.files()[*place].written.path.clone()),
    );
    let persisted = BTreeSet::from_iter(
        added.iter().filter_map(|file| file.window.filter(|part| !part.is_fragment)).map(|part| part.start),
    );
    let has_written = merges.iter().any(|merge| merge.places.len() > 1);
    context.engine.log.commit(Some(draft).filter(|_| has_written), |catalog: &Catalog| {
        let now = still_there(catalog, table)?;
        let removed_paths = HashSet::<_>::from_iter(&removed);
        let (gone, staying): (Vec<_>, Vec<_>) =
            now.files().iter().partition(|file| removed_paths.contains(&file.written.path));
        if gone.len() != removed.len() {
            bail!(Conflict, "the files of {} changed while they were merged", table.name);
        }
        let mut changes = writing(now, removed.clone(), added.clone());
        if let Some(stream) = now.stream().filter(|_| !persisted.is_empty()) {
            let mut progress = stream.progress.clone();
            progress.windows.retain(|start, _| !persisted.contains(start));
            // The fragments that have come meanwhile are late, and open their windows again.
            for part in staying.iter().filter_map(|file| file.window).filter(|part| part.is_fragment) {
                progress.windows.entry(part.start).or_insert(Window { opened: Utc::now(), closed_at: None });
            }
            changes.push(Change::PutProgress(now.name.clone(), progress));
        }
        Ok(changes)
    })
}

/// Sums up the events of a cube's stream that no valid segment holds, by window and state. `validity` has no tail.
pub fn unready_windows(table: &Table, validity: Option<&Validity>) -> Vec<StreamWindow> {
    let Some(Stream { options, progress: StreamProgress { windows, .. }, .. }) = table.stream() else {
        return Vec::new();
    };
    let unit = StreamOptions::of(&table.columns, options).map(|options| options.window).ok();
    let unheld = |it: &Validity| {
        it.cells
            .iter()
            .filter(|cell| cell.holder.is_none())
            .map(|cell| cell.file)
            .chain(it.unsurveyed.clone())
            .collect()
    };
    let unbuilt = validity.map::<HashSet<_>, _>(unheld);
    let mut sizes = BTreeMap::<_, (u64, u64)>::new();
    for (place, file) in table.files().iter().enumerate() {
        let Some(WindowPart { start, is_fragment }) = file.window else { continue };
        let state = match windows.get(&start).filter(|_| is_fragment) {
            Some(Window { closed_at: None, .. }) => "ACTIVE",
            Some(_) => "IMMUTABLE",
            None if unbuilt.as_ref().is_none_or(|unbuilt| unbuilt.contains(&place)) => "REMOTE_PERSISTED",
            None => continue,
        };
        let (rows, bytes) = sizes.entry((start, state)).or_default();
        (*rows, *bytes) = (*rows + file.written.rows, *bytes + file.written.size);
    }
    let described = sizes.into_iter().map(|((start, state), (rows, bytes))| {
        let end = unit.and_then(|unit| unit.add(1, start).ok()).map(|end| end.and_utc());
        StreamWindow {
            range: Span { start: Some(start.and_utc()), end },
            state: state.to_owned(),
            rows,
            bytes,
        }
    });
    described.collect()
}
