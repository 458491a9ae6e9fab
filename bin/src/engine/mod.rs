//! `cubegate engine` runs an engine, either launched by a gateway for one key or started alone for anyone.

mod orphans;
mod tenure;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use cubegate_conf::{EngineMode, ShareLevel, keys};
use cubegate_engine::{Engine, EngineSetup, ForeignServer, Identity};
use cubegate_gateway::Launcher;
use cubegate_ha::{EngineKey, Entry};
use cubegate_protocol::{Gate, Server, bind};
use tokio_util::task::AbortOnDropHandle;
use tracing::Level;

use self::tenure::Tenure;
use crate::client::printable;
use crate::deployment::{self, Deployment};
use crate::process;
use crate::signals::Signals;

/// An engine that is still stopping after this long exits as it is.
const STOP_DEADLINE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    deployment: deployment::Arguments,
    /// The HiveServer2 port [default: frontend.thrift.binary.bind.port]
    #[arg(long, value_name = "N")]
    port: Option<u16>,
    #[command(flatten)]
    assignment: Option<Assignment>,
}

/// What a gateway tells the engine that it launches.
#[derive(clap::Args)]
struct Assignment {
    #[arg(long, hide = true, required = false)]
    id: uuid::Uuid,
    #[arg(long, hide = true, required = false)]
    share_level: String,
    #[arg(long, hide = true, required = false)]
    owner: String,
    #[arg(long, hide = true, required = false)]
    subdomain: String,
    #[arg(long, hide = true, required = false)]
    launched_by: String,
    /// When the gateway gives up waiting, in milliseconds since 1970.
    #[arg(long, hide = true, required = false)]
    deadline: i64,
}

pub async fn run(Arguments { deployment, port, assignment }: Arguments) -> Result<()> {
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_name(c"cube-engine")?;
    let (signals, deployment) = (Signals::listen()?, deployment.open()?);
    process::prepare(&deployment.settings)?;
    let format = deployment.settings.get(&keys::LOG_FORMAT);
    match serve(deployment, port, assignment, signals).await {
        Ok(reason) => process::last_words(format, Level::INFO, &format!("Stopped: {reason}")),
        Err(error) => {
            process::last_words(
                format,
                Level::ERROR,
                &format!("Error: {}", printable(&format!("{error:#}"))),
            );
            std::process::exit(1);
        }
    }
    Ok(())
}

/// Runs the engine, and returns why it has stopped.
async fn serve(
    deployment: Deployment,
    port: Option<u16>,
    assignment: Option<Assignment>,
    mut signals: Signals,
) -> Result<&'static str> {
    let (id, [level, owner, subdomain]) = match &assignment {
        Some(it) => {
            (it.id.to_string(), [it.share_level.as_str(), &it.owner, &it.subdomain].map(str::to_owned))
        }
        None => (
            uuid::Uuid::new_v4().to_string(),
            [ShareLevel::Server.name(), "server", "default"].map(str::to_owned),
        ),
    };
    let key = EngineKey { level: level.clone(), owner: owner.clone(), subdomain: subdomain.clone() };
    let (mut settings, registry) =
        (Launcher::settings_for(&deployment.settings, &key), deployment.registry()?);
    if key == EngineKey::of_job_engine() {
        settings.configure(keys::ENGINE_MODE.declared.key, EngineMode::Job.name())?;
    }

    let serves_this_host = assignment.is_some() && !deployment.spans_hosts();
    let host = if serves_this_host { "127.0.0.1".to_owned() } else { settings.get(&keys::BIND_HOST) };
    let listener = bind(&host, port.unwrap_or(settings.get(&keys::THRIFT_PORT))).await?;
    let bound = listener.local_addr()?;
    let address = if serves_this_host { bound.to_string() } else { deployment.advertised(bound)? };
    let entry = Launcher::mark(&deployment.settings, deployment.entry(id.clone(), address)?.with_key(&key));
    let directory = deployment.directory()?;
    let gate = match assignment {
        Some(_) => Gate::for_gateways(directory.clone(), deployment.secret.clone(), &id),
        None => deployment.gate(directory.clone(), bound)?,
    };
    let identity = Identity { id: id.clone(), share_level: level, owner, subdomain };
    let foreign =
        key.engine_type().map(|name| ForeignServer::new(name, &deployment.home, &settings, &identity));
    let engine = Arc::new(Engine::open(EngineSetup {
        identity,
        foreign: foreign.transpose()?,
        secret: deployment.secret.clone(),
        settings: settings.clone(),
        warehouse: deployment.home.warehouse(&settings),
        tiers: deployment.home.tiers(&settings),
        registry: registry.clone(),
        directory,
        audit: deployment.audit(),
        private_paths: deployment.home.private_paths(&settings),
        secret_files: deployment.home.secret_files(&settings),
        scratch: deployment.home.scratch().join(&id),
    })?);
    let thrift = AbortOnDropHandle::new(tokio::spawn(
        Server::new(engine.clone(), gate, &settings).serve_thrift(listener),
    ));
    match assignment {
        Some(_) => tracing::info!("HiveServer2 is listening on {bound}"),
        None => println!("HiveServer2 is listening on {bound}"),
    }

    let mut tenure = Tenure::new(registry, engine.clone(), settings);
    let serve = async {
        match assignment {
            Some(it) => tenure.serve(&entry.with(Entry::LAUNCHED_BY, &it.launched_by), it.deadline).await,
            None => engine.started().await.map(|()| std::future::pending())?.await,
        }
    };
    let outcome = tokio::select! {
        outcome = serve => outcome,
        () = engine.orphaned() => Ok("the server of its engine.type has ended"),
        _ = signals.next() => Ok("it was told to stop"),
    };

    std::thread::spawn(|| {
        std::thread::sleep(STOP_DEADLINE);
        std::process::exit(1);
    });
    engine.sessions.drain();
    drop(thrift);
    engine.stop().await;
    tenure.end().await;
    outcome
}
