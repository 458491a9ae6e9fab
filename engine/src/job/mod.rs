//! A job is stored in the catalog, held by one engine at a time, and carried out in steps that each commit.
//!
//! A job's lease only tells others when to take it over. What keeps two engines from both finishing it is that each
//! of its commits checks the holder in the catalog.

mod chores;
mod control;
mod holder;
mod run;
mod takeover;
mod webhook;

pub use chores::{every, off_the_workers};
pub use control::{cancel_all, follow, hold, is_busy, steer, submission, submit};
pub use takeover::JobMonitor;
