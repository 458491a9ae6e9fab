use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

use crate::Session;

/// A folder with a home and room for users' files. It stays, with its logs, if the test fails.
pub struct Site {
    program: PathBuf,
    folder: TempDir,
}

/// A gateway or an engine, stopped when dropped.
pub struct Server {
    pub address: String,
    process: Child,
}

impl Site {
    pub fn new(program: &str) -> Self {
        Self { program: program.into(), folder: TempDir::with_prefix("cubegate-").unwrap() }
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
        self.start("serve", settings)
    }

    pub fn engine(&self, settings: &[&str]) -> Server {
        self.start("engine", settings)
    }

    fn start(&self, role: &str, settings: &[&str]) -> Server {
        let log = std::fs::File::options().create(true).append(true).open(self.path("servers.log")).unwrap();
        // Several threads, whatever the machine has, so that merging their results is always tested.
        let mut command =
            self.command(&[role, "-c", "frontend.thrift.binary.bind.port=0", "-c", "engine.threads=3"]);
        command.args(settings.iter().flat_map(|setting| ["-c", setting]));
        let mut process = command.stdout(Stdio::piped()).stderr(log).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(process.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        let address = line.trim().strip_prefix("HiveServer2 is listening on ").map(str::to_owned);
        let server = Server { address: address.unwrap_or_default(), process };
        assert_ne!(server.address, "", "{}", std::fs::read_to_string(self.path("servers.log")).unwrap());
        server
    }
}

impl Drop for Site {
    fn drop(&mut self) {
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
        Session::open(&self.address, user, Default::default()).await.unwrap()
    }

    pub fn stop(mut self, with: Signal) -> ExitStatus {
        signal(self.pid(), with);
        self.process.wait().unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if self.process.try_wait().is_ok_and(|status| status.is_none()) {
            signal(self.pid(), Signal::SIGTERM);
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
