//! HiveServer2 over Thrift, binary or in HTTP: a server for any [`crate::Backend`], and a client that is one.

mod calls;
mod client;
mod codec;
mod columns;
mod convert;
mod http;
mod messages;
mod server;
mod transport;

pub use client::{Client, Probe};

/// See [`crate::Fetch::courier`].
fn new_courier() -> i64 {
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    (high ^ low).cast_signed()
}
