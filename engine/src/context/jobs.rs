//! Keeps track of the jobs that this engine holds.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use cubegate_ha::Registry;
use cubegate_protocol::Error;
use cubegate_storage::ids::LeaseId;
use dashmap::DashMap;
use tokio::runtime::Handle;
use tokio::sync::watch;

pub struct Jobs {
    pub registry: Arc<dyn Registry>,
    /// The runtime that serves the network. Leases are kept there, since the workers can all be busy.
    pub network: Handle,
    pub workers: Handle,
    /// The held jobs, by their leases. A job that has failed has its error here until that could be committed.
    pub held: DashMap<LeaseId, Option<Error>>,
    /// Fires when this engine has changed a job, so that nobody here waits for the next look at the catalog.
    pub news: watch::Sender<()>,
    /// Each call of the webhook holds a reference while it lasts.
    pub announcements: Arc<()>,
    /// Whether the engine is stopping. Its jobs are then left for another engine.
    pub is_stopping: AtomicBool,
}

impl Jobs {
    pub fn new(registry: Arc<dyn Registry>, workers: Handle) -> Self {
        let (held, news, announcements, is_stopping) = Default::default();
        Self { registry, network: Handle::current(), workers, held, news, announcements, is_stopping }
    }

    pub fn count(&self) -> usize {
        self.held.len()
    }

    pub fn is_idle(&self) -> bool {
        self.held.is_empty() && Arc::strong_count(&self.announcements) == 1
    }
}
