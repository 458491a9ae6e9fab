//! Implements the registry for several machines, on ZooKeeper.

mod layout;
mod lease;
mod session;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use zookeeper_client::{Client, Error, LockOptions, LockPrefix};

use self::lease::Registration;
use self::session::{Session, children};
use crate::{Entry, Lease, Registry, Result, Space};

/// When our session has expired, others' may have too. They get this long to register again before we
/// take a lock to act on their absence.
const RETURN_GRACE: Duration = Duration::from_secs(3);

pub struct ZooKeeperOptions {
    pub addresses: String,
    pub namespace: String,
    /// The `user:password` for ZooKeeper's digest authentication.
    pub digest: Option<String>,
    pub tls: Option<ZooKeeperTls>,
    pub session_timeout: Duration,
    pub connection_timeout: Duration,
}

/// The certificates and the key for TLS to ZooKeeper, all in PEM.
pub struct ZooKeeperTls {
    pub authorities: String,
    /// Our certificate and its key.
    pub identity: Option<(String, String)>,
}

pub struct ZooKeeperRegistry(Arc<Session>);

impl ZooKeeperRegistry {
    /// Makes a registry that connects when it is first used.
    pub fn new(options: ZooKeeperOptions) -> Self {
        Self(Arc::new(Session::new(options)))
    }

    fn path(&self, space: &Space, kind: &str) -> String {
        layout::path(self.0.options.namespace.trim_matches('/'), space, kind)
    }
}

async fn changed(client: Client, path: &str, seen: &[Entry]) -> std::result::Result<Vec<Entry>, Error> {
    client.sync(path).await?;
    loop {
        let (entries, watcher) = match client.list_and_watch_children(path).await {
            Ok((names, watcher)) => (layout::entries(&names), watcher),
            Err(Error::NoNode) => match client.check_and_watch_stat(path).await? {
                (None, watcher) => (Vec::new(), watcher),
                (Some(_), _) => continue,
            },
            Err(error) => return Err(error),
        };
        if entries != seen {
            return Ok(entries);
        }
        watcher.changed().await;
    }
}

#[async_trait]
impl Registry for ZooKeeperRegistry {
    async fn register(&self, space: &Space, entry: &Entry) -> Result<Box<dyn Lease>> {
        Ok(Box::new(Registration::new(self.0.clone(), self.path(space, ""), entry.clone()).await?))
    }

    async fn list(&self, space: &Space) -> Result<Vec<Entry>> {
        let path = &self.path(space, "");
        self.0
            .attempt(path, |client| async move { Ok(layout::entries(&children(&client, path).await?)) })
            .await
    }

    async fn watch(&self, space: &Space, seen: &[Entry]) -> Result<Vec<Entry>> {
        let path = &self.path(space, "");
        self.0.persist(path, |client| changed(client, path, seen)).await
    }

    async fn remove(&self, space: &Space, id: &str) -> Result<()> {
        let path = &self.path(space, "");
        self.0.attempt(path, |client| lease::remove(client, path, id)).await
    }

    async fn lock(&self, space: &Space) -> Result<Box<dyn Lease>> {
        let (session, path) = (&self.0, &format!("{}/locks", self.path(space, "_lock")));
        // Waiting for a holder has no limit, but waiting for ZooKeeper has.
        session.attempt(path, |client| async move { client.sync(path).await }).await?;
        let take = |client: Client| async move {
            if let Some(renewed) = session.renewed().await {
                tokio::time::sleep_until((renewed + RETURN_GRACE).into()).await;
            }
            let options = LockOptions::new(session.acls()).with_ancestor_options(session.parents())?;
            match client.lock(LockPrefix::new_curator(path, "lock-")?, &[], options).await {
                // An empty parent has just been cleared away.
                Err(Error::NoNode) => Err(Error::RuntimeInconsistent),
                taken => taken.map(|lock| lock.into_owned()),
            }
        };
        Ok(Box::new(session.persist(path, take).await?))
    }
}
