//! Provides the threads that compute. They are not the network's, so that a busy engine still hears a cancel.
//!
//! One call of a function can run for minutes without yielding. So where strangers share an engine, each has threads
//! of their own, between which the operating system divides the time.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use cubegate_base::error::Result;
use cubegate_protocol::User;
use parking_lot::Mutex;
use tokio::runtime::{Handle, Runtime};

/// Stacks are large because plans are walked recursively. Only the pages that are touched take memory.
const STACK_BYTES: usize = 256 << 20;
/// How long stopping waits for statements to remove what they have half written.
const STOP_WAIT: Duration = Duration::from_secs(2);

/// A pool of compute threads, which end when this is dropped.
pub struct Threads {
    pub handle: Handle,
    runtime: Mutex<Option<Runtime>>,
}

pub struct Workers {
    /// The threads for jobs and chores, and for all statements unless users are kept apart.
    pub common: Arc<Threads>,
    count: usize,
    of_users: Option<Mutex<HashMap<User, Weak<Threads>>>>,
}

impl Threads {
    fn start(count: usize) -> Result<Arc<Self>> {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(count)
            .thread_name("compute")
            .thread_stack_size(STACK_BYTES)
            // One poll of a query can take long, so look for timeouts and new work after each.
            .event_interval(1)
            .global_queue_interval(1)
            .enable_time()
            .build()?;
        Ok(Arc::new(Self { handle: runtime.handle().clone(), runtime: Some(runtime).into() }))
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.get_mut().take() {
            runtime.shutdown_background();
        }
    }
}

impl Workers {
    pub fn new(count: usize, keeps_users_apart: bool) -> Result<Self> {
        Ok(Self { common: Threads::start(count)?, count, of_users: keeps_users_apart.then(Mutex::default) })
    }

    pub fn of(&self, user: &User) -> Result<Arc<Threads>> {
        let Some(mut of_users) = self.of_users.as_ref().map(Mutex::lock) else {
            return Ok(self.common.clone());
        };
        if let Some(threads) = of_users.get(user).and_then(Weak::upgrade) {
            return Ok(threads);
        }
        of_users.retain(|_, threads| threads.strong_count() > 0);
        Threads::start(self.count)
            .inspect(|threads| drop(of_users.insert(user.clone(), Arc::downgrade(threads))))
    }

    pub async fn stop(&self) {
        let mut all = vec![self.common.clone()];
        self.of_users
            .iter()
            .for_each(|of_users| all.extend(of_users.lock().values().filter_map(Weak::upgrade)));
        let deadline = Instant::now() + STOP_WAIT;
        let stop_each = move || {
            for runtime in Vec::from_iter(all.iter().filter_map(|threads| threads.runtime.lock().take())) {
                runtime.shutdown_timeout(deadline.saturating_duration_since(Instant::now()));
            }
        };
        let _ = tokio::task::spawn_blocking(stop_each).await;
    }
}
