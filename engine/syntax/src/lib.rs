//! Our SQL as text: it is read, normalized and made a [`command::Command`].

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
