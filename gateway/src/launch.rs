//! Starts an engine process and waits for it to register.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use cubegate_conf::{Home, Settings, keys};
use cubegate_ha::{EngineKey, Entry, Registry};
use cubegate_protocol::{ErrorKind, Result};
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};
use uuid::Uuid;

use crate::registry_failure;

/// How many of the last lines of a failed engine's log the client sees.
const LOG_EXCERPT: usize = 5;

pub struct Launcher {
    /// The `cubegate` executable.
    pub program: PathBuf,
    pub home: Home,
    pub settings: Settings,
}

impl Launcher {
    pub(crate) async fn launch(&self, key: &EngineKey, registry: &dyn Registry) -> Result<Entry> {
        let id = Uuid::new_v4().to_string();
        let log = self.home.logs().join(format!("engine-{id}.log"));
        let failed = |cause: String| {
            ErrorKind::Unavailable.error(format!("the engine of {} did not start: {cause}", key.owner))
        };
        let mut child = self.spawn(key, &id, &log).await.map_err(|cause| failed(cause.to_string()))?;
        let timeout = self.settings.get(&keys::ENGINE_LAUNCH_TIMEOUT);
        let outcome = tokio::select! {
            entry = registration(key, &id, registry) => entry,
            _ = child.wait() => Err(failed(last_lines(&log))),
            () = tokio::time::sleep(timeout) => Err(failed(format!("it was not ready after {timeout:?}"))),
        };
        match &outcome {
            Ok(entry) => tracing::info!("launched engine {id} for {} as process {}", key.owner, entry.pid),
            Err(_) => drop(child.start_kill()),
        }
        let scratch = self.home.scratch(&id);
        tokio::spawn(async move {
            if let Ok(status) = child.wait().await {
                tracing::info!("engine {id} ended with {status}");
            }
            // An engine that was killed could not do this itself.
            let _ = tokio::fs::remove_dir_all(scratch).await;
        });
        outcome
    }

    async fn spawn(&self, key: &EngineKey, id: &str, log: &Path) -> io::Result<Child> {
        fs::create_dir_all(self.home.logs())?;
        let log = File::create(log)?;
        let mut child = Command::new(&self.program)
            .arg0("cube-engine")
            .args(["engine", &format!("--owner={}", key.owner), "--id", id, "--port", "0", "--home"])
            .arg(self.home.path())
            // Settings go through a pipe, because anyone can read a command line.
            .args(["--conf", "/dev/stdin"])
            .env_clear()
            // Ctrl-C at the gateway's terminal must not reach engines that other gateways use.
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()?;
        if let Some(mut stdin) = child.stdin.take() {
            // This fails only if the engine has ended already, and then its log says why.
            let _ = stdin.write_all(&self.settings.to_properties()?).await;
        }
        Ok(child)
    }
}

async fn registration(key: &EngineKey, id: &str, registry: &dyn Registry) -> Result<Entry> {
    let mut seen = Vec::new();
    loop {
        seen = registry.watch(&key.space(), &seen).await.map_err(registry_failure)?;
        if let Some(entry) = seen.iter().find(|entry| entry.id == id) {
            return Ok(entry.clone());
        }
    }
}

fn last_lines(log: &Path) -> String {
    let text = fs::read_to_string(log).unwrap_or_default();
    let lines: Vec<_> = text.lines().collect();
    match &lines[lines.len().saturating_sub(LOG_EXCERPT)..] {
        [] => "it ended without a word".to_owned(),
        last => last.join("\n"),
    }
}
