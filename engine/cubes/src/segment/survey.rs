//! A survey lists the slots in which each fact file has rows, so that it is known when segments cover a whole file.
//! This is a stored format.

use cubegate_connectors::files::FileVersion;
use serde::{Deserialize, Serialize};

use super::manifest::Basis;
use crate::model::Slot;

#[derive(Default, Serialize, Deserialize)]
pub struct Survey {
    #[serde(default)]
    pub basis: Basis,
    pub files: Vec<(FileVersion, Vec<CellStatistics>)>,
}

/// The statistics of a cell: the rows that one file has in one slot.
#[derive(Clone, Serialize, Deserialize)]
pub struct CellStatistics {
    pub slot: Slot,
    pub rows: u64,
    /// The least and the greatest value of the partition column, as text.
    pub bounds: Option<(String, String)>,
}
