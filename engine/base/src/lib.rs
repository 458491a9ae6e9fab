//! Holds what all layers of the engine use: errors, cancellation, memory, and helpers for plans and expressions.

pub mod cache;
pub mod dialect;
pub mod digest;
pub mod error;
pub mod expressions;
pub mod integers;
pub mod memory;
pub mod network;
pub mod notes;
pub mod panics;
pub mod passthrough;
pub mod plans;
pub mod rows;
pub mod steps;
pub mod work;
