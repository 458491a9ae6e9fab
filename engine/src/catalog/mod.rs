//! Databases, tables, views and cubes, shared by all engines through a log in the warehouse.

mod access;
mod column_type;
mod connections;
mod cubes;
mod jobs;
mod log;
mod objects;
mod receipts;
mod reserve;
mod snapshot;

pub use access::*;
pub use column_type::{ColumnType, field_named};
pub use connections::*;
pub use cubes::*;
pub use jobs::*;
pub use log::{CatalogLog, outlived_grace};
pub use objects::*;
pub use snapshot::{Catalog, Change};

pub const DEFAULT_DATABASE: &str = "default";
pub const SYSTEM_DATABASE: &str = "system";
pub const INFORMATION_SCHEMA: &str = "information_schema";
/// They always exist. All but the first are read-only.
pub const BUILT_IN_DATABASES: [&str; 3] = [DEFAULT_DATABASE, INFORMATION_SCHEMA, SYSTEM_DATABASE];

pub fn require_changeable(database: &str) -> crate::error::Result<()> {
    if BUILT_IN_DATABASES[1..].contains(&database) {
        crate::error::bail!(ReadOnly, "the database {database} is read-only");
    }
    Ok(())
}
