//! Databases, tables, views and cubes, shared by all engines through a log in the warehouse.

mod column_type;
mod log;
mod objects;
mod snapshot;

pub use column_type::ColumnType;
pub use log::CatalogLog;
pub use objects::*;
pub use snapshot::{Catalog, Change};

pub const DEFAULT_DATABASE: &str = "default";
pub const SYSTEM_DATABASE: &str = "system";
