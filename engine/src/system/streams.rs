//! Answers SHOW STREAMS and SHOW PARTITIONS of a stream, and defines `system.streams`.

use std::sync::Arc;

use cubegate_base::error::{Result, for_client};
use cubegate_base::rows::{BIGINT, INT, Row, TEXT, row, table};
use cubegate_storage::catalog::{Offsets, SYSTEM_DATABASE, Stream, Table};
use datafusion::arrow::array::RecordBatch;
use tokio::task::block_in_place;

use super::SystemTable;
use crate::context::StatementContext;
use crate::kafka::{Tail, Topic, distance, offset_of, tail_of};
use crate::stream::{ReceiverStatus, statuses};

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

fn tail(context: &StatementContext, table: &Table) -> Result<Arc<Tail>> {
    let topic = Topic::of(
        &context.view.catalog,
        &*context.view.principal(&table.origin.owner)?,
        &table.require_stream()?.options,
    )?;
    tail_of(&context.engine.streams, table, &topic)
}

/// Asks where the streams' topics end. All are asked at once, so that an outage costs one timeout.
fn ends(context: &StatementContext, streams: &[(&Arc<Table>, &Stream)]) -> Vec<Result<Offsets>> {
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

pub fn show_streams(context: &StatementContext, database: &str) -> Result<RecordBatch> {
    table(STREAMS.columns, rows(context, Some(database)))
}

/// Counts tell of all rows, so a stream shows only to those who may read them all.
fn rows(context: &StatementContext, database: Option<&str>) -> Vec<Row> {
    let (rights, statuses) = (context.view.rights(), statuses(&context.engine));
    let is_listed =
        |table: &Table| database.is_none_or(|it| it == table.name.database) && rights.reads_whole(table);
    let streams = Vec::from_iter(context.view.catalog.streams().filter(|(table, _)| is_listed(table)));
    let rows = streams.iter().zip(ends(context, &streams)).map(|((table, stream), ends)| {
        let (progress, ends) = (&stream.progress, ends.map_err(|error| for_client(&error).message));
        let reports = Vec::from_iter(
            statuses.iter().filter_map(|receiver_status| receiver_status.streams.get(&table.id())),
        );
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

pub fn partitions(context: &StatementContext, of: &Table) -> Result<RecordBatch> {
    let (stored, statuses) = (&of.require_stream()?.progress.offsets, statuses(&context.engine));
    let ends = tail(context, of).and_then(|tail| block_in_place(|| tail.probe.ends_after(stored)));
    let ends = ends.inspect_err(|error| context.operation.notes.warn(for_client(error))).ok();
    let rows = ends.as_ref().unwrap_or(stored).keys().map(|partition| {
        let reads = |receiver_status: &&ReceiverStatus| {
            receiver_status.streams.get(&of.id()).is_some_and(|it| it.partitions.contains(partition))
        };
        let (offset, end) =
            (offset_of(stored, *partition), ends.as_ref().map(|ends| offset_of(ends, *partition)));
        row![
            *partition,
            offset,
            end,
            end.map(|end| end - offset),
            statuses.iter().find(reads).map(|it| it.name.as_str())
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
