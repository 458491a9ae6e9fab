//! Offers a stream as a source. Its parts are its stored files, and last the tail, if that has any offsets.

use std::sync::{Arc, OnceLock, Weak};

use async_trait::async_trait;
use cubegate_base::digest::digest;
use cubegate_base::error::{Result, about, bail, for_client, wrap};
use cubegate_base::notes::Notes;
use cubegate_connectors::feed::{Feed, Rows};
use cubegate_connectors::files::FileVersion;
use cubegate_connectors::format::FileSplit;
use cubegate_connectors::source::{Connector, Listing, Request, Source, scan_files};
use cubegate_connectors::stored::Managed;
use cubegate_planner::view::StatementView;
use cubegate_protocol::ErrorKind;
use cubegate_storage::catalog::{Column, Table};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::union::UnionExec;
use futures::{StreamExt, stream};
use tokio::task::block_in_place;

use super::client::{Topic, describe_gap};
use super::options::StreamOptions;
use super::tail::{Span, Tail, TailScan};
use super::{Streams, distance, offset_of};

/// Each stream's tail may keep `engine.memory` divided by this.
const KEPT_SHARE: usize = 16;

/// A stream's connector. Cached plans hold it, so it must not keep the engine or the statement alive.
pub struct StreamTable {
    stored: Managed,
    /// The topic to read the tail from, or None if the tail is left out.
    topic: Option<Topic>,
    streams: Weak<Streams>,
    notes: Weak<Notes>,
    span: OnceLock<Span>,
}

impl StreamTable {
    pub fn new(view: &StatementView, table: &Table, streams: &Arc<Streams>, has_tail: bool) -> Result<Self> {
        let topic = || {
            Topic::of(&view.catalog, &*view.principal(&table.origin.owner)?, &table.require_stream()?.options)
        };
        let topic = has_tail.then(topic).transpose();
        Ok(Self {
            stored: Managed(streams.warehouse.clone()),
            topic: topic.map_err(|error| {
                about(&format!("stream {} is read with its owner's rights", table.name), error)
            })?,
            streams: Arc::downgrade(streams),
            notes: Arc::downgrade(&view.notes),
            span: OnceLock::new(),
        })
    }

    fn tail(&self, table: &Table) -> Result<Option<Arc<Tail>>> {
        let Some(streams) = self.streams.upgrade() else { bail!(Canceled, "the engine is stopping") };
        self.topic.as_ref().map(|topic| tail_of(&streams, table, topic)).transpose()
    }
}

pub fn tail_of(streams: &Streams, table: &Table, topic: &Topic) -> Result<Arc<Tail>> {
    let options = StreamOptions::of(&table.columns, &table.require_stream()?.options)?;
    let tails = &streams.tails;
    let restarts = table.require_stream()?.progress.restarts;
    tails.remove_if(&table.id(), |_, tail| {
        (&tail.topic, &tail.options, tail.restarts) != (topic, &options, restarts)
    });
    let new = || Tail::new(topic.clone(), options, restarts, streams.memory / KEPT_SHARE).map(Arc::new);
    let tail = tails.entry(table.id()).or_try_insert_with(new)?.clone();
    tail.note_use();
    Ok(tail)
}

#[async_trait]
impl Connector for StreamTable {
    fn list(&self, table: &Table) -> Result<Arc<Listing>> {
        let files = table.files();
        let stream = table.require_stream()?;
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

    fn splits(&self, source: &Source, constants: &[Column]) -> Result<Vec<FileSplit>> {
        self.stored.splits(source, constants)
    }

    async fn scan(&self, source: &Source, request: Request<'_>) -> Result<Arc<dyn ExecutionPlan>> {
        let table = &source.table;
        let stored = scan_files(source, request).await?;
        let span = self
            .span
            .get()
            .filter(|_| source.chosen().is_ok_and(|chosen| chosen.contains(&table.files().len())));
        let Some((span, tail)) = span.cloned().zip(self.tail(table)?) else { return Ok(stored) };
        let columns = request.columns.to_vec();
        let notes = self.notes.clone();
        let events = distance(&span.0, &span.1);
        let name = &table.name;
        let schema = table.schema().project(&columns)?.into();
        let label = format!("the last {events} offsets of topic {}", tail.topic.name);
        let subject = format!("stream {name}");
        let anchors = table.require_stream()?.progress.anchors.clone();
        let feed = Feed::plan((name, schema), label, (events, 1), move |_| {
            let (tail, span, columns, notes) = (tail.clone(), span.clone(), columns.clone(), notes.clone());
            let (mut scan, subject, anchors) = (None::<TailScan>, subject.clone(), anchors.clone());
            let mut next = move || -> Result<Option<Rows>> {
                let scan = match &mut scan {
                    Some(scan) => scan,
                    None => scan.insert(tail.clone().scan(span.clone(), anchors.clone())?),
                };
                let rows = scan.next_rows()?;
                for (gap, notes) in scan.gaps.drain(..).filter_map(|gap| Some((gap, notes.upgrade()?))) {
                    notes.warn(ErrorKind::Warning.error(format!("{subject}: {}", describe_gap(&gap))));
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
