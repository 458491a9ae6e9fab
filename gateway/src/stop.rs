//! Ends the engines of a home whose last gateway stops.

use std::time::Duration;

use cubegate_ha::{Entry, Registry, Space};
use cubegate_protocol::Result;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::registry_failure;

/// How long engines get after each signal.
const GRACE: Duration = Duration::from_secs(5);
/// How long a process may take to vanish once it has left the registry.
const EXIT: Duration = Duration::from_secs(1);

pub async fn stop_engines(registry: &dyn Registry) -> Result<()> {
    let space = Space::engines();
    let engines = registry.list(&space).await.map_err(registry_failure)?;
    let mut running = engines.clone();
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        // An entry is listed only while its process lives, so the pid is nobody else's.
        for pid in running.iter().filter_map(pid) {
            let _ = kill(pid, signal);
        }
        let deadline = tokio::time::Instant::now() + GRACE;
        while !running.is_empty() {
            let Ok(left) = tokio::time::timeout_at(deadline, registry.watch(&space, &running)).await else {
                break;
            };
            running = left.map_err(registry_failure)?;
        }
    }
    let vanished = async {
        while engines.iter().filter_map(pid).any(|pid| kill(pid, None).is_ok()) {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    };
    let _ = tokio::time::timeout(EXIT, vanished).await;
    Ok(())
}

fn pid(entry: &Entry) -> Option<Pid> {
    i32::try_from(entry.pid).ok().filter(|pid| *pid > 0).map(Pid::from_raw)
}
