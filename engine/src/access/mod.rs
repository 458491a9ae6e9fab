//! Checks the rights that each change needs, and the files that a statement may name.

mod authorize;
mod locations;

pub use authorize::{authorize, require_creator, require_cube_sources, require_place, require_tier};
pub use locations::{local_path, source_path, target_path};
