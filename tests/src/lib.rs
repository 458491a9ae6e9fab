//! Starts real Cubegate processes on free loopback ports, and talks to them as a client does.

pub mod mysql;
mod process;
mod session;
mod zookeeper;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use process::{Server, Site, is_running, signal};
pub use session::{Rows, Session};
pub use zookeeper::Ensemble;

/// Runs until it is stopped.
pub const ENDLESS: &str = "SELECT MAX(value % 7) FROM generate_series(1, 9000000000000000000)";

/// Only a test that is about to fail waits this long.
const PATIENCE: Duration = Duration::from_secs(120);

/// A path in `tests`. It is found at run time, since checkouts can share their build products.
pub fn test_file(name: &str) -> PathBuf {
    Path::new(&std::env::var("CARGO_MANIFEST_DIR").expect("cargo runs the tests")).join("../tests").join(name)
}

pub async fn wait_until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let started = Instant::now();
    while !holds().await {
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

#[track_caller]
pub fn assert_contains(text: impl AsRef<str>, part: &str) {
    assert!(text.as_ref().contains(part), "expected {part:?} in:\n{}", text.as_ref());
}
