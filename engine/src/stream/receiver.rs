//! A receiver reads some of a stream's partitions on a thread of its own, and commits their events with their offsets.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use chrono::Utc;
use cubegate_base::error::{Result, bail, for_client};
use cubegate_storage::catalog::{Change, Offsets, StreamProgress, Window, writing};
use cubegate_storage::ids::TableId;
use cubegate_storage::warehouse::Area;
use datafusion::arrow::array::RecordBatch;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{find, fragments, rejects_of};
use crate::context::EngineState;
use crate::kafka::{
    Decoder, Gap, OffsetProbe, Reader, Rejected, StreamOptions, Topic, describe_gap, offset_of,
};

const POLL: Duration = Duration::from_millis(20);
const RETRY: Duration = Duration::from_millis(500);
/// How often a receiver looks for new partitions, and so also learns of an outage.
const TOPIC_CHECK: Duration = Duration::from_secs(3);
const MOST_EVENTS: usize = 500_000;
const MOST_BYTES: usize = 64_000_000;

/// The partitions that fall to one receiver.
#[derive(Clone, Default, PartialEq)]
pub struct Share {
    /// The receiver's number among those that divide the partitions, and how many they are.
    pub turn: Option<(usize, usize)>,
    pub assigned: BTreeSet<i32>,
    pub assigned_elsewhere: BTreeSet<i32>,
}

/// All that a receiver's work depends on. The receiver starts again if this changes.
#[derive(Clone, PartialEq)]
pub struct Orders {
    pub stream: TableId,
    pub topic: Topic,
    pub options: StreamOptions,
    pub restarts: u32,
    pub share: Share,
}

/// What a receiver reports of one stream. This is a stored format, though one that can be lost.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub partitions: Vec<i32>,
    pub error: Option<String>,
}

/// A running receiver, whose thread ends when this is dropped.
pub struct Receiver(pub Arc<Consumption>);

pub struct Consumption {
    engine: Arc<EngineState>,
    pub orders: Orders,
    pub report: Mutex<Report>,
    is_stopped: AtomicBool,
}

/// What has been read since the last commit.
#[derive(Default)]
struct Pending {
    rows: Vec<RecordBatch>,
    rejected: Vec<Rejected>,
    events: usize,
    bytes: usize,
}

impl Share {
    fn has(&self, partition: i32) -> bool {
        let is_turn = self.turn.is_some_and(|(own, all)| partition as usize % all == own);
        self.assigned.contains(&partition) || is_turn && !self.assigned_elsewhere.contains(&partition)
    }
}

impl Receiver {
    pub fn start(engine: &Arc<EngineState>, orders: Orders) -> Result<Self> {
        let work = Arc::new(Consumption {
            engine: engine.clone(),
            orders,
            report: Mutex::default(),
            is_stopped: false.into(),
        });
        let own = work.clone();
        std::thread::Builder::new().name("receiver".to_owned()).spawn(move || own.run())?;
        Ok(Self(work))
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        self.0.is_stopped.store(true, Ordering::Relaxed);
    }
}

