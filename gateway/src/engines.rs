//! Which engine serves a key or a handle.

use std::sync::Arc;

use cubegate_ha::{EngineKey, Entry, Registry, Space};
use cubegate_protocol::hive::Client;
use cubegate_protocol::{EngineTag, ErrorKind, Result, Secret};
use dashmap::DashMap;

use crate::{Launcher, registry_failure};

pub struct Link {
    pub entry: Entry,
    pub client: Client,
}

pub struct Engines {
    pub registry: Arc<dyn Registry>,
    launcher: Launcher,
    secret: Secret,
    /// A cache of the registry, with open connections.
    links: DashMap<EngineTag, Arc<Link>>,
    /// Read while launching, and set to true on stopping, so that no engine starts unseen.
    pub stopping: tokio::sync::RwLock<bool>,
}

fn tag(space: &Space) -> EngineTag {
    EngineTag::of(space.segments())
}

impl Engines {
    pub fn new(registry: Arc<dyn Registry>, launcher: Launcher, secret: Secret) -> Self {
        Self { registry, launcher, secret, links: DashMap::new(), stopping: false.into() }
    }

    /// The running engine of `key`, launched if there is none.
    pub async fn find_or_launch(&self, key: &EngineKey) -> Result<Arc<Link>> {
        let space = key.space();
        if let Some(entry) = self.registry.list(&space).await.map_err(registry_failure)?.pop() {
            return Ok(self.link(entry));
        }
        let _lock = self.registry.lock(&space).await.map_err(registry_failure)?;
        let stopping = self.stopping.read().await;
        let entry = match self.registry.list(&space).await.map_err(registry_failure)?.pop() {
            Some(entry) => entry,
            None if *stopping => return Err(ErrorKind::Unavailable.error("the gateway is stopping")),
            None => self.launcher.launch(key, self.registry.as_ref()).await?,
        };
        Ok(self.link(entry))
    }

    /// The engine that issued a handle with this tag.
    pub async fn find(&self, wanted: EngineTag) -> Result<Arc<Link>> {
        if let Some(link) = self.links.get(&wanted) {
            return Ok(link.clone());
        }
        let entries = self.registry.list(&Space::engines()).await.map_err(registry_failure)?;
        let entry = entries.into_iter().find(|entry| tag(&entry.space) == wanted);
        let gone = || ErrorKind::Unavailable.error("the engine of this session has stopped; connect again");
        entry.map(|entry| self.link(entry)).ok_or_else(gone)
    }

    pub fn forget(&self, link: &Arc<Link>) {
        self.links.remove_if(&tag(&link.entry.space), |_, cached| Arc::ptr_eq(cached, link));
    }

    fn link(&self, entry: Entry) -> Arc<Link> {
        let connect = || {
            Arc::new(Link {
                client: Client::for_engine(&entry.address, self.secret.clone()),
                entry: entry.clone(),
            })
        };
        let mut link = self.links.entry(tag(&entry.space)).or_insert_with(connect);
        if link.entry.id != entry.id {
            *link = connect();
        }
        link.clone()
    }
}
