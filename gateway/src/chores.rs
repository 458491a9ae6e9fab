//! Does a gateway's background work: it follows the registry, sweeps the home folder and keeps the job engine alive.

use std::sync::Arc;
use std::time::Duration;

use cubegate_conf::keys;
use cubegate_ha::{EngineKey, Space};
use cubegate_protocol::User;

use crate::engines::Engines;
use crate::registry_failure;
use crate::sweep::sweep;

/// The pause keeps a job engine that dies at once from keeping a core busy.
const RELAUNCH_PAUSE: Duration = Duration::from_millis(500);

pub async fn do_chores(engines: Arc<Engines>) {
    let follow = async {
        if !engines.has_local_registry() {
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
            // An engine that drains leaves its space long before it ends.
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
