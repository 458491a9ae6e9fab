//! This crate holds the functions, operators and casts of our SQL, and the measures of cubes.
//!
//! Many of them replace one of DataFusion's, which would answer wrongly without an error.

pub mod aggregate;
pub mod analysis;
pub mod builtin;
pub mod cast;
pub mod coercion;
pub mod declared;
pub mod markers;
pub mod measure;
pub mod operator;
pub mod property;
pub mod registry;
mod scalar;
pub mod session;
pub mod time;
