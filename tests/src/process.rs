use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use cubegate_conf::{Home, Settings};
use cubegate_ha::{LocalRegistry, Registry, ZooKeeperOptions, ZooKeeperRegistry};
use cubegate_protocol::Secret;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

use crate::{Ensemble, Session};

/// A folder with a home and room for users' files. It stays, with its logs, if the test fails.
pub struct Site {
    program: PathBuf,
    folder: TempDir,
    /// None for the local registry.
    pub zookeeper: Option<Ensemble>,
}

/// A gateway or an engine, stopped when dropped.
pub struct Server {
    pub address: String,
    /// Empty for an engine.
    pub mysql_address: String,
    process: Child,
}

impl Site {
    pub fn new(program: &str) -> Self {
        Self { program: program.into(), folder: TempDir::with_prefix("cubegate-").unwrap(), zookeeper: None }
    }

    /// The settings file of the site's home then names these servers.
    pub fn with_zookeeper(mut self, servers: usize) -> Self {
        let ensemble = Ensemble::start(servers);
        self.write("home/cubegate-defaults.conf", format!("ha.addresses = {}\n", ensemble.addresses()));
        self.zookeeper = Some(ensemble);
        self
    }

    /// That of the site's home.
    fn secret(&self) -> String {
        Home::open(&self.path("home")).unwrap().secret(&Settings::default()).unwrap()
    }

    /// A client of the registry that the site's servers use.
    pub fn registry(&self) -> Arc<dyn Registry> {
        let Some(ensemble) = &self.zookeeper else {
            return Arc::new(LocalRegistry::new(self.path("home/registry")));
        };
        let (addresses, namespace, timeout) =
            (ensemble.addresses(), "cubegate".to_owned(), Duration::from_secs(30));
        let options = ZooKeeperOptions {
            tls: None,
            addresses,
            namespace,
            digest: Some(Secret::new(&self.secret()).zookeeper_digest()),
            session_timeout: timeout,
            connection_timeout: timeout,
        };
        Arc::new(ZooKeeperRegistry::new(options))
    }

    /// The engine processes that were launched for a home in this site, as the system lists them.
    pub fn engine_pids(&self) -> BTreeSet<u32> {
        let is_ours = |pid: &u32| {
            let arguments = std::fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
            arguments.starts_with("cube-engine\0") && arguments.contains(self.folder.path().to_str().unwrap())
        };
        let pids = std::fs::read_dir("/proc")
            .unwrap()
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        pids.filter(is_ours).collect()
    }

    /// The exit code, standard output and standard error of a command.
    pub fn run(&self, arguments: &[&str]) -> (i32, String, String) {
        let output = self.command(arguments).output().unwrap();
        (
            output.status.code().unwrap(),
            String::from_utf8(output.stdout).unwrap(),
            String::from_utf8(output.stderr).unwrap(),
        )
    }

    /// Some columns of `cubegate ctl list`, with `|` between them, and the rows sorted.
    pub fn list(&self, kind: &str, columns: &[&str]) -> Vec<String> {
        let (code, json, errors) = self.run(&["ctl", "list", kind, "--format", "json"]);
        assert_eq!(code, 0, "{errors}");
        let rows: Vec<BTreeMap<String, String>> = serde_json::from_str(&json).unwrap();
        let mut rows = Vec::from_iter(
            rows.iter()
                .map(|row| Vec::from_iter(columns.iter().map(|column| row[*column].as_str())).join("|")),
        );
        rows.sort();
        rows
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.folder.path().join(relative)
    }

    /// Writes a file, and returns its path as SQL would name it.
    pub fn write(&self, relative: &str, bytes: impl AsRef<[u8]>) -> String {
        let path = self.path(relative);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, bytes).unwrap();
        path.display().to_string()
    }

    /// The files below a folder, in order.
    pub fn files(&self, relative: &str) -> Vec<PathBuf> {
        fn below(path: &Path) -> Vec<PathBuf> {
            match std::fs::read_dir(path) {
                Ok(entries) => entries.flat_map(|entry| below(&entry.unwrap().path())).collect(),
                Err(_) => Vec::from_iter(path.is_file().then(|| path.to_owned())),
            }
        }
        let mut files = below(&self.path(relative));
        files.sort();
        files
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        command.args(arguments).env("CUBEGATE_HOME", self.path("home")).stdin(Stdio::null());
        command
    }

    pub fn gateway(&self, settings: &[&str]) -> Server {
        self.start(&["serve"], settings)
    }

    pub fn engine(&self, settings: &[&str]) -> Server {
        self.start(&["engine"], settings)
    }

    pub fn start(&self, arguments: &[&str], settings: &[&str]) -> Server {
        let log = std::fs::File::options().create(true).append(true).open(self.path("servers.log")).unwrap();
        // Several threads, whatever the machine has, so that merging their results is always tested.
        // Tests that want the job engine say so, and the others can then count their engines and logs.
        let common = [
            "frontend.thrift.binary.bind.port=0",
            "engine.threads=3",
            "job.engine.enabled=false",
            "audit.enabled=false",
        ];
        let mut command = self.command(arguments);
        command.args(common.iter().chain(settings).flat_map(|setting| ["-c", setting]));
        let mut process = command.stdout(Stdio::piped()).stderr(log).spawn().unwrap();
        let mut lines = BufReader::new(process.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
        let (mut address, mut mysql_address) = (String::new(), String::new());
        while address.is_empty()
            && let Some(line) = lines.next()
        {
            match line.split_once(" is listening on ") {
                Some(("HiveServer2", found)) => address = found.to_owned(),
                Some(("MySQL", found)) => mysql_address = found.to_owned(),
                _ => {}
            }
        }
        let server = Server { address, mysql_address, process };
        assert_ne!(server.address, "", "{}", std::fs::read_to_string(self.path("servers.log")).unwrap());
        server
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        // With ZooKeeper, engines outlive all gateways.
        for pid in self.engine_pids() {
            let _ = kill(Pid::from_raw(pid.cast_signed()), Signal::SIGKILL);
        }
        if std::thread::panicking() {
            eprintln!("the test's files and logs are in {}", self.folder.path().display());
            self.folder.disable_cleanup(true);
        }
    }
}

impl Server {
    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    pub async fn session(&self, user: &str) -> Session {
        self.log_in(user, &[]).await.unwrap()
    }

    /// With the client's settings, each as `key=value`.
    pub async fn log_in(&self, user: &str, settings: &[&str]) -> cubegate_protocol::Result<Session> {
        let pairs = settings.iter().filter_map(|setting| setting.split_once('='));
        let settings = pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect();
        Session::open(&self.address, user, cubegate_protocol::OpenSession { settings, ..Default::default() })
            .await
    }

    pub async fn refusal(&self, user: &str, settings: &[&str]) -> String {
        self.log_in(user, settings).await.err().expect("the login should fail").message
    }

    pub fn has_ended(&mut self) -> bool {
        self.process.try_wait().unwrap().is_some()
    }

    pub fn stop(mut self, with: Signal) -> ExitStatus {
        signal(self.pid(), with);
        self.process.wait().unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if self.process.try_wait().is_ok_and(|status| status.is_none()) {
            [Signal::SIGCONT, Signal::SIGINT].into_iter().for_each(|it| signal(self.pid(), it));
            let _ = self.process.wait();
        }
    }
}

pub fn signal(pid: u32, signal: Signal) {
    kill(Pid::from_raw(pid.cast_signed()), signal).unwrap();
}

/// A process that has ended, but that its parent has not collected, does not run.
pub fn is_running(pid: u32) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/status")).is_ok_and(|status| !status.contains("State:\tZ"))
}
