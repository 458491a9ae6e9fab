//! Streams: tables of a Kafka topic's events. A stream is its stored files, and the topic's tail beyond their offsets.
//!
//! A receiver's lease only shares out the work. What stores each event once is that a commit has both the files and
//! the offsets, and goes through only if it continues from the offsets in the catalog.

mod events;
mod fragments;
mod kafka;
mod keeper;
mod options;
mod receiver;
mod retention;
mod roster;
mod statements;
mod status;
mod table;
mod tail;
mod windows;

use std::sync::Arc;

use cubegate_protocol::report::StreamUsage;
use dashmap::DashMap;
use uuid::Uuid;

pub use keeper::Keepers;
pub use roster::Roster;
pub use statements::{alter, create};
pub use status::{STREAMS, partitions, show};
pub use table::StreamTable;
pub use windows::unready_windows;

use self::options::StreamOptions;
use self::tail::Tail;
use crate::catalog::{Catalog, Offsets, Stream, Table};
use crate::error::{Result, failure};

/// What an engine keeps of its streams, by their ids.
#[derive(Default)]
pub struct Streams {
    tails: DashMap<Uuid, Arc<Tail>>,
    /// Where the topics ended, as far as this engine keeps them.
    ends: DashMap<Uuid, Offsets>,
}

impl Streams {
    pub fn trim(&self) {
        self.tails.retain(|_, tail| tail.is_in_use());
    }

    pub fn usage(&self, catalog: &Catalog) -> Vec<StreamUsage> {
        let usage = catalog.streams().filter_map(|(table, Stream { progress, .. })| {
            let ends = self.ends.get(&table.origin.id)?;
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

fn offset_of(offsets: &Offsets, partition: i32) -> i64 {
    offsets.get(&partition).copied().unwrap_or(0)
}

/// How many offsets `to` is ahead.
fn distance(from: &Offsets, to: &Offsets) -> u64 {
    to.iter().map(|(partition, end)| (end - offset_of(from, *partition)).max(0).cast_unsigned()).sum()
}

/// It may have been renamed.
fn find(catalog: &Catalog, id: Uuid) -> Result<(&Arc<Table>, &Stream)> {
    catalog
        .streams()
        .find(|(table, _)| table.origin.id == id)
        .ok_or_else(|| failure!(Conflict, "the stream has been dropped"))
}

fn rejects_of<'a>(catalog: &'a Catalog, stream: &Stream) -> Result<&'a Arc<Table>> {
    let table = catalog.tables().find(|table| table.origin.id == stream.rejects);
    table.ok_or_else(|| failure!(Storage, "the stream's table for rejected events is gone"))
}
