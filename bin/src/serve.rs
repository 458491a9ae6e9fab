//! `cubegate serve`.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result};
use cubegate_conf::keys;
use cubegate_gateway::{Gateway, Launcher};
use cubegate_ha::{Lease, LocalRegistry};
use cubegate_protocol::{Anyone, hive};
use tokio_util::task::AbortOnDropHandle;

use crate::deployment::{Arguments, Deployment};
use crate::front;

pub struct RunningGateway {
    pub address: SocketAddr,
    gateway: Arc<Gateway>,
    registration: Box<dyn Lease>,
    thrift: AbortOnDropHandle<()>,
}

pub async fn run(arguments: Arguments) -> Result<()> {
    front::prepare_process();
    let stop_signal = front::stop_signal()?;
    let gateway = RunningGateway::start(arguments.open()?).await?;
    println!("HiveServer2 is listening on {}", gateway.address);
    stop_signal.await;
    gateway.stop().await
}

impl RunningGateway {
    pub async fn start(Deployment { home, settings, secret }: Deployment) -> Result<Self> {
        let listener = hive::bind(&settings.get(&keys::BIND_HOST), settings.get(&keys::THRIFT_PORT)).await?;
        let address = listener.local_addr()?;
        let registry = Arc::new(LocalRegistry::new(home.registry()));
        let program = std::env::current_exe().context("cannot find this program, which engines run too")?;
        let gateway =
            Arc::new(Gateway::new(registry, Launcher { program, home, settings: settings.clone() }, secret));
        let thrift = front::serve_thrift(listener, gateway.clone(), Arc::new(Anyone), &settings);
        let registration = gateway.register(address.to_string()).await?;
        Ok(Self { address, gateway, registration, thrift })
    }

    pub async fn stop(self) -> Result<()> {
        drop(self.thrift);
        Ok(self.gateway.stop(self.registration).await?)
    }
}
