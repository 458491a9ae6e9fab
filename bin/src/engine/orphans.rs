//! Closes the sessions whose connections have ended with their gateway.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::Duration;

use anyhow::Result;
use cubegate_engine::Sessions;
use cubegate_ha::{Registry, Space};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

/// A client that calls within this time has found another gateway.
const GRACE: Duration = Duration::from_millis(500);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// If `can_lapse`, a gateway may be missing from the registry while it runs, as it may from ZooKeeper.
pub async fn close_orphans(
    registry: &dyn Registry,
    sessions: &Sessions,
    can_lapse: bool,
) -> Result<Infallible> {
    let (space, mut running, mut addresses) = (Space::RunningGateways, Vec::new(), HashMap::new());
    loop {
        running = registry.watch(&space, &running).await?;
        addresses.extend(running.iter().map(|gateway| (gateway.id.clone(), gateway.address.clone())));
        while sessions.gateways().iter().any(|id| running.iter().all(|gateway| gateway.id != *id)) {
            sleep(GRACE).await;
            let relied_on = sessions.gateways();
            let Ok(listed) = registry.list(&space).await else { continue };
            running = listed;
            for id in relied_on.iter().filter(|id| running.iter().all(|gateway| gateway.id != **id)) {
                // A successor may have its address by now.
                let address =
                    addresses.get(id).filter(|it| running.iter().all(|other| other.address != **it));
                if !(can_lapse && listens(address).await) {
                    sessions.close_orphans(id, GRACE);
                }
            }
        }
        addresses = running.iter().map(|gateway| (gateway.id.clone(), gateway.address.clone())).collect();
    }
}

async fn listens(address: Option<&String>) -> bool {
    let Some(address) = address else { return false };
    timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await.is_ok_and(|connected| connected.is_ok())
}
