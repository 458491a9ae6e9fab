//! Engines as processes of this host.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, SystemTime};

use cubegate_conf::{Home, Settings, ShareLevel};
use cubegate_ha::{EngineKey, Entry};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};

/// How many of the last lines of a failed engine's log the client sees.
const LOG_EXCERPT: usize = 3;
/// The bytes in which those are looked for. The log has a line for every statement.
const LOG_END: u64 = 256 << 10;
/// How long engines get after each signal.
const GRACE: Duration = Duration::from_secs(5);

pub struct Launcher {
    /// The `cubegate` executable.
    pub program: PathBuf,
    pub home: Home,
    pub settings: Settings,
}

pub(crate) struct Process {
    pub pid: u32,
    child: Child,
    log: PathBuf,
    scratch: PathBuf,
}

impl Launcher {
    /// What holds for a whole engine comes from the operator, never from the client that caused its launch.
    pub fn settings_for(settings: &Settings, key: &EngineKey) -> Settings {
        let is_nobodys = key.level == ShareLevel::Server.name() || *key == EngineKey::of_job_engine();
        if is_nobodys { settings.clone() } else { settings.for_user(&key.owner) }
    }

    pub(crate) fn settings_of(&self, key: &EngineKey) -> Settings {
        Self::settings_for(&self.settings, key)
    }

    /// The engine registers as `entry`, unless `timeout` has passed by then.
    pub(crate) async fn spawn(&self, entry: &Entry, timeout: Duration) -> io::Result<Process> {
        let (key, path) = (entry.key(), self.home.engine_log(&entry.id));
        let deadline = (SystemTime::now() + timeout)
            .duration_since(SystemTime::UNIX_EPOCH)
            .unwrap_or_default()
            .as_millis();
        let assignment = [
            ("id", entry.id.as_str()),
            ("share-level", &key.level),
            ("owner", &key.owner),
            ("subdomain", &key.subdomain),
            ("launched-by", entry.attribute(Entry::LAUNCHED_BY)),
            ("deadline", &deadline.to_string()),
        ];
        fs::create_dir_all(self.home.logs())?;
        let log = File::create(&path)?;
        let mut child = Command::new(&self.program)
            .arg0("cube-engine")
            .arg("engine")
            .args(assignment.map(|(option, value)| format!("--{option}={value}")))
            // Settings go through a pipe, because anyone can read a command line.
            .args(["--port", "0", "--conf", "/dev/stdin", "--home"])
            .arg(self.home.path())
            .env_clear()
            .envs(
                ["HADOOP_CONF_DIR", "HADOOP_USER_NAME"]
                    .into_iter()
                    .filter_map(|key| Some((key, std::env::var_os(key)?))),
            )
            // Ctrl-C at the gateway's terminal must not reach engines that other gateways use.
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()?;
        if let (Some(mut stdin), settings) = (child.stdin.take(), self.settings.to_properties()?) {
            // This fails only if the engine has ended already, and then its log says why.
            tokio::spawn(async move { stdin.write_all(&settings).await });
        }
        Ok(Process {
            pid: child.id().unwrap_or(0),
            child,
            log: path,
            scratch: self.home.scratch().join(&entry.id),
        })
    }
}

impl Process {
    /// Waits for the process to end, and says how it did.
    pub async fn reap(mut self) -> String {
        let status = self.child.wait().await;
        // An engine that was killed could not do this itself.
        tokio::spawn(tokio::fs::remove_dir_all(self.scratch));
        if let Some(signal) = status.ok().and_then(|status| Signal::try_from(status.signal()?).ok()) {
            return format!("it was killed by {signal}");
        }
        let log = end_of(&self.log).unwrap_or_default();
        let lines = Vec::from_iter(log.lines().map(|line| {
            let entry = serde_json::from_str::<serde_json::Value>(line).unwrap_or_default();
            entry["message"].as_str().unwrap_or(line).to_owned()
        }));
        match lines.iter().rposition(|line| line.starts_with("Error: ") || line.starts_with("Stopped: ")) {
            Some(last_words) => {
                lines[last_words..].join("\n").split_once(": ").unwrap_or_default().1.to_owned()
            }
            None => format!("it has ended. {}", lines[lines.len().saturating_sub(LOG_EXCERPT)..].join("\n")),
        }
    }
}

fn end_of(log: &Path) -> io::Result<String> {
    let (mut file, mut bytes) = (File::open(log)?, Vec::new());
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(LOG_END)))?;
    file.read_to_end(&mut bytes).map(|_| String::from_utf8_lossy(&bytes).into_owned())
}

/// The pid alone could be another host's, or have been used again. Only the engine has its id among its arguments.
pub(crate) fn local_pid(entry: &Entry) -> Option<Pid> {
    let (arguments, own) =
        (fs::read(format!("/proc/{}/cmdline", entry.pid)).ok()?, format!("--id={}", entry.id));
    arguments
        .split(|byte| *byte == 0)
        .any(|argument| argument == own.as_bytes())
        .then(|| Pid::from_raw(entry.pid.cast_signed()))
}

/// Returns whether the engine was still running on this host.
pub fn kill_if_local(entry: &Entry) -> bool {
    local_pid(entry).is_some_and(|pid| kill(pid, Signal::SIGKILL).is_ok())
}

/// Asks these engines to stop, kills those that do not, and waits until they are gone.
pub(crate) async fn stop_all(engines: &[Entry]) {
    let running = || engines.iter().filter_map(local_pid);
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        running().for_each(|pid| _ = kill(pid, signal));
        let ended = async {
            while running().next().is_some() {
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
        };
        let _ = tokio::time::timeout(GRACE, ended).await;
    }
}
