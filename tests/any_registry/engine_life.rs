//! Engines that die, hang, age and fall idle.

use std::time::Duration;

use cubegate_protocol::{Backend, ErrorKind};
use cubegate_tests::{ENDLESS, assert_contains, is_running, signal, wait_until};
use nix::sys::signal::Signal;

use crate::site;

#[tokio::test]
async fn a_dead_or_hung_engine_fails_its_own_sessions_and_is_replaced() {
    let site = site();
    // Its nodes would outlast the test, so replacing it cannot be waiting for them to expire.
    let patient = ["session.engine.alive.probe.interval=200ms", "ha.zookeeper.session.timeout=60s"];
    // Only the gateway that gives up first knows why the engine was killed.
    let (gateway, other) = (
        site.gateway(&[&patient[..], &["session.engine.alive.timeout=5s"]].concat()),
        site.gateway(&patient),
    );
    let bob = gateway.session("bob").await;
    bob.run("CREATE TABLE kept AS SELECT 42 AS answer").await;
    for (fault, cause) in
        [(Signal::SIGKILL, "it was killed by SIGKILL"), (Signal::SIGSTOP, "it did not answer for 5s")]
    {
        let (ann, idle) = (gateway.session("ann").await, gateway.session("ann").await);
        let (engine, running) = (ann.engine_pid().await, ann.start(ENDLESS).await.unwrap());
        signal(engine, fault);
        assert_eq!(bob.run("SELECT answer FROM kept").await, "42");
        let (failed, next) = tokio::join!(ann.finish(running), gateway.session("ann"));
        let cause = format!("the engine of this session (process {engine}) is gone: {cause}");
        assert_eq!([failed.unwrap_err().message, idle.fail("SELECT 1").await.message], [cause.as_str(); 2]);
        assert_eq!(next.run("SELECT answer FROM kept").await, "42");
        assert_eq!(other.session("ann").await.engine_pid().await, next.engine_pid().await);
        wait_until("the process is gone", async || !is_running(engine)).await;
        assert_eq!(site.list("engine", &["owner", "state"]), ["ann|serving", "bob|serving"]);
    }
}

#[tokio::test]
async fn a_gateway_replaces_a_dead_engine_that_it_did_not_launch() {
    let site = site();
    let launcher = site.gateway(&["ha.zookeeper.session.timeout=60s"]);
    let engine = launcher.session("ann").await.engine_pid().await;
    launcher.stop(Signal::SIGKILL);
    signal(engine, Signal::SIGKILL);
    let gateway =
        site.gateway(&["session.engine.alive.probe.interval=200ms", "session.engine.log.timeout=1ms"]);
    assert_ne!(gateway.session("ann").await.engine_pid().await, engine);
    let count = |folder| std::fs::read_dir(site.path(folder)).unwrap().count();
    wait_until("its scratch folder and log are gone", async || {
        [count("home/scratch"), count("home/logs")] == [1, 1]
    })
    .await;
}

#[tokio::test]
async fn an_old_engine_drains_to_a_deadline_beside_its_replacement() {
    let site = site();
    let aging = site.gateway(&["session.engine.spark.max.lifetime=3s", "session.engine.drain.timeout=10s"]);
    let (ann, other) = (aging.session("ann").await, site.gateway(&[]));
    let old = ann.engine_pid().await;
    wait_until("it drains", async || site.list("engine", &["state"]) == ["draining"]).await;
    let new = other.session("ann").await.engine_pid().await;
    assert_ne!(new, old);
    assert_eq!(aging.session("ann").await.engine_pid().await, new);
    assert_eq!(ann.through(&other.address).engine_pid().await, old);
    assert_contains(ann.fail(ENDLESS).await.message, "is gone: it reached session.engine.max.lifetime");
    wait_until("only the new one is left", async || site.engine_pids() == [new].into()).await;
}

#[tokio::test]
async fn idle_operations_sessions_and_engines_expire_although_they_are_probed() {
    let site = site();
    let gateway =
        site.gateway(&["session.engine.alive.probe.interval=50ms", "session.engine.idle.timeout=500ms"]);
    let session =
        gateway.log_in("ann", &["operation.idle.timeout=1s", "session.idle.timeout=3s"]).await.unwrap();
    let operation = session.start(ENDLESS).await.unwrap();
    // A call that waits is use.
    session.client.status(&session.user, operation, Duration::from_secs(4)).await.unwrap();
    assert_eq!(site.list("session", &["running_statements"]), ["1"]);
    wait_until("the statement is closed", async || {
        session.client.ping(&session.user, session.handle).await.is_ok()
            && site.list("session", &["running_statements"]) == ["0"]
    })
    .await;
    assert_eq!(session.finish(operation).await.unwrap_err().kind, ErrorKind::UnknownHandle);
    wait_until("the engine has ended", async || site.engine_pids().is_empty()).await;
    assert_eq!(std::fs::read_dir(site.path("home/scratch")).unwrap().count(), 0);
    assert_eq!(gateway.session("ann").await.run("SELECT 1").await, "1");
}

#[tokio::test]
async fn ctl_closes_sessions_drains_engines_and_kills_them() {
    let site = site();
    let gateway = site.gateway(&[]);
    let (ann, bob) = (gateway.session("ann").await, gateway.session("bob").await);
    bob.run("USE system").await;
    assert_eq!(site.list("session", &["user", "database"]), ["ann|default", "bob|system"]);
    let id_of = async |session: &cubegate_tests::Session| session.run("SELECT id FROM system.engine").await;
    let ([ann_pid, bob_pid], bobs_engine) =
        ([ann.engine_pid().await, bob.engine_pid().await], id_of(&bob).await);

    assert_eq!(site.run(&["ctl", "delete", "engine", &id_of(&ann).await]).0, 0);
    assert_ne!(gateway.session("ann").await.engine_pid().await, ann_pid);
    assert_eq!(ann.engine_pid().await, ann_pid);
    assert_eq!(site.run(&["ctl", "delete", "session", &ann.handle.0.id.to_string()]).0, 0);
    wait_until("the drained engine has ended", async || !is_running(ann_pid)).await;

    signal(bob_pid, Signal::SIGSTOP);
    assert_contains(site.run(&["ctl", "list", "engine", "--user", "bob"]).1, "unreachable");
    assert_eq!(
        site.run(&["ctl", "delete", "engine", &bobs_engine, "--kill"]).1,
        format!("Engine {bobs_engine} is gone\n")
    );
    assert!(!site.engine_pids().contains(&bob_pid));
    assert_eq!(
        site.run(&["ctl", "delete", "engine", "x"]),
        (1, String::new(), "Error: no engine has the id or address 'x'\n".to_owned())
    );
}
