//! `cubegate ctl`: it works on the registry, and asks engines directly.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use arrow::array::{ArrayRef, RecordBatch, StringArray};
use cubegate_gateway::kill_if_local;
use cubegate_ha::{Entry, Registry, Space};
use cubegate_protocol::hive::{Client, Probe};
use cubegate_protocol::{Backend, EngineReport, Handle, Page, Secret, SessionHandle, User};
use futures::future::join_all;

use crate::client::{Format, Printer};
use crate::deployment;

/// For an engine's answer.
const PATIENCE: Duration = Duration::from_secs(3);
const CHECK_INTERVAL: Duration = Duration::from_millis(20);

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    deployment: deployment::Arguments,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List gateways, engines or sessions
    List {
        kind: Kind,
        /// Only the engines of this owner, or the sessions of this user
        #[arg(long, value_name = "NAME")]
        user: Option<String>,
        #[arg(long, value_enum, default_value = "table")]
        format: Format,
    },
    /// Drain a gateway or an engine, or close a session
    Delete {
        kind: Kind,
        /// As listed. A gateway or an engine can also be named by its address.
        id: String,
        /// Stop the engine at once, and wait until it is gone
        #[arg(long)]
        kill: bool,
    },
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Kind {
    Server,
    Engine,
    Session,
}

struct Control {
    registry: Arc<dyn Registry>,
    secret: Secret,
}

pub async fn run(Arguments { action, deployment }: Arguments) -> Result<()> {
    let deployment = deployment.open()?;
    let control = Control { registry: deployment.registry()?, secret: deployment.secret };
    match action {
        Action::List { kind: Kind::Server, user: Some(_), .. } => bail!("--user is for engines and sessions"),
        Action::List { kind: Kind::Server, format, .. } => control.list_servers(format).await,
        Action::List { kind: Kind::Engine, user, format } => control.list_engines(user, format).await,
        Action::List { kind: Kind::Session, user, format } => control.list_sessions(user, format).await,
        Action::Delete { kind: Kind::Engine, id, kill } => control.delete_engine(&id, kill).await,
        Action::Delete { kill: true, .. } => bail!("--kill is for engines"),
        Action::Delete { kind: Kind::Server, id, .. } => control.delete_server(&id).await,
        Action::Delete { kind: Kind::Session, id, .. } => control.delete_session(&id).await,
    }
}

