//! The registry through which gateways and engines find each other.
//!
//! An entry or a lock lasts exactly as long as its holder: dropping the [`Lease`] ends it, and so does
//! the death of the process. Nothing here has to survive a restart.

mod engine_key;
mod local;

use std::collections::BTreeMap;
use std::fmt;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

pub use engine_key::{EngineKey, ShareLevel};
pub use local::LocalRegistry;

#[derive(Debug, thiserror::Error)]
#[error("the registry failed at {place}: {cause}")]
pub struct RegistryError {
    place: String,
    cause: String,
}

pub type Result<T> = std::result::Result<T, RegistryError>;

/// A place in the registry's tree. Its segments are data: any text is safe.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Space(Vec<String>);

impl Space {
    pub fn gateways() -> Self {
        Self(vec!["gateways".to_owned()])
    }

    pub fn engines() -> Self {
        Self(vec!["engines".to_owned()])
    }

    pub fn child(mut self, segment: &str) -> Self {
        self.0.push(segment.to_owned());
        self
    }

    pub fn segments(&self) -> &[String] {
        &self.0
    }
}

impl fmt::Display for Space {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0.join("/"))
    }
}

/// A running gateway or engine.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub space: Space,
    pub id: String,
    /// `host:port` of its Thrift front.
    pub address: String,
    pub pid: u32,
    #[serde(default)]
    pub attributes: BTreeMap<String, String>,
}

/// Keeps an entry or a lock until it is dropped.
pub trait Lease: Send + Sync {}

#[async_trait]
pub trait Registry: Send + Sync {
    async fn register(&self, entry: &Entry) -> Result<Box<dyn Lease>>;

    /// The live entries in `space` and below it, ordered by id.
    async fn list(&self, space: &Space) -> Result<Vec<Entry>>;

    /// Waits until the listing of `space` differs from `seen`, and returns it. Safe to cancel.
    async fn watch(&self, space: &Space, seen: &[Entry]) -> Result<Vec<Entry>>;

    /// Waits for the exclusive lock of `space`. Safe to cancel.
    async fn lock(&self, space: &Space) -> Result<Box<dyn Lease>>;
}
