//! Stands in for the cluster in an executable without that feature.

use std::net::SocketAddr;
use std::sync::Arc;

use cubegate_base::error::wrap;
use cubegate_conf::{Home, Settings};
use cubegate_cubes::journal::Journal;
use cubegate_exec::compute::{Compute, Executor, Running};
use cubegate_exec::mode::RunMode;
use cubegate_protocol::{Error, ErrorKind, Result};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use tokio::net::TcpListener;

use crate::operation::Operation;

fn absent() -> Error {
    ErrorKind::Unsupported
        .error("this executable cannot compute on a cluster; use the release archive's, or install it with --features cluster")
}

struct Absent;

pub(crate) fn executor(
    _: &Arc<Compute>,
    _: &Settings,
    _: &Settings,
    _: &Arc<Operation>,
    _: Option<Journal>,
) -> Arc<dyn Executor> {
    Arc::new(Absent)
}

#[async_trait::async_trait]
impl Executor for Absent {
    async fn run(&self, _: LogicalPlan, _: RunMode) -> datafusion::error::Result<Running> {
        Err(wrap(absent()))
    }

    async fn steps(&self, _: LogicalPlan, _: RunMode) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        Err(wrap(absent()))
    }
}

pub async fn serve_scheduler(_: TcpListener, _: &str, _: &Settings, _: impl FnOnce()) -> Result<()> {
    Err(absent())
}

pub async fn serve_executor(_: SocketAddr, _: &str, _: &Home, _: &Settings, _: impl FnOnce()) -> Result<()> {
    Err(absent())
}
