//! The [`Backend`] trait, and the wire protocols that are written against it.

pub mod audit;
mod auth;
mod backend;
mod delivery;
mod directory;
pub mod documents;
mod error;
mod gate;
mod handle;
pub mod hive;
pub mod http;
pub mod mysql;
mod peer;
pub mod report;
pub mod script;
mod server;
mod socket;
mod tally;
pub mod text;
mod throttle;
pub mod tls;
mod token;

pub use auth::{Account, Anyone, Authenticator, Credential, ScrambleKeys, Secret, Successions, User};
pub use backend::{
    Backend, Fetch, Metadata, OpenSession, PAGE_LOST, Page, Progress, Request, SessionStatus, Started, State,
    Statement, Status,
};
pub use directory::{Directory, Principal};
pub use error::{Error, ErrorKind, Result};
pub use gate::Gate;
pub use handle::{EngineTag, Handle, OperationHandle, SessionHandle};
pub use report::{EngineReport, Topic};
pub use server::{Server, bind};
pub use tally::{Tally, Ticket};

pub const PRODUCT: &str = "Cubegate";
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
