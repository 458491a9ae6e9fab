//! Reads Kafka's topics, decodes their events into rows, and offers a stream as a source.

mod client;
mod events;
mod options;
mod table;
mod tail;

use std::sync::Arc;

use cubegate_protocol::report::StreamUsage;
use cubegate_storage::catalog::{Catalog, Offsets, Stream};
use cubegate_storage::ids::TableId;
use cubegate_storage::warehouse::Warehouse;
use dashmap::DashMap;

pub use client::{Gap, OffsetProbe, Reader, Topic, describe_gap};
pub use events::{Decoder, Rejected};
pub use options::{FIXED, StreamOptions, is_of_connection};
pub use table::{StreamTable, tail_of};
pub use tail::Tail;

/// What an engine keeps of its streams, by their ids.
pub struct Streams {
    warehouse: Warehouse,
    /// `engine.memory`, in bytes.
    memory: usize,
    pub tails: DashMap<TableId, Arc<Tail>>,
    /// Where each stream's topic last ended, for the streams that this engine maintains.
    pub ends: DashMap<TableId, Offsets>,
}

impl Streams {
    pub fn new(warehouse: Warehouse, memory: usize) -> Self {
        Self { warehouse, memory, tails: DashMap::new(), ends: DashMap::new() }
    }

    pub fn trim(&self) {
        self.tails.retain(|_, tail| tail.is_in_use());
    }

    pub fn usage(&self, catalog: &Catalog) -> Vec<StreamUsage> {
        let usage = catalog.streams().filter_map(|(table, Stream { progress, .. })| {
            let ends = self.ends.get(&table.id())?;
            Some(StreamUsage {
                name: table.name.to_string(),
                lag: (!ends.is_empty()).then(|| distance(&progress.offsets, &ends)),
                rejected_events: progress.rejected_events,
                lost_offsets: progress.lost_offsets,
            })
        });
        usage.collect()
    }
}

pub fn offset_of(offsets: &Offsets, partition: i32) -> i64 {
    offsets.get(&partition).copied().unwrap_or(0)
}

/// Returns how many offsets `to` is ahead of `from`, summed over the partitions.
pub fn distance(from: &Offsets, to: &Offsets) -> u64 {
    to.iter().map(|(partition, end)| (end - offset_of(from, *partition)).max(0).cast_unsigned()).sum()
}
