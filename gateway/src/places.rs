//! Finds room for one more engine, within the limits on their number and within the host's memory.

use std::collections::HashSet;
use std::time::Duration;

use cubegate_conf::{keys, memory_budget, resident_memory};
use cubegate_ha::{EngineKey, Entry, Lease, Space};
use cubegate_protocol::{Error, ErrorKind, Result, Topic};
use tokio::time::Instant;

use crate::engines::Engines;
use crate::process::is_local;
use crate::registry_failure;

/// An engine counts as at least this part of its `engine.memory`, since most use little of it most of the time.
const LEAST_SHARE: u64 = 32;
/// Counting takes milliseconds, so a gateway that holds its lock for this long stands still.
const COUNTING_PATIENCE: Duration = Duration::from_secs(3);
/// How long to wait for an idle engine to end.
const EXIT_PATIENCE: Duration = Duration::from_secs(5);
const QUEUE_CHECK: Duration = Duration::from_millis(200);

/// Why there is no place.
struct Shortage {
    error: Error,
    /// The engines whose end would help.
    rivals: Vec<Entry>,
    /// Memory may come free at any moment, while a limit on the number is a refusal.
    is_passing: bool,
}

fn is_job_engine(entry: &Entry) -> bool {
    entry.key() == EngineKey::of_job_engine()
}

impl Engines {
    /// Reserves a place for the engine. Idle engines give way, the longest idle first. If memory is short, the call
    /// waits until `deadline`.
    pub async fn reserve_place(&self, entry: &Entry, deadline: Instant) -> Result<Box<dyn Lease>> {
        let mut has_waited = false;
        loop {
            let Shortage { error, rivals, is_passing } = match self.take_place(entry).await? {
                Ok(place) => return Ok(place),
                Err(shortage) => shortage,
            };
            if Instant::now() > deadline {
                return Err(error);
            } else if !self.dismiss_idle(rivals).await? {
                if !is_passing {
                    return Err(error);
                } else if !std::mem::replace(&mut has_waited, true) {
                    tracing::info!("the engine for {} waits for memory: {error}", entry.key());
                }
                tokio::time::sleep(QUEUE_CHECK).await;
            }
        }
    }

    async fn take_place(&self, entry: &Entry) -> Result<std::result::Result<Box<dyn Lease>, Shortage>> {
        let registry = &self.registry;
        let lock = tokio::time::timeout(COUNTING_PATIENCE, registry.lock(&Space::Launches)).await;
        let _lock = lock.ok().transpose().map_err(registry_failure)?;
        // Launches are listed first, as an engine is listed as running before its launch ends.
        let launches = registry.list(&Space::Launches).await.map_err(registry_failure)?;
        let mut engines = registry.list(&Space::RunningEngines).await.map_err(registry_failure)?;
        let running = HashSet::<_>::from_iter(engines.iter().map(|engine| engine.id.clone()));
        engines.extend(launches.into_iter().filter(|launch| !running.contains(&launch.id)));
        if !is_job_engine(entry)
            && let Some(shortage) = self.too_many(entry, &engines).or_else(|| self.too_large(entry, engines))
        {
            return Ok(Err(shortage));
        }
        registry.register(&Space::Launches, entry).await.map(Ok).map_err(registry_failure)
    }

    fn too_many(&self, entry: &Entry, engines: &[Entry]) -> Option<Shortage> {
        let user = entry.attribute(Entry::LAUNCHED_BY);
        let settings = self.launcher.settings.for_user(user);
        let limits = [(&keys::MOST_ENGINES_PER_USER, Some(user)), (&keys::MOST_ENGINES, None)];
        limits.into_iter().find_map(|(limit, of_user)| {
            let is_counted = |engine: &&Entry| {
                !is_job_engine(engine)
                    && of_user.is_none_or(|user| engine.attribute(Entry::LAUNCHED_BY) == user)
            };
            let rivals = Vec::from_iter(engines.iter().filter(is_counted).cloned());
            let for_job_engine = usize::from(of_user.is_none() && settings.get(&keys::JOB_ENGINE));
            let (most, key) = (settings.get(limit), limit.declared.key);
            (rivals.len() + for_job_engine >= most.into()).then(|| Shortage {
                error: ErrorKind::Exhausted.error(format!("no further engine can start: {key} is {most}")),
                rivals,
                is_passing: false,
            })
        })
    }

    /// The host's first engine for users always fits.
    fn too_large(&self, entry: &Entry, mut engines: Vec<Entry>) -> Option<Shortage> {
        engines.retain(|engine| engine.attribute(Entry::HOST) == entry.attribute(Entry::HOST));
        let charge = |engine: &Entry| {
            let least =
                self.launcher.settings_of(&engine.key()).get(&keys::ENGINE_MEMORY).as_u64() / LEAST_SHARE;
            if is_local(engine) { least.max(resident_memory(engine.pid)) } else { least }
        };
        let needed = engines.iter().chain([entry]).map(charge).fold(0, u64::saturating_add);
        let budget = memory_budget(&self.launcher.settings);
        engines.retain(|engine| !is_job_engine(engine));
        (needed > budget && !engines.is_empty()).then(|| Shortage {
            error: ErrorKind::Exhausted.error(format!(
                "no further engine can start: this host's engines would count as {} MB, and server.limit.memory allows {} MB",
                needed / 1_000_000,
                budget / 1_000_000
            )),
            rivals: engines,
            is_passing: true,
        })
    }

    /// Drains the engine that has been idle longest. Returns whether there was one, and it has ended.
    async fn dismiss_idle(&self, mut rivals: Vec<Entry>) -> Result<bool> {
        // An engine that is still being launched has no address.
        rivals.retain(|engine| !engine.address.is_empty());
        let answers = self.control().ask(rivals, &Topic::Usage).await.into_iter();
        let idle = answers.filter_map(|it| Some((it.report.ok()?.usage.vacant_for?, it.engine)));
        let Some((_, engine)) = idle.max_by_key(|(vacant_for, _)| *vacant_for) else { return Ok(false) };
        tracing::info!(engine = %engine.id, "an idle engine gives way");
        self.pass_over(&engine).await?;
        let ended = async {
            let mut running = vec![engine.clone()];
            while running.iter().any(|it| it.id == engine.id) {
                running = self.registry.watch(&Space::RunningEngines, &running).await?;
            }
            Ok(true)
        };
        tokio::time::timeout(EXIT_PATIENCE, ended).await.unwrap_or(Ok(false)).map_err(registry_failure)
    }
}
