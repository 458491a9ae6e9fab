//! Declares what the catalog stores of a cube. These types are a stored format.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use chrono::{DateTime, Utc};
use cubegate_base::dialect::SqlSetting;
use serde::{Deserialize, Serialize};

use super::access::Object;
use super::names::{Name, Origin};
use crate::ids::{CubeId, JobId, SegmentId};
use crate::warehouse::{Area, DataFile};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cube {
    pub name: Name,
    pub origin: Origin,
    pub definition: Arc<CubeDefinition>,
    pub options: CubeOptions,
    pub is_disabled: bool,
    pub built: Built,
}

/// A cube's options, as the user wrote them.
pub type CubeOptions = BTreeMap<String, String>;

/// All that a cube's builds have made. In a [`Change`](super::Change), it holds only what they add.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Built {
    pub segments: Vec<Segment>,
    /// The path of the file that says which ranges each fact file has rows in.
    pub survey: Option<String>,
    /// The files of the global dictionary of each state that counts distinct values, by the state's name.
    pub dictionaries: BTreeMap<String, Vec<DataFile>>,
    /// The id that each global dictionary gives next. Where it is missing, that id is the count of the values.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub next_ids: BTreeMap<String, u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CubeDefinition {
    pub written_in: SqlSetting,
    /// The joins and the filter: all that follows FROM.
    pub from: String,
    /// The tables in `from`, the fact table first.
    pub tables: Vec<Name>,
    pub dimensions: Vec<CubeItem>,
    pub measures: Vec<CubeItem>,
    /// The measures that were dropped. They still lend their ids to the states that later measures share with them.
    pub dropped_measures: Vec<CubeItem>,
    /// The last id that was given to an item. Ids are never used again.
    pub last_id: ItemId,
    /// A counter that rises whenever segments should have other cuboids or states.
    pub revision: u32,
    /// The dimension ids of each cuboid, in sort order. `None` leaves the choice to the engine.
    pub cuboids: Option<Vec<Vec<ItemId>>>,
    /// The aggregation groups, each of which stands for further cuboids.
    pub groups: Vec<AggregationGroup<ItemId>>,
    pub partitioning: Option<Partitioning>,
    /// The cuboids that the engine has chosen, if the choice is left to it and has been made.
    #[serde(default)]
    pub chosen: Option<Vec<Vec<ItemId>>>,
    /// Whether `cuboids` has BASE, for which the engine is still to find a sort order.
    #[serde(default)]
    pub is_base_unsorted: bool,
    /// The columns of each table index, in sort order.
    #[serde(default)]
    pub table_indexes: Vec<Vec<CubeItem>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AggregationGroup<T> {
    pub include: Vec<T>,
    pub mandatory: Vec<T>,
    pub hierarchies: Vec<Vec<T>>,
    pub joints: Vec<Vec<T>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Partitioning {
    pub column: String,
    /// The Java date pattern of the column's values, if the column is text or a number.
    pub format: Option<String>,
    /// The unit of partitioning: `HOUR`, `DAY`, `MONTH` or `YEAR`.
    pub every: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ItemId(pub u32);

/// A dimension, a measure, or a column of a table index.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CubeItem {
    pub id: ItemId,
    pub name: String,
    pub sql: String,
}

/// The catalog's entry for a segment. The segment's manifest is read when it is first needed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Segment {
    pub id: SegmentId,
    pub manifest: String,
    pub built: DateTime<Utc>,
    pub job: JobId,
}

impl Cube {
    pub fn object(&self) -> Object {
        Object::Cube(self.name.clone())
    }
}

impl CubeDefinition {
    /// Returns a cuboid's name, such as `(d_year, c_region)`.
    pub fn cuboid_name(&self, dimensions: &[ItemId]) -> String {
        format!("({})", Vec::from_iter(self.names_of(dimensions)).join(", "))
    }

    pub fn names_of(&self, dimensions: &[ItemId]) -> impl Iterator<Item = &str> {
        let items = || self.dimensions.iter().chain(self.table_indexes.iter().flatten());
        dimensions
            .iter()
            .filter_map(move |id| items().find(|item| item.id == *id))
            .map(|item| item.name.as_str())
    }

    pub fn leaves_choice(&self) -> bool {
        self.cuboids.is_none() && self.groups.is_empty()
    }

    /// Returns the cuboids that a build makes, with each set of dimensions only once.
    pub fn cuboids_to_build(&self) -> Vec<Vec<ItemId>> {
        if self.leaves_choice() && self.chosen.is_none() {
            return vec![self.dimensions.iter().map(|dimension| dimension.id).collect()];
        }
        let mut seen = HashSet::new();
        let all = self
            .cuboids
            .iter()
            .chain(&self.chosen)
            .flatten()
            .cloned()
            .chain(self.groups.iter().flat_map(AggregationGroup::cuboids));
        all.filter(|cuboid| seen.insert(BTreeSet::from_iter(cuboid.clone()))).collect()
    }
}

pub const TIER: &str = "tier";

pub const COMPUTE: &str = "compute";

pub const UNITS: [&str; 4] = ["HOUR", "DAY", "MONTH", "YEAR"];

pub const CHANGE_QUERY: &str = "change_query";

impl Cube {
    pub fn id(&self) -> CubeId {
        CubeId(self.origin.id.0)
    }

    /// Returns the area in which the cube's new segments are written.
    pub fn area(&self) -> Area<'_> {
        Area::Cubes(self.options.get(TIER).map(String::as_str))
    }
}