impl Consumption {
    /// Receives events until it is stopped. Whatever goes wrong, it starts again from the offsets in the catalog.
    fn run(&self) {
        while !self.is_stopped.load(Ordering::Relaxed) {
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| self.receive()));
            let error = match outcome.map(|outcome| outcome.map_err(|error| for_client(&error))) {
                Ok(Ok(())) => continue,
                Ok(Err(error)) if error.kind == cubegate_protocol::ErrorKind::Conflict => None,
                Ok(Err(error)) => Some(error.message),
                Err(_) => Some("internal error, a bug in Cubegate: the receiver has panicked".to_owned()),
            };
            if let Some(new) = error.as_ref().filter(|_| self.report.lock().error != error) {
                tracing::warn!("cannot receive events: {new}");
            }
            self.report.lock().error = error;
            std::thread::sleep(RETRY);
        }
    }

    /// Reads and commits events until the receiver is stopped, or the topic has other partitions.
    fn receive(&self) -> Result<()> {
        let Orders { stream, topic, options, share, .. } = &self.orders;
        let probe = OffsetProbe::new(topic)?;
        let catalog = self.engine.log.current()?;
        let StreamProgress { offsets: stored, anchors, .. } = &find(&catalog, *stream)?.1.progress;
        let own = |ends: Offsets| Vec::from_iter(ends.into_keys().filter(|partition| share.has(*partition)));
        let partitions = own(probe.ends_after(stored)?);
        let mut from = Offsets::from_iter(
            partitions.iter().map(|partition| (*partition, offset_of(stored, *partition))),
        );
        self.report.lock().partitions = partitions.clone();
        let (mut reader, mut decoder) =
            (Reader::new(topic, from.clone(), anchors.clone())?, Decoder::new(options)?);
        let mut pending = Pending::default();
        let mut committed = Instant::now();
        let mut checked = Instant::now();
        while !self.is_stopped.load(Ordering::Relaxed) {
            reader.read(&mut decoder, POLL)?;
            let is_due = committed.elapsed() >= options.commit_interval && reader.next != from;
            if is_due || decoder.is_full() {
                let events = decoder.finish()?;
                let texts = events.rejected.iter().flat_map(|rejected| &rejected.event).map(String::len);
                pending.bytes += events.rows.get_array_memory_size() + texts.sum::<usize>();
                pending.events += events.rows.num_rows() + events.rejected.len();
                pending.rows.push(events.rows);
                pending.rejected.extend(events.rejected);
            }
            if is_due || pending.events >= MOST_EVENTS || pending.bytes >= MOST_BYTES {
                self.commit(
                    std::mem::take(&mut pending),
                    std::mem::take(&mut reader.gaps),
                    (&from, &reader),
                )?;
                (from, committed, self.report.lock().error) = (reader.next.clone(), Instant::now(), None);
            }
            if checked.elapsed() > TOPIC_CHECK {
                if own(probe.ends_after(&reader.next)?) != partitions {
                    break;
                }
                // With events waiting, only a commit shows that all is well again.
                self.report.lock().error.take_if(|_| reader.next == from);
                checked = Instant::now();
            }
        }
        Ok(())
    }

    fn commit(
        &self,
        Pending { rows, mut rejected, .. }: Pending,
        gaps: Vec<Gap>,
        (from, reader): (&Offsets, &Reader),
    ) -> Result<()> {
        let EngineState { warehouse, log, .. } = &*self.engine;
        let Orders { stream, options, restarts, .. } = &self.orders;
        let unreadable = rejected.len() as u64;
        let lost = gaps.iter().map(|(_, gap)| gap.start.abs_diff(gap.end)).sum::<u64>();
        rejected.extend(gaps.iter().map(|gap| Rejected {
            origin: (gap.0, gap.1.start),
            reason: describe_gap(gap),
            event: None,
        }));
        let draft = warehouse.draft(Area::Tables, log.current()?.version)?;
        let files = fragments::write_events(warehouse, &draft, options, &rows)?;
        let rejected = Vec::from_iter(
            (!rejected.is_empty())
                .then(|| fragments::write_rejected(warehouse, &draft, &rejected))
                .transpose()?,
        );
        log.commit(Some(draft), |catalog| {
            let (table, stream) = find(catalog, *stream)?;
            let mut progress = stream.progress.clone();
            let continues =
                from.iter().all(|(partition, offset)| offset_of(&progress.offsets, *partition) == *offset);
            if !continues
                || stream.is_paused
                || progress.restarts != *restarts
                || table.columns != options.columns
            {
                bail!(Conflict, "another receiver was first, or the stream has been altered");
            }
            progress.offsets.extend(&reader.next);
            progress.anchors.extend(&reader.anchors);
            progress.rejected_events += unreadable;
            progress.lost_offsets += lost;
            for part in files.iter().filter_map(|file| file.window) {
                progress.windows.entry(part.start).or_insert(Window { opened: Utc::now(), closed_at: None });
            }
            let rejects = writing(rejects_of(catalog, stream)?, Vec::new(), rejected.clone());
            Ok([
                writing(table, Vec::new(), files.clone()),
                rejects,
                vec![Change::PutProgress(table.name.clone(), progress)],
            ]
            .concat())
        })?;
        gaps.iter().for_each(|gap| tracing::warn!("topic {}: {}", self.orders.topic.name, describe_gap(gap)));
        Ok(())
    }
}
