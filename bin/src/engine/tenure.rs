//! Runs a launched engine's life cycle: it registers, takes its key's sessions, drains, and leaves.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use cubegate_conf::{Settings, ShareLevel, keys};
use cubegate_engine::Engine;
use cubegate_ha::{EngineKey, Entry, Lease, Registry, Space};
use tokio::time::sleep;

use super::orphans::close_orphans;

const CHECK_INTERVAL: Duration = Duration::from_millis(100);

pub struct Tenure {
    registry: Arc<dyn Registry>,
    engine: Arc<Engine>,
    settings: Settings,
    /// The lease on the engine's entry among the running engines.
    presence: Option<Box<dyn Lease>>,
    /// The lease on the engine's entry in its key's space, through which it gets new sessions.
    claim: Option<Box<dyn Lease>>,
}

fn zero_is_never(duration: Duration) -> Duration {
    if duration.is_zero() { Duration::MAX } else { duration }
}

impl Tenure {
    pub fn new(registry: Arc<dyn Registry>, engine: Arc<Engine>, settings: Settings) -> Self {
        Self { registry, engine, settings, presence: None, claim: None }
    }

    /// Returns when the engine should stop, with the reason.
    pub async fn serve(&mut self, entry: &Entry, deadline: i64) -> Result<&'static str> {
        let Self { registry, engine, settings, presence, claim } = self;
        entry.require_same_deployment(registry.as_ref()).await?;
        if chrono::Utc::now().timestamp_millis() > deadline {
            bail!("it started too late: the gateway has given up waiting for it");
        }
        let presence = presence.insert(registry.register(&Space::RunningEngines, entry).await?);
        let is_job_engine = entry.key() == EngineKey::of_job_engine();
        let live = async {
            let claimed = claim.insert(registry.register(&Space::Engines(entry.key()), entry).await?);
            let outcome = tokio::select! {
                () = claimed.revoked() => Ok("its entry was deleted"),
                superseded = superseded(registry.as_ref(), entry) => superseded.map(|()| "another engine has its key"),
                () = sleep(zero_is_never(settings.get(&keys::ENGINE_LIFETIME))) => Ok("it reached session.engine.max.lifetime"),
                vacant = vacant(engine, settings, entry), if !is_job_engine => vacant.map(|()| "it had no sessions"),
                alone = without_gateways(registry.as_ref(), engine, settings), if is_job_engine => alone.map(|()| "no gateway is left"),
            };
            engine.sessions.drain();
            tracing::info!(
                "draining: {}",
                outcome.as_ref().map_or_else(ToString::to_string, |reason| (*reason).to_owned())
            );
            // The entry is removed in the background, so that an unreachable registry delays nothing.
            drop(claim.take());
            let emptied = async {
                while !engine.sessions.is_empty() || engine.has_jobs() {
                    sleep(CHECK_INTERVAL).await;
                }
            };
            let _ = tokio::time::timeout(settings.get(&keys::ENGINE_DRAIN_TIMEOUT), emptied).await;
            outcome
        };
        let can_lapse = !settings.get(&keys::HA_ADDRESSES).is_empty();
        tokio::select! {
            outcome = live => outcome,
            Err(error) = close_orphans(registry.as_ref(), &engine.sessions, can_lapse) => Err(error),
            () = presence.revoked() => Ok("it was deleted"),
        }
    }

    pub async fn end(self) {
        for lease in [self.claim, self.presence].into_iter().flatten() {
            lease.release().await;
        }
    }
}

/// Completes when another engine stands first in this one's space.
async fn superseded(registry: &dyn Registry, entry: &Entry) -> Result<()> {
    let (space, mut seen) = (Space::Engines(entry.key()), Vec::<Entry>::new());
    while seen.first().is_none_or(|first| first.id == entry.id) {
        seen = registry.watch(&space, &seen).await?;
    }
    Ok(())
}

/// Completes when the engine has been without sessions for long enough. It fails if the initial SQL does.
async fn vacant(engine: &Engine, settings: &Settings, entry: &Entry) -> Result<()> {
    engine.started().await?;
    let later_wait = match entry.key().level == ShareLevel::Connection.name() {
        true => Duration::ZERO,
        false => zero_is_never(settings.get(&keys::ENGINE_IDLE_TIMEOUT)),
    };
    while engine.has_jobs()
        || !engine.sessions.drain_if_vacant(zero_is_never(settings.get(&keys::ENGINE_FIRST_WAIT)), later_wait)
    {
        sleep(CHECK_INTERVAL).await;
    }
    Ok(())
}

/// Completes when the deployment has had no gateway for the idle timeout, and the engine has no job.
async fn without_gateways(registry: &dyn Registry, engine: &Engine, settings: &Settings) -> Result<()> {
    engine.started().await?;
    let (space, patience) =
        (Space::RunningGateways, zero_is_never(settings.get(&keys::ENGINE_IDLE_TIMEOUT)).max(CHECK_INTERVAL));
    let mut seen = Vec::new();
    loop {
        let wait = if seen.is_empty() { patience } else { Duration::MAX };
        match tokio::time::timeout(wait, registry.watch(&space, &seen)).await {
            Ok(gateways) => seen = gateways?,
            Err(_) if engine.has_jobs() => {}
            Err(_) => return Ok(()),
        }
    }
}
