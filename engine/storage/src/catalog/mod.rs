//! Holds the catalog of databases, tables, views and cubes, which all engines share through a log in the warehouse.

mod access;
mod aggregation_groups;
mod column_type;
mod connections;
mod cubes;
mod jobs;
mod log;
mod names;
mod objects;
mod receipts;
mod reserve;
mod snapshot;
mod writes;

use cubegate_base::error::{Result, bail};

pub use access::{Access, Grant, Grantee, Object, Privilege, RowFilter};
pub use column_type::{ColumnType, field_named};
pub use connections::{
    Anchors, Connection, Offsets, Remote, Stream, StreamProgress, Window, WindowPart, WrittenOptions,
};
pub use cubes::{
    AggregationGroup, Built, CHANGE_QUERY, COMPUTE, Cube, CubeDefinition, CubeItem, CubeOptions, ItemId,
    Partitioning, Segment, TIER, UNITS,
};
pub use jobs::{Job, JobKind, JobState, Task};
pub use log::{CatalogLog, outlived_grace};
pub use names::{Name, Origin};
pub use objects::{Column, Content, Database, FileFormat, Table, TableFile, TextOptions, schema_of};
pub use snapshot::{Catalog, Change};
pub use writes::{still_there, writing};

pub const DEFAULT_DATABASE: &str = "default";
pub const SYSTEM_DATABASE: &str = "system";
pub const INFORMATION_SCHEMA: &str = "information_schema";
/// The databases that always exist. All but the first are read-only.
pub const BUILT_IN_DATABASES: [&str; 3] = [DEFAULT_DATABASE, INFORMATION_SCHEMA, SYSTEM_DATABASE];

pub fn require_changeable(database: &str) -> datafusion::error::Result<()> {
    if BUILT_IN_DATABASES[1..].contains(&database) {
        bail!(ReadOnly, "the database {database} is read-only");
    }
    Ok(())
}

const LONGEST_NAME: usize = 255;

pub fn check_name(name: &str) -> Result<()> {
    if name.chars().count() > LONGEST_NAME || name.contains(char::is_control) {
        bail!(Invalid, "a name has at most {LONGEST_NAME} characters, and no control characters");
    }
    Ok(())
}
