//! Holds the engine's own physical operators. Each works on the partitions that its inputs happen to have, and promises
//! no order, so [`crate::physical`] alone decides where rows are gathered or dealt out.

pub mod aggregate;
mod holder;
pub mod join;
mod key_table;
mod rows;
mod sealed;
mod spill;
mod step;
mod views;
pub mod window;

pub use rows::{Compact, Concatenate, Filter, Project};
pub use sealed::Sealed;
pub use step::{Expression, Operator, Plan, Step};
pub use views::computed_by_view;
