//! Several gateways: moving between them, draining them, and keeping strangers out.

use cubegate_tests::{assert_contains, signal, wait_until};
use nix::sys::signal::Signal;

use crate::site;

#[tokio::test]
async fn a_session_goes_on_at_another_gateway_but_never_past_a_doubtful_page() {
    let site = site();
    let (first, second) = (site.gateway(&[]), site.gateway(&[]));
    let session = first.session("ann").await;
    session.run("USE system").await;
    let numbers = "SELECT * FROM generate_series(1, 100000)";
    let (unread, half_read) = (session.start(numbers).await.unwrap(), session.start(numbers).await.unwrap());
    session.fetch(half_read, 10).await.unwrap();
    first.stop(Signal::SIGKILL);

    let moved = session.through(&second.address);
    assert_eq!(moved.run("SELECT current_database()").await, "system");
    assert_eq!(moved.finish(unread).await.unwrap().cells.len(), 100_000);
    for _ in 0..2 {
        assert_contains(
            moved.finish(half_read).await.unwrap_err().message,
            "a page of the result may have been lost",
        );
    }
}

#[tokio::test]
async fn a_gateway_drains_on_sigterm_or_when_its_entry_is_deleted() {
    let site = site();
    let staying = site.gateway(&[]);
    for by_signal in [true, false] {
        let mut leaving = site.gateway(&["server.drain.timeout=1h"]);
        let session = leaving.session("ann").await;
        let engine = session.engine_pid().await;
        match by_signal {
            true => signal(leaving.pid(), Signal::SIGTERM),
            false => assert_eq!(site.run(&["ctl", "delete", "server", &leaving.address]).0, 0),
        }
        wait_until("it takes no logins", async || leaving.log_in("ann", &[]).await.is_err()).await;
        assert_eq!(site.list("server", &["state"]), ["draining", "serving"]);
        assert_eq!(session.engine_pid().await, engine);
        drop(session);
        wait_until("it has ended", async || leaving.has_ended()).await;
        assert_eq!(site.list("server", &["address"]), [staying.address.as_str()]);
        assert_eq!(staying.session("ann").await.engine_pid().await, engine);
    }
}

#[tokio::test]
async fn draining_ends_at_its_deadline_and_closes_what_is_left() {
    let site = site();
    let (leaving, _staying) = (site.gateway(&["server.drain.timeout=500ms"]), site.gateway(&[]));
    let _open = leaving.session("ann").await;
    assert!(leaving.stop(Signal::SIGTERM).success());
    assert_eq!(site.list("engine", &["state", "sessions"]), ["serving|0"]);
}

#[tokio::test]
async fn a_process_with_another_warehouse_or_secret_is_refused() {
    let site = site();
    let gateway = site.gateway(&[]);
    let secret = format!("secret.file={}", site.write("other secret", "sixteen characters or more"));
    for (setting, cause) in
        [("warehouse=other", "all must share one warehouse"), (&secret, "all must share one secret")]
    {
        assert_contains(
            site.run(&["serve", "-c", "frontend.thrift.binary.bind.port=0", "-c", setting]).2,
            cause,
        );
    }
    // As when a mount has gone missing under a running gateway.
    std::fs::rename(site.path("home/warehouse"), site.path("elsewhere")).unwrap();
    assert_contains(gateway.refusal("ann", &[]).await, "all must share one warehouse");
}
