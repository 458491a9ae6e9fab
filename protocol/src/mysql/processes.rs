//! Lists this gateway's MySQL connections, for `SHOW PROCESSLIST` and `KILL`.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Instant;

use dashmap::{DashMap, Entry};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::failure::{KILL_DENIED, NO_SUCH_CONNECTION, Outcome};
use crate::User;

pub struct Processes {
    by_id: DashMap<u32, Arc<Process>>,
    started: Instant,
}

pub struct Process {
    pub id: u32,
    pub peer: String,
    pub killed: CancellationToken,
    pub activity: Mutex<Activity>,
}

#[derive(Clone)]
pub struct Activity {
    /// The connection's user, who is unknown during the login.
    pub user: Option<User>,
    pub database: Option<String>,
    pub since: Instant,
    pub statement: Option<String>,
    pub interrupted: CancellationToken,
}

/// Lists its process until it is dropped.
pub struct Registration {
    pub all: Arc<Processes>,
    process: Arc<Process>,
}

impl Processes {
    pub fn new() -> Self {
        Self { by_id: DashMap::new(), started: Instant::now() }
    }

    pub fn register(self: &Arc<Self>, peer: String) -> Registration {
        loop {
            // The id is random, so that a KILL which a load balancer sends to another gateway finds nobody there.
            let id = (uuid::Uuid::new_v4().as_fields().0 >> 1).max(1);
            if let Entry::Vacant(place) = self.by_id.entry(id) {
                let (killed, interrupted) = Default::default();
                let activity = Activity {
                    user: None,
                    database: None,
                    since: Instant::now(),
                    statement: None,
                    interrupted,
                };
                let process =
                    place.insert(Arc::new(Process { id, peer, killed, activity: activity.into() })).clone();
                return Registration { all: self.clone(), process };
            }
        }
    }

    /// Returns the user's connections, in the order of their ids.
    pub fn of_user(&self, user: &User) -> Vec<Arc<Process>> {
        let mut owned =
            Vec::from_iter(self.by_id.iter().filter(|it| it.belongs_to(user)).map(|it| it.clone()));
        owned.sort_by_key(|process| process.id);
        owned
    }

    /// The process, if `user` may kill it.
    pub fn victim(&self, user: &User, id: u64) -> Outcome<Arc<Process>> {
        match u32::try_from(id).ok().and_then(|id| self.by_id.get(&id)) {
            None => Err(NO_SUCH_CONNECTION.failure(format!("Unknown thread id: {id}"))),
            Some(process) if process.belongs_to(user) => Ok(process.clone()),
            Some(_) => Err(KILL_DENIED.failure(format!("You are not owner of thread {id}"))),
        }
    }

    /// The reply to `COM_STATISTICS`.
    pub fn statistics(&self) -> String {
        format!("Uptime: {}  Threads: {}", self.started.elapsed().as_secs(), self.by_id.len())
    }
}

impl Process {
    fn belongs_to(&self, user: &User) -> bool {
        self.activity.lock().user.as_ref() == Some(user)
    }

    /// Records which statement runs, if any, and returns the token that `KILL QUERY` cancels from then on.
    pub fn turn_to(&self, statement: Option<&str>) -> CancellationToken {
        let mut activity = self.activity.lock();
        (activity.statement, activity.since) = (statement.map(str::to_owned), Instant::now());
        activity.interrupted = CancellationToken::new();
        activity.interrupted.clone()
    }
}

impl Deref for Registration {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.all.by_id.remove(&self.id);
    }
}
