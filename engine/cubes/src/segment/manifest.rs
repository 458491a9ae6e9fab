//! A manifest says what a segment covers, what its build proved, and which files it has. This is a stored format.

use std::collections::{BTreeMap, BTreeSet};

use cubegate_base::error::{Result, failure};
use cubegate_connectors::files::FileVersion;
use cubegate_storage::catalog::ItemId;
use cubegate_storage::warehouse::{DataFile, Warehouse};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::model::{JoinProof, Slot};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Manifest {
    /// The revision of the definition that the segment was built for.
    pub revision: u32,
    #[serde(default)]
    pub basis: Basis,
    /// The segment holds exactly the rows that these fact files have in these slots.
    pub covers: Vec<(FileVersion, Vec<Slot>)>,
    pub fact_rows: u64,
    /// The proof of each of the model's joins.
    pub proofs: Vec<JoinProof>,
    /// The lookups that the build read: one for each join, or more after a merge of segments that saw different
    /// versions.
    pub lookups: Vec<SeenLookup>,
    /// The names of the cuboids' columns after their dimensions.
    pub states: Vec<String>,
    pub cuboids: Vec<BuiltCuboid>,
    /// The cuboids of `TOP_N` measures, which have the key as their last dimension and only the greatest sums.
    pub rankings: Vec<(ItemId, BuiltCuboid)>,
    /// A table index has a row for each joined fact, and of the states only the row count.
    #[serde(default)]
    pub table_indexes: Vec<BuiltCuboid>,
}

/// A lookup as a build read it.
#[derive(Clone, Serialize, Deserialize)]
pub struct SeenLookup {
    /// The lookup's position in the model.
    pub position: usize,
    pub version: String,
    /// A copy of the whole table. Segments that saw the same version share it.
    pub snapshot: DataFile,
    /// The names and types of the columns that the build read.
    pub columns: Vec<(String, String)>,
    /// The keys for which facts found no partner.
    pub unmatched: Vec<DataFile>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct BuiltCuboid {
    /// The cuboid's dimensions, in sort order.
    pub dimensions: Vec<ItemId>,
    pub files: Vec<DataFile>,
}

impl BuiltCuboid {
    pub fn rows(&self) -> u64 {
        self.files.iter().map(|file| file.rows).sum()
    }

    pub fn bytes(&self) -> u64 {
        self.files.iter().flat_map(DataFile::with_index).map(|file| file.size).sum()
    }

    pub fn contains(&self, dimensions: &[ItemId]) -> bool {
        dimensions.iter().all(|id| self.dimensions.contains(id))
    }
}

impl Manifest {
    pub fn slots(&self) -> BTreeSet<Slot> {
        self.covers.iter().flat_map(|(_, slots)| slots).copied().collect()
    }

    /// Returns all the segment's files but the snapshots, which other segments may share.
    pub fn own_files(&self) -> impl Iterator<Item = &DataFile> {
        let cuboids = self.cuboids.iter().chain(self.rankings.iter().map(|(_, cuboid)| cuboid));
        let files = cuboids
            .chain(&self.table_indexes)
            .flat_map(|cuboid| &cuboid.files)
            .flat_map(DataFile::with_index);
        files.chain(self.lookups.iter().flat_map(|seen| &seen.unmatched))
    }

    pub fn files(&self) -> impl Iterator<Item = &DataFile> {
        self.own_files().chain(self.lookups.iter().map(|seen| &seen.snapshot))
    }

    /// Returns all the segment's files. Inverted indexes are not listed apart, as each is within its `DataFile`.
    pub fn files_mut(&mut self) -> impl Iterator<Item = &mut DataFile> {
        let cuboids = self.cuboids.iter_mut().chain(self.rankings.iter_mut().map(|(_, cuboid)| cuboid));
        let of_lookups =
            self.lookups.iter_mut().flat_map(|seen| seen.unmatched.iter_mut().chain([&mut seen.snapshot]));
        cuboids.chain(&mut self.table_indexes).flat_map(|cuboid| &mut cuboid.files).chain(of_lookups)
    }

    /// The smallest cuboid with these dimensions.
    pub fn parent_of(&self, dimensions: &[ItemId]) -> Option<&BuiltCuboid> {
        self.cuboids.iter().filter(|cuboid| cuboid.contains(dimensions)).min_by_key(|cuboid| cuboid.rows())
    }

    pub fn table_index(&self, columns: &[ItemId]) -> Option<&BuiltCuboid> {
        self.table_indexes.iter().find(|index| index.dimensions == columns)
    }

    pub fn lookup_rows(&self, position: usize) -> u64 {
        self.lookups.iter().find(|seen| seen.position == position).map_or(0, |seen| seen.snapshot.rows)
    }

    pub fn has_state(&self, name: &str) -> bool {
        self.states.iter().any(|state| state == name)
    }
}

/// Reads a JSON file, such as a manifest or a survey. `path` is relative to the warehouse's root.
pub fn read_stored<T: DeserializeOwned>(warehouse: &Warehouse, path: &str) -> Result<T> {
    let path = warehouse.path(path);
    warehouse
        .stores
        .read_json(&path)?
        .ok_or_else(|| failure!(Storage, "its file {} is missing", path.display()))
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Basis {
    /// The revision of functions, casts and operators that the stored values need. It is 0 if all revisions give them.
    pub meaning: u32,
    /// The columns that each part of the definition read. The files of the first release lack this.
    pub columns_read: Option<BTreeMap<String, BTreeSet<ColumnRead>>>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ColumnRead {
    /// The table's position in the model, where 0 is the fact table.
    pub table: usize,
    pub name: String,
    /// A fact column's name in the files, which no rename changes, if that differs from `name`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stored_as: Option<String>,
    #[serde(rename = "type")]
    pub type_name: String,
}