pub fn print<const N: usize>(
    format: Format,
    names: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Result<()> {
    let rows = Vec::from_iter(rows);
    let column = |place: usize| {
        Arc::new(StringArray::from_iter_values(rows.iter().map(|row| &row[place]))) as ArrayRef
    };
    let batch = RecordBatch::try_from_iter(names.into_iter().zip((0..N).map(column)))?;
    let mut printer = Printer::new(format, false);
    printer.print(Page { schema: batch.schema(), batches: vec![batch], last: true })?;
    printer.finish()
}

impl Control {
    fn client(&self, engine: &Entry) -> Client {
        Client::for_engine(&engine.address, &engine.id, self.secret.clone(), false)
    }

    async fn report(&self, engine: &Entry) -> Result<EngineReport> {
        if engine.attribute(Entry::SECRET) != self.secret.fingerprint() {
            bail!("it has another secret; give the settings that the gateways have");
        }
        let report = tokio::time::timeout(PATIENCE, self.client(engine).report(&User::operator())).await;
        Ok(report.map_err(|_| anyhow!("it does not answer"))??)
    }

    /// It warns of engines that cannot be asked.
    async fn reports(&self) -> Result<Vec<(Entry, Option<EngineReport>)>> {
        let ask = async |engine: Entry| {
            let report = self
                .report(&engine)
                .await
                .inspect_err(|error| eprintln!("Warning: engine {}: {error}", engine.id));
            (engine, report.ok())
        };
        Ok(join_all(self.registry.list(&Space::RunningEngines).await?.into_iter().map(ask)).await)
    }

    async fn find(&self, space: &Space, what: &str, name: &str) -> Result<Entry> {
        let found = self
            .registry
            .list(space)
            .await?
            .into_iter()
            .find(|entry| entry.id == name || entry.address == name);
        found.with_context(|| format!("no {what} has the id or address '{name}'"))
    }

    async fn list_servers(&self, format: Format) -> Result<()> {
        let serving = self.registry.list(&Space::Gateways).await?;
        let rows = self.registry.list(&Space::RunningGateways).await?.into_iter().map(|it| {
            let state = if serving.contains(&it) { "serving" } else { "draining" };
            [&it.id, &it.address, &it.pid.to_string(), it.attribute(Entry::VERSION), state].map(str::to_owned)
        });
        print(format, ["id", "address", "pid", "version", "state"], rows)
    }

    async fn list_engines(&self, owner: Option<String>, format: Format) -> Result<()> {
        let reports = self.reports().await?.into_iter();
        let rows = reports
            .filter(|(engine, _)| owner.as_ref().is_none_or(|owner| engine.key().owner == *owner))
            .map(|(engine, report)| {
                let state = match report {
                    None => "unreachable",
                    Some(EngineReport { is_draining: true, .. }) => "draining",
                    Some(EngineReport { is_starting: true, .. }) => "starting",
                    Some(_) => "serving",
                };
                let (key, sessions) = (
                    engine.key(),
                    report.map(|report| report.sessions.len().to_string()).unwrap_or_default(),
                );
                [
                    engine.id,
                    key.level,
                    key.owner,
                    key.subdomain,
                    engine.address,
                    engine.pid.to_string(),
                    state.to_owned(),
                    sessions,
                ]
            });
        print(
            format,
            ["id", "share_level", "owner", "subdomain", "address", "pid", "state", "sessions"],
            rows,
        )
    }

    async fn list_sessions(&self, user: Option<String>, format: Format) -> Result<()> {
        let mut rows = Vec::new();
        for (engine, report) in self.reports().await? {
            for it in report
                .unwrap_or_default()
                .sessions
                .into_iter()
                .filter(|it| user.as_ref().is_none_or(|user| it.user == *user))
            {
                let (idle, running) = (it.idle.as_secs().to_string(), it.running_statements.to_string());
                rows.push([it.id.to_string(), it.user, engine.id.clone(), it.database, idle, running]);
            }
        }
        rows.sort();
        print(format, ["id", "user", "engine", "database", "idle_seconds", "running_statements"], rows)
    }

    async fn delete_server(&self, name: &str) -> Result<()> {
        let gateway = self.find(&Space::RunningGateways, "gateway", name).await?;
        self.registry.remove(&Space::Gateways, &gateway.id).await?;
        println!("Gateway {} is draining", gateway.id);
        Ok(())
    }

    async fn delete_engine(&self, name: &str, kill: bool) -> Result<()> {
        let engine = self.find(&Space::RunningEngines, "engine", name).await?;
        self.registry.remove(&Space::Engines(engine.key()), &engine.id).await?;
        if !kill {
            // Gateways go on sending it sessions until it has noticed.
            wait_until(async || !self.report(&engine).await.is_ok_and(|report| !report.is_draining)).await;
            println!("Engine {} is draining", engine.id);
            return Ok(());
        }
        self.registry.remove(&Space::RunningEngines, &engine.id).await?;
        let has_closed = async || self.client(&engine).probe(PATIENCE).await == Probe::Absent;
        wait_until(has_closed).await;
        wait_until(async || !kill_if_local(&engine)).await;
        if !wait_until(has_closed).await {
            bail!(
                "engine {} has left the registry, but its process {} at {} is not known to be gone",
                engine.id,
                engine.pid,
                engine.address
            );
        }
        println!("Engine {} is gone", engine.id);
        Ok(())
    }

    async fn delete_session(&self, id: &str) -> Result<()> {
        for (engine, report) in self.reports().await? {
            if let Some(session) =
                report.unwrap_or_default().sessions.iter().find(|session| session.id.to_string() == id)
            {
                let user = User::new(&session.login)?;
                self.client(&engine)
                    .close_session(&user, SessionHandle(Handle::sign(session.id, &user, &self.secret)))
                    .await?;
                println!("Session {id} is closed");
                return Ok(());
            }
        }
        bail!("no session has the id '{id}'")
    }
}

/// Returns whether it came to hold in time.
async fn wait_until(holds: impl AsyncFn() -> bool) -> bool {
    let wait = async {
        while !holds().await {
            tokio::time::sleep(CHECK_INTERVAL).await;
        }
    };
    tokio::time::timeout(PATIENCE, wait).await.is_ok()
}
