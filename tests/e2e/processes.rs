//! Gateways and the engines that they launch.

use cubegate_protocol::{Backend, ErrorKind, OpenSession, User};
use cubegate_tests::{Session, is_running, wait_until};
use nix::sys::signal::Signal;

use crate::{ENDLESS, site};

#[tokio::test]
async fn each_user_has_one_engine_and_stopping_ends_them() {
    let site = site();
    let gateway = site.gateway(&[]);
    let logins = (0..8).map(|_| {
        let address = gateway.address.clone();
        async move { Session::open(&address, "ann", Default::default()).await.unwrap().engine_pid().await }
    });
    let ann = tokio::task::JoinSet::from_iter(logins).join_all().await;
    assert_eq!(ann, [ann[0]; 8]);
    let bob = gateway.session("../bob --port=1").await;
    let pids = [ann[0], bob.engine_pid().await];
    assert_ne!(pids[0], pids[1]);
    assert_eq!(bob.run("SELECT owner FROM system.engine").await, "../bob --port=1");
    assert_eq!(std::fs::read_to_string(format!("/proc/{}/comm", pids[1])).unwrap(), "cube-engine\n");
    assert_eq!(std::fs::read(format!("/proc/{}/environ", pids[1])).unwrap(), b"");

    bob.start(ENDLESS).await.unwrap();
    assert!(gateway.stop(Signal::SIGINT).success());
    assert_eq!(pids.map(is_running), [false; 2]);
    assert_eq!(std::fs::read_dir(site.path("home/scratch")).unwrap().count(), 0);
}

#[tokio::test]
async fn an_engine_outlives_its_gateway_until_the_last_one_stops() {
    let site = site();
    let [first, second, third] = [(); 3].map(|()| site.gateway(&[]));
    let engine = first.session("ann").await.engine_pid().await;
    first.stop(Signal::SIGKILL);
    second.stop(Signal::SIGTERM);
    assert_eq!(third.session("ann").await.engine_pid().await, engine);
    third.stop(Signal::SIGTERM);
    assert!(!is_running(engine));
}

#[tokio::test]
async fn engines_that_write_at_once_lose_nothing() {
    let site = site();
    let gateway = site.gateway(&[]);
    gateway.session("ann").await.run("CREATE TABLE numbers (n INT)").await;
    let mut writers = tokio::task::JoinSet::new();
    // Enough commits to pass a checkpoint of the catalog.
    for (user, numbers) in [("ann", 1..=40), ("bob", 41..=80), ("cy", 81..=120)] {
        let session = gateway.session(user).await;
        writers.spawn(async move {
            for number in numbers {
                session.run(&format!("INSERT INTO numbers VALUES ({number})")).await;
            }
        });
    }
    writers.join_all().await;
    drop(gateway);
    let restarted = site.gateway(&[]);
    assert_eq!(restarted.session("dee").await.run("SELECT COUNT(*), SUM(n) FROM numbers").await, "120|7260");
}

#[tokio::test]
async fn a_lone_engine_shares_the_warehouse() {
    let site = site();
    let (gateway, engine) = (site.gateway(&[]), site.engine(&[]));
    gateway.session("ann").await.run("CREATE TABLE t AS SELECT 1 AS a").await;
    let direct = engine.session("bob").await;
    assert_eq!(
        direct.run("SELECT a, share_level, pid FROM t, system.engine").await,
        format!("1|SERVER|{}", engine.pid())
    );
    assert!(engine.stop(Signal::SIGTERM).success());
}

#[tokio::test]
async fn a_launched_engine_refuses_callers_without_the_secret() {
    let site = site();
    let gateway = site.gateway(&[]);
    gateway.session("ann").await;
    let log = std::fs::read_to_string(&site.files("home/logs")[0]).unwrap();
    let address =
        log.lines().find_map(|line| Some(line.split_once("HiveServer2 is listening on ")?.1)).unwrap();
    assert_eq!(
        Session::open(address, "ann", Default::default()).await.err().unwrap().kind,
        ErrorKind::Denied
    );
}

#[tokio::test]
async fn a_handle_serves_only_its_owner() {
    let site = site();
    let gateway = site.gateway(&[]);
    let ann = gateway.session("ann").await;
    let (operation, bob) = (ann.start("SELECT 1").await.unwrap(), User::new("bob").unwrap());
    assert_eq!(ann.client.cancel(&bob, operation).await.unwrap_err().kind, ErrorKind::UnknownHandle);
    assert_eq!(ann.client.ping(&bob, ann.handle).await.unwrap_err().kind, ErrorKind::UnknownHandle);
    assert_eq!(ann.finish(operation).await.unwrap().cells, [["1"]]);
}

#[tokio::test]
async fn a_client_that_vanishes_takes_its_query_along() {
    let site = site();
    let gateway = site.gateway(&[]);
    let (leaving, staying) = (gateway.session("ann").await, gateway.session("ann").await);
    let operation = leaving.start(ENDLESS).await.unwrap();
    leaving.client.status(&leaving.user, operation, std::time::Duration::from_millis(200)).await.unwrap();
    drop(leaving);
    let is_gone = async || staying.client.status(&staying.user, operation, Default::default()).await.is_err();
    wait_until("the operation is closed", is_gone).await;
}

#[tokio::test]
async fn a_login_that_cannot_work_says_why() {
    let site = site();
    let gateway = site.gateway(&[]);
    let in_database = OpenSession { database: Some("nowhere".to_owned()), ..Default::default() };
    let refused = Session::open(&gateway.address, "ann", in_database).await.err().unwrap();
    assert_eq!(refused.message, "database 'nowhere' not found");
}
