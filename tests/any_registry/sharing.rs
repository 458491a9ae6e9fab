//! Who gets which engine, and with which settings.

use std::collections::BTreeSet;

use cubegate_tests::{ENDLESS, assert_contains, wait_until};
use futures::future::join_all;

use crate::site;

const IDENTITY: &str = "SELECT share_level, owner, subdomain FROM system.engine";

#[tokio::test]
async fn each_share_level_gives_exactly_its_engines() {
    // root is in every system, with the group root.
    let users = ["ann", "ann", "bob", "root", "stranger"];
    for (level, owners, engines) in [
        ("CONNECTION", users, 5),
        ("USER", users, 4),
        ("GROUP", ["sales", "sales", "sales", "root", "stranger"], 3),
        ("SERVER", ["server"; 5], 1),
    ] {
        let (site, setting) = (site(), format!("kyuubi.engine.share.level={level}"));
        let groups = ["group.sales.members=ann,bob", "group.zoo.members=bob"];
        let (by_server, by_client) = (site.gateway(&[groups[0], groups[1], &setting]), site.gateway(&groups));
        let (mut sessions, mut pids) = (Vec::new(), BTreeSet::new());
        for (place, (user, owner)) in users.into_iter().zip(owners).enumerate() {
            let session = if place % 2 == 0 {
                by_server.session(user).await
            } else {
                by_client.log_in(user, &[&setting]).await.unwrap()
            };
            assert_eq!(
                session.run("SELECT share_level, owner, current_user() FROM system.engine").await,
                format!("{level}|{owner}|{user}")
            );
            pids.insert(session.engine_pid().await);
            sessions.push(session);
        }
        assert_eq!((pids.len(), &site.engine_pids()), (engines, &pids), "{level}");
        if level == "CONNECTION" {
            drop(sessions);
            wait_until("they have ended with their sessions", async || site.engine_pids().is_empty()).await;
        }
    }
}

#[tokio::test]
async fn fifty_first_logins_over_two_gateways_launch_one_engine() {
    let site = site();
    let gateways = [site.gateway(&[]), site.gateway(&[])];
    let pids =
        join_all((0..50).map(async |login| gateways[login % 2].session("ann").await.engine_pid().await))
            .await;
    assert_eq!(BTreeSet::from_iter(pids), site.engine_pids());
    assert_eq!(site.files("home/logs").len(), 1, "each launch has a log");
}

#[tokio::test]
async fn a_subdomain_is_another_engine() {
    let site = site();
    let gateway = site.gateway(&[]);
    for (name, subdomain) in
        [("", "default"), ("Reports", "reports"), ("REPORTS", "reports"), ("../..", "../..")]
    {
        let session =
            gateway.log_in("ann", &[&format!("engine.share.level.subdomain={name}")]).await.unwrap();
        assert_eq!(session.run(IDENTITY).await, format!("USER|ann|{subdomain}"));
    }
    assert_eq!(site.engine_pids().len(), 3);
}

#[tokio::test]
async fn a_pool_grows_only_when_its_engines_are_busy() {
    let site = site();
    let gateway = site.gateway(&["engine.pool.size.threshold=2", "engine.threads=2"]);
    let log_in = async || {
        let session = gateway.log_in("ann", &["engine.pool.size=99"]).await.unwrap();
        (session.run("SELECT subdomain FROM system.engine").await, session)
    };
    let (first, second) = (log_in().await, log_in().await);
    assert_eq!([&first.0, &second.0], ["engine-pool-0"; 2]);
    first.1.start(ENDLESS).await.unwrap();
    let third = log_in().await;
    assert_eq!(third.0, "engine-pool-1");
    third.1.start(ENDLESS).await.unwrap();
    assert_eq!(log_in().await.0, "engine-pool-1", "both are busy, and this one has fewer sessions");
    assert_eq!(site.engine_pids().len(), 2);
}

#[tokio::test]
async fn a_clients_settings_stay_in_its_own_session() {
    let site = site();
    let gateway = site.gateway(&[
        "engine.share.level=SERVER",
        "operation.query.timeout=1m",
        "___bob___.operation.query.timeout=1h",
        "___bob___.cube.routing=require",
        "___bob___.engine.memory=1GB",
        "session.conf.restrict.list=engine.share.*",
        "session.conf.ignore.list=sql.double.quotes",
    ]);
    let bob =
        gateway.log_in("bob", &["operation.query.timeout=30m", "sql.double.quotes=string"]).await.unwrap();
    let (ann, bob_again) = (gateway.session("ann").await, gateway.session("bob").await);
    assert_eq!(site.engine_pids().len(), 1);
    for (session, timeout, routing) in
        [(&bob, "30m", "require"), (&ann, "1m", "auto"), (&bob_again, "1h", "require")]
    {
        let all = session.run("SET").await;
        assert_contains(
            all,
            &format!(
                "operation.query.timeout|{timeout}\ncube.routing|{routing}\ncompute|local\nquery.cache.enabled|true\nstream.tail.enabled|true\nsql.optimizer|on\nsql.double.quotes|identifier"
            ),
        );
    }
    assert_contains(
        gateway.refusal("ann", &["engine.share.level=USER"]).await,
        "is in session.conf.restrict.list",
    );
    assert_contains(
        gateway.refusal("ann", &["operation.query.timeout=30m"]).await,
        "at most the server's limit of 1m",
    );
    assert_contains(gateway.refusal("ann", &["engine.memory=1TB"]).await, "belongs to the server");
    assert_contains(
        ann.fail("SET operation.query.timeout = 0").await.message,
        "at most the server's limit of 1m",
    );
    ann.run("SET operation.query.timeout = 100ms").await;
    assert_eq!(ann.fail(ENDLESS).await.message, "the statement timed out after 100ms");
}

#[tokio::test]
async fn each_engine_has_its_owners_limits() {
    let site = site();
    let gateway = site.gateway(&["___ann___.engine.memory=32MB", "___ann___.engine.threads=1"]);
    let (ann, ann_again, bob) =
        (gateway.session("ann").await, gateway.session("ann").await, gateway.session("bob").await);
    let waiting = ann_again.start("SELECT * FROM generate_series(1, 100000)").await.unwrap();
    let large = "SELECT length(string_agg(repeat('x', 999 + CAST(value % 1 AS INT)), ',')) FROM generate_series(1, 40000)";
    assert_contains(ann.fail(large).await.message, "needs more memory than engine.memory allows");
    assert_eq!(bob.run(large).await, "39999999");
    assert_eq!(ann_again.finish(waiting).await.unwrap().cells.len(), 100_000);
    let grouping = "EXPLAIN SELECT value % 2, COUNT(*) FROM generate_series(1, 100000) GROUP BY 1";
    assert!(!ann.run(grouping).await.contains("RoundRobinBatch"));
    assert_contains(bob.run(grouping).await, "RoundRobinBatch(3)");
    assert_eq!(std::fs::read_dir(site.path("home/scratch")).unwrap().count(), 2);
    assert_contains(
        gateway.refusal("ann", &["engine.share.level=SERVER"]).await,
        "exceeds your engine.memory of 32MB",
    );
    let shared = gateway.log_in("bob", &["engine.share.level=SERVER"]).await.unwrap();
    assert_eq!(shared.run("SET engine.memory").await, "engine.memory|4GB");
}
