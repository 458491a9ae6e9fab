//! Assigns a stream's partitions to receivers. Each engine works out the same shares, from the leases in the registry.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use cubegate_base::error::{Result, failure, for_client, wrap};
use cubegate_conf::keys;
use cubegate_ha::{Entry, Lease, Space};
use cubegate_protocol::User;
use cubegate_storage::catalog::{Catalog, Stream, Table};
use cubegate_storage::ids::TableId;
use cubegate_storage::store::Found;
use serde::{Deserialize, Serialize};

use super::receiver::{Orders, Receiver, Report, Share};
use crate::context::EngineState;
use crate::job::off_the_workers;
use crate::kafka::{StreamOptions, Topic};

const FOLDER: &str = "receivers";
const NAME: &str = "receiver";
const LONGEST_SILENCE: Duration = Duration::from_secs(1);
const REGISTRY_WAIT: Duration = Duration::from_secs(2);

/// What a receiver says of itself. Writing it is its sign of life.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct ReceiverStatus {
    pub name: String,
    pub streams: BTreeMap<TableId, Report>,
}

#[derive(Default)]
pub struct PartitionAssigner {
    lease: Option<Box<dyn Lease>>,
    /// The receivers as the registry last listed them.
    peers: Vec<Entry>,
    /// Each peer's last sign of life, and when this engine first saw it. Hosts' clocks then need not agree.
    signs: HashMap<String, (Option<SystemTime>, Instant)>,
    receivers: HashMap<TableId, Receiver>,
    published: Option<(ReceiverStatus, Instant)>,
}

fn receiver_status_path(engine: &EngineState, id: &str) -> PathBuf {
    engine.warehouse.path(FOLDER).join(format!("{id}.json"))
}

/// Returns the statuses of the receivers that seem alive, the newest first.
pub fn statuses(engine: &EngineState) -> Vec<ReceiverStatus> {
    let mut files = engine.warehouse.stores.list(&engine.warehouse.path(FOLDER)).unwrap_or_default();
    let lease = engine.settings.get(&keys::JOB_LEASE).0;
    files.retain(|file| file.is_json() && !file.is_older_than(lease));
    files.sort_by_key(|file| std::cmp::Reverse(file.modified));
    files.iter().filter_map(|file| engine.warehouse.stores.read_json(&file.path).ok()?).collect()
}

impl PartitionAssigner {
    /// Starts and stops this engine's receivers.
    pub async fn attend(&mut self, engine: &Arc<EngineState>) -> Result<()> {
        let catalog = engine.log.polled()?;
        let id = &engine.identity.id;
        if catalog.streams().next().is_none() {
            if std::mem::take(self).published.is_some() {
                let _ = engine.warehouse.stores.remove(&receiver_status_path(engine, id));
            }
            return Ok(());
        }
        let name = Some(engine.settings.get(&keys::RECEIVER_NAME))
            .filter(|name| !name.is_empty())
            .unwrap_or_else(|| id.clone());
        let files = engine.warehouse.stores.list(&engine.warehouse.path(FOLDER))?;
        let listed = tokio::time::timeout(REGISTRY_WAIT, self.list(engine, &name, &files)).await;
        let alive = self.alive(engine, &files);
        let mut running = std::mem::take(&mut self.receivers);
        let mut streams = BTreeMap::new();
        for (table, stream) in catalog.streams().filter(|(_, stream)| !stream.is_paused) {
            let id = table.id();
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
        self.publish(engine, ReceiverStatus { name, streams }).await?;
        let listed = listed
            .map_err(|_| "no answer".to_owned())
            .and_then(|listed| listed.map_err(|cause| cause.to_string()));
        listed.map_err(|cause| failure!(Unavailable, "cannot list the receivers: {cause}"))
    }

    async fn list(&mut self, engine: &EngineState, name: &str, files: &[Found]) -> cubegate_ha::Result<()> {
        let registry = &engine.jobs.registry;
        if self.lease.is_none() {
            let entry = Entry::new(engine.identity.id.clone(), String::new()).with(NAME, name);
            self.lease = Some(registry.register(&Space::Receivers, &entry).await?);
        }
        self.peers = registry.list(&Space::Receivers).await?;
        let has_ended = |file: &&Found| {
            (file.is_json() || file.is_older_than(60 * LONGEST_SILENCE))
                && self.peers.iter().all(|peer| receiver_status_path(engine, &peer.id) != file.path)
        };
        files.iter().filter(has_ended).for_each(|file| _ = engine.warehouse.stores.remove(&file.path));
        Ok(())
    }

    /// Returns the peers that show signs of life. A lease is not enough, since a frozen process keeps it in the local
    /// registry.
    fn alive(&mut self, engine: &EngineState, files: &[Found]) -> Vec<Entry> {
        let known = std::mem::take(&mut self.signs);
        let lease = engine.settings.get(&keys::JOB_LEASE).0;
        let is_alive = |peer: &&Entry| {
            let path = receiver_status_path(engine, &peer.id);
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

    async fn publish(&mut self, engine: &Arc<EngineState>, receiver_status: ReceiverStatus) -> Result<()> {
        let silence = (engine.settings.get(&keys::JOB_LEASE).0 / 4).min(LONGEST_SILENCE);
        if self.published.as_ref().is_none_or(|(last, at)| *last != receiver_status || at.elapsed() > silence)
        {
            let (path, content) =
                (receiver_status_path(engine, &engine.identity.id), receiver_status.clone());
            engine.warehouse.stores.of(&path).create_folder(&engine.warehouse.path(FOLDER))?;
            let stores = engine.warehouse.stores.clone();
            off_the_workers(move || stores.replace_json(&path, &content)).await?;
            self.published = Some((receiver_status, Instant::now()));
        }
        Ok(())
    }
}

/// Returns what this engine is to read of a stream, or None if it stands by.
async fn orders(
    engine: &EngineState,
    catalog: &Arc<Catalog>,
    (table, stream): (&Table, &Stream),
    alive: &[Entry],
) -> Result<Option<Orders>> {
    let options = StreamOptions::of(&table.columns, &stream.options)?;
    let is_own = |peer: &Entry| peer.id == engine.identity.id;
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
    Ok(Some(Orders { stream: table.id(), topic, options, restarts: stream.progress.restarts, share }))
}
