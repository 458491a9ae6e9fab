//! Keeps an entry's node, through lost sessions, until it is released or somebody deletes it.

use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};
use zookeeper_client::{Client, CreateMode, Error, OwnedLockClient};

use super::layout::{is_of, name_prefix};
use super::session::{Session, children, delete};
use crate::{Entry, Lease, Result};

pub struct Registration {
    revoked: CancellationToken,
    end: DropGuard,
    keeper: JoinHandle<()>,
}

struct Node {
    session: Arc<Session>,
    folder: String,
    entry: Entry,
}

impl Registration {
    pub async fn new(session: Arc<Session>, folder: String, entry: Entry) -> Result<Self> {
        let revoked = CancellationToken::new();
        let end = CancellationToken::new();
        let (created, outcome) = oneshot::channel();
        let keeper =
            tokio::spawn(Node { session, folder, entry }.keep(created, revoked.clone(), end.clone()));
        // The registration is made first, so that giving up on the wait also takes the node away.
        let registration = Self { revoked, end: end.drop_guard(), keeper };
        outcome.await.unwrap_or(Ok(())).map(|()| registration)
    }
}

impl Node {
    async fn keep(
        self,
        created: oneshot::Sender<Result<()>>,
        revoked: CancellationToken,
        end: CancellationToken,
    ) {
        let (session, folder) = (&self.session, &self.folder);
        let hold = async {
            let (mut client, mut path) = match session.attempt(folder, |client| self.create(client)).await {
                Ok(node) => node,
                Err(error) => return drop(created.send(Err(error))),
            };
            let _ = created.send(Ok(()));
            while !is_deleted(&client, &path).await {
                match session.persist(folder, |client| self.create(client)).await {
                    Ok(node) => (client, path) = node,
                    Err(error) => {
                        tracing::error!("cannot register again: {error}");
                        break;
                    }
                }
                tracing::info!("registered again in {folder}");
            }
            revoked.cancel();
        };
        end.run_until_cancelled(hold).await;
        if let Err(error) = session.attempt(folder, |client| remove(client, folder, &self.entry.id)).await {
            tracing::warn!("cannot leave the registry: {error}");
        }
    }

    /// Finds the node if an earlier try made it. Nodes of earlier sessions go only once the new one stands.
    async fn create(&self, client: Client) -> std::result::Result<(Client, String), Error> {
        match self.session.secure(&client, &self.folder).await {
            Ok(()) | Err(Error::NoNode) => {}
            Err(error) => return Err(error),
        }
        let (mut own, mut stale) = (None, Vec::new());
        for name in children(&client, &self.folder).await?.iter().filter(|name| is_of(name, &self.entry.id)) {
            let path = format!("{}/{name}", self.folder);
            match client.check_stat(&path).await? {
                Some(stat) if stat.ephemeral_owner == client.session_id().0 => own = Some(path),
                _ => stale.push(path),
            }
        }
        let prefix = format!("{}/{}", self.folder, name_prefix(&self.entry));
        let options = CreateMode::EphemeralSequential.with_acls(self.session.acls());
        let path = loop {
            match own.take() {
                Some(path) => break path,
                None => match client.create(&prefix, self.entry.address.as_bytes(), &options).await {
                    Ok((_, sequence)) => break format!("{prefix}{sequence}"),
                    // An empty parent can vanish again at any moment.
                    Err(Error::NoNode) => match client.mkdir(&self.folder, &self.session.parents()).await {
                        Ok(()) | Err(Error::NoNode) => {}
                        Err(error) => return Err(error),
                    },
                    Err(error) => return Err(error),
                },
            }
        };
        for path in stale {
            delete(&client, &path).await?;
        }
        Ok((client, path))
    }
}

/// Waits until the node is gone. Returns false if that is because its session has ended.
async fn is_deleted(client: &Client, path: &str) -> bool {
    while !client.state().is_terminated() {
        match client.check_and_watch_stat(path).await {
            Ok((Some(_), watcher)) => drop(watcher.changed().await),
            // An expiring session can still hear of its own nodes' end, but the leader no longer serves it.
            Ok((None, _)) if client.delete(path, None).await == Err(Error::NoNode) => return true,
            _ => tokio::time::sleep(std::time::Duration::from_millis(50)).await,
        }
    }
    false
}

pub async fn remove(client: Client, folder: &str, id: &str) -> std::result::Result<(), Error> {
    for name in children(&client, folder).await?.iter().filter(|name| is_of(name, id)) {
        delete(&client, &format!("{folder}/{name}")).await?;
    }
    Ok(())
}

#[async_trait]
impl Lease for Registration {
    async fn revoked(&self) {
        self.revoked.cancelled().await;
    }

    async fn release(self: Box<Self>) {
        drop(self.end);
        let _ = self.keeper.await;
    }
}

#[async_trait]
impl Lease for OwnedLockClient {
    async fn revoked(&self) {
        is_deleted(self.client(), self.lock_path()).await;
    }

    async fn release(self: Box<Self>) {
        let _ = delete(self.client(), self.lock_path()).await;
    }
}
