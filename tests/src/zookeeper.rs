use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use tempfile::TempDir;

/// A real ZooKeeper of one server or several, killed when dropped.
pub struct Ensemble {
    folder: TempDir,
    /// For clients, the quorum and elections.
    ports: Vec<[u16; 3]>,
    servers: Vec<Option<Child>>,
}

/// Below the range from which the system hands out ports, so that none is taken while its server is down.
/// This process holds the UDP port of that number, so that other tests pass it over.
fn free_port() -> u16 {
    std::iter::repeat_with(|| fastrand::u16(12_000..32_000))
        .filter(|port| UdpSocket::bind(("127.0.0.1", *port)).map(std::mem::forget).is_ok())
        .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .unwrap()
}

impl Ensemble {
    pub fn start(size: usize) -> Self {
        let ports = Vec::from_iter((0..size).map(|_| [(); 3].map(|()| free_port())));
        let mut ensemble =
            Self { folder: TempDir::new().unwrap(), ports, servers: Vec::from_iter((0..size).map(|_| None)) };
        ensemble.revive();
        ensemble
    }

    pub fn addresses(&self) -> String {
        Vec::from_iter(self.ports.iter().map(|[port, ..]| format!("127.0.0.1:{port}"))).join(",")
    }

    /// Starts the servers that are down, and waits until all serve.
    pub fn revive(&mut self) {
        let peers = (1..)
            .zip(&self.ports)
            .map(|(number, [_, quorum, election])| format!("server.{number}=127.0.0.1:{quorum}:{election}"));
        let peers = Vec::from_iter(peers.filter(|_| self.ports.len() > 1));
        for (place, server) in self.servers.iter_mut().enumerate().filter(|(_, server)| server.is_none()) {
            let mut command = Command::new(crate::test_file("zookeeper"));
            command
                .arg(self.folder.path().join(place.to_string()))
                .args([self.ports[place][0].to_string(), (place + 1).to_string()]);
            *server = Some(command.args(&peers).spawn().unwrap());
        }
        let started = Instant::now();
        while let Some(place) = (0..self.ports.len()).find(|place| self.mode(*place).is_none()) {
            let log = || {
                std::fs::read_to_string(self.folder.path().join(format!("{place}/log"))).unwrap_or_default()
            };
            let is_running =
                self.servers[place].as_mut().is_some_and(|server| server.try_wait().unwrap().is_none());
            assert!(
                is_running && started.elapsed() < crate::PATIENCE,
                "ZooKeeper did not start; tests/run installs it. {}",
                log()
            );
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    fn mode(&self, place: usize) -> Option<String> {
        let (mut socket, mut report) =
            (TcpStream::connect(("127.0.0.1", self.ports[place][0])).ok()?, String::new());
        socket.set_read_timeout(Some(Duration::from_secs(1))).ok()?;
        socket.write_all(b"srvr").and_then(|()| socket.read_to_string(&mut report)).ok()?;
        report.lines().find_map(|line| line.strip_prefix("Mode: ")).map(str::to_owned)
    }

    pub fn leader(&self) -> Option<usize> {
        (0..self.ports.len()).find(|place| self.mode(*place).as_deref() == Some("leader"))
    }

    pub fn kill(&mut self, place: usize) {
        if let Some(mut server) = self.servers[place].take() {
            let _ = server.kill().and_then(|()| server.wait());
        }
    }
}

impl Drop for Ensemble {
    fn drop(&mut self) {
        (0..self.servers.len()).for_each(|place| self.kill(place));
    }
}
