//! Checks whether the deployment can do its work, as seen from this gateway.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cubegate_conf::keys;
use cubegate_ha::{EngineKey, Entry, Space};
use cubegate_protocol::{ErrorKind, Result};
use parking_lot::Mutex;

use crate::engines::Engines;

/// How long a check is waited for, which is well within the time that probes and scrapes allow.
pub const PATIENCE: Duration = Duration::from_millis(800);
/// A verdict is reused for this long, since anybody may ask and the check reads the whole catalog.
const LIFETIME: Duration = Duration::from_secs(1);

/// Says what is wrong with the warehouse or the disks, in words for anybody. It blocks.
pub type StorageCheck = Arc<dyn Fn() -> Result<()> + Send + Sync>;

pub struct Readiness {
    check: StorageCheck,
    /// When the last check began. It is locked while one runs.
    began: Arc<tokio::sync::Mutex<Option<Instant>>>,
    verdict: Arc<Mutex<Result<()>>>,
}

impl Readiness {
    pub fn new(check: StorageCheck) -> Self {
        let unknown = Err(ErrorKind::Unavailable.error("the warehouse has not answered yet"));
        Self { check, began: Arc::default(), verdict: Arc::new(Mutex::new(unknown)) }
    }

    /// If a check takes long, the verdict of the last one stands.
    pub async fn require_storage(&self) -> Result<()> {
        let renew = async {
            let mut began = self.began.clone().lock_owned().await;
            if began.is_none_or(|began| began.elapsed() > LIFETIME) {
                let (check, verdict) = (self.check.clone(), self.verdict.clone());
                *began = Some(Instant::now());
                let _ = tokio::task::spawn_blocking(move || {
                    let (_began, found) = (began, check());
                    *verdict.lock() = found;
                })
                .await;
            }
        };
        let _ = tokio::time::timeout(PATIENCE, renew).await;
        self.verdict.lock().clone()
    }
}

/// Fails if no job engine runs. It waits a moment first, since one that has just ended is launched again.
pub async fn require_job_engine(engines: &Engines) -> Result<()> {
    let (space, nobody): (_, &[Entry]) = (Space::Engines(EngineKey::of_job_engine()), &[]);
    if engines.launcher.settings.get(&keys::JOB_ENGINE)
        && tokio::time::timeout(PATIENCE, engines.registry.watch(&space, nobody)).await.is_err()
    {
        return Err(ErrorKind::Unavailable.error("no job engine runs; the gateway's log says why"));
    }
    Ok(())
}
