//! HiveServer2 over Thrift, binary or in HTTP: a server for any [`crate::Backend`], and a client that is one.

mod calls;
mod client;
mod codec;
mod columns;
mod convert;
mod http;
mod info;
mod messages;
pub mod metastore;
mod row_sets;
mod server;
mod transport;

pub use client::{Client, Probe};
pub(crate) use http::OverHttp;
pub use info::info;
pub use messages::PROTOCOL_V10;
