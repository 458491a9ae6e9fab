//! Provides the registry through which gateways and engines find each other.
//!
//! An entry or a lock ends when its [`Lease`] is dropped or its process dies: at once in the local
//! registry, and after the session timeout in ZooKeeper. An entry outlasts the loss of a ZooKeeper
//! session, by being made again, but a lock does not. So locks only save work: whoever registers second
//! in a space has to notice that, and give way.

mod entry;
mod local;
mod space;
mod zookeeper;

use async_trait::async_trait;

pub use entry::Entry;
pub use local::LocalRegistry;
pub use space::{EngineKey, Space};
pub use zookeeper::{ZooKeeperOptions, ZooKeeperRegistry, ZooKeeperTls};

#[derive(Debug, thiserror::Error)]
pub enum RegistryError {
    #[error("the registry failed at {place}: {cause}")]
    Failed { place: String, cause: String },
    #[error(
        "this process has the {what} {ours}, but the one at {address} has {theirs}; all must share one {what}"
    )]
    Foreign { what: &'static str, ours: String, theirs: String, address: String },
    #[error(
        "this process at {ours} and the one at {theirs} are on different hosts, so neither can use loopback; set frontend.bind.host"
    )]
    Unreachable { ours: String, theirs: String },
}

pub type Result<T> = std::result::Result<T, RegistryError>;

/// Keeps an entry or a lock until it is dropped.
#[async_trait]
pub trait Lease: Send + Sync {
    /// Completes when somebody else has removed the entry or lock. Safe to cancel.
    async fn revoked(&self);

    /// Ends the lease, and waits until others can see that or the registry has proved unreachable.
    async fn release(self: Box<Self>);
}

#[async_trait]
pub trait Registry: Send + Sync {
    async fn register(&self, space: &Space, entry: &Entry) -> Result<Box<dyn Lease>>;

    /// The live entries, in the order in which they came.
    async fn list(&self, space: &Space) -> Result<Vec<Entry>>;

    /// Waits until the listing differs from `seen`, and returns it. Safe to cancel.
    async fn watch(&self, space: &Space, seen: &[Entry]) -> Result<Vec<Entry>>;

    /// Takes the entry away from its holder, if it is there.
    async fn remove(&self, space: &Space, id: &str) -> Result<()>;

    /// Waits for the exclusive lock of `space`. Safe to cancel.
    async fn lock(&self, space: &Space) -> Result<Box<dyn Lease>>;
}
