//! Starting engines: initial SQL, failures, and limits.

use std::time::Duration;

use cubegate_ha::{EngineKey, Space};
use cubegate_protocol::{Backend, OpenSession, State};
use cubegate_tests::{ENDLESS, Session, Site, assert_contains, wait_until};
use futures::future::join_all;
use nix::sys::signal::Signal;

use crate::site;

#[tokio::test]
async fn initial_sql_runs_once_for_each_engine_and_for_each_session() {
    let site = site();
    let gateway = site.gateway(&[
        "engine.initialize.sql=CREATE DATABASE shop; CREATE TABLE shop.visits (who STRING); SET cube.routing = require",
        "engine.session.initialize.sql=INSERT INTO shop.visits VALUES ('${who}'); SET hivevar:who = 'set'",
    ]);
    for who in ["first", "second"] {
        let request = OpenSession {
            database: Some("shop".to_owned()),
            variables: [("who".to_owned(), who.to_owned())].into(),
            ..Default::default()
        };
        let session = Session::open(&gateway.address, "ann", request).await.unwrap();
        assert_eq!(session.run("SELECT MAX(who), '${who}' FROM visits").await, format!("{who}|set"));
    }
    let mistaken = ["engine.session.initialize.sql=USE shop; SELECT nope"];
    assert_eq!(
        gateway.refusal("ann", &mistaken).await,
        "statement 2 of engine.session.initialize.sql: column 'nope' not found (line 1, column 8)"
    );
}

#[tokio::test]
async fn a_statement_waits_for_a_slow_launch_and_has_its_log() {
    let site = site();
    let gateway =
        site.gateway(&[&format!("engine.initialize.sql={ENDLESS}"), "session.engine.initialize.timeout=6s"]);
    let session = gateway.session("ann").await;
    let operation = session.start("SELECT 1").await.unwrap();
    wait_until("the log tells", async || {
        session.log(operation).await.contains("Running statement 1 of engine.initialize.sql")
    })
    .await;
    assert_contains(session.log(operation).await, "for USER ann as process");
    assert_eq!(
        session.client.status(&session.user, operation, Duration::ZERO).await.unwrap().state,
        State::Running
    );

    let cause = "the engine of ann did not start: engine.initialize.sql had not finished after 6s";
    assert_eq!(gateway.refusal("ann", &["session.engine.launch.async=false"]).await, cause);
    assert_eq!(session.finish(operation).await.unwrap_err().message, cause);
    drop(session);
    wait_until("the engine has ended", async || site.engine_pids().is_empty()).await;
}

#[tokio::test]
async fn everyone_who_waits_for_a_failed_launch_learns_its_cause() {
    let site = site();
    let settings = [
        "___ann___.engine.memory=1MB",
        "___bob___.engine.initialize.sql=SELECT nope",
        "session.engine.initialize.timeout=1h",
    ];
    let gateways = [site.gateway(&settings), site.gateway(&settings)];
    for (user, cause) in [
        ("ann", "but must be at least 32MB"),
        ("bob", "statement 1 of engine.initialize.sql: column 'nope' not found (line 1, column 8)"),
    ] {
        let refusals = join_all(
            (0..6).map(|login| gateways[login % 2].refusal(user, &["session.engine.launch.async=false"])),
        )
        .await;
        refusals.iter().for_each(|refusal| assert_contains(refusal, cause));
    }
    assert_eq!(gateways[0].session("cy").await.run("SELECT 1").await, "1");
}

#[tokio::test]
async fn the_launch_lock_ends_with_a_killed_gateway() {
    let site = site();
    let (registry, key) = (
        site.registry(),
        EngineKey { level: "USER".into(), owner: "ann".into(), subdomain: "default".into() },
    );
    let (doomed, other) = (site.gateway(&["ha.zookeeper.session.timeout=2s"]), site.gateway(&[]));
    // The gateway then waits for this lock while it holds the key's.
    let launches = registry.lock(&Space::Launches).await.unwrap();
    let address = doomed.address.clone();
    let login = tokio::spawn(async move { Session::open(&address, "ann", Default::default()).await.is_ok() });
    let space = Space::Engines(key);
    wait_until("it holds the lock", async || {
        tokio::time::timeout(Duration::from_millis(500), registry.lock(&space)).await.is_err()
    })
    .await;
    doomed.stop(Signal::SIGKILL);
    launches.release().await;
    assert!(!login.await.unwrap());
    assert_eq!(site.engine_pids().len(), 0);
    assert_eq!(other.session("ann").await.run("SELECT 1").await, "1");
}

/// Runs an engine as a gateway would that then goes away, and returns what it has said by the time it ends.
async fn orphan(site: &Site, deadline: i64) -> String {
    let (id, deadline) = (format!("--id={}", uuid::Uuid::new_v4()), format!("--deadline={deadline}"));
    let key = ["--share-level=USER", "--owner=ann", "--subdomain=default", "--launched-by=ann"];
    site.run(
        &[&["engine", "--port=0", "-c", "session.engine.max.initial.wait=1s", &id, &deadline][..], &key]
            .concat(),
    )
    .2
}

#[tokio::test]
async fn an_engine_that_is_late_unclaimed_or_second_ends_by_itself() {
    let site = site();
    assert_contains(orphan(&site, 1).await, "it started too late");
    assert_contains(orphan(&site, i64::MAX).await, "Stopped: it had no sessions");
    let gateway = site.gateway(&[]);
    let first = gateway.session("ann").await.engine_pid().await;
    assert_contains(orphan(&site, i64::MAX).await, "Stopped: another engine has its key");
    assert_eq!(gateway.session("ann").await.engine_pid().await, first);
}

#[tokio::test]
async fn caps_on_engines_hold_across_gateways_and_spare_others() {
    let site = site();
    let settings =
        ["server.limit.engines=4", "server.limit.engines.per.user=3", "engine.share.level=CONNECTION"];
    let gateways = [site.gateway(&settings), site.gateway(&settings)];
    let logins = join_all((0..8).map(|login| gateways[login % 2].log_in("ann", &[]))).await;
    let refusals =
        Vec::from_iter(logins.iter().filter_map(|login| Some(login.as_ref().err()?.message.as_str())));
    assert_eq!(refusals, ["no further engine can start: server.limit.engines.per.user is 3"; 5]);
    let bob = gateways[0].session("bob").await;
    assert_eq!(
        gateways[1].refusal("cy", &[]).await,
        "no further engine can start: server.limit.engines is 4"
    );
    bob.close().await;
    wait_until("there is room again", async || gateways[1].log_in("cy", &[]).await.is_ok()).await;
}

#[tokio::test]
async fn a_launch_waits_while_too_many_others_run() {
    let site = site();
    let slow = format!("___ann___.engine.initialize.sql={ENDLESS}");
    let gateway = site.gateway(&[
        "server.limit.engine.startup=1",
        &slow,
        "___bob___.session.engine.initialize.timeout=500ms",
    ]);
    let _starting = gateway.session("ann").await;
    assert_contains(gateway.refusal("bob", &[]).await, "other launches kept it waiting");
    assert_eq!(site.list("engine", &["owner", "state"]), ["ann|starting"]);
    assert_eq!(site.run(&["ctl", "delete", "engine", &site.list("engine", &["id"])[0], "--kill"]).0, 0);
    assert_eq!(gateway.session("cy").await.run("SELECT 1").await, "1");
}
