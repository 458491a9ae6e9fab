//! Writes and reads a segment's files in blocks of rows, so that a filter on any dimension skips most of them.
//!
//! A scan asks the indexes which blocks may have rows ([`skipping`]), reads in those the columns of one condition
//! after another, and the remaining columns only where rows are left ([`morsel`]).

mod cache;
mod exec;
mod file;
mod inverted;
mod morsel;
mod skipping;
mod table;
mod write;

pub use cache::ScanCache;
pub use exec::is_large_scan;
pub use table::CuboidTable;
pub use write::CuboidFile;

/// The rows in a block, which is what an index points at, a page holds, and the cache keeps. Stored indexes count in
/// blocks of this size.
pub const BLOCK_ROWS: usize = 4096;
