//! Turns a bound plan into one that can run, and then into one that runs fast. [`rules`] lists the steps in order.

pub mod cost;
pub mod expression;
pub mod logical;
pub mod physical;
pub mod rules;
pub mod unnest;
