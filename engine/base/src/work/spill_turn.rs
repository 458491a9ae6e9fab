//! Lets one thread at a time spill a repartition's batch.
//!
//! If two inputs of DataFusion's repartition spill at the same moment, they open two files, and its reader then waits
//! for good at the end of the first. A batch is spilled right after the pool has refused it, with no call at its end.
//! So the turn is taken at the refusal, and lasts until the thread's next checkpoint or the end of its poll.

use std::cell::RefCell;

use parking_lot::{Mutex, MutexGuard};

use super::Work;

static TURN: Mutex<()> = Mutex::new(());

thread_local! {
    static HELD: RefCell<Option<MutexGuard<'static, ()>>> = const { RefCell::new(None) };
}

/// Waits for the turn to spill, and takes it. Returns false outside any [`Work`], where nothing would end the turn.
pub fn take_spill_turn() -> bool {
    let can_end = Work::current().is_some();
    if can_end {
        HELD.with_borrow_mut(|held| _ = held.get_or_insert_with(|| TURN.lock()));
    }
    can_end
}

pub(super) fn end_spill_turn() {
    HELD.set(None);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::work::checkpoint;

    #[test]
    fn a_turn_lasts_until_a_checkpoint_or_the_end_of_the_poll() {
        assert!(!take_spill_turn() && !TURN.is_locked());
        Work::new(None).enter(|| {
            assert!(take_spill_turn() && take_spill_turn() && TURN.is_locked());
            checkpoint().unwrap();
            assert!(!TURN.is_locked() && take_spill_turn());
        });
        assert!(!TURN.is_locked());
    }
}
