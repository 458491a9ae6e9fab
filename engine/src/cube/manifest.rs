//! What one build read, proved and wrote. This is a stored format.

use std::path::PathBuf;

use chrono::NaiveDateTime;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Join, JoinKind};
use crate::catalog::{DataFile, ItemId, Segment};
use crate::error::{Result, failure};
use crate::source::Coverage;
use crate::storage::{Warehouse, create_json, read_json};

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    /// The id of each of the model's tables, and the data that it held.
    pub sources: Vec<(Uuid, Coverage)>,
    pub fact_rows: u64,
    /// One for each of the model's joins.
    pub proofs: Vec<JoinProof>,
    pub cuboids: Vec<BuiltCuboid>,
    /// For `TOP_N` measures: cuboids with the key as their last dimension, and only the greatest sums.
    #[serde(default)]
    pub rankings: Vec<(ItemId, BuiltCuboid)>,
    /// Copies of lookups, by their positions in the model.
    #[serde(default)]
    pub snapshots: Vec<(usize, DataFile)>,
}

/// How a join treated the fact rows, before any filter.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct JoinProof {
    /// No row found more than one partner.
    pub at_most_once: bool,
    /// Every row found one.
    pub always_matched: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct BuiltCuboid {
    /// In sort order.
    pub dimensions: Vec<ItemId>,
    pub files: Vec<DataFile>,
    /// One for each file, if the cube is partitioned and has rows.
    #[serde(default)]
    pub ranges: Vec<FileRange>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct FileRange {
    /// None for the rows whose time is NULL.
    pub start: Option<NaiveDateTime>,
    pub joined_rows: u64,
}

impl JoinProof {
    /// Whether the same fact rows remain without the join.
    pub fn allows_omitting(self, join: &Join) -> bool {
        self.at_most_once && (self.always_matched || join.kind == JoinKind::Left)
    }
}

impl BuiltCuboid {
    pub fn rows(&self) -> u64 {
        self.files.iter().map(|file| file.rows).sum()
    }

    pub fn bytes(&self) -> u64 {
        self.files.iter().map(|file| file.size).sum()
    }
}

fn path_in(warehouse: &Warehouse, folder: &str) -> PathBuf {
    warehouse.path(folder).join("manifest.json")
}

impl Manifest {
    pub fn read(warehouse: &Warehouse, segment: &Segment) -> Result<Self> {
        let path = path_in(warehouse, &segment.folder);
        read_json(&path)?.ok_or_else(|| failure!(Storage, "its file {} is missing", path.display()))
    }

    pub fn write(&self, warehouse: &Warehouse, folder: &str) -> Result<()> {
        create_json(&path_in(warehouse, folder), self).map(drop)
    }

    pub fn files(&self) -> impl Iterator<Item = &DataFile> {
        let cuboids = self.cuboids.iter().chain(self.rankings.iter().map(|(_, cuboid)| cuboid));
        cuboids.flat_map(|cuboid| &cuboid.files).chain(self.snapshots.iter().map(|(_, file)| file))
    }

    pub fn bytes(&self) -> u64 {
        self.files().map(|file| file.size).sum()
    }

    pub fn snapshot(&self, position: usize) -> Option<&DataFile> {
        self.snapshots.iter().find(|(of, _)| *of == position).map(|(_, file)| file)
    }
}
