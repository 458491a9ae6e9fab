//! Keeps a process within `engine.memory`.
//!
//! Most steps reserve from the [`Pool`] what they hold. [`Held`] does so for windows, and functions call
//! [`require_room`]. What escapes all of them is caught by the `watchdog`, which looks at the process itself.

mod held;
mod pool;
mod watchdog;

use datafusion::common::resources_err;

pub use held::Held;
pub use pool::Pool;
pub use watchdog::watch;

use crate::error::Result;

/// For one result that no reservation covers. Several threads may make one at a time, and each may be copied.
pub fn require_room(purpose: &str, bytes: usize) -> Result<()> {
    match watchdog::limit() {
        Some(limit) if bytes > limit / 8 => resources_err!("{purpose} would make {bytes} bytes at once"),
        _ => Ok(()),
    }
}
