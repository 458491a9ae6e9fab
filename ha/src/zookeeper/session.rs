//! Holds a ZooKeeper session, replaces it when it has expired, and retries calls meanwhile.

use std::time::{Duration, Instant};

use zookeeper_client::{Acl, Acls, Client, CreateMode, CreateOptions, Error, Permission, TlsOptions};

use super::ZooKeeperOptions;
use crate::{RegistryError, Result};

const RETRY_PAUSE: Duration = Duration::from_millis(50);
const OPEN_FOLDER: &str = "this node is open to all, and has entries; stop the processes that made them or delete \
                           it, or set ha.zookeeper.auth.type = NONE";
static CREATOR_WRITES: [Acl; 2] =
    [Acl::new_const(Permission::ALL, "auth", ""), Acl::new_const(Permission::READ, "world", "anyone")];

pub struct Session {
    pub options: ZooKeeperOptions,
    /// The session's client, and the time at which it replaced another, if it did.
    current: tokio::sync::Mutex<Option<(Client, Option<Instant>)>>,
}

/// Whether trying again, perhaps in a new session, can succeed.
fn is_passing(error: &Error) -> bool {
    use Error::*;
    matches!(
        error,
        ConnectionLoss
            | SessionExpired
            | SessionMoved
            | ClientClosed
            | Timeout
            | NoHosts
            | Throttled
            | RuntimeInconsistent
    )
}

impl Session {
    pub fn new(options: ZooKeeperOptions) -> Self {
        Self { options, current: Default::default() }
    }

    pub fn acls(&self) -> Acls<'static> {
        if self.options.digest.is_some() { Acls::new(&CREATOR_WRITES) } else { Acls::anyone_all() }
    }

    /// Returns the options for parent nodes, which ZooKeeper removes once their last child has gone.
    pub fn parents(&self) -> CreateOptions<'static> {
        CreateMode::Container.with_acls(self.acls())
    }

    /// Takes the right to write away from strangers, in `folder` and in those of its parents that are ours. An
    /// operator, or anybody, may have made them beforehand.
    pub async fn secure(&self, client: &Client, folder: &str) -> std::result::Result<(), Error> {
        if self.options.digest.is_none() {
            return Ok(());
        }
        let lets_strangers_write = |acl: &Acl| {
            matches!(acl.scheme(), "world" | "ip")
                && ![Permission::READ, Permission::NONE].contains(&acl.permission())
        };
        let ends = folder.match_indices('/').map(|(at, _)| at).chain([folder.len()]);
        for path in
            ends.filter(|end| *end > self.options.namespace.trim_matches('/').len()).map(|end| &folder[..end])
        {
            let (acls, stat) = client.get_acl(path).await?;
            if acls.iter().any(lets_strangers_write) {
                // Nobody can vouch for the entries that are there.
                if path == folder && stat.num_children > 0 {
                    return Err(Error::InvalidAcl);
                }
                client.set_acl(path, &CREATOR_WRITES, None).await?;
            }
        }
        Ok(())
    }

    pub async fn client(&self) -> std::result::Result<Client, Error> {
        let mut current = self.current.lock().await;
        if let Some((client, _)) = current.as_ref().filter(|(client, _)| !client.state().is_terminated()) {
            return Ok(client.clone());
        }
        let mut connector = Client::connector().with_session_timeout(self.options.session_timeout);
        if let Some(digest) = &self.options.digest {
            connector = connector.with_auth("digest", digest.as_bytes());
        }
        let client = match &self.options.tls {
            Some(tls) => {
                let mut options = TlsOptions::new().with_pem_ca(&tls.authorities)?;
                if let Some((certificate, key)) = &tls.identity {
                    options = options.with_pem_identity(certificate, key)?;
                }
                connector.with_tls(options).secure_connect(&self.options.addresses).await?
            }
            None => connector.connect(&self.options.addresses).await?,
        };
        if current.is_some() {
            tracing::warn!("the ZooKeeper session has expired; going on in a new one");
        }
        *current = Some((client.clone(), current.is_some().then(Instant::now)));
        Ok(client)
    }

    /// When the session replaced one that had expired.
    pub async fn renewed(&self) -> Option<Instant> {
        self.current.lock().await.as_ref().and_then(|(_, renewed)| *renewed)
    }

    /// Repeats `call` through lost connections and sessions, for as long as it takes.
    pub async fn persist<T, F>(&self, path: &str, call: impl Fn(Client) -> F) -> Result<T>
    where
        F: Future<Output = std::result::Result<T, Error>>,
    {
        loop {
            let outcome = match self.client().await {
                // `Custom` is how the library tells of a socket that has failed or fallen silent.
                Ok(client) => call(client).await.map_err(|error| match error {
                    Error::Custom(_) => Error::ConnectionLoss,
                    other => other,
                }),
                Err(error) => Err(error),
            };
            match outcome {
                Err(error) if is_passing(&error) => tokio::time::sleep(RETRY_PAUSE).await,
                Err(error @ Error::NoAuth) => {
                    let rule = "all must share one secret, or with DIGEST one ha.zookeeper.auth.digest";
                    return Err(self.failure(path, format!("{error}; {rule}")));
                }
                Err(Error::InvalidAcl) => return Err(self.failure(path, OPEN_FOLDER.to_owned())),
                outcome => return outcome.map_err(|error| self.failure(path, error.to_string())),
            }
        }
    }

    /// Repeats `call` as [`Session::persist`] does, but only up to the connection timeout.
    pub async fn attempt<T, F>(&self, path: &str, call: impl Fn(Client) -> F) -> Result<T>
    where
        F: Future<Output = std::result::Result<T, Error>>,
    {
        let timeout = self.options.connection_timeout;
        let outcome = tokio::time::timeout(timeout, self.persist(path, call)).await;
        outcome.unwrap_or_else(|_| {
            Err(self.failure(path, format!("ZooKeeper did not answer within {timeout:?}")))
        })
    }

    fn failure(&self, path: &str, cause: String) -> RegistryError {
        RegistryError::Failed { place: format!("{}{path}", self.options.addresses), cause }
    }
}

pub async fn children(client: &Client, path: &str) -> std::result::Result<Vec<String>, Error> {
    // A follower can be behind what another process has just written.
    let (synced, listed) = tokio::join!(client.sync(path), client.list_children(path));
    match synced.and(listed) {
        Err(Error::NoNode) => Ok(Vec::new()),
        listed => listed,
    }
}

pub async fn delete(client: &Client, path: &str) -> std::result::Result<(), Error> {
    match client.delete(path, None).await {
        Err(Error::NoNode) => Ok(()),
        deleted => deleted,
    }
}
