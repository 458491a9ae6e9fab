//! Analyzes expressions by the properties of their functions: their canonical form, whether they can fail, and whether
//! their values differ between releases.

mod canonical;
mod fallibility;
mod revision;

pub use canonical::canonical;
pub use fallibility::{cannot_fail, computes_anything, is_infallible, may_fail, plan_may_fail};
pub use revision::{MEANING, has_unchanged_rows, is_unchanged};
