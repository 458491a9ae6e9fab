//! Turns an optimized plan into the engine's own operators, in one pass from the tables up.
//!
//! [`tables`] first plans the scans, so that the optimizer can go by their estimates. What has no operator of ours, such
//! as an explode, is left to DataFusion's planner, one node at a time ([`stock`]). Each step computes only the columns that
//! are asked of it, and a projection that only renames them is no step at all.

mod aggregates;
mod conditions;
mod joins;
mod planner;
mod rows;
mod stock;
mod tables;
mod windows;

pub use planner::PhysicalPlanner;
pub use stock::StockPlanner;
pub use tables::plan_tables;
