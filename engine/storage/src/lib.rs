//! Implements the warehouse and its catalog: stores, checked files, commits, transactions and grants.

pub mod access;
pub mod catalog;
pub mod ids;
pub mod store;
pub mod transaction;
pub mod warehouse;
