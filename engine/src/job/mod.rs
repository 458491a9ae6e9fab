//! Jobs: stored in the catalog, held by one engine at a time, and carried out in steps that each commit.
//!
//! A job's lease only tells others when to take it over. What keeps two engines from both finishing it is that each
//! of its commits checks the holder in the catalog.

mod attend;
mod control;
mod journal;
mod takeover;
mod webhook;
mod work;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use cubegate_ha::Registry;
use cubegate_protocol::Error;
use dashmap::DashMap;
use tokio::runtime::Handle;
use tokio::sync::watch;
use uuid::Uuid;

pub use control::{cancel_all, follow, hold, is_busy, steer, submission, submit};
pub use journal::{Journal, Steps};
pub use takeover::Lookout;

pub struct Jobs {
    pub registry: Arc<dyn Registry>,
    /// The runtime that serves the network. Leases are kept there, since the workers can all be busy.
    network: Handle,
    workers: Handle,
    /// By their leases. A job that has failed has its error here until that could be committed.
    held: DashMap<Uuid, Option<Error>>,
    /// Fires when this engine has changed a job, so that nobody here waits for the next look at the catalog.
    news: watch::Sender<()>,
    /// Each call of the webhook holds a reference while it lasts.
    announcements: Arc<()>,
    /// Set when the engine stops. Its jobs are then left for another.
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
