//! HiveServer2 over binary Thrift: a server for any [`crate::Backend`], and a client that is one.

mod calls;
mod client;
mod codec;
mod columns;
mod convert;
mod messages;
mod server;
mod transport;

pub use client::Client;
pub use server::{Server, bind};
