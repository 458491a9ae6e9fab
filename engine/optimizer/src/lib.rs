//! Turns a bound plan into one that runs, and then into one that runs fast.

pub mod expression;
pub mod logical;
pub mod physical;
pub mod rules;
pub mod unnest;
