//! A gateway's time in the deployment: joining, no longer taking clients, and leaving.

use std::sync::Arc;
use std::time::Duration;

use cubegate_conf::keys;
use cubegate_ha::{EngineKey, Entry, Lease, Space};
use cubegate_protocol::{Result, User};
use tokio_util::task::AbortOnDropHandle;

use crate::engines::Engines;
use crate::process::stop_all;
use crate::sweep::sweep;
use crate::{Gateway, registry_failure};

/// So that a job engine which dies at once does not keep a core busy.
const RELAUNCH_PAUSE: Duration = Duration::from_millis(500);

pub struct Membership {
    engines: Arc<Engines>,
    /// None once it is withdrawn.
    advertisement: Option<Box<dyn Lease>>,
    presence: Box<dyn Lease>,
    _chores: AbortOnDropHandle<()>,
}

impl Gateway {
    /// Announces this gateway, which should be listening by now.
    pub async fn join(&self, entry: &Entry) -> Result<Membership> {
        let (engines, registry) = (self.engines.clone(), self.engines.registry.as_ref());
        let _not_while_the_last_one_leaves =
            registry.lock(&Space::RunningGateways).await.map_err(registry_failure)?;
        entry.require_same_deployment(registry).await.map_err(registry_failure)?;
        Ok(Membership {
            presence: registry.register(&Space::RunningGateways, entry).await.map_err(registry_failure)?,
            advertisement: Some(registry.register(&Space::Gateways, entry).await.map_err(registry_failure)?),
            _chores: AbortOnDropHandle::new(tokio::spawn(do_chores(engines.clone()))),
            engines,
        })
    }
}

/// Whether the registry is the home folder's, which is always reachable and whose engines are all on this host.
fn is_local(engines: &Engines) -> bool {
    engines.launcher.settings.get(&keys::HA_ADDRESSES).is_empty()
}

async fn do_chores(engines: Arc<Engines>) {
    let follow = async {
        if !is_local(&engines) {
            engines.follow_registry().await;
        }
    };
    let keep_sweeping = async {
        loop {
            let (home, settings) = (engines.launcher.home.clone(), &engines.launcher.settings);
            let (log_age, audit_age) =
                (settings.get(&keys::ENGINE_LOG_TIMEOUT), settings.get(&keys::AUDIT_RETENTION).0);
            let _ = tokio::task::spawn_blocking(move || sweep(&home, log_age, audit_age)).await;
            tokio::time::sleep(settings.get(&keys::PROBE_INTERVAL).0).await;
        }
    };
    tokio::join!(follow, keep_sweeping, keep_job_engine(&engines));
}

async fn keep_job_engine(engines: &Arc<Engines>) {
    let (key, settings) = (EngineKey::of_job_engine(), &engines.launcher.settings);
    while settings.get(&keys::JOB_ENGINE) {
        let serve = async {
            let link = engines.find_or_launch(&key, &User::operator()).await?;
            let space = Space::Engines(key.clone());
            // One that drains leaves its space long before it ends.
            tokio::select! {
                _ = link.fate() => Ok(()),
                listed = engines.registry.watch(&space, std::slice::from_ref(&link.entry)) => {
                    let is_listed = listed.map_err(registry_failure)?.iter().any(|entry| entry.id == link.entry.id);
                    if is_listed { Ok(()) } else { engines.pass_over(&link.entry).await }
                }
            }
        };
        let outcome =
            serve.await.inspect_err(|error| tracing::warn!("cannot keep the job engine alive: {error}"));
        tokio::time::sleep(if outcome.is_ok() {
            RELAUNCH_PAUSE
        } else {
            settings.get(&keys::PROBE_INTERVAL).0
        })
        .await;
    }
}

impl Membership {
    /// Completes when an operator has deleted this gateway's entry.
    pub async fn revoked(&self) {
        if let Some(advertisement) = &self.advertisement {
            advertisement.revoked().await;
        }
    }

    /// Clients no longer discover this gateway.
    pub async fn withdraw(&mut self) {
        if let Some(advertisement) = self.advertisement.take() {
            advertisement.release().await;
        }
    }

    /// The last gateway to leave a local registry takes the engines with it.
    pub async fn leave(mut self) -> Result<()> {
        self.withdraw().await;
        if !is_local(&self.engines) {
            self.presence.release().await;
            return Ok(());
        }
        *self.engines.launches.is_closed.write().await = true;
        let registry = self.engines.registry.as_ref();
        let _lock = registry.lock(&Space::RunningGateways).await.map_err(registry_failure)?;
        self.presence.release().await;
        if registry.list(&Space::RunningGateways).await.map_err(registry_failure)?.is_empty() {
            let engines = registry.list(&Space::RunningEngines).await.map_err(registry_failure)?;
            // One of another OS user takes no signal from us.
            for engine in engines.iter().filter(|engine| engine.is_wrapped()) {
                registry.remove(&Space::RunningEngines, &engine.id).await.map_err(registry_failure)?;
            }
            stop_all(&engines).await;
        }
        Ok(())
    }
}
