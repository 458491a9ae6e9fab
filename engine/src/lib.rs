//! A [`cubegate_protocol::Backend`] that executes SQL and builds cubes, on DataFusion.

mod backend;
mod build;
mod catalog;
mod compute;
mod context;
mod cube;
mod cursor;
mod error;
mod estimate;
mod execute;
mod function;
mod history;
mod measure;
mod memory;
mod metadata;
mod operation;
mod pattern;
mod route;
mod rows;
mod session;
mod source;
mod sql;
mod storage;
mod system;

pub use backend::{Engine, EngineSetup, Identity};
