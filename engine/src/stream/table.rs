//! A stream as a source. Its last part is the tail, if that has any offsets.

use std::sync::{Arc, OnceLock, Weak};

use async_trait::async_trait;
use cubegate_conf::keys;
use cubegate_protocol::ErrorKind;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::union::UnionExec;
use futures::{StreamExt, stream};
use tokio::task::block_in_place;

use super::kafka::{Topic, describe_gap};
use super::tail::{Span, Tail, TailScan};
use super::{StreamOptions, distance, offset_of};
use crate::catalog::{Column, Table};
use crate::context::{Context, Shared};
use crate::error::{Result, about, bail, for_client, wrap};
use crate::operation::Operation;
use crate::source::feed::{Feed, Rows};
use crate::source::{Connector, FileVersion, Listing, Managed, Piece, Request, Source, scan_files};
use crate::warehouse::digest;

/// Of `engine.memory`, for each stream's tail.
const KEPT_SHARE: usize = 16;

/// Cached plans hold it, so it must not keep the engine or the statement alive.
pub struct StreamTable {
    stored: Managed,
    /// None if the tail is left out.
    topic: Option<Topic>,
    engine: Weak<Shared>,
    operation: Weak<Operation>,
    span: OnceLock<Span>,
}

impl StreamTable {
    pub fn new(context: &Context, table: &Table) -> Result<Self> {
        let topic = || {
            Topic::of(
                &context.catalog,
                &*context.principal(&table.origin.owner)?,
                &table.require_stream()?.options,
            )
        };
        let topic = context.state.settings.get(&keys::STREAM_TAIL).then(topic).transpose();
        Ok(Self {
            stored: Managed(context.engine.warehouse.clone()),
            topic: topic.map_err(|error| {
                about(&format!("stream {} is read with its owner's rights", table.name), error)
            })?,
            engine: Arc::downgrade(&context.engine),
            operation: Arc::downgrade(&context.operation),
            span: OnceLock::new(),
        })
    }

    fn tail(&self, table: &Table) -> Result<Option<Arc<Tail>>> {
        let Some(engine) = self.engine.upgrade() else { bail!(Canceled, "the engine is stopping") };
        self.topic.as_ref().map(|topic| tail_of(&engine, table, topic)).transpose()
    }
}

pub(super) fn tail_of(engine: &Shared, table: &Table, topic: &Topic) -> Result<Arc<Tail>> {
    let (options, tails) =
        (StreamOptions::of(&table.columns, &table.require_stream()?.options)?, &engine.streams.tails);
    let restarts = table.require_stream()?.progress.restarts;
    tails.remove_if(&table.origin.id, |_, tail| {
        (&tail.topic, &tail.options, tail.restarts) != (topic, &options, restarts)
    });
    let new =
        || Tail::new(topic.clone(), options, restarts, engine.compute.memory() / KEPT_SHARE).map(Arc::new);
    let tail = tails.entry(table.origin.id).or_try_insert_with(new)?.clone();
    tail.note_use();
    Ok(tail)
}

#[async_trait]
impl Connector for StreamTable {
    fn list(&self, table: &Table) -> Result<Arc<Listing>> {
        let (files, stream) = (table.files(), table.require_stream()?);
        let mut versions = Vec::from_iter(files.iter().map(|file| FileVersion::from(&file.written)));
        let mut transient = Vec::from_iter((0..files.len()).filter(|place| files[*place].is_fragment()));
        if let Some(tail) = self.tail(table)? {
            let stored = &stream.progress.offsets;
            let ends =
                block_in_place(|| tail.probe.ends_after(stored)).map_err(|error| {
                    let error = for_client(&error);
                    wrap(error.kind.error(format!(
                        "{error}; SET stream.tail.enabled = false reads the stored events alone"
                    )))
                })?;
            let from = ends.keys().map(|partition| (*partition, offset_of(stored, *partition))).collect();
            let span @ (from, to) = self.span.get_or_init(|| (from, ends));
            if distance(from, to) > 0 {
                let tag =
                    digest(serde_json::json!([span, stream.options, stream.progress.restarts]).to_string());
                transient.push(versions.len());
                versions.push(FileVersion { tag: Some(tag), ..FileVersion::new("tail", distance(from, to)) });
            }
        }
        Ok(Listing { transient, ..versions.into() }.into())
    }

    fn pieces(&self, source: &Source, constants: &[Column]) -> Result<Vec<Piece>> {
        self.stored.pieces(source, constants)
    }

    async fn scan(&self, source: &Source, request: Request<'_>) -> Result<Arc<dyn ExecutionPlan>> {
        let (table, stored) = (&source.table, scan_files(source, request).await?);
        let span = self
            .span
            .get()
            .filter(|_| source.chosen().is_ok_and(|chosen| chosen.contains(&table.files().len())));
        let Some((span, tail)) = span.cloned().zip(self.tail(table)?) else { return Ok(stored) };
        let (columns, operation, events) =
            (request.columns.to_vec(), self.operation.clone(), distance(&span.0, &span.1));
        let (name, schema) = (&table.name, table.schema().project(&columns)?.into());
        let label = format!("the last {events} offsets of topic {}", tail.topic.name);
        let (subject, anchors) = (format!("stream {name}"), table.require_stream()?.progress.anchors.clone());
        let feed = Feed::plan((name, schema), label, (events, 1), move |_| {
            let (tail, span, columns, operation) =
                (tail.clone(), span.clone(), columns.clone(), operation.clone());
            let (mut scan, subject, anchors) = (None::<TailScan>, subject.clone(), anchors.clone());
            let mut next = move || -> Result<Option<Rows>> {
                let scan = match &mut scan {
                    Some(scan) => scan,
                    None => scan.insert(tail.clone().scan(span.clone(), anchors.clone())?),
                };
                let rows = scan.next_rows()?;
                for (gap, operation) in
                    scan.gaps.drain(..).filter_map(|gap| Some((gap, operation.upgrade()?)))
                {
                    operation.warn(ErrorKind::Warning.error(format!("{subject}: {}", describe_gap(&gap))));
                }
                Ok(rows.map(|rows| {
                    (columns.iter().map(|place| rows.column(*place).clone()).collect(), rows.num_rows())
                }))
            };
            stream::iter(std::iter::from_fn(move || block_in_place(&mut next).transpose())).boxed()
        });
        UnionExec::try_new(vec![stored, feed])
    }
}
