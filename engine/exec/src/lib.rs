//! Runs analyzed plans within the engine's memory limit, mostly on operators of our own.

pub mod checkpoints;
pub mod compute;
pub mod cuboid;
pub mod mode;
pub mod operators;
mod physical;
pub mod runner;
