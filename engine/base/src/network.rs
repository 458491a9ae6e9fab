//! Runs the threads that talk to other servers. The threads that compute have no sockets.

use std::fmt::Display;
use std::sync::LazyLock;
use std::time::Duration;

use tokio::runtime::{Builder, Handle, Runtime};
use tokio_util::task::AbortOnDropHandle;

/// Returns the runtime of the network threads, which start when they are first needed.
pub fn runtime() -> &'static Handle {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
        let runtime =
            Builder::new_multi_thread().worker_threads(2).thread_name("network").enable_all().build();
        runtime.expect("threads can be started")
    });
    RUNTIME.handle()
}

/// Runs `work` on the network threads. Dropping the handle aborts it.
pub fn spawn<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> AbortOnDropHandle<T> {
    AbortOnDropHandle::new(runtime().spawn(work))
}

/// Blocks until `work` is done, for callers that cannot await, such as planning.
pub fn wait_for<T>(work: impl Future<Output = T>) -> T {
    tokio::task::block_in_place(|| runtime().block_on(work))
}

/// Returns the result of `work`, or a message that says why it failed or that it timed out.
pub async fn within<T, E: Display>(
    timeout: Duration,
    work: impl Future<Output = Result<T, E>>,
) -> Result<T, String> {
    match tokio::time::timeout(timeout, work).await {
        Ok(outcome) => outcome.map_err(|cause| cause.to_string()),
        Err(_) => Err(format!("no answer within {timeout:?}")),
    }
}
