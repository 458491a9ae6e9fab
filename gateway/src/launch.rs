//! Launches a key's engine once, however many logins and gateways want it.

use std::sync::Arc;
use std::time::Duration;

use cubegate_conf::{ShareLevel, keys};
use cubegate_ha::{EngineKey, Entry, Lease, Space};
use cubegate_protocol::{Backend, Error, ErrorKind, Result, Topic, User};
use futures::FutureExt;
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio::time::Instant;

use crate::engines::Engines;
use crate::link::Link;
use crate::{Launcher, kill_if_local, registry_failure};

const READY_CHECK: Duration = Duration::from_millis(50);
/// The wait for a key's lock is far longer than a launch takes, unless the engine runs under an operator's command.
const LOCK_PATIENCE: Duration = Duration::from_secs(5);
/// Timeouts are capped so that adding up deadlines cannot overflow.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(365 * 86_400);

fn did_not_start(key: &EngineKey, cause: impl std::fmt::Display) -> Error {
    ErrorKind::Unavailable.error(format!("the engine of {} did not start: {cause}", key.owner))
}

impl Engines {
    pub async fn find_or_launch(self: &Arc<Self>, key: &EngineKey, user: &User) -> Result<Arc<Link>> {
        if let Some(link) = self.serving(key).await? {
            return Ok(link);
        }
        let begin = || {
            let (engines, key, user) = (self.clone(), key.clone(), user.clone());
            // The launch is a task of its own, since the login that began it may not stay.
            let launch = tokio::spawn(async move {
                let outcome = engines.launch_under_lock(&key, &user).await;
                engines.launches.pending.lock().remove(&key);
                outcome
            });
            launch
                .map(|joined| {
                    joined.unwrap_or_else(|cause| Err(ErrorKind::Internal.error(cause.to_string())))
                })
                .boxed()
                .shared()
        };
        let launch = self.launches.pending.lock().entry(key.clone()).or_insert_with(begin).clone();
        launch.await
    }

    async fn launch_under_lock(self: &Arc<Self>, key: &EngineKey, user: &User) -> Result<Arc<Link>> {
        let timeout = self.launcher.settings_of(key).get(&keys::ENGINE_LAUNCH_TIMEOUT);
        let timeout = if timeout.is_zero() { LONGEST_TIMEOUT } else { timeout.min(LONGEST_TIMEOUT) };
        let launch = async {
            let entry = Entry::new(uuid::Uuid::new_v4().to_string(), String::new())
                .with_key(key)
                .with(Entry::HOST, self.gateway.attribute(Entry::HOST))
                .with(Entry::LAUNCHED_BY, user.name());
            let entry = Launcher::mark(&self.launcher.settings, entry);
            let _lock = self.launch_lock(&entry, timeout).await?;
            if let Some(link) = self.serving(key).await? {
                return Ok(link);
            }
            let _place = self.reserve_place(&entry, Instant::now() + timeout).await?;
            let permits = self.launches.permits.clone();
            let permit = permits.acquire_owned().await.map_err(|cause| did_not_start(key, cause))?;
            let is_closed = self.launches.is_closed.read().await;
            if *is_closed {
                return Err(ErrorKind::Draining.error("this gateway is stopping; connect to another"));
            }
            let (clock, launched) = (Instant::now(), self.launch(entry, timeout).await);
            self.launches.timings.observe(key, launched.is_ok(), clock.elapsed());
            let link = launched?;
            tokio::spawn(hold_until_started(link.clone(), permit));
            Ok(link)
        };
        // Waiting for others' launches may take as long as a launch itself.
        let outcome = tokio::time::timeout(2 * timeout, launch).await;
        outcome.unwrap_or_else(|_| {
            Err(did_not_start(key, format!("other launches kept it waiting for {timeout:?}")))
        })
    }

    /// Takes the key's lock, or returns `None` if its holder seems to stand still. Should the holder launch an engine
    /// too, the later engine drains.
    async fn launch_lock(&self, entry: &Entry, timeout: Duration) -> Result<Option<Box<dyn Lease>>> {
        if entry.key().level == ShareLevel::Connection.name() {
            return Ok(None);
        }
        let patience = if entry.is_wrapped() { timeout } else { timeout.min(LOCK_PATIENCE) };
        let lock = tokio::time::timeout(patience, self.registry.lock(&Space::Engines(entry.key()))).await;
        lock.ok().transpose().map_err(registry_failure)
    }

    /// Starts the process, and waits for it or a quicker rival to register.
    async fn launch(self: &Arc<Self>, mut entry: Entry, timeout: Duration) -> Result<Arc<Link>> {
        let (key, deadline) = (entry.key(), Instant::now() + timeout);
        let process = self.launcher.spawn(&entry, timeout).await.map_err(|cause| match cause.kind() {
            // Another gateway would refuse too.
            std::io::ErrorKind::InvalidInput => {
                Error { kind: ErrorKind::Invalid, ..did_not_start(&key, cause) }
            }
            _ => did_not_start(&key, cause),
        })?;
        entry.pid = process.pid;
        tracing::info!(engine = %entry.id, "launching an engine for {key} as process {}", entry.pid);
        let (ended, mut end) = oneshot::channel();
        let (engines, buried) = (self.clone(), entry.clone());
        tokio::spawn(async move {
            let cause = process.reap().await;
            engines.bury(&buried, &cause);
            let _ = ended.send(cause);
        });
        let space = Space::Engines(key.clone());
        loop {
            let cause = tokio::select! {
                biased;
                changed = self.registry.watch(&space, &[]) => changed.err().map(|error| error.to_string()),
                cause = &mut end => Some(cause.unwrap_or_default()),
                () = tokio::time::sleep_until(deadline) => Some(format!("it was not ready after {timeout:?}")),
            };
            if let Some(link) = self.serving(&key).await? {
                return Ok(link);
            } else if let Some(cause) = cause {
                kill_if_local(&entry);
                return Err(did_not_start(&key, cause));
            }
        }
    }
}

async fn hold_until_started(link: Arc<Link>, _permit: OwnedSemaphorePermit) {
    while link
        .guard(link.client.report(&User::operator(), &Topic::Usage))
        .await
        .is_ok_and(|report| report.is_starting)
    {
        tokio::time::sleep(READY_CHECK).await;
    }
}
