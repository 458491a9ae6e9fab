//! Presents files, Delta Lake, Hive and databases as tables for queries and builds, and tells when one has changed.

pub mod database;
pub mod delta;
pub mod endpoint;
pub mod feed;
pub mod files;
pub mod format;
mod hive;
mod names;
pub mod registry;
pub mod source;
pub mod stored;
pub mod text;
