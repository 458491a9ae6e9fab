//! Tracks the engines that a gateway knows. An engine once found stays usable while the registry is unreachable.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use cubegate_conf::{Settings, keys};
use cubegate_ha::{EngineKey, Entry, Registry, Space};
use cubegate_protocol::{EngineTag, Error, ErrorKind, Result, Secret};
use dashmap::DashMap;
use futures::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use tokio::sync::{RwLock, Semaphore};

use crate::link::{Link, Unreachable};
use crate::metrics::LaunchTimings;
use crate::process::is_local;
use crate::{Control, Launcher, kill_if_local, registry_failure};

const REMEMBERED_FATES: usize = 1000;

pub struct Engines {
    /// The registry entry of this gateway.
    pub gateway: Entry,
    pub registry: Arc<dyn Registry>,
    pub launcher: Launcher,
    pub launches: Launches,
    pub secret: Secret,
    links: DashMap<EngineTag, Arc<Link>>,
    /// The engine that takes each key's new sessions. One that has begun to drain says so itself, at the next login.
    by_key: DashMap<EngineKey, Arc<Link>>,
    /// The registry's last listing of running engines.
    listed: Mutex<Vec<Entry>>,
    fates: Mutex<VecDeque<(EngineTag, Error)>>,
}

impl Engines {
    pub fn new(gateway: Entry, registry: Arc<dyn Registry>, launcher: Launcher, secret: Secret) -> Self {
        let (links, by_key, listed, fates) = Default::default();
        Self {
            launches: Launches::new(&launcher.settings),
            gateway,
            registry,
            launcher,
            secret,
            links,
            by_key,
            listed,
            fates,
        }
    }

    pub fn control(&self) -> Control {
        let always_encrypts = !self.launcher.settings.get(&keys::CERTIFICATE).is_empty();
        Control { registry: self.registry.clone(), secret: self.secret.clone(), always_encrypts }
    }

    /// Returns whether the registry is in the home folder. That one is always reachable, and its engines are all on
    /// this host.
    pub fn has_local_registry(&self) -> bool {
        self.launcher.settings.get(&keys::HA_ADDRESSES).is_empty()
    }

    /// The engine that takes the key's new sessions.
    pub async fn serving(self: &Arc<Self>, key: &EngineKey) -> Result<Option<Arc<Link>>> {
        if let Some(link) = self.by_key.get(key) {
            return Ok(Some(link.clone()));
        }
        let space = Space::Engines(key.clone());
        for entry in self.registry.list(&space).await.map_err(registry_failure)? {
            match self.link(&entry) {
                Ok(link) => {
                    self.by_key.insert(key.clone(), link.clone());
                    // The engine may have been given up in between.
                    self.by_key
                        .remove_if(key, |_, link| self.fate_of(EngineTag::of(&link.entry.id)).is_some());
                    return Ok(Some(link));
                }
                Err(_) => self.registry.remove(&space, &entry.id).await.map_err(registry_failure)?,
            }
        }
        Ok(None)
    }

    /// Sends the engine no more sessions, and has it drain.
    pub async fn pass_over(&self, entry: &Entry) -> Result<()> {
        self.by_key.remove_if(&entry.key(), |_, link| link.entry.id == entry.id);
        self.registry.remove(&Space::Engines(entry.key()), &entry.id).await.map_err(registry_failure)
    }

    /// The engine that issued a handle with this tag, or else what became of it. Fails if the registry does.
    pub async fn issuer(self: &Arc<Self>, tag: EngineTag) -> Result<Result<Arc<Link>>> {
        if let Some(link) = self.links.get(&tag) {
            return Ok(Ok(link.clone()));
        } else if let Some(fate) = self.fate_of(tag) {
            return Ok(Err(fate));
        }
        let among = |entries: &[Entry]| entries.iter().find(|entry| EngineTag::of(&entry.id) == tag).cloned();
        let mut entry = among(&self.listed.lock());
        if entry.is_none() {
            entry = among(&self.registry.list(&Space::RunningEngines).await.map_err(registry_failure)?);
        }
        let ended = || ErrorKind::Unavailable.error("the engine of this session has ended; connect again");
        Ok(entry.ok_or_else(ended).and_then(|entry| self.link(&entry)))
    }

