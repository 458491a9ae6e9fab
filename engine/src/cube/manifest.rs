//! What a segment covers, what its build proved, and its files. This is a stored format.

use std::collections::BTreeSet;

use chrono::NaiveDateTime;
use serde::{Deserialize, Serialize};

use super::{Basis, Join, JoinKind};
use crate::catalog::{DataFile, ItemId};
use crate::source::FileVersion;

/// The start of one unit of PARTITION BY. None is for NULL, and for all rows of a cube without the clause.
pub type Slot = Option<NaiveDateTime>;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Manifest {
    /// Of the definition that it was built for.
    pub revision: u32,
    #[serde(default)]
    pub basis: Basis,
    /// It holds exactly the rows that these fact files have in these slots.
    pub covers: Vec<(FileVersion, Vec<Slot>)>,
    pub fact_rows: u64,
    /// One for each of the model's joins.
    pub proofs: Vec<JoinProof>,
    /// One for each join, or more if it was merged from segments that saw different versions.
    pub lookups: Vec<SeenLookup>,
    /// The names of the cuboids' columns after their dimensions.
    pub states: Vec<String>,
    pub cuboids: Vec<BuiltCuboid>,
    /// For `TOP_N` measures: cuboids with the key as their last dimension, and only the greatest sums.
    pub rankings: Vec<(ItemId, BuiltCuboid)>,
    /// Each has a row for each joined fact, and of the states only the row count.
    #[serde(default)]
    pub table_indexes: Vec<BuiltCuboid>,
}

/// How a join treated the fact rows, before any filter.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct JoinProof {
    /// No row found more than one partner.
    pub at_most_once: bool,
    /// Every row found one.
    pub always_matched: bool,
}

/// A lookup as a build read it.
#[derive(Clone, Serialize, Deserialize)]
pub struct SeenLookup {
    /// In the model.
    pub position: usize,
    pub version: String,
    /// Of the whole table. Segments that saw the same version share it.
    pub snapshot: DataFile,
    /// The names and types of the columns that the build read.
    pub columns: Vec<(String, String)>,
    /// The keys for which facts found no partner.
    pub unmatched: Vec<DataFile>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct BuiltCuboid {
    /// In sort order.
    pub dimensions: Vec<ItemId>,
    pub files: Vec<DataFile>,
}

impl JoinProof {
    /// What holds where there are no rows.
    pub const FULL: Self = Self { at_most_once: true, always_matched: true };

    /// Whether the same fact rows remain without the join.
    pub fn allows_omitting(self, join: &Join) -> bool {
        self.at_most_once && (self.always_matched || join.kind == JoinKind::Left)
    }

    /// What holds of all these segments' rows together, for each join.
    pub fn common<'a>(joins: usize, each: impl IntoIterator<Item = &'a [Self]>) -> Vec<Self> {
        let mut common = vec![Self::FULL; joins];
        for proofs in each {
            for (common, proof) in common.iter_mut().zip(proofs) {
                common.at_most_once &= proof.at_most_once;
                common.always_matched &= proof.always_matched;
            }
        }
        common
    }

    pub fn implies(self, other: Self) -> bool {
        self.at_most_once >= other.at_most_once && self.always_matched >= other.always_matched
    }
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
    /// The first stored format whose readers compute what it holds.
    pub fn format(&self) -> u32 {
        if self.basis.meaning == 0 { 1 } else { 3 }
    }

    pub fn slots(&self) -> BTreeSet<Slot> {
        self.covers.iter().flat_map(|(_, slots)| slots).copied().collect()
    }

    /// All but the snapshots.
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

    /// Without the indexes, which are within their files.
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
