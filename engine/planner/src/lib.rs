//! Turns a parsed query into an analyzed plan over the tables, rows and columns that its user may see.

pub mod barrier;
mod bind;
mod growth;
pub mod plan;
mod provider;
pub mod results;
pub mod view;
pub mod zones;
