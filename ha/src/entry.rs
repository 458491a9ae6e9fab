//! Defines what the registry records of a process, and checks that a newcomer belongs to the same deployment.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::{EngineKey, Registry, RegistryError, Result, Space};

const LEVEL: &str = "shareLevel";
const OWNER: &str = "owner";
const SUBDOMAIN: &str = "subdomain";

/// A running gateway or engine.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub id: String,
    /// `host:port` of its Thrift front.
    pub address: String,
    /// The process's id on its own host.
    pub pid: u32,
    pub attributes: BTreeMap<String, String>,
}

impl Entry {
    pub const VERSION: &str = "version";
    /// The user whose login launched an engine.
    pub const LAUNCHED_BY: &str = "launchedBy";

    /// This attribute is present if an engine runs under another command, and so may have another pid than it knows.
    pub const WRAPPED: &str = "wrapped";

    /// The id of the warehouse.
    pub const WAREHOUSE: &str = "warehouse";
    /// A digest of the secret.
    pub const SECRET: &str = "secret";
    /// Identifies the host. Processes that share a loopback address have the same value.
    pub const HOST: &str = "host";

    /// Makes an entry for this process.
    pub fn new(id: String, address: String) -> Self {
        Self { id, address, pid: std::process::id(), attributes: BTreeMap::new() }
            .with(Self::VERSION, env!("CARGO_PKG_VERSION"))
    }

    pub fn with(mut self, attribute: &str, value: &str) -> Self {
        self.attributes.insert(attribute.to_owned(), value.to_owned());
        self
    }

    /// Returns an attribute's value, or an empty string if the entry lacks it.
    pub fn attribute(&self, name: &str) -> &str {
        self.attributes.get(name).map_or("", String::as_str)
    }

    pub fn is_wrapped(&self) -> bool {
        self.attributes.contains_key(Self::WRAPPED)
    }

    /// Fails if this process would work on another warehouse, or with another secret, than those that run.
    pub async fn require_same_deployment(&self, registry: &dyn Registry) -> Result<()> {
        for other in
            [registry.list(&Space::RunningGateways).await?, registry.list(&Space::RunningEngines).await?]
                .concat()
        {
            for what in [Self::WAREHOUSE, Self::SECRET] {
                let (ours, theirs) = (self.attribute(what), other.attribute(what));
                if ours != theirs {
                    return Err(RegistryError::Foreign {
                        what,
                        ours: ours.to_owned(),
                        theirs: theirs.to_owned(),
                        address: other.address,
                    });
                }
            }
            // Each would look for the other's engines on its own host, and take them for dead.
            if self.attribute(Self::HOST) != other.attribute(Self::HOST)
                && (self.is_on_loopback() || other.is_on_loopback())
            {
                return Err(RegistryError::Unreachable { ours: self.address.clone(), theirs: other.address });
            }
        }
        Ok(())
    }

    fn is_on_loopback(&self) -> bool {
        self.address.starts_with("localhost:")
            || self.address.parse::<SocketAddr>().is_ok_and(|address| address.ip().is_loopback())
    }

    pub fn with_key(self, key: &EngineKey) -> Self {
        self.with(LEVEL, &key.level).with(OWNER, &key.owner).with(SUBDOMAIN, &key.subdomain)
    }

    pub fn key(&self) -> EngineKey {
        let [level, owner, subdomain] = [LEVEL, OWNER, SUBDOMAIN].map(|name| self.attribute(name).to_owned());
        EngineKey { level, owner, subdomain }
    }
}
