//! Tracks which work makes the process grow, by the system's count of the pages that each thread touches first.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::time::{Duration, Instant};

use datafusion::common::resources_err;
use nix::sys::resource::{UsageWho, getrusage};

use crate::error::Result;

/// A short query is never to blame, though it may be the only one whose count is up to date.
const LEAST_AGE: Duration = Duration::from_millis(50);
const LEAST_PAGES: i64 = 16;

/// Counting takes a system call, so it is done only while memory is short.
static IS_COUNTED: AtomicBool = AtomicBool::new(false);

thread_local! {
    static PAGES_SO_FAR: Cell<Option<i64>> = const { Cell::new(None) };
}

#[derive(Debug)]
pub struct Growth {
    started: Instant,
    pages: AtomicI64,
    is_refused: AtomicBool,
}

/// Returns the pages that this thread has newly touched since its last call, or 0 unless counting was on both times.
fn new_pages() -> i64 {
    let usage = Growth::is_counted().then(|| getrusage(UsageWho::RUSAGE_THREAD).ok()).flatten();
    let now = usage.map(|usage| usage.minor_page_faults());
    now.zip(PAGES_SO_FAR.replace(now)).map_or(0, |(now, before)| now - before)
}

impl Growth {
    pub(super) fn new() -> Self {
        Self { started: Instant::now(), pages: 0.into(), is_refused: false.into() }
    }

    pub fn count(is_counted: bool) {
        IS_COUNTED.store(is_counted, Relaxed);
    }

    pub fn is_counted() -> bool {
        IS_COUNTED.load(Relaxed)
    }

    pub(super) fn during<T>(&self, call: impl FnOnce() -> T) -> T {
        new_pages();
        let outcome = call();
        self.pages.fetch_add(new_pages(), Relaxed);
        outcome
    }

    /// Fails once for each refusal, so that a plan can be tried again with less memory.
    pub(super) fn check(&self) -> Result<()> {
        if Self::is_counted() {
            self.pages.fetch_add(new_pages(), Relaxed);
            if self.is_refused.swap(false, Relaxed) {
                return resources_err!("the engine's process has reached its limit");
            }
        }
        Ok(())
    }

    pub fn pages(&self) -> i64 {
        self.pages.load(Relaxed)
    }

    pub fn is_notable(&self) -> bool {
        self.pages() >= LEAST_PAGES && self.started.elapsed() > LEAST_AGE
    }

    pub fn forget(&self) {
        self.pages.store(0, Relaxed);
        self.is_refused.store(false, Relaxed);
    }

    pub fn refuse(&self) {
        self.is_refused.store(true, Relaxed);
    }
}
