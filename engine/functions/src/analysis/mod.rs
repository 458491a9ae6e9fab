//! What can be told of an expression from the properties of its functions.

mod canonical;
mod fallibility;
mod revision;

pub use canonical::canonical;
pub use fallibility::{cannot_fail, computes_anything, is_infallible, may_fail, plan_may_fail};
pub use revision::{MEANING, has_unchanged_rows, is_unchanged};
