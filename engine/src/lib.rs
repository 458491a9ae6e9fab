//! The engine is the [`cubegate_protocol::Backend`] that executes SQL and builds cubes, on DataFusion.

mod access;
mod background;
#[cfg_attr(not(feature = "cluster"), path = "cluster/absent.rs")]
pub mod cluster;
mod context;
mod engine;
mod foreign;
mod identity;
mod job;
mod kafka;
mod maintenance;
mod operation;
mod session;
mod statement;
mod stream;
mod system;

pub use cubegate_base::panics::is_abandonment;
pub use cubegate_storage::store::configure_s3;
pub use engine::{Engine, EngineSetup, Sessions, check_storage, warehouse_id};
pub use foreign::ForeignServer;
pub use identity::Identity;
