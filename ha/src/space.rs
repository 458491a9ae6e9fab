//! Names the spaces of the registry, and the keys by which sessions share engines.

use std::fmt;

/// A place in the registry. Its names are data: any text is safe.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Space {
    /// The gateways that take new clients. One whose entry is removed drains.
    Gateways,
    /// Every running gateway, including those that drain.
    RunningGateways,
    /// Every running engine, for finding the one that issued a handle. One whose entry is removed stops.
    RunningEngines,
    /// Engines that are about to run, so that limits count them.
    Launches,
    /// One entry for each job that an engine holds.
    Jobs,
    /// Engines that take a share of the streams, in this order.
    Receivers,
    /// The first engine here takes the key's new sessions. One that comes later, or is removed, drains.
    Engines(EngineKey),
}

/// Sessions with the same key run in the same engine.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct EngineKey {
    pub level: String,
    pub owner: String,
    pub subdomain: String,
}

/// Clients' subdomains are in lower case, so none starts like this.
const TYPE_MARK: &str = "TYPE.";

impl EngineKey {
    /// The subdomain of an engine in front of another kind of server.
    pub fn subdomain_of_type(engine_type: &str, subdomain: &str) -> String {
        format!("{TYPE_MARK}{engine_type}.{subdomain}")
    }

    /// Returns the `engine.type`, or `None` for Cubegate's own.
    pub fn engine_type(&self) -> Option<&str> {
        Some(self.subdomain.strip_prefix(TYPE_MARK)?.split_once('.')?.0)
    }

    /// Returns the job engine's key, whose level no client can ask for.
    pub fn of_job_engine() -> Self {
        Self { level: "JOB".to_owned(), owner: "server".to_owned(), subdomain: "default".to_owned() }
    }
}

impl Space {
    /// Returns the space's path: a first name that Cubegate chooses, and the names below it.
    pub(crate) fn parts(&self) -> (&str, Vec<&str>) {
        match self {
            Self::Gateways => ("gateways", Vec::new()),
            Self::RunningEngines => ("engines", Vec::new()),
            Self::RunningGateways => ("servers", Vec::new()),
            Self::Jobs => ("jobs", Vec::new()),
            Self::Receivers => ("receivers", Vec::new()),
            Self::Launches => ("launches", Vec::new()),
            Self::Engines(key) => (&key.level, vec![&key.owner, &key.subdomain]),
        }
    }
}

impl fmt::Display for EngineKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}/{}", self.level, self.owner, self.subdomain)
    }
}
