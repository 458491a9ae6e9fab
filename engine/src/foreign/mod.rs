//! Lets an engine stand in front of another server that speaks HiveServer2. The engine keeps sessions, handles and
//! limits as any engine does, and passes statements on.

mod process;
mod session;

use std::ffi::OsString;
use std::path::Path;
use std::sync::OnceLock;

use cubegate_base::network;
use cubegate_conf::{Home, Settings, keys, placeholders};
use cubegate_protocol::{ErrorKind, Result};

pub use session::ForeignSession;

use self::process::Process;
use crate::identity::Identity;

pub struct ForeignServer {
    /// The name of the server's `engine.type`.
    pub name: String,
    address: String,
    password: String,
    /// The command that starts the server. It is empty if somebody else runs the server.
    command: Vec<OsString>,
    process: OnceLock<Process>,
}

impl ForeignServer {
    pub fn new(name: &str, home: &Home, settings: &Settings, identity: &Identity) -> Result<Self> {
        let (mut address, template) =
            (settings.get_named(&keys::TYPE_ADDRESS, name), settings.get_named(&keys::TYPE_COMMAND, name));
        let unfit = |cause: String| ErrorKind::Invalid.error(format!("engine.type.{name}: {cause}"));
        let mut command = Vec::new();
        if address.is_empty() == template.is_empty() {
            return Err(unfit("it needs either an address or a command".to_owned()));
        } else if address.is_empty() {
            let free = std::net::TcpListener::bind("127.0.0.1:0").and_then(|it| it.local_addr());
            let (free, Identity { id, share_level, owner, subdomain }) =
                (free.map_err(|it| unfit(it.to_string()))?, identity);
            let mut values = placeholders(home, settings, id, [share_level, owner, subdomain]);
            values.push(("port", free.port().to_string()));
            (address, command) = (free.to_string(), template.fill(&values, &[]).map_err(unfit)?);
        }
        let password = settings.get_named(&keys::TYPE_PASSWORD, name).0;
        Ok(Self { name: name.to_owned(), address, password, command, process: OnceLock::new() })
    }

    /// Runs the server's command in `folder`, and waits until its port is open.
    pub(crate) async fn start(&self, folder: &Path, timeout: std::time::Duration) -> Result<()> {
        let [program, arguments @ ..] = &self.command[..] else { return Ok(()) };
        let failed =
            |cause: String| ErrorKind::Invalid.error(format!("engine.type.{}.command {cause}", self.name));
        let process = Process::spawn(program, arguments, folder);
        let process =
            process.map_err(|cause| failed(format!("cannot run {}: {cause}", program.display())))?;
        let (process, address) = (self.process.get_or_init(|| process), self.address.clone());
        let listens = network::spawn(async move {
            while tokio::net::TcpStream::connect(&address).await.is_err() {
                tokio::time::sleep(std::time::Duration::from_millis(100)).await;
            }
        });
        tokio::select! {
            _ = listens => Ok(()),
            status = process.ended() => Err(failed(format!("has ended with {status}; the engine's log has its output"))),
            () = tokio::time::sleep(timeout), if !timeout.is_zero() => {
                Err(failed(format!("did not listen on {} within {timeout:?}", self.address)))
            }
        }
    }

    /// Completes when the server that was started has ended.
    pub(crate) async fn ended(&self) {
        match self.process.get() {
            Some(process) => drop(process.ended().await),
            None => std::future::pending().await,
        }
    }

    pub(crate) async fn stop(&self) {
        if let Some(process) = self.process.get() {
            process.stop().await;
        }
    }
}
