//! A [`cubegate_protocol::Backend`] that executes SQL and builds cubes, on DataFusion.

mod access;
mod activity;
mod backend;
mod build;
mod catalog;
mod compute;
mod context;
mod cube;
mod cursor;
mod engine;
mod error;
mod estimate;
mod execute;
mod function;
mod history;
mod job;
mod measure;
mod memory;
mod mend;
mod metadata;
mod mysql;
mod operation;
mod pattern;
mod route;
mod rows;
mod session;
mod sessions;
mod source;
mod sql;
mod startup;
mod storage;
mod system;
mod turns;
mod upkeep;

pub use engine::{Engine, EngineSetup, Identity, warehouse_id};
pub use sessions::Sessions;
