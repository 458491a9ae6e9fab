//! Tests with a real ZooKeeper.

#[path = "../any_registry/mod.rs"]
mod any_registry;
mod hosts;
mod nodes;
mod outages;

use cubegate_tests::Site;
use zookeeper_client::Client;

fn site_with(servers: usize) -> Site {
    Site::new(env!("CARGO_BIN_EXE_cubegate")).with_zookeeper(servers)
}

fn site() -> Site {
    site_with(1)
}

async fn zookeeper(site: &Site) -> Client {
    let connector = Client::connector().with_session_timeout(std::time::Duration::from_secs(30));
    connector.connect(&site.zookeeper.as_ref().unwrap().addresses()).await.unwrap()
}

/// The paths of all nodes but ZooKeeper's own, in order.
async fn all_nodes(site: &Site) -> Vec<String> {
    let (client, mut nodes, mut next) = (zookeeper(site).await, vec![String::new()], 0);
    while let Some(path) = nodes.get(next).cloned() {
        let children =
            client.list_children(if path.is_empty() { "/" } else { &path }).await.unwrap_or_default();
        nodes
            .extend(children.iter().filter(|name| *name != "zookeeper").map(|name| format!("{path}/{name}")));
        next += 1;
    }
    nodes.sort();
    nodes.split_off(1)
}
