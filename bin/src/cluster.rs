//! `cubegate cluster` runs Ballista's scheduler or an executor, the servers that compute for engines.

use anyhow::{Context, Result, ensure};
use cubegate_conf::keys;
use cubegate_engine::cluster::{serve_executor, serve_scheduler};
use cubegate_protocol::bind;

use crate::deployment;
use crate::process;
use crate::signals::Signals;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    role: Role,
    #[command(flatten)]
    deployment: deployment::Arguments,
}

#[derive(clap::Subcommand)]
enum Role {
    /// Share out engines' plans among the executors
    Scheduler,
    /// Compute for the scheduler at cluster.scheduler
    Executor,
}

pub async fn run(Arguments { role, deployment }: Arguments) -> Result<()> {
    let deployment = deployment.open()?;
    let settings = &deployment.settings;
    process::prepare(settings)?;
    let port = match role {
        Role::Scheduler => &keys::SCHEDULER_PORT,
        Role::Executor => &keys::EXECUTOR_PORT,
    };
    let listener =
        bind(&settings.get(&keys::BIND_HOST), settings.get(port)).await.context(port.declared.key)?;
    let bound = listener.local_addr()?;
    ensure!(
        bound.ip().is_loopback() || settings.get(&keys::OPEN_TO_NETWORK),
        "the cluster has no logins, so anybody who reaches {} could read all files; on a private network, set {} to true",
        bound.ip(),
        keys::OPEN_TO_NETWORK.declared.key
    );
    let advertised = deployment.advertised(bound)?;
    let (host, _) = advertised.rsplit_once(':').unwrap_or_default();
    match role {
        Role::Scheduler => {
            let mut signals = Signals::listen()?;
            tokio::select! {
                outcome = serve_scheduler(listener, host, settings, || println!("The scheduler is listening on {bound}")) => outcome?,
                _ = signals.next() => {}
            }
        }
        Role::Executor => {
            // Ballista binds the port itself, and must know its number before.
            drop(listener);
            let announce = || println!("The executor is listening on {bound}");
            serve_executor(bound, host, &deployment.home, settings, announce).await?
        }
    }
    Ok(())
}
