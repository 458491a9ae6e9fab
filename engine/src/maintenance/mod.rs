//! Keeps a warehouse in order with backups, checks and the clean-up.

mod backup;
mod check;
mod cleanup;

pub use backup::{backup, copy_file, export};
pub use check::{FINDINGS, check};
pub use cleanup::clean_up;
