//! What a cube is: its model over the source tables, the manifests of what was built, and how far that still holds.

mod alteration;
mod basis;
pub mod block;
mod cache;
mod cuboid_table;
mod definition;
pub mod expressions;
mod grain;
mod groups;
mod items;
pub mod lookups;
mod manifest;
mod model;
mod numbering;
mod options;
pub mod partition;
mod reach;
mod sighting;
mod standing;
mod stored_values;
mod survey;

pub use alteration::alter;
pub use basis::{Basis, Parts};
pub use cache::{CubeCache, read_stored};
pub use cuboid_table::{CuboidTable, dimension_column};
pub use definition::{check, define, show_create};
pub use items::SEGMENT;
pub use manifest::{BuiltCuboid, JoinProof, Manifest, SeenLookup, Slot};
pub use model::{Dimension, Join, JoinKey, JoinKind, Model, Ranking, StoredState};
pub use numbering::Numbering;
pub use options::{COMPUTE, Options, TIER, UNITS, retention, set_options};
pub use reach::Reach;
pub use sighting::{CHANGE_QUERY, Sighting, require_watchful};
pub use standing::{BLIND, Cell, Judged, Standing, Verdict};
pub use stored_values::{StoredValues, ValueFile};
pub use survey::{Survey, Tally};
