//! Gateways that share nothing but ZooKeeper, a warehouse and a secret.

use cubegate_ha::{EngineKey, Entry, Space};
use cubegate_tests::assert_contains;

use crate::site;

#[tokio::test]
async fn gateways_with_their_own_homes_and_addresses_share_engines() {
    let site = site();
    let (warehouse, secret) =
        (site.path("shared"), site.write("secret", "\u{feff}sixteen characters or more\r\n"));
    let gateways = [("127.0.0.1", "localhost"), ("127.0.0.2", "")].map(|(bound, advertised)| {
        let settings = [
            format!("ha.addresses={}", site.zookeeper.as_ref().unwrap().addresses()),
            format!("warehouse={}", warehouse.display()),
            format!("secret.file={secret}"),
            format!("frontend.bind.host={bound}"),
            format!("frontend.advertised.host={advertised}"),
        ];
        site.start(
            &["serve", "--home", site.path(bound).to_str().unwrap()],
            &settings.each_ref().map(String::as_str),
        )
    });
    gateways[0].session("ann").await.run("CREATE TABLE t AS SELECT 1 AS a").await;
    assert_eq!(gateways[1].session("bob").await.run("SELECT a FROM t").await, "1");
    for user in ["ann", "bob"] {
        assert_eq!(
            gateways[0].session(user).await.engine_pid().await,
            gateways[1].session(user).await.engine_pid().await
        );
    }
    for space in [Space::Gateways, Space::RunningEngines] {
        let entries = site.registry().list(&space).await.unwrap();
        assert_eq!(
            Vec::from_iter(entries.iter().filter_map(|entry| entry.address.split(':').next())),
            ["localhost", "127.0.0.2"]
        );
    }
}

#[tokio::test]
async fn a_pid_says_nothing_about_another_hosts_engine() {
    let site = site();
    let (launcher, registry) = (site.gateway(&[]), site.registry());
    let engine = launcher.session("ann").await.engine_pid().await;
    let real = registry.list(&Space::RunningEngines).await.unwrap().remove(0);
    let key = |subdomain: &str| EngineKey { subdomain: subdomain.to_owned(), ..real.key() };
    let gateway =
        site.gateway(&["session.engine.alive.timeout=2s", "session.engine.alive.probe.interval=50ms"]);

    let unseen = Entry { pid: i32::MAX.cast_unsigned(), ..real.clone() }.with_key(&key("unseen"));
    let _lease = registry.register(&Space::Engines(key("unseen")), &unseen).await.unwrap();
    assert_eq!(
        gateway.log_in("ann", &["engine.share.level.subdomain=unseen"]).await.unwrap().engine_pid().await,
        engine
    );

    // A hung engine elsewhere, whose pid is also that of a healthy one here.
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let hung =
        Entry { id: "hung".to_owned(), address: silent.local_addr().unwrap().to_string(), ..real.clone() }
            .with_key(&key("hung"));
    let lease = registry.register(&Space::Engines(key("hung")), &hung).await.unwrap();
    assert_ne!(
        gateway.log_in("ann", &["engine.share.level.subdomain=hung"]).await.unwrap().engine_pid().await,
        engine
    );
    lease.revoked().await;
    assert_eq!(gateway.session("ann").await.engine_pid().await, engine);
}

#[tokio::test]
async fn a_second_host_cannot_join_on_loopback() {
    let site = site();
    let (first, registry) = (site.gateway(&[]), site.registry());
    let real = registry.list(&Space::RunningGateways).await.unwrap().remove(0);
    let elsewhere = Entry { id: "elsewhere".to_owned(), ..real }.with(Entry::HOST, "another");
    let _lease = registry.register(&Space::RunningGateways, &elsewhere).await.unwrap();
    let (code, _, errors) = site.run(&["serve", "-c", "frontend.thrift.binary.bind.port=0"]);
    assert_eq!(code, 1);
    assert_contains(errors, &format!("the one at {} are on different hosts", first.address));
}
