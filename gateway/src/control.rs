//! Gives an operator a view of the whole deployment, and control of it, through the registry and by asking engines.

use std::sync::Arc;
use std::time::Duration;

use cubegate_ha::{Entry, Registry, Space};
use cubegate_protocol::hive::{Client, Probe};
use cubegate_protocol::{
    Backend, EngineReport, EngineTag, ErrorKind, Handle, OperationHandle, Result, Secret, SessionHandle,
    Topic, User,
};
use futures::future::join_all;
use uuid::Uuid;

use crate::{kill_if_local, registry_failure};

/// How long to wait for an engine to answer, or to drain or stop as it was told.
const PATIENCE: Duration = Duration::from_secs(3);
const CHECK_INTERVAL: Duration = Duration::from_millis(20);

pub struct Control {
    pub registry: Arc<dyn Registry>,
    pub secret: Secret,
    /// Whether connections to engines use TLS on loopback too.
    pub always_encrypts: bool,
}

pub struct Running {
    pub engine: Entry,
    pub report: Result<EngineReport>,
}

impl Running {
    pub fn state(&self) -> &'static str {
        match self.report {
            Err(_) => "unreachable",
            Ok(EngineReport { is_draining: true, .. }) => "draining",
            Ok(EngineReport { is_starting: true, .. }) => "starting",
            Ok(_) => "serving",
        }
    }
}

impl Control {
    fn client(&self, engine: &Entry) -> Client {
        Client::for_engine(&engine.address, &engine.id, self.secret.clone(), self.always_encrypts)
    }

    pub async fn list(&self, space: &Space) -> Result<Vec<Entry>> {
        self.registry.list(space).await.map_err(registry_failure)
    }

    async fn remove(&self, space: &Space, entry: &Entry) -> Result<()> {
        self.registry.remove(space, &entry.id).await.map_err(registry_failure)
    }

    async fn report(&self, engine: &Entry, topic: &Topic) -> Result<EngineReport> {
        if engine.attribute(Entry::SECRET) != self.secret.fingerprint() {
            return Err(
                ErrorKind::Denied.error("it has another secret; give the settings that the gateways have")
            );
        }
        let report =
            tokio::time::timeout(PATIENCE, self.client(engine).report(&User::operator(), topic)).await;
        report.map_err(|_| ErrorKind::Unavailable.error("it does not answer"))?
    }

    pub async fn ask(&self, engines: Vec<Entry>, topic: &Topic) -> Vec<Running> {
        let ask =
            |engine: Entry| async move { Running { report: self.report(&engine, topic).await, engine } };
        join_all(engines.into_iter().map(ask)).await
    }

    pub async fn ask_all(&self, topic: &Topic) -> Result<Vec<Running>> {
        Ok(self.ask(self.list(&Space::RunningEngines).await?, topic).await)
    }

    /// Returns each running gateway, and whether it serves. The others are draining.
    pub async fn gateways(&self) -> Result<Vec<(Entry, bool)>> {
        let (serving, running) =
            (self.list(&Space::Gateways).await?, self.list(&Space::RunningGateways).await?);
        Ok(running.into_iter().map(|gateway| (gateway.clone(), serving.contains(&gateway))).collect())
    }

    async fn find(&self, space: &Space, what: &str, name: &str) -> Result<Entry> {
        let found =
            self.list(space).await?.into_iter().find(|entry| entry.id == name || entry.address == name);
        found.ok_or_else(|| {
            ErrorKind::UnknownHandle.error(format!("no {what} has the id or address '{name}'"))
        })
    }

    pub async fn engine(&self, name: &str) -> Result<Entry> {
        self.find(&Space::RunningEngines, "engine", name).await
    }

    /// Tells a gateway to drain, and returns a message for the operator.
    pub async fn drain_gateway(&self, name: &str) -> Result<String> {
        let gateway = self.find(&Space::RunningGateways, "gateway", name).await?;
        self.remove(&Space::Gateways, &gateway).await?;
        Ok(format!("Gateway {} is draining", gateway.id))
    }

    /// Drains or kills an engine, and returns a message for the operator that says what has become of it.
    pub async fn stop_engine(&self, engine: &Entry, kill: bool) -> Result<String> {
        self.remove(&Space::Engines(engine.key()), engine).await?;
        if !kill {
            // Gateways go on sending it sessions until it has noticed.
            wait_until(|| async {
                !self.report(engine, &Topic::Usage).await.is_ok_and(|report| !report.is_draining)
            })
            .await;
            return Ok(format!("Engine {} is draining", engine.id));
        }
        self.remove(&Space::RunningEngines, engine).await?;
        let has_closed = || async { self.client(engine).probe(PATIENCE).await == Probe::Absent };
        wait_until(has_closed).await;
        wait_until(|| async { !kill_if_local(engine) }).await;
        if !wait_until(has_closed).await {
            let Entry { id, pid, address, .. } = engine;
            return Err(ErrorKind::Unavailable.error(format!(
                "engine {id} has left the registry, but its process {pid} at {address} is not known to be gone"
            )));
        }
        Ok(format!("Engine {} is gone", engine.id))
    }

    /// The engine that has the session or operation, with the user and the handle for it.
    async fn holder(&self, id: Uuid, topic: &Topic, what: &str) -> Result<(Client, User, Handle)> {
        let (tag, mut engines) = (EngineTag::within(id), self.list(&Space::RunningEngines).await?);
        engines.retain(|engine| EngineTag::of(&engine.id) == tag);
        for Running { engine, report } in self.ask(engines, topic).await {
            let EngineReport { sessions, operations, .. } = report?;
            let mut logins =
                sessions.into_iter().map(|it| it.login).chain(operations.into_iter().map(|it| it.login));
            if let Some(user) = logins.next().as_deref().map(User::new).transpose()? {
                return Ok((self.client(&engine), user.clone(), Handle::sign(id, &user, &self.secret)));
            }
        }
        Err(ErrorKind::UnknownHandle.error(format!("no {what} has the id '{id}'")))
    }

    pub async fn close_session(&self, id: Uuid) -> Result<()> {
        let (client, user, handle) = self.holder(id, &Topic::Session(id), "session").await?;
        client.close_session(&user, SessionHandle(handle)).await
    }

    pub async fn close_operation(&self, id: Uuid) -> Result<()> {
        let (client, user, handle) = self.holder(id, &Topic::Operation(id), "operation").await?;
        client.close_operation(&user, OperationHandle(handle)).await
    }
}

/// Waits for a condition, and returns whether it came to hold in time.
async fn wait_until<F: Future<Output = bool>>(holds: impl Fn() -> F) -> bool {
    let wait = async {
        while !holds().await {
            tokio::time::sleep(CHECK_INTERVAL).await;
        }
    };
    tokio::time::timeout(PATIENCE, wait).await.is_ok()
}