    /// Keeps the listing of running engines up to date, until this future is dropped.
    pub async fn follow_registry(self: &Arc<Self>) {
        loop {
            let seen = self.listed.lock().clone();
            match self.registry.watch(&Space::RunningEngines, &seen).await {
                Ok(entries) => {
                    // Local engines are watched from the start: only this host can kill one that hangs, and its entry
                    // is soon gone then.
                    entries.iter().filter(|entry| is_local(entry)).for_each(|entry| _ = self.link(entry));
                    *self.listed.lock() = entries;
                }
                Err(error) => return tracing::warn!("cannot follow the running engines: {error}"),
            }
        }
    }

    fn fate_of(&self, tag: EngineTag) -> Option<Error> {
        self.fates.lock().iter().find(|(buried, _)| *buried == tag).map(|(_, fate)| fate.clone())
    }

    /// Returns the link to an engine, or the error that says what became of it if it has been given up.
    pub fn link(self: &Arc<Self>, entry: &Entry) -> Result<Arc<Link>> {
        let tag = EngineTag::of(&entry.id);
        let connect = || {
            self.fate_of(tag).map_or(Ok(()), Err)?;
            let has_tls = !self.launcher.settings.get(&keys::CERTIFICATE).is_empty();
            let link = Arc::new(Link::new(entry.clone(), self.secret.clone(), has_tls));
            tokio::spawn(self.clone().watch_over(link.clone()));
            Ok(link)
        };
        self.links.entry(tag).or_try_insert_with(connect).map(|link| link.clone())
    }

    /// An engine's health is judged over the network alone, since its process may be on another host.
    async fn watch_over(self: Arc<Self>, link: Arc<Link>) {
        let settings = &self.launcher.settings;
        let timeout = settings.get(&keys::ALIVE_TIMEOUT).0;
        let cause = tokio::select! {
            cause = link.examine(settings.get(&keys::PROBE_INTERVAL).0, timeout) => cause,
            _ = link.fate() => return,
        };
        match cause {
            Unreachable::Gone => {
                self.bury(&link.entry, &format!("it has ended, or is not at {}", link.entry.address))
            }
            Unreachable::Hung => {
                self.bury(&link.entry, &format!("it did not answer for {timeout:?}"));
                kill_if_local(&link.entry);
            }
        }
    }

    /// Fails the engine's calls with the cause, and takes it out of the registry without waiting for its lease to end.
    pub fn bury(&self, entry: &Entry, cause: &str) {
        let tag = EngineTag::of(&entry.id);
        if self.fate_of(tag).is_some() {
            return;
        }
        tracing::info!(engine = %entry.id, "an engine is gone: {cause}");
        let fate = ErrorKind::Unavailable
            .error(format!("the engine of this session (process {}) is gone: {cause}", entry.pid));
        {
            let mut fates = self.fates.lock();
            fates.truncate(REMEMBERED_FATES - 1);
            fates.push_front((tag, fate.clone()));
        }
        self.by_key.remove_if(&entry.key(), |_, link| link.entry.id == entry.id);
        self.links.remove(&tag).inspect(|(_, link)| link.give_up(fate));
        let (registry, entry) = (self.registry.clone(), entry.clone());
        tokio::spawn(async move {
            for space in [Space::Engines(entry.key()), Space::RunningEngines] {
                if let Err(error) = registry.remove(&space, &entry.id).await {
                    tracing::warn!("cannot remove engine {}: {error}", entry.id);
                }
            }
        });
    }
}

pub type Launch = Shared<BoxFuture<'static, Result<Arc<Link>>>>;

pub struct Launches {
    pub pending: Mutex<HashMap<EngineKey, Launch>>,
    pub permits: Arc<Semaphore>,
    pub timings: LaunchTimings,
    /// Whether the gateway is stopping. A launch holds the read lock, so that no engine starts unseen.
    pub is_closed: RwLock<bool>,
}

impl Launches {
    pub fn new(settings: &Settings) -> Self {
        let most = Some(settings.get(&keys::MOST_LAUNCHES)).filter(|most| *most > 0).unwrap_or(u16::MAX);
        Self {
            pending: Mutex::default(),
            permits: Arc::new(Semaphore::new(most.into())),
            timings: LaunchTimings::default(),
            is_closed: false.into(),
        }
    }
}
