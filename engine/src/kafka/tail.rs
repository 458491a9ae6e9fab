//! Reads a stream's tail, which is the events that no receiver has stored yet. An engine keeps those that it has read,
//! so each query reads only the new ones.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cubegate_base::error::Result;
use cubegate_storage::catalog::{Anchors, Offsets};
use datafusion::arrow::array::{BooleanArray, RecordBatch};
use datafusion::arrow::compute::filter_record_batch;
use parking_lot::Mutex;

use super::client::{Gap, OffsetProbe, Reader, Topic};
use super::events::{Decoder, Events};
use super::options::StreamOptions;
use super::{distance, offset_of};

const UNUSED_FOR: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(5);
/// The most stored events that a reader goes through, rather than being started anew beyond them.
const MOST_SKIPPED: u64 = 20_000;

/// A range of events, from the first offsets up to the second. Both have all partitions.
pub type Span = (Offsets, Offsets);

pub struct Tail {
    pub topic: Topic,
    pub options: StreamOptions,
    pub restarts: u32,
    pub probe: OffsetProbe,
    most_bytes: usize,
    kept: Mutex<Option<Kept>>,
    used: Mutex<Instant>,
}

struct Chunk {
    events: Events,
    span: Span,
}

struct TailPosition {
    reader: Reader,
    decoder: Decoder,
    timeout: Duration,
}

/// All events from `start` up to where the cursor stands.
struct Kept {
    cursor: TailPosition,
    start: Offsets,
    /// The latest stored offsets that a scan has started from. Statements that began before them may still come.
    stored: Offsets,
    chunks: VecDeque<Arc<Chunk>>,
}

/// One scan of a tail. It gives the kept events, and then reads the rest with a cursor of its own.
pub struct TailScan {
    tail: Arc<Tail>,
    span: Span,
    chunks: std::vec::IntoIter<Arc<Chunk>>,
    rest: Option<TailPosition>,
    pub gaps: Vec<Gap>,
}

impl TailPosition {
    fn new(tail: &Tail, from: Offsets, anchors: Anchors) -> Result<Self> {
        let (reader, decoder) = (Reader::new(&tail.topic, from, anchors)?, Decoder::new(&tail.options)?);
        Ok(Self { reader, decoder, timeout: tail.topic.endpoint.timeout })
    }

    /// Reads the next events, or returns None once the reader has reached `end`.
    fn next_chunk(&mut self, end: &Offsets) -> Result<Option<Chunk>> {
        let from = self.reader.next.clone();
        let asked = Instant::now();
        if distance(&from, end) == 0 {
            return Ok(None);
        }
        // Newer events on other partitions must not hide that one is stuck.
        while distance(&self.reader.next, end) == distance(&from, end) && !self.decoder.is_full() {
            if asked.elapsed() > self.timeout {
                return Err(self
                    .reader
                    .failure(&format!("its events did not come within {:?}", self.timeout)));
            }
            self.reader.read(&mut self.decoder, POLL)?;
        }
        let events = Events { rejected: Vec::new(), ..self.decoder.finish()? };
        Ok(Some(Chunk { events, span: (from, self.reader.next.clone()) }))
    }
}

impl Chunk {
    fn bytes(&self) -> usize {
        self.events.rows.get_array_memory_size() + size_of_val(&self.events.origins[..])
    }

    fn within(&self, (from, to): &Span) -> Result<RecordBatch> {
        if distance(&self.span.0, from) == 0 && distance(to, &self.span.1) == 0 {
            return Ok(self.events.rows.clone());
        }
        let is_within = |(partition, offset): &(i32, i64)| {
            Some((offset_of(from, *partition)..offset_of(to, *partition)).contains(offset))
        };
        Ok(filter_record_batch(
            &self.events.rows,
            &BooleanArray::from_iter(self.events.origins.iter().map(is_within)),
        )?)
    }
}

impl Tail {
    pub fn new(topic: Topic, options: StreamOptions, restarts: u32, most_bytes: usize) -> Result<Self> {
        Ok(Self {
            probe: OffsetProbe::new(&topic)?,
            topic,
            options,
            restarts,
            most_bytes,
            kept: None.into(),
            used: Instant::now().into(),
        })
    }

    pub fn note_use(&self) {
        *self.used.lock() = Instant::now();
    }

    pub fn is_in_use(&self) -> bool {
        self.used.lock().elapsed() < UNUSED_FOR
    }

    pub fn scan(self: Arc<Self>, span: Span, anchors: Anchors) -> Result<TailScan> {
        let (from, to) = &span;
        let mut place = self.kept.lock();
        let is_of_use = |kept: &Kept| {
            let next = &kept.cursor.reader.next;
            next.keys().eq(from.keys())
                && distance(from, &kept.start) == 0
                && distance(next, from) <= MOST_SKIPPED
        };
        // A failure leaves nothing kept, since the cursor may be beyond events that it has not handed out.
        let mut kept = match place.take().filter(is_of_use) {
            Some(kept) => kept,
            None => {
                let (start, stored) = (from.clone(), from.clone());
                Kept {
                    cursor: TailPosition::new(&self, from.clone(), anchors)?,
                    start,
                    stored,
                    chunks: VecDeque::new(),
                }
            }
        };
        if distance(&kept.stored, from) > 0 && distance(from, &kept.stored) == 0 {
            kept.start = std::mem::replace(&mut kept.stored, from.clone());
            while kept.chunks.pop_front_if(|chunk| distance(&kept.start, &chunk.span.1) == 0).is_some() {}
        }
        let mut bytes: usize = kept.chunks.iter().map(|chunk| chunk.bytes()).sum();
        while bytes < self.most_bytes
            && let Some(chunk) = kept.cursor.next_chunk(to)?
        {
            bytes += chunk.bytes();
            kept.chunks.push_back(chunk.into());
        }
        let chunks =
            Vec::from_iter(kept.chunks.iter().filter(|chunk| distance(from, &chunk.span.1) > 0).cloned());
        let reader = &kept.cursor.reader;
        let gaps = reader
            .gaps
            .iter()
            .filter(|(partition, gap)| gap.end > offset_of(from, *partition))
            .cloned()
            .collect();
        let reached = reader
            .next
            .iter()
            .map(|(partition, next)| (*partition, offset_of(from, *partition).max(*next)))
            .collect();
        let rest = (distance(&reached, to) > 0)
            .then(|| TailPosition::new(&self, reached, Anchors::new()))
            .transpose()?;
        *place = Some(kept);
        drop(place);
        Ok(TailScan { tail: self, span, chunks: chunks.into_iter(), rest, gaps })
    }
}

impl TailScan {
    pub fn next_rows(&mut self) -> Result<Option<RecordBatch>> {
        self.tail.note_use();
        let chunk = match (self.chunks.next(), &mut self.rest) {
            (None, Some(rest)) => {
                let chunk = rest.next_chunk(&self.span.1)?;
                self.gaps.append(&mut rest.reader.gaps);
                chunk.map(Arc::new)
            }
            (chunk, _) => chunk,
        };
        chunk.map(|chunk| chunk.within(&self.span)).transpose()
    }
}
