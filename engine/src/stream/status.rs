//! SHOW STREAMS, and SHOW PARTITIONS of a stream.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use tokio::task::block_in_place;

use super::kafka::Topic;
use super::roster::{Bulletin, bulletins};
use super::table::tail_of;
use super::tail::Tail;
use super::{distance, offset_of};
use crate::catalog::{Offsets, SYSTEM_DATABASE, Stream, Table};
use crate::context::Context;
use crate::error::{Result, for_client};
use crate::rows::{BIGINT, INT, Row, TEXT, row, table};
use crate::system::SystemTable;

pub static STREAMS: SystemTable = SystemTable::new(
    SYSTEM_DATABASE,
    "streams",
    &[
        ("database_name", TEXT),
        ("stream_name", TEXT),
        ("topic", TEXT),
        ("state", TEXT),
        ("stored_rows", BIGINT),
        ("lag", BIGINT),
        ("rejected_events", BIGINT),
        ("lost_offsets", BIGINT),
        ("error", TEXT),
    ],
    |context| rows(context, None),
);

fn tail(context: &Context, table: &Table) -> Result<Arc<Tail>> {
    let topic = Topic::of(
        &context.catalog,
        &*context.principal(&table.origin.owner)?,
        &table.require_stream()?.options,
    )?;
    tail_of(&context.engine, table, &topic)
}

/// All are asked at once, so that an outage costs one timeout.
fn ends(context: &Context, streams: &[(&Arc<Table>, &Stream)]) -> Vec<Result<Offsets>> {
    let tails = Vec::from_iter(
        streams.iter().map(|(table, stream)| (tail(context, table), &stream.progress.offsets)),
    );
    block_in_place(|| {
        std::thread::scope(|scope| {
            let asked = Vec::from_iter(
                tails.into_iter().map(|(tail, stored)| scope.spawn(move || tail?.probe.ends_after(stored))),
            );
            asked
                .into_iter()
                .map(|it| it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
                .collect()
        })
    })
}

pub fn show(context: &Context, database: &str) -> Result<RecordBatch> {
    table(STREAMS.columns, rows(context, Some(database)))
}

/// Counts tell of all rows, so a stream shows only to those who may read them all.
fn rows(context: &Context, database: Option<&str>) -> Vec<Row> {
    let (rights, bulletins) = (context.rights(), bulletins(&context.engine));
    let is_listed =
        |table: &Table| database.is_none_or(|it| it == table.name.database) && rights.reads_whole(table);
    let streams = Vec::from_iter(context.catalog.streams().filter(|(table, _)| is_listed(table)));
    let rows = streams.iter().zip(ends(context, &streams)).map(|((table, stream), ends)| {
        let (progress, ends) = (&stream.progress, ends.map_err(|error| for_client(&error).message));
        let reports =
            Vec::from_iter(bulletins.iter().filter_map(|bulletin| bulletin.streams.get(&table.origin.id)));
        let error = ends.as_ref().err().or_else(|| reports.iter().find_map(|report| report.error.as_ref()));
        let state = match error {
            _ if stream.is_paused => "paused",
            Some(_) => "failing",
            None if reports.is_empty() => "waiting",
            None => "running",
        };
        row![
            table.name.database.as_str(),
            table.name.name.as_str(),
            stream.options.get("topic").map(String::as_str),
            state,
            table.files().iter().map(|file| file.written.rows).sum::<u64>(),
            ends.as_ref().ok().map(|ends| distance(&progress.offsets, ends)),
            progress.rejected_events,
            progress.lost_offsets,
            error.map(String::as_str),
        ]
    });
    rows.collect()
}

pub fn partitions(context: &Context, of: &Table) -> Result<RecordBatch> {
    let (stored, bulletins) = (&of.require_stream()?.progress.offsets, bulletins(&context.engine));
    let ends = tail(context, of).and_then(|tail| block_in_place(|| tail.probe.ends_after(stored)));
    let ends = ends.inspect_err(|error| context.operation.warn(for_client(error))).ok();
    let rows = ends.as_ref().unwrap_or(stored).keys().map(|partition| {
        let reads = |bulletin: &&Bulletin| {
            bulletin.streams.get(&of.origin.id).is_some_and(|it| it.partitions.contains(partition))
        };
        let (offset, end) =
            (offset_of(stored, *partition), ends.as_ref().map(|ends| offset_of(ends, *partition)));
        row![
            *partition,
            offset,
            end,
            end.map(|end| end - offset),
            bulletins.iter().find(reads).map(|it| it.name.as_str())
        ]
    });
    table(
        &[
            ("kafka_partition", INT),
            ("stored_offset", BIGINT),
            ("end_offset", BIGINT),
            ("lag", BIGINT),
            ("receiver", TEXT),
        ],
        rows,
    )
}
