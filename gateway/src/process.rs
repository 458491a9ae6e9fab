//! Starts, signals and reaps engines as processes of this host.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, SystemTime};

use cubegate_conf::{Home, Settings, ShareLevel, keys, placeholders};
use cubegate_ha::{EngineKey, Entry};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};

/// How many of the last lines of a failed engine's log the client sees.
const LOG_EXCERPT: usize = 3;
/// How many bytes at the log's end are searched for those lines. The log has a line for every statement.
const LOG_END: u64 = 256 << 10;
/// How long engines get after each signal.
const GRACE: Duration = Duration::from_secs(5);

/// The variables that engines inherit from the gateway's environment.
const FOR_HDFS: [&str; 2] = ["HADOOP_CONF_DIR", "HADOOP_USER_NAME"];
/// The further variables that the operator's commands inherit, whether they start an engine or an engine starts them.
const FOR_COMMANDS: [&str; 5] = ["PATH", "HOME", "JAVA_HOME", "XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS"];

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

    /// Notes in the entry whether its engine runs under `engine.launch.command`.
    pub fn mark(settings: &Settings, entry: Entry) -> Entry {
        let is_plain = Self::settings_for(settings, &entry.key()).get(&keys::LAUNCH_COMMAND).is_empty();
        if is_plain { entry } else { entry.with(Entry::WRAPPED, "true") }
    }

    pub(crate) fn settings_of(&self, key: &EngineKey) -> Settings {
        Self::settings_for(&self.settings, key)
    }

    fn command(&self, entry: &Entry, arguments: Vec<OsString>) -> io::Result<Command> {
        let (key, settings) = (entry.key(), self.settings_of(&entry.key()));
        let template = settings.get(&keys::LAUNCH_COMMAND);
        if template.is_empty() {
            let mut command = Command::new(&self.program);
            command.arg0("cube-engine").args(arguments);
            return Ok(command);
        }
        let unfit = |cause: &str| {
            io::Error::new(
                io::ErrorKind::InvalidInput,
                format!("{}: {cause}", keys::LAUNCH_COMMAND.declared.key),
            )
        };
        if !template.has_word("{command}") && !template.has_word("{arguments}") {
            return Err(unfit("it needs the word {command} or {arguments}"));
        }
        // Another process would take /proc/self for its own. After an upgrade, the new file stands in.
        let program = fs::read_link(&self.program).unwrap_or_else(|_| self.program.clone()).into_os_string();
        let program = program.as_bytes().strip_suffix(b" (deleted)").unwrap_or(program.as_bytes());
        let whole = [&[OsStr::from_bytes(program).to_owned()], &arguments[..]].concat();
        let values = placeholders(&self.home, &settings, &entry.id, [&key.level, &key.owner, &key.subdomain]);
        let words = template
            .fill(&values, &[("command", &whole), ("arguments", &arguments)])
            .map_err(|it| unfit(&it))?;
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]);
        Ok(command)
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
        // Settings go through a pipe, because anyone can read a command line.
        let mut arguments =
            Vec::from_iter(["engine", "--port", "0", "--conf", "-", "--home"].map(OsString::from));
        arguments.push(self.home.path().into());
        arguments.extend(assignment.map(|(option, value)| format!("--{option}={value}").into()));
        let mut command = self.command(entry, arguments)?;
        let name = command.as_std().get_program().display().to_string();
        fs::create_dir_all(self.home.logs())?;
        let log = File::create(&path)?;
        let has_command = entry.is_wrapped() || key.engine_type().is_some();
        let passed = FOR_HDFS.into_iter().chain(FOR_COMMANDS.into_iter().filter(|_| has_command));
        let mut child = command
            .env_clear()
            .envs(passed.filter_map(|key| Some((key, std::env::var_os(key)?))))
            // Ctrl-C at the gateway's terminal must not reach engines that other gateways use.
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()
            .map_err(|cause| io::Error::other(format!("cannot run {name}: {cause}")))?;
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

/// The pid alone could be another host's, or have been used again. Only the engine, and a command that it was launched
/// with, have its id among their arguments.
fn is_process_of(entry: &Entry, pid: u32) -> bool {
    let (arguments, own) =
        (fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default(), format!("--id={}", entry.id));
    ["engine", &own].iter().all(|word| arguments.split(|byte| *byte == 0).any(|it| it == word.as_bytes()))
}

pub(crate) fn is_local(entry: &Entry) -> bool {
    is_process_of(entry, entry.pid)
}

/// Signals an engine, and returns whether a process got the signal. In a container, the engine knows itself by another
/// pid than we do.
fn signal(entry: &Entry, signal: Option<Signal>) -> bool {
    let send = |pid: u32| is_process_of(entry, pid) && kill(Pid::from_raw(pid.cast_signed()), signal).is_ok();
    let all = || {
        fs::read_dir("/proc")
            .into_iter()
            .flatten()
            .filter_map(|it| it.ok()?.file_name().to_str()?.parse().ok())
    };
    if entry.is_wrapped() { all().filter(|pid| send(*pid)).count() > 0 } else { send(entry.pid) }
}

/// Returns whether the engine was still running on this host.
pub fn kill_if_local(entry: &Entry) -> bool {
    signal(entry, Some(Signal::SIGKILL))
}

/// Asks these engines to stop, kills those that do not, and waits until they are gone.
pub(crate) async fn stop_all(engines: &[Entry]) {
    for sent in [Signal::SIGTERM, Signal::SIGKILL] {
        engines.iter().for_each(|engine| _ = signal(engine, Some(sent)));
        let ended = async {
            while engines.iter().any(|engine| signal(engine, None)) {
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
        };
        let _ = tokio::time::timeout(GRACE, ended).await;
    }
}
