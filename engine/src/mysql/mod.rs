//! What MySQL's clients and tools ask of a server, besides data.

mod description;
pub mod information_schema;
mod variables;

pub use description::{all_privileges, create_database, create_table};
pub use variables::Variables;

const CHARACTER_SET: &str = "utf8mb4";
/// Strings compare by their bytes.
const COLLATION: &str = "utf8mb4_bin";
