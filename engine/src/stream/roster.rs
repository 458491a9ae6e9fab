//! Which receiver reads which partitions. Each works that out alike, from the leases in the registry.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use cubegate_conf::keys;
use cubegate_ha::{Entry, Lease, Space};
use cubegate_protocol::User;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::StreamOptions;
use super::kafka::Topic;
use super::receiver::{Orders, Receiver, Report, Share};
use crate::catalog::{Catalog, Stream, Table};
use crate::context::Shared;
use crate::error::{Result, failure, for_client, wrap};
use crate::store::{self, Found};
use crate::upkeep::off_the_workers;
use crate::warehouse::{read_json, replace_json};

const FOLDER: &str = "receivers";
const NAME: &str = "receiver";
const LONGEST_SILENCE: Duration = Duration::from_secs(1);
const REGISTRY_WAIT: Duration = Duration::from_secs(2);

/// What a receiver says of itself. Writing it is its sign of life.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Bulletin {
    pub name: String,
    pub streams: BTreeMap<Uuid, Report>,
}

#[derive(Default)]
pub struct Roster {
    lease: Option<Box<dyn Lease>>,
    /// As the registry last had them.
    peers: Vec<Entry>,
    /// Each one's last sign of life, and when this engine first saw it. Hosts' clocks then need not agree.
    signs: HashMap<String, (Option<SystemTime>, Instant)>,
    receivers: HashMap<Uuid, Receiver>,
    published: Option<(Bulletin, Instant)>,
}

fn bulletin_path(engine: &Shared, id: &str) -> PathBuf {
    engine.warehouse.path(FOLDER).join(format!("{id}.json"))
}

/// Those of the receivers that seem alive, the newest first.
pub fn bulletins(engine: &Shared) -> Vec<Bulletin> {
    let (mut files, lease) = (
        store::list(&engine.warehouse.path(FOLDER)).unwrap_or_default(),
        engine.settings.get(&keys::JOB_LEASE).0,
    );
    files.retain(|file| file.is_json() && !file.is_older_than(lease));
    files.sort_by_key(|file| std::cmp::Reverse(file.modified));
    files.iter().filter_map(|file| read_json(&file.path).ok()?).collect()
}

impl Roster {
    /// Starts and stops this engine's receivers.
    pub async fn attend(&mut self, engine: &Arc<Shared>) -> Result<()> {
        let (catalog, id) = (engine.log.polled()?, &engine.identity.id);
        if catalog.streams().next().is_none() {
            if std::mem::take(self).published.is_some() {
                let _ = store::remove(&bulletin_path(engine, id));
            }
            return Ok(());
        }
        let name = Some(engine.settings.get(&keys::RECEIVER_NAME))
            .filter(|name| !name.is_empty())
            .unwrap_or_else(|| id.clone());
        let files = store::list(&engine.warehouse.path(FOLDER))?;
        let listed = tokio::time::timeout(REGISTRY_WAIT, self.list(engine, &name, &files)).await;
        let (alive, mut running, mut streams) =
            (self.alive(engine, &files), std::mem::take(&mut self.receivers), BTreeMap::new());
        for (table, stream) in catalog.streams().filter(|(_, stream)| !stream.is_paused) {
            let id = table.origin.id;
            let started = orders(engine, &catalog, (table, stream), &alive).await.and_then(|orders| {
                let unchanged = running.remove(&id).filter(|it| Some(&it.0.orders) == orders.as_ref());
                orders.map(|orders| unchanged.map_or_else(|| Receiver::start(engine, orders), Ok)).transpose()
            });
            match started {
                Ok(None) => {}
                Ok(Some(receiver)) => {
                    streams.insert(id, receiver.0.report.lock().clone());
                    self.receivers.insert(id, receiver);
                }
                Err(error) => drop(
                    streams
                        .insert(id, Report { error: Some(for_client(&error).message), ..Report::default() }),
                ),
            }
        }
        self.publish(engine, Bulletin { name, streams }).await?;
        let listed = listed
            .map_err(|_| "no answer".to_owned())
            .and_then(|listed| listed.map_err(|cause| cause.to_string()));
        listed.map_err(|cause| failure!(Unavailable, "cannot list the receivers: {cause}"))
    }

