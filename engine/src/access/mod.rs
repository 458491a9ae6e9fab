//! Owners, grants and row filters, and which files a user may name.
//!
//! Rights are judged for each statement's user against its snapshot of the catalog. The planner hands out each table
//! already narrowed to the user's columns and rows, so routing and all caches come after them.

mod authorize;
mod barrier;
mod leaks;
mod locations;
mod rights;
mod succession;

pub use authorize::{
    authorize, may_serve, require_creator, require_cube_sources, require_place, require_tier,
};
pub use barrier::{Guarded, has_guard};
pub use leaks::lift_needless_guards;
pub use locations::{Fence, local_path, path_in, source_path, target_path};
pub use rights::Rights;
pub use succession::retire_predecessors;
