//! Stands in for the cluster in an executable without that feature.

use std::net::SocketAddr;

use cubegate_conf::{Home, Settings};
use cubegate_protocol::{Error, ErrorKind, Result};
use tokio::net::TcpListener;

use crate::compute::Runner;
use crate::context::Context;

fn absent() -> Error {
    ErrorKind::Unsupported
        .error("this executable cannot compute on a cluster; use the release archive's, or install it with --features cluster")
}

pub(crate) fn runner(_: &Context) -> crate::error::Result<Box<dyn Runner + '_>> {
    Err(crate::error::wrap(absent()))
}

pub async fn serve_scheduler(_: TcpListener, _: &str, _: &Settings, _: impl FnOnce()) -> Result<()> {
    Err(absent())
}

pub async fn serve_executor(_: SocketAddr, _: &str, _: &Home, _: &Settings, _: impl FnOnce()) -> Result<()> {
    Err(absent())
}
