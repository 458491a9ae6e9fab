//! Keeps a process within `engine.memory`.
//!
//! Most steps reserve from the [`Pool`] what they hold. [`Held`] does so for windows, [`RowWidth`] bounds batches, and
//! functions call [`require_room`]. What escapes all of them is caught by the `watchdog`, which looks at the process
//! itself.

mod held;
mod pool;
mod watchdog;
mod width;

use datafusion::common::resources_err;

pub use held::Held;
pub use pool::{Elastic, Pool};
pub use watchdog::watch_memory;
pub use width::{Gauge, RowWidth};

use crate::error::Result;

/// A syntax tree and the plans that are made of it take about this much for each token.
const PLANNED_TOKEN_BYTES: usize = 500;

pub fn require_room_to_plan(tokens: usize) -> Result<()> {
    match watchdog::limit() {
        Some(limit) if tokens * PLANNED_TOKEN_BYTES > limit.max(watchdog::LEAST_CEILING as usize) => {
            resources_err!("planning {tokens} words, values and signs would take more, so send them in parts")
        }
        _ => Ok(()),
    }
}

/// Fails if one result that no reservation covers would take more than an eighth of the memory limit. The share is
/// small because several threads may each make one at the same time, and each may be copied.
pub fn require_room(purpose: &str, bytes: usize) -> Result<()> {
    match watchdog::limit() {
        Some(limit) if bytes > limit / 8 => resources_err!("{purpose} would make {bytes} bytes at once"),
        _ => Ok(()),
    }
}
