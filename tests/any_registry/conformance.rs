//! What every `Registry` promises.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use cubegate_ha::{EngineKey, Entry, Space};
use cubegate_tests::wait_until;
use futures::future::join_all;

use crate::site;

fn space(owner: &str) -> Space {
    Space::Engines(EngineKey {
        level: "USER".to_owned(),
        owner: owner.to_owned(),
        subdomain: owner.to_owned(),
    })
}

fn entry(id: &str) -> Entry {
    Entry::new(id.to_owned(), "[::1]:1".to_owned()).with("note", id)
}

#[tokio::test]
async fn entries_are_listed_in_order_while_their_leases_last() {
    let site = site();
    let (holder, reader, space) = (site.registry(), site.registry(), space("ann"));
    let mut leases = Vec::new();
    for id in ["c", "a", "b"] {
        leases.push(holder.register(&space, &entry(id)).await.unwrap());
    }
    assert_eq!(reader.list(&space).await.unwrap(), ["c", "a", "b"].map(entry));
    leases.remove(0).release().await;
    let _again = holder.register(&space, &entry("c")).await.unwrap();
    let seen = reader.list(&space).await.unwrap();
    assert_eq!(seen, ["a", "b", "c"].map(entry));
    drop(leases.pop());
    assert_eq!(reader.watch(&space, &seen).await.unwrap(), ["a", "c"].map(entry));
}

#[tokio::test]
async fn a_watch_waits_even_for_a_space_that_does_not_exist() {
    let site = site();
    let (holder, reader, space) = (site.registry(), site.registry(), space("ann"));
    let mut watch = reader.watch(&space, &[]);
    assert!(tokio::time::timeout(Duration::from_millis(200), &mut watch).await.is_err());
    let _lease = holder.register(&space, &entry("a")).await.unwrap();
    assert_eq!(watch.await.unwrap(), [entry("a")]);
}

#[tokio::test]
async fn a_holder_hears_that_its_entry_was_removed() {
    let site = site();
    let (holder, operator, space) = (site.registry(), site.registry(), Space::Gateways);
    let (removed, kept) = (
        holder.register(&space, &entry("a")).await.unwrap(),
        holder.register(&space, &entry("b")).await.unwrap(),
    );
    for id in ["a", "a", "never there"] {
        operator.remove(&space, id).await.unwrap();
    }
    removed.revoked().await;
    assert!(tokio::time::timeout(Duration::from_millis(200), kept.revoked()).await.is_err());
    assert_eq!(operator.list(&space).await.unwrap(), [entry("b")]);
}

#[tokio::test]
async fn any_name_has_a_space_of_its_own() {
    let site = site();
    let (registry, long) = (site.registry(), "倉".repeat(80));
    let owners =
        ["", "%", ".", "..", "../../x", "/etc", "Ann", "ann", "a;pid=1", "lock", "😀", &long, &long[..90]];
    let _leases =
        join_all(owners.map(async |owner| registry.register(&space(owner), &entry(owner)).await.unwrap()))
            .await;
    for owner in owners {
        assert_eq!(registry.list(&space(owner)).await.unwrap(), [entry(owner)]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lock_has_one_holder_at_a_time() {
    let site = site();
    let (holders, mut contenders) = (Arc::new(AtomicUsize::new(0)), tokio::task::JoinSet::new());
    for _ in 0..4 {
        let (registry, holders) = (site.registry(), holders.clone());
        contenders.spawn(async move {
            for _ in 0..10 {
                let _lock = registry.lock(&space("ann")).await.unwrap();
                assert_eq!(holders.fetch_add(1, Ordering::SeqCst), 0);
                assert_eq!(registry.list(&space("ann")).await.unwrap(), []);
                holders.fetch_sub(1, Ordering::SeqCst);
            }
        });
    }
    contenders.join_all().await;
}

#[tokio::test]
async fn giving_up_on_a_lock_leaves_it_free() {
    let site = site();
    let (first, second, space) = (site.registry(), site.registry(), space("ann"));
    let held = first.lock(&space).await.unwrap();
    assert!(tokio::time::timeout(Duration::from_millis(200), second.lock(&space)).await.is_err());
    let _other_space = second.lock(&Space::Launches).await.unwrap();
    held.release().await;
    first.lock(&space).await.unwrap();
}

#[tokio::test]
async fn the_entry_of_a_killed_process_ends() {
    let site = site();
    let (registry, gateway) = (site.registry(), site.gateway(&["ha.zookeeper.session.timeout=2s"]));
    assert_eq!(registry.list(&Space::Gateways).await.unwrap()[0].address, gateway.address);
    gateway.stop(nix::sys::signal::Signal::SIGKILL);
    wait_until("it is gone", async || registry.list(&Space::Gateways).await.unwrap().is_empty()).await;
}
