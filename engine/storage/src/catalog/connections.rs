//! Declares what the catalog stores of connections and streams. These types are a stored format.

use std::collections::BTreeMap;

use chrono::{DateTime, NaiveDateTime, Utc};
use serde::{Deserialize, Serialize};

use super::names::Origin;
use crate::ids::TableId;

/// Options as the user wrote them.
pub type WrittenOptions = BTreeMap<String, String>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Connection {
    pub name: String,
    pub origin: Origin,
    /// The name of its driver, in lower case.
    pub kind: String,
    pub options: WrittenOptions,
}

/// A database on a connection's server.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Remote {
    pub connection: String,
    pub database: String,
}

/// For each partition, the offset of the next event.
pub type Offsets = BTreeMap<i32, i64>;

/// For each partition, the offset of the last event that was read, and a checksum of its time and content. A topic that
/// has been made anew has another event there.
pub type Anchors = BTreeMap<i32, (i64, u32)>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stream {
    pub options: WrittenOptions,
    /// The id of the table that takes the events which cannot be read.
    pub rejects: TableId,
    pub is_paused: bool,
    /// The partitions that are assigned to a particular receiver, each with that receiver's name.
    pub assigned: BTreeMap<i32, String>,
    pub progress: StreamProgress,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StreamProgress {
    /// The offsets at which reading goes on. A partition that is missing starts at 0.
    pub offsets: Offsets,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub anchors: Anchors,
    /// The windows that have fragments, by their start times.
    pub windows: BTreeMap<NaiveDateTime, Window>,
    /// How often the offsets were set by hand, after which the same offset can mean another event.
    pub restarts: u32,
    pub rejected_events: u64,
    pub lost_offsets: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Window {
    pub opened: DateTime<Utc>,
    /// The offsets at which the topic ended when the window closed.
    pub closed_at: Option<Offsets>,
}

/// The part of a window that one of a stream's files holds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct WindowPart {
    pub start: NaiveDateTime,
    /// Whether the file is a fragment, which is still to be merged.
    pub is_fragment: bool,
}
