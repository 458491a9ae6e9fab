//! What one build read, proved and wrote. This is a stored format.

use std::path::PathBuf;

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

    /// Says which file is gone or has another size, if one is.
    pub fn damage(&self, warehouse: &Warehouse) -> Option<String> {
        self.files.iter().find_map(|file| {
            let path = warehouse.path(&file.path);
            let size = std::fs::metadata(&path).map(|found| found.len());
            (size.ok() != Some(file.size))
                .then(|| format!("its file {} is missing or damaged", path.display()))
        })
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

    pub fn bytes(&self) -> u64 {
        self.cuboids.iter().map(BuiltCuboid::bytes).sum()
    }
}
