//! What Cubegate keeps in ZooKeeper.

use cubegate_protocol::VERSION;
use cubegate_tests::{assert_contains, wait_until};
use zookeeper_client::{Acls, CreateMode, Error};

use crate::{all_nodes, site, zookeeper};

#[tokio::test]
async fn nodes_are_laid_out_as_in_kyuubi() {
    let site = site();
    let (gateway, client) = (site.gateway(&["ha.namespace=apps/sql"]), zookeeper(&site).await);
    gateway.session("ann").await;
    let [name] = &client.list_children("/apps/sql").await.unwrap()[..] else {
        panic!("only the gateway may be there")
    };
    assert!(name.starts_with(&format!("serverUri={};version={VERSION};", gateway.address)), "{name}");
    assert!(name.ends_with(";sequence=0000000000"), "{name}");
    assert_eq!(client.get_data(&format!("/apps/sql/{name}")).await.unwrap().0, gateway.address.as_bytes());
    let engines = client.list_children(&format!("/apps/sql_{VERSION}_USER_CUBE/ann/default")).await.unwrap();
    assert_contains(&engines[0], ";refId=");
}

#[tokio::test]
async fn with_a_digest_anyone_reads_and_only_its_holders_write() {
    let site = site();
    let gateway = site.gateway(&["ha.zookeeper.auth.type=DIGEST", "ha.zookeeper.auth.digest=cube:swordfish"]);
    let (session, stranger) = (gateway.session("ann").await, zookeeper(&site).await);
    assert_eq!(session.run("SET ha.zookeeper.auth.digest").await, "ha.zookeeper.auth.digest|(hidden)");
    let nodes = all_nodes(&site).await;
    for node in nodes.iter().filter(|node| node.contains("serverUri=") && !node.contains("_launches")) {
        assert_eq!(stranger.delete(node, None).await, Err(Error::NoAuth), "{node}");
    }
    let intruder = stranger
        .create("/cubegate/intruder", b"", &CreateMode::Ephemeral.with_acls(Acls::anyone_all()))
        .await;
    assert_eq!(intruder.err(), Some(Error::NoAuth));
    assert_eq!(site.list("server", &["address"]), [gateway.address.as_str()]);
    assert_contains(site.run(&["ctl", "delete", "server", &gateway.address]).2, "not authorized");
}

#[tokio::test]
async fn when_all_is_idle_nothing_is_left() {
    let site = site();
    let gateway = site.gateway(&["session.engine.idle.timeout=500ms"]);
    let lasting =
        async || Vec::from_iter(all_nodes(&site).await.into_iter().filter(|node| !node.contains("_lock")));
    let baseline = lasting().await;
    for level in ["CONNECTION", "USER", "GROUP", "SERVER"] {
        let session = gateway
            .log_in("ann", &[&format!("engine.share.level={level}"), "engine.pool.size=2"])
            .await
            .unwrap();
        session.run("SELECT 1").await;
    }
    let killed = gateway.session("bob").await;
    cubegate_tests::signal(killed.engine_pid().await, nix::sys::signal::Signal::SIGKILL);
    wait_until("the engines have ended", async || site.engine_pids().is_empty()).await;
    wait_until("their nodes are gone", async || all_nodes(&site).await == baseline).await;
    wait_until("their folders are gone", async || {
        std::fs::read_dir(site.path("home/scratch")).unwrap().count() == 0
    })
    .await;
    drop(gateway);
    wait_until("no node is left", async || all_nodes(&site).await.is_empty()).await;
}

#[tokio::test]
async fn by_default_no_stranger_can_list_a_gateway() {
    let site = site();
    let (stranger, open) = (zookeeper(&site).await, CreateMode::Persistent.with_acls(Acls::anyone_all()));
    for path in ["/cubegate", "/cubegate/planted"] {
        stranger.create(path, b"", &open).await.unwrap();
    }
    assert_contains(site.run(&["serve", "-c", "frontend.thrift.binary.bind.port=0"]).2, "open to all");
    stranger.delete("/cubegate/planted", None).await.unwrap();
    let gateway = site.gateway(&[]);
    gateway.session("ann").await;
    for folder in ["/cubegate", "/cubegate_engines", &format!("/cubegate_{VERSION}_USER_CUBE/ann/default")] {
        assert_eq!(
            stranger.create(&format!("{folder}/planted"), b"", &open).await.err(),
            Some(Error::NoAuth)
        );
    }
}
