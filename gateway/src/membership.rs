//! Lets a gateway join the deployment, stop taking clients, and leave.

use std::sync::Arc;

use cubegate_ha::{Lease, Space};
use cubegate_protocol::Result;
use tokio_util::task::AbortOnDropHandle;

use crate::chores::do_chores;
use crate::engines::Engines;
use crate::process::stop_all;
use crate::{Gateway, registry_failure};

pub struct Membership {
    engines: Arc<Engines>,
    /// The lease on the entry by which clients discover this gateway, until it is withdrawn.
    advertisement: Option<Box<dyn Lease>>,
    presence: Box<dyn Lease>,
    _chores: AbortOnDropHandle<()>,
}

impl Gateway {
    /// Announces this gateway, which should be listening by now.
    pub async fn join(&self) -> Result<Membership> {
        let (engines, registry) = (self.engines.clone(), self.engines.registry.as_ref());
        let entry = &self.engines.gateway;
        // This check comes first too: a gateway with another secret could not even take the lock, and would not learn
        // why.
        entry.require_same_deployment(registry).await.map_err(registry_failure)?;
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

impl Membership {
    /// Completes when an operator has deleted this gateway's entry.
    pub async fn revoked(&self) {
        if let Some(advertisement) = &self.advertisement {
            advertisement.revoked().await;
        }
    }

    /// Stops clients from discovering this gateway.
    pub async fn withdraw(&mut self) {
        if let Some(advertisement) = self.advertisement.take() {
            advertisement.release().await;
        }
    }

    /// The last gateway to leave a local registry takes the engines with it.
    pub async fn leave(mut self) -> Result<()> {
        self.withdraw().await;
        if !self.engines.has_local_registry() {
            self.presence.release().await;
            return Ok(());
        }
        *self.engines.launches.is_closed.write().await = true;
        let registry = self.engines.registry.as_ref();
        let _lock = registry.lock(&Space::RunningGateways).await.map_err(registry_failure)?;
        self.presence.release().await;
        if registry.list(&Space::RunningGateways).await.map_err(registry_failure)?.is_empty() {
            let engines = registry.list(&Space::RunningEngines).await.map_err(registry_failure)?;
            // An engine of another OS user takes no signal from us.
            for engine in engines.iter().filter(|engine| engine.is_wrapped()) {
                registry.remove(&Space::RunningEngines, &engine.id).await.map_err(registry_failure)?;
            }
            stop_all(&engines).await;
        }
        Ok(())
    }
}
