//! Bounds how many statements one user computes at a time, so that the threads are left for others too.

use std::sync::Arc;

use cubegate_base::error::{Result, failure};
use cubegate_conf::keys;
use cubegate_protocol::{Tally, User};
use dashmap::DashMap;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::session::Session;

pub type AdmissionPermit = OwnedSemaphorePermit;

#[derive(Default)]
pub struct Admission {
    places: DashMap<User, Arc<Semaphore>>,
    queued: Tally<User>,
}

impl Admission {
    /// Waits for an admission permit. A statement that `has_begun` waits however long the queue is.
    pub async fn take(&self, session: &Session, has_begun: bool) -> Result<AdmissionPermit> {
        let (user, new) = (&session.user, || {
            Arc::new(Semaphore::new(session.settings().get(&keys::MOST_RUNNING).get().into()))
        });
        let places = self.places.entry(user.clone()).or_insert_with(new).clone();
        if let Ok(permit) = places.clone().try_acquire_owned() {
            return Ok(permit);
        }
        let most = session.settings().get(&keys::MOST_QUEUED);
        let _place =
            self.queued.take(user, if has_begun { usize::MAX } else { most.into() }).ok_or_else(|| {
                failure!(
                    Exhausted,
                    "user {user} has too many statements waiting: server.limit.statements.queued is {most}"
                )
            })?;
        places.acquire_owned().await.map_err(|cause| failure!(Internal, "{cause}"))
    }
}
