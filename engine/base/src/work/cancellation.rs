//! Carries a statement's cancel and timeout to the code that has to wait where it cannot await.

use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::{canceled, timed_out};
use crate::error::{Result, wrap};

#[derive(Clone, Default)]
pub struct Cancellation {
    pub token: CancellationToken,
    pub timeout: Option<Duration>,
}

impl Cancellation {
    /// Blocks until the work is done. Planning needs this for its rare queries, as DataFusion plans without awaiting.
    pub fn wait_for<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let timeout = self.timeout.unwrap_or(Duration::MAX);
        let timed = async {
            tokio::time::timeout(timeout, work).await.unwrap_or_else(|_| Err(wrap(timed_out(timeout))))
        };
        let work = self.token.run_until_cancelled(timed);
        let outcome = tokio::task::block_in_place(|| tokio::runtime::Handle::current().block_on(work));
        outcome.unwrap_or_else(|| Err(wrap(canceled())))
    }
}
