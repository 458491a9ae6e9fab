//! Defines the [`Backend`] trait, and implements the wire protocols that are written against it.

pub mod audit;
mod auth;
mod backend;
mod directory;
pub mod documents;
mod error;
mod gate;
pub mod hive;
pub mod http;
pub mod mysql;
pub mod report;
pub mod script;
mod server;
mod socket;
pub mod text;
pub mod tls;

pub use auth::{Account, Anyone, Authenticator, Credential, ScrambleKeys, Secret, Successions, User};
pub use backend::{
    Backend, EngineTag, Fetch, Handle, Metadata, OpenSession, OperationHandle, PAGE_LOST, Page, Progress,
    Request, SessionHandle, SessionStatus, Started, State, Statement, Status,
};
pub use directory::{Directory, Principal};
pub use error::{Error, ErrorKind, Result};
pub use gate::{Gate, Tally, Ticket};
pub use report::{EngineReport, Topic};
pub use server::{Server, bind};

pub const PRODUCT: &str = "Cubegate";
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
