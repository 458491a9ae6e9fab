//! `cubegate ctl` lists gateways, engines and sessions, and drains, stops or closes them.

use std::sync::Arc;

use anyhow::{Result, anyhow, bail};
use arrow::array::{ArrayRef, RecordBatch, StringArray};
use cubegate_gateway::{Control, Running};
use cubegate_ha::Entry;
use cubegate_protocol::{Page, Topic};

use crate::client::{Format, Printer};
use crate::deployment;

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

pub async fn run(Arguments { action, deployment }: Arguments) -> Result<()> {
    let deployment = deployment.open()?;
    let control =
        Control { registry: deployment.registry()?, secret: deployment.secret, always_encrypts: false };
    let outcome = match action {
        Action::List { kind: Kind::Server, user: Some(_), .. } => bail!("--user is for engines and sessions"),
        Action::List { kind: Kind::Server, format, .. } => return list_servers(&control, format).await,
        Action::List { kind: Kind::Engine, user, format } => {
            return list_engines(&control, user, format).await;
        }
        Action::List { kind: Kind::Session, user, format } => {
            return list_sessions(&control, user, format).await;
        }
        Action::Delete { kind: Kind::Engine, id, kill } => {
            control.stop_engine(&control.engine(&id).await?, kill).await?
        }
        Action::Delete { kill: true, .. } => bail!("--kill is for engines"),
        Action::Delete { kind: Kind::Server, id, .. } => control.drain_gateway(&id).await?,
        Action::Delete { kind: Kind::Session, id, .. } => {
            control.close_session(id.parse().map_err(|_| anyhow!("no session has the id '{id}'"))?).await?;
            format!("Session {id} is closed")
        }
    };
    println!("{outcome}");
    Ok(())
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

/// Asks every engine for its report, and warns of those that cannot be asked.
async fn ask_engines(control: &Control, topic: &Topic) -> Result<Vec<Running>> {
    let engines = control.ask_all(topic).await?;
    for Running { engine, report } in &engines {
        let _ = report.as_ref().inspect_err(|error| eprintln!("Warning: engine {}: {error}", engine.id));
    }
    Ok(engines)
}

async fn list_servers(control: &Control, format: Format) -> Result<()> {
    let rows = control.gateways().await?.into_iter().map(|(it, is_serving)| {
        let state = if is_serving { "serving" } else { "draining" };
        [&it.id, &it.address, &it.pid.to_string(), it.attribute(Entry::VERSION), state].map(str::to_owned)
    });
    print(format, ["id", "address", "pid", "version", "state"], rows)
}

async fn list_engines(control: &Control, owner: Option<String>, format: Format) -> Result<()> {
    let mut engines = ask_engines(control, &Topic::Usage).await?;
    engines.retain(|it| owner.as_ref().is_none_or(|owner| it.engine.key().owner == *owner));
    let rows = engines.into_iter().map(|running| {
        let state = running.state().to_owned();
        let Running { engine, report } = running;
        let (key, sessions) =
            (engine.key(), report.map(|it| it.usage.sessions.to_string()).unwrap_or_default());
        [
            engine.id,
            key.level,
            key.owner,
            key.subdomain,
            engine.address,
            engine.pid.to_string(),
            state,
            sessions,
        ]
    });
    print(format, ["id", "share_level", "owner", "subdomain", "address", "pid", "state", "sessions"], rows)
}

async fn list_sessions(control: &Control, user: Option<String>, format: Format) -> Result<()> {
    let mut rows = Vec::new();
    for Running { engine, report } in ask_engines(control, &Topic::Sessions).await? {
        let sessions = report.unwrap_or_default().sessions.into_iter();
        for it in sessions.filter(|it| user.as_ref().is_none_or(|user| it.user == *user)) {
            let (idle, running) = (it.idle.as_secs().to_string(), it.running_statements.to_string());
            rows.push([it.id.to_string(), it.user, engine.id.clone(), it.database, idle, running]);
        }
    }
    rows.sort();
    print(format, ["id", "user", "engine", "database", "idle_seconds", "running_statements"], rows)
}
