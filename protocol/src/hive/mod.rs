//! Speaks HiveServer2's Thrift, binary or over HTTP, as a server for any [`crate::Backend`] and as a client that is
//! one.

mod calls;
mod client;
mod codec;
mod columns;
mod convert;
mod info;
mod messages;
pub mod metastore;
mod row_sets;
mod server;
mod transport;

pub(crate) use calls::Calls;
pub use client::{Client, Probe};
pub(crate) use codec::HEADROOM;
pub use info::info;
pub(crate) use messages::PROTOCOL_V6;
pub use messages::PROTOCOL_V10;
