//! Runs analyzed plans within the engine's memory limit, and reads and writes the files of segments.

pub mod checkpoints;
pub mod compute;
pub mod mode;
pub mod runner;
pub mod scan;
