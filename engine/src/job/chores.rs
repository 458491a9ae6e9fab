//! Runs background work: chores that repeat, and calls that block.

use std::time::Duration;

use cubegate_base::error::{Result, for_client};
use datafusion::error::DataFusionError;
use tokio::time::sleep;

pub async fn off_the_workers<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|cause| DataFusionError::ExecutionJoin(cause.into()))?
}

/// Runs a chore for ever, with `interval` before each run. A failure is logged once, for as long as it stays the same.
pub async fn every(interval: Duration, chore: &str, mut run: impl AsyncFnMut() -> Result<()>) {
    let mut last = None;
    loop {
        sleep(interval).await;
        let failure = run().await.err().map(|error| for_client(&error));
        if let Some(error) = failure.as_ref().filter(|_| failure != last) {
            tracing::warn!("cannot {chore}: {error}");
        }
        last = failure;
    }
}