    async fn list(&mut self, engine: &Shared, name: &str, files: &[Found]) -> cubegate_ha::Result<()> {
        let registry = &engine.jobs.registry;
        if self.lease.is_none() {
            let entry = Entry::new(engine.identity.id.clone(), String::new()).with(NAME, name);
            self.lease = Some(registry.register(&Space::Receivers, &entry).await?);
        }
        self.peers = registry.list(&Space::Receivers).await?;
        let has_ended = |file: &&Found| {
            (file.is_json() || file.is_older_than(60 * LONGEST_SILENCE))
                && self.peers.iter().all(|peer| bulletin_path(engine, &peer.id) != file.path)
        };
        files.iter().filter(has_ended).for_each(|file| _ = store::remove(&file.path));
        Ok(())
    }

    /// A frozen process keeps its lease in the local registry.
    fn alive(&mut self, engine: &Shared, files: &[Found]) -> Vec<Entry> {
        let (known, lease) = (std::mem::take(&mut self.signs), engine.settings.get(&keys::JOB_LEASE).0);
        let is_alive = |peer: &&Entry| {
            let path = bulletin_path(engine, &peer.id);
            let sign = files.iter().find(|file| file.path == path).and_then(|file| file.modified);
            let since = known
                .get(&peer.id)
                .filter(|(last, _)| *last == sign)
                .map_or_else(Instant::now, |(_, since)| *since);
            self.signs.insert(peer.id.clone(), (sign, since));
            peer.id == engine.identity.id || since.elapsed() < lease
        };
        self.peers.iter().filter(is_alive).cloned().collect()
    }

    async fn publish(&mut self, engine: &Arc<Shared>, bulletin: Bulletin) -> Result<()> {
        let silence = (engine.settings.get(&keys::JOB_LEASE).0 / 4).min(LONGEST_SILENCE);
        if self.published.as_ref().is_none_or(|(last, at)| *last != bulletin || at.elapsed() > silence) {
            let (path, content) = (bulletin_path(engine, &engine.identity.id), bulletin.clone());
            store::of(&path).create_folder(&engine.warehouse.path(FOLDER))?;
            off_the_workers(move || replace_json(&path, &content)).await?;
            self.published = Some((bulletin, Instant::now()));
        }
        Ok(())
    }
}

/// None if this engine stands by.
async fn orders(
    engine: &Shared,
    catalog: &Arc<Catalog>,
    (table, stream): (&Table, &Stream),
    alive: &[Entry],
) -> Result<Option<Orders>> {
    let (options, is_own) =
        (StreamOptions::of(&table.columns, &stream.options)?, |peer: &Entry| peer.id == engine.identity.id);
    let sharing = &alive[..alive.len().min(options.receivers)];
    let mut share =
        Share { turn: sharing.iter().position(is_own).map(|own| (own, sharing.len())), ..Share::default() };
    for (partition, name) in &stream.assigned {
        if let Some(peer) = alive.iter().find(|peer| peer.attribute(NAME) == name) {
            if is_own(peer) { &mut share.assigned } else { &mut share.assigned_elsewhere }.insert(*partition);
        }
    }
    if share.turn.is_none() && share.assigned.is_empty() {
        return Ok(None);
    }
    let owner =
        engine.directory.principal(&User::new(&table.origin.owner).map_err(wrap)?).await.map_err(wrap)?;
    let topic = Topic::of(catalog, &owner, &stream.options)?;
    Ok(Some(Orders { stream: table.origin.id, topic, options, restarts: stream.progress.restarts, share }))
}
