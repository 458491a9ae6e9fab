//! Groups rows, and computes aggregates for each group or for all rows.
//!
//! On several threads that takes two steps: each thread makes partial states of its own rows, and a second step merges
//! those. The second gets its rows dealt out by key if there are many groups.

mod dictionary;
mod grouper;
mod grouping;
mod sets;
mod spec;
mod table;
mod totals;

pub(super) use grouper::Grouper;
pub use spec::{Aggregate, Call, Phase, Sets};
