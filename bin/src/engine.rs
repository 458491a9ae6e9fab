//! `cubegate engine`: launched by a gateway for one owner, or run alone for anyone.

use std::sync::Arc;

use anyhow::Result;
use cubegate_conf::keys;
use cubegate_engine::{Engine, EngineSetup, Identity};
use cubegate_ha::{EngineKey, Entry, LocalRegistry, Registry, ShareLevel};
use cubegate_protocol::{Anyone, Authenticator, EngineTag, hive};

use crate::deployment::{self, Deployment};
use crate::front;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    deployment: deployment::Arguments,
    /// The HiveServer2 port [default: frontend.thrift.binary.bind.port]
    #[arg(long, value_name = "N")]
    port: Option<u16>,
    #[arg(long, hide = true, requires = "id")]
    owner: Option<String>,
    #[arg(long, hide = true, requires = "owner")]
    id: Option<uuid::Uuid>,
}

pub async fn run(arguments: Arguments) -> Result<()> {
    front::prepare_process();
    let stop_signal = front::stop_signal()?;
    let Deployment { home, settings, secret } = arguments.deployment.open()?;
    let is_launched = arguments.owner.is_some();
    let (key, host, authenticator): (_, _, Arc<dyn Authenticator>) = match &arguments.owner {
        Some(owner) => {
            (EngineKey::new(ShareLevel::User, owner), "127.0.0.1".to_owned(), Arc::new(secret.clone()))
        }
        None => {
            (EngineKey::new(ShareLevel::Server, "server"), settings.get(&keys::BIND_HOST), Arc::new(Anyone))
        }
    };
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_name(c"cube-engine")?;

    let listener = hive::bind(&host, arguments.port.unwrap_or(settings.get(&keys::THRIFT_PORT))).await?;
    let (address, id) =
        (listener.local_addr()?.to_string(), arguments.id.unwrap_or_else(uuid::Uuid::new_v4).to_string());
    let engine = Arc::new(Engine::open(EngineSetup {
        identity: Identity { id: id.clone(), share_level: key.level.name(), owner: key.owner.clone() },
        tag: EngineTag::of(key.space().segments()),
        warehouse: home.warehouse(&settings),
        scratch: home.scratch(&id),
        settings: settings.clone(),
        secret,
    })?);
    let thrift = front::serve_thrift(listener, engine.clone(), authenticator, &settings);
    println!("HiveServer2 is listening on {address}");
    let entry =
        Entry { space: key.space(), id, address, pid: std::process::id(), attributes: Default::default() };
    // Held until the engine has stopped, because a gateway takes the entry's end for the engine's.
    let _registration = match is_launched {
        true => Some(LocalRegistry::new(home.registry()).register(&entry).await?),
        false => None,
    };

    stop_signal.await;
    drop(thrift);
    engine.stop().await;
    Ok(())
}
