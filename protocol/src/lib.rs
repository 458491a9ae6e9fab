//! The [`Backend`] trait, and the wire protocols that are written against it.

mod auth;
mod backend;
mod error;
mod handle;
pub mod hive;
pub mod script;
pub mod text;

pub use auth::{Anyone, Authenticator, Secret, SecretHolders, User};
pub use backend::{
    Backend, EngineReport, Fetch, Metadata, OpenSession, Page, Progress, Request, SessionReport, State,
    Statement, Status,
};
pub use error::{Error, ErrorKind, Result};
pub use handle::{EngineTag, Handle, OperationHandle, SessionHandle};

pub const PRODUCT: &str = "Cubegate";
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
