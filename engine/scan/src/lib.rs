//! Reads Parquet files in blocks of rows, whether they are a table's or a segment's, and caches what it has decoded.
//!
//! A [`BlockScan`] asks bounds and indexes which blocks may have rows (`skipping`). In each of those it tests one
//! condition after another on the columns' compact forms (`block`, `sieve`), and reads the other columns only if rows
//! are left (`morsel`). Joins above it add conditions of their own (`key_filter`).

mod block;
mod cache;
mod condition;
mod decode;
mod exec;
mod file;
mod inverted;
mod key_filter;
mod morsel;
mod sample;
mod selection;
mod sieve;
mod skipping;
mod table;
mod write;

pub use cache::{Sample, ScanCache};
pub use condition::Predicate;
pub use exec::BlockScan;
pub use file::{FileBytes, OpenFile, has_unsound_statistics};
pub use key_filter::{KeyFilter, KeyTarget};
pub use table::{Conversion, Origin, ScanFile, ScanTable};
pub use write::CuboidFile;

/// The rows in a block of a segment's file, which is what an index points at, a page holds, and the cache keeps. Stored
/// indexes count in blocks of this size.
pub const BLOCK_ROWS: usize = 4096;
