//! A need records what a query asked of cubes, without its literals. These types are a stored format.

use std::collections::BTreeSet;

use cubegate_storage::catalog::{ItemId, Name};
use cubegate_storage::ids::CubeId;
use serde::{Deserialize, Serialize};

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Need {
    /// The query needed a cuboid of this cube, whether the cube has one or not.
    Cuboid { cube: CubeId, usage: DimensionUsage<ItemId> },
    /// The cuboid or table index that answered, with its extended columns.
    Hit { cube: CubeId, dimensions: BTreeSet<ItemId> },
    /// The query went to the source, and this cube would have answered it.
    Cube { user: String, outline: CubeSuggestion },
}

/// The dimensions that a query reads.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DimensionUsage<T: Ord> {
    pub dimensions: BTreeSet<T>,
    /// The dimensions among them that the query's conditions read.
    pub filtered: BTreeSet<T>,
}

/// The least cube that would answer a query, in SQL. Queries with the same joins have the same `from`.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CubeSuggestion {
    pub fact: Name,
    pub from: String,
    /// The SQL of each dimension, with its `AS` if it needs one.
    pub usage: DimensionUsage<String>,
    pub measures: BTreeSet<String>,
}

impl CubeSuggestion {
    /// Returns the CREATE CUBE statement. `name` must be quoted as SQL already.
    pub fn create_cube(&self, name: &str) -> String {
        let dimensions = Vec::from_iter(self.usage.dimensions.iter().map(String::as_str)).join(", ");
        let sql = format!("CREATE CUBE {name} FROM {} DIMENSIONS ({dimensions})", self.from);
        // A measure is named by its text in lower case, which two may share.
        let mut names = BTreeSet::new();
        let measures = Vec::from_iter(self.measures.iter().zip(1..).map(|(sql, number)| {
            if names.insert(sql.to_lowercase()) { sql.clone() } else { format!("{sql} AS measure_{number}") }
        }));
        if measures.is_empty() { sql } else { format!("{sql} MEASURES ({})", measures.join(", ")) }
    }
}
