//! Checks owners and grants, and which files a user may name.
//!
//! Rights are checked for each statement's user against its snapshot of the catalog.

mod locations;
mod rights;
mod succession;

pub use locations::{AllowedLocations, climbs, is_remote, overlap, path_in, resolved};
pub use rights::Rights;
pub use succession::retire_predecessors;
