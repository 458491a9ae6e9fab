//! Reads SQL text, normalizes the Hive and MySQL dialects, and returns each statement as a [`command::Command`].

pub mod ast;
pub mod command;
mod dialect;
pub mod grammar;
pub mod limits;
pub mod literals;
pub mod normalize;
mod reader;
pub mod types;
pub mod variables;
