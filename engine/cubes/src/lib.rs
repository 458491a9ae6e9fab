//! Cubes: their models, segments and validity; routing queries to them; building and designing them.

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
