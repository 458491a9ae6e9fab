//! Tracks how long a session or an operation has been idle.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// When a session or an operation was last called. A call that is still waiting counts as use.
pub struct Activity(Mutex<(Instant, usize)>);

pub struct Call<'a>(&'a Activity);

impl Activity {
    pub fn new() -> Self {
        Self(Mutex::new((Instant::now(), 0)))
    }

    pub fn call(&self) -> Call<'_> {
        self.0.lock().1 += 1;
        Call(self)
    }

    pub fn idle_for(&self) -> Duration {
        let (last, calls) = *self.0.lock();
        if calls > 0 { Duration::ZERO } else { last.elapsed() }
    }

    /// Whether the idle time is longer than `limit`. Zero means that there is no limit.
    pub fn has_outlasted(&self, limit: Duration) -> bool {
        !limit.is_zero() && self.idle_for() > limit
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        let (last, calls) = &mut *self.0.0.lock();
        (*last, *calls) = (Instant::now(), *calls - 1);
    }
}
