//! Fails the work that makes the process grow beyond its limit, before the system ends the process for everybody.
//!
//! The allocator keeps freed memory for a while, which is faster. So the watchdog also makes it give that memory back
//! when the engine is idle, and at once while memory is short.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use cubegate_conf::resident_memory;
use mimalloc::sys::mi_option_purge_delay as PURGE_DELAY;

use super::pool::Elastic;
use crate::work::{Growth, Work};

const TICK: Duration = Duration::from_millis(5);
const IDLE_TICK: Duration = Duration::from_millis(50);
const TICKS_UNTIL_REST: u32 = 20;
/// Planning, readers' buffers and the allocator need about this much, however low the limit is.
pub(super) const LEAST_CEILING: u64 = 320_000_000;

static LIMIT: OnceLock<usize> = OnceLock::new();

pub(super) fn limit() -> Option<usize> {
    LIMIT.get().copied()
}

/// Starts the watchdog, which runs for the rest of the process's life. `limit` is `engine.memory`, in bytes.
pub fn watch_memory(limit: usize, cache: Arc<dyn Elastic>) -> std::io::Result<()> {
    if LIMIT.set(limit).is_ok() {
        std::thread::Builder::new()
            .name("watchdog".to_owned())
            .spawn(move || patrol(limit as u64, &*cache))?;
    }
    Ok(())
}

fn patrol(limit: u64, cache: &dyn Elastic) {
    let resident = || resident_memory(std::process::id());
    let room = limit.saturating_add(limit / 4).max(LEAST_CEILING);
    let ceiling = resident().saturating_add(room);
    // Memory that has been freed stays resident for a while, and is used again. So only further growth counts.
    let mut excused = 0;
    let mut idle_ticks = 0_u32;
    let usual_delay = mimalloc::option_get(PURGE_DELAY);
    let give_back = |from_now_on: bool| {
        mimalloc::option_set(PURGE_DELAY, if from_now_on { 0 } else { usual_delay });
        mimalloc::collect(true);
    };
    loop {
        let has_run = Work::has_any_run();
        std::thread::sleep(if has_run { TICK } else { IDLE_TICK });
        idle_ticks = if has_run { 0 } else { idle_ticks.saturating_add(1) };
        if idle_ticks == TICKS_UNTIL_REST {
            give_back(false);
        }
        if !has_run {
            continue;
        }
        let mut now = resident();
        if now > ceiling.max(excused) {
            // The pool gives the cache its room again at the next reservation.
            cache.fit_into(0);
            give_back(true);
            now = resident();
        }
        let is_pressed = now.saturating_sub(cache.bytes() as u64) > ceiling - room / 2;
        if !is_pressed {
            mimalloc::option_set(PURGE_DELAY, usual_delay);
        } else if mimalloc::option_get(PURGE_DELAY) != 0 {
            give_back(true);
        }
        if is_pressed && !Growth::is_counted() {
            Work::all().iter().for_each(|work| work.growth.forget());
        }
        Growth::count(is_pressed);
        excused = excused.min(now + room / 64);
        if now > ceiling.max(excused)
            && let Some(culprit) =
                Work::all().into_iter().filter(|it| it.growth.is_notable()).max_by_key(|it| it.growth.pages())
        {
            tracing::warn!("the process holds {} MB, so the work that has grown most fails", now / 1_000_000);
            culprit.growth.refuse();
            excused = now + room / 64;
        }
    }
}
