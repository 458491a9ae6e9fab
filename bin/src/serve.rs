//! `cubegate serve` runs a gateway: it opens the ports, joins the deployment, and drains when told to stop.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use cubegate_conf::{Protocol, Setting, keys};
use cubegate_gateway::{Gateway, Launcher, Membership, Rest};
use cubegate_protocol::http::Paths;
use cubegate_protocol::{Server, bind};
use tokio::task::JoinSet;

use crate::deployment::{Arguments, Deployment};
use crate::process;
use crate::signals::{Signals, Stop};

pub struct RunningGateway {
    pub address: SocketAddr,
    other_addresses: Vec<(&'static str, SocketAddr)>,
    server: Arc<Server>,
    listeners: JoinSet<()>,
    membership: Membership,
    drain_timeout: Duration,
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let (mut signals, deployment) = (Signals::listen()?, arguments.open()?);
    process::prepare(&deployment.settings)?;
    let mut gateway = tokio::select! {
        started = RunningGateway::start(deployment) => started?,
        _ = signals.next() => return Ok(()),
    };
    for (name, address) in &gateway.other_addresses {
        println!("{name} is listening on {address}");
    }
    println!("HiveServer2 is listening on {}", gateway.address);
    let stop = tokio::select! {
        stop = signals.next() => stop,
        () = gateway.membership.revoked() => Stop::Gracefully,
    };
    if stop == Stop::Gracefully {
        tokio::select! {
            () = gateway.drain() => {}
            _ = signals.next() => {}
        }
    }
    gateway.stop().await
}

impl RunningGateway {
    pub async fn start(deployment: Deployment) -> Result<Self> {
        let (settings, host) = (deployment.settings.clone(), deployment.settings.get(&keys::BIND_HOST));
        let binary = bind(&host, settings.get(&keys::THRIFT_PORT)).await?;
        let (address, mut other_addresses) = (binary.local_addr()?, Vec::new());
        let directory = deployment.directory()?;
        let gate = deployment.gate(directory.clone(), address)?;
        let serves = |protocol| settings.get(&keys::PROTOCOLS).contains(&protocol);
        let mut listen_for = async |is_wanted: bool, name, port: &Setting<u16>| {
            if !is_wanted {
                return anyhow::Ok(None);
            }
            let listener = bind(&host, settings.port(port)).await.context(port.declared.key)?;
            other_addresses.push((name, listener.local_addr()?));
            Ok(Some(listener))
        };
        let http =
            listen_for(serves(Protocol::ThriftHttp) || serves(Protocol::Rest), "HTTP", &keys::HTTP_PORT)
                .await?;
        let mysql = listen_for(serves(Protocol::Mysql), "MySQL", &keys::MYSQL_PORT).await?;
        let entry = deployment.entry(uuid::Uuid::new_v4().to_string(), deployment.advertised(address)?)?;

        let http_address = http.as_ref().map(|http| deployment.advertised(http.local_addr()?)).transpose()?;

        // Unlike the file's path, this stays valid when an upgrade replaces the file.
        let launcher = Launcher {
            program: "/proc/self/exe".into(),
            home: deployment.home.clone(),
            settings: settings.clone(),
        };
        let gateway =
            Arc::new(Gateway::new(entry, deployment.registry()?, launcher, deployment.secret, directory));
        let membership = gateway.join().await?;
        let rest = http_address.filter(|_| serves(Protocol::Rest)).map(|address| {
            let reread = move || {
                deployment
                    .arguments
                    .clone()
                    .open()
                    .map(|it| it.settings)
                    .map_err(|error| format!("{error:#}"))
            };
            let (warehouse, home) = (deployment.home.warehouse(&settings), deployment.home.clone());
            let check = move || cubegate_engine::check_storage(&warehouse, home.path());
            Rest::new(gateway.clone(), &gate, address, Box::new(reread), Arc::new(check))
        });
        let (server, mut listeners) = (Server::new(gateway, gate, &settings), JoinSet::new());
        listeners.spawn(server.clone().serve_thrift(binary));
        if let Some(http) = http {
            let thrift = serves(Protocol::ThriftHttp).then(|| settings.get(&keys::HTTP_PATH));
            let paths = Paths { thrift, others: rest.map(|rest| Box::new(rest) as _) };
            listeners.spawn(server.clone().serve_http(http, paths));
        }
        if let Some(mysql) = mysql {
            listeners.spawn(server.clone().serve_mysql(mysql));
        }
        Ok(Self {
            address,
            other_addresses,
            server,
            listeners,
            membership,
            drain_timeout: settings.get(&keys::GATEWAY_DRAIN_TIMEOUT),
        })
    }

    /// Takes no new clients, and waits for the sessions that would end with this gateway.
    async fn drain(&mut self) {
        tracing::info!("draining for up to {:?}; a further signal stops at once", self.drain_timeout);
        self.membership.withdraw().await;
        self.listeners.shutdown().await;
        let _ = tokio::time::timeout(self.drain_timeout, self.server.drain()).await;
    }

    pub async fn stop(mut self) -> Result<()> {
        self.membership.withdraw().await;
        self.listeners.shutdown().await;
        self.server.close_sessions().await;
        Ok(self.membership.leave().await?)
    }
}
