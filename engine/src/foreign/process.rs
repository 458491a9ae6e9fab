//! Runs a foreign server's process so that it does not outlive this one.

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use cubegate_base::network;
use parking_lot::Mutex;
use tokio::process::{ChildStdin, Command};
use tokio::sync::watch;

/// A script that ends its whole process group once its input closes. The input closes even if this process is killed.
const GUARD: &str = "trap '' TERM; read -r _; kill -TERM 0; sleep 4; kill -KILL 0";
const STOP_WAIT: Duration = Duration::from_secs(5);

pub struct Process {
    lifeline: Mutex<Option<ChildStdin>>,
    status: watch::Receiver<Option<String>>,
}

impl Process {
    pub fn spawn(program: &OsStr, arguments: &[OsString], folder: &Path) -> io::Result<Self> {
        let _for_its_signals = network::runtime().enter();
        let mut guard =
            Command::new("/bin/sh").args(["-c", GUARD]).process_group(0).stdin(Stdio::piped()).spawn()?;
        let group = guard.id().unwrap_or_default().cast_signed();
        let mut server = Command::new(program)
            .args(arguments)
            .current_dir(folder)
            .process_group(group)
            .stdin(Stdio::null())
            .spawn()?;
        let (ended, status) = watch::channel(None);
        network::runtime().spawn(async move {
            let status = server.wait().await;
            ended.send_replace(Some(
                status.map_or_else(|cause| cause.to_string(), |status| status.to_string()),
            ));
        });
        Ok(Self { lifeline: guard.stdin.take().into(), status })
    }

    /// Waits for the server to end, and returns its exit status as text.
    pub async fn ended(&self) -> String {
        let mut status = self.status.clone();
        status.wait_for(Option::is_some).await.ok().and_then(|it| it.clone()).unwrap_or_default()
    }

    pub async fn stop(&self) {
        self.lifeline.lock().take();
        let _ = tokio::time::timeout(STOP_WAIT, self.ended()).await;
    }
}
