//! The [`Backend`] trait, and the wire protocols that are written against it.

mod auth;
mod backend;
mod error;
mod handle;
pub mod hive;
pub mod mysql;
pub mod script;
mod server;
mod socket;
pub mod text;

pub use auth::{Anyone, Authenticator, Credential, Secret, SecretHolders, User};
pub use backend::{
    Backend, EngineReport, Fetch, Metadata, OpenSession, Page, Progress, Request, SessionReport,
    SessionStatus, State, Statement, Status,
};
pub use error::{Error, ErrorKind, Result};
pub use handle::{EngineTag, Handle, OperationHandle, SessionHandle};
pub use server::{Server, bind};

pub const PRODUCT: &str = "Cubegate";
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
