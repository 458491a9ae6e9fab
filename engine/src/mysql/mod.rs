//! What MySQL's clients and tools ask of a server, besides data.

mod description;
pub mod information_schema;
mod variables;

pub use description::{create_database, create_table, grants};
pub use variables::Variables;

const CHARACTER_SET: &str = "utf8mb4";
/// Strings compare by their bytes.
const COLLATION: &str = "utf8mb4_bin";
