//! ZooKeeper fails, or gives up on its clients.

use cubegate_ha::{EngineKey, Space};
use cubegate_tests::{Site, assert_contains, is_running, signal, wait_until};
use futures::future::join_all;
use nix::sys::signal::Signal;

use crate::{all_nodes, site, site_with};

const SHORT_SESSIONS: [&str; 2] = ["ha.zookeeper.session.timeout=3s", "ha.zookeeper.connection.timeout=20s"];

fn anns_space() -> Space {
    Space::Engines(EngineKey { level: "USER".into(), owner: "ann".into(), subdomain: "default".into() })
}

/// Freezes the processes until ZooKeeper has ended their sessions.
async fn expire(site: &Site, pids: &[u32]) {
    pids.iter().for_each(|pid| signal(*pid, Signal::SIGSTOP));
    let is_theirs = |node: &String| pids.iter().any(|pid| node.contains(&format!(";pid={pid};")));
    wait_until("their nodes are gone", async || !all_nodes(site).await.iter().any(is_theirs)).await;
}

#[tokio::test]
async fn an_ensemble_loses_its_leader_and_its_sessions_without_a_second_engine() {
    let mut site = site_with(3);
    let gateways = [site.gateway(&SHORT_SESSIONS), site.gateway(&SHORT_SESSIONS)];
    let session = gateways[0].session("ann").await;
    let engine = session.engine_pid().await;
    let engines_of = async |user| {
        join_all((0..10).map(async |login| gateways[login % 2].session(user).await.engine_pid().await)).await
    };

    let ensemble = site.zookeeper.as_mut().unwrap();
    ensemble.kill(ensemble.leader().unwrap());
    let bobs = engines_of("bob").await;
    assert_eq!(bobs, [bobs[0]; 10]);

    // The second gateway has never met ann's engine, and wakes before it.
    let frozen = [gateways[0].pid(), gateways[1].pid(), engine, bobs[0]];
    expire(&site, &frozen).await;
    frozen.iter().for_each(|pid| signal(*pid, Signal::SIGCONT));
    assert_eq!(engines_of("ann").await, [engine; 10]);
    assert_eq!(session.engine_pid().await, engine);
    assert_eq!((site.engine_pids(), site.files("home/logs").len()), ([engine, bobs[0]].into(), 2));
    let are_back = async || {
        site.list("server", &["state"]) == ["serving"; 2] && site.list("engine", &["state"]) == ["serving"; 2]
    };
    wait_until("all have registered again", are_back).await;

    // The new node is watched like the old one.
    let registry = site.registry();
    registry.remove(&anns_space(), &registry.watch(&anns_space(), &[]).await.unwrap()[0].id).await.unwrap();
    session.close().await;
    wait_until("it has drained", async || !is_running(engine)).await;
}

#[tokio::test]
async fn an_engine_that_wakes_beside_its_replacement_gives_way() {
    let site = site();
    let launcher = site.gateway(&SHORT_SESSIONS);
    let session = launcher.session("ann").await;
    let old = session.engine_pid().await;
    launcher.stop(Signal::SIGKILL);
    expire(&site, &[old]).await;
    let gateway = site.gateway(&[]);
    let new = gateway.session("ann").await.engine_pid().await;
    signal(old, Signal::SIGCONT);
    let states = [format!("draining|{old}"), format!("serving|{new}")];
    wait_until("the old one drains", async || site.list("engine", &["state", "pid"]) == states).await;
    let session = session.through(&gateway.address);
    assert_eq!(session.engine_pid().await, old);
    session.close().await;
    wait_until("it has ended", async || site.engine_pids() == [new].into()).await;
}

#[tokio::test]
async fn sessions_go_on_while_zookeeper_is_down() {
    let mut site = site();
    let gateway = site.gateway(&["ha.zookeeper.session.timeout=2s", "ha.zookeeper.connection.timeout=5s"]);
    let session = gateway.session("ann").await;
    let engine = session.engine_pid().await;
    site.zookeeper.as_mut().unwrap().kill(0);
    // This takes longer than the sessions last.
    assert_contains(gateway.refusal("bob", &[]).await, "ZooKeeper did not answer within 5s");
    assert_eq!([session.engine_pid().await, gateway.session("ann").await.engine_pid().await], [engine; 2]);

    site.zookeeper.as_mut().unwrap().revive();
    wait_until("new engines start", async || gateway.log_in("bob", &[]).await.is_ok()).await;
    assert_eq!(site.gateway(&[]).session("ann").await.engine_pid().await, engine);
    assert_eq!(site.list("engine", &["owner", "state"]), ["ann|serving", "bob|serving"]);
}

#[tokio::test]
async fn a_hung_engine_is_killed_by_a_gateway_that_never_used_it() {
    let site = site();
    let launcher = site.gateway(&[]);
    let engine = launcher.session("ann").await.engine_pid().await;
    drop(launcher);
    signal(engine, Signal::SIGSTOP);
    let _gateway =
        site.gateway(&["session.engine.alive.timeout=1s", "session.engine.alive.probe.interval=50ms"]);
    wait_until("it is killed", async || !is_running(engine)).await;
}

#[tokio::test]
async fn a_pool_takes_logins_while_zookeeper_is_down() {
    let mut site = site();
    let gateway = site.gateway(&["engine.pool.size=3", "ha.zookeeper.connection.timeout=2s"]);
    let engine = gateway.session("ann").await.engine_pid().await;
    site.zookeeper.as_mut().unwrap().kill(0);
    assert_eq!(gateway.session("ann").await.engine_pid().await, engine);
}
