//! This crate holds the cubes: it binds their models, checks their segments, routes queries to them, and builds and
//! designs them.

pub mod build;
pub mod context;
pub mod definition;
pub mod design;
pub mod freshness;
pub mod journal;
pub mod model;
pub mod reason;
pub mod route;
pub mod segment;
pub mod validity;
pub mod workload;
