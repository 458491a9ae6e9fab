//! Slows down the guessing of passwords, and locks nobody out.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use dashmap::DashMap;
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::{ErrorKind, Result, User};

/// The failures that cost no time: for one name from one address, and for either alone.
const FREE: u32 = 3;
const FREE_IN_CROWD: u32 = 30;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(8);
/// The longest wait in the queue that an address with many failures has.
const LONGEST_WAIT: Duration = Duration::from_secs(20);
const MEMORY: Duration = Duration::from_secs(15 * 60);
const MOST_RECORDS: usize = 100_000;

#[derive(Clone, Copy, Default)]
struct Failures {
    count: u32,
    last: Option<Instant>,
}

#[derive(Default)]
struct Caller {
    failures: Failures,
    /// Once a caller has logged in, others' failures with the same name, or from the same address, do not slow it.
    has_logged_in: bool,
}

#[derive(Default)]
pub struct Throttle {
    callers: DashMap<(IpAddr, String), Arc<Mutex<Caller>>>,
    crowds: DashMap<(Option<IpAddr>, Option<String>), Failures>,
}

impl Failures {
    fn add(&mut self) {
        let earlier = if self.last.is_some_and(|last| last.elapsed() < MEMORY) { self.count } else { 0 };
        *self = Self { count: earlier.saturating_add(1), last: self.last.max(Some(Instant::now())) };
    }

    /// Takes the next try, so that a further caller gets a later one.
    fn queue_up(&mut self) -> Result<Option<Instant>> {
        let is_recent = self.last.is_some_and(|last| last.elapsed() < MEMORY);
        let Some(time) = self.next_try(FREE_IN_CROWD).filter(|_| is_recent) else { return Ok(None) };
        if time > Instant::now() + LONGEST_WAIT {
            return Err(
                ErrorKind::Exhausted.error("too many logins from this address have failed; try again later")
            );
        }
        self.last = Some(time.max(Instant::now()));
        Ok(self.last)
    }

    fn next_try(self, free: u32) -> Option<Instant> {
        let doublings = self.count.checked_sub(free)?.min(16);
        Some(self.last? + (FIRST_PAUSE * (1 << doublings)).min(LONGEST_PAUSE))
    }
}

impl Throttle {
    /// Runs `check`, which gives `None` for a wrong guess, after the pause that earlier failures have earned. One
    /// caller's checks take turns, so guessing in parallel gains nothing.
    pub async fn pace<T>(
        &self,
        address: IpAddr,
        user: &User,
        check: impl Future<Output = Result<Option<T>>>,
    ) -> Result<Option<T>> {
        if self.callers.len() + self.crowds.len() > MOST_RECORDS {
            self.callers.retain(|_, caller| Arc::strong_count(caller) > 1);
            self.crowds.retain(|_, failures| {
                failures.count >= FREE_IN_CROWD && failures.last.is_some_and(|last| last.elapsed() < MEMORY)
            });
        }
        // LDAP takes all these spellings for one name.
        let name = String::from_iter(user.name().to_lowercase().split_whitespace());
        let caller = self.callers.entry((address, name.clone())).or_default().clone();
        let (mut caller, crowds) = (caller.lock().await, [(Some(address), None), (None, Some(name))]);
        let mut time = caller.failures.next_try(FREE);
        if !caller.has_logged_in {
            // A name has no queue, since anybody could keep it full.
            let of_name = self.crowds.get(&crowds[1]).and_then(|failures| failures.next_try(FREE_IN_CROWD));
            let of_address =
                self.crowds.get_mut(&crowds[0]).map(|mut failures| failures.queue_up()).transpose()?;
            time = time.max(of_name).max(of_address.flatten());
        }
        if let Some(time) = time {
            tokio::time::sleep_until(time).await;
        }
        // The try counts as a failure beforehand, since a guesser need not wait for the verdict.
        let before = caller.failures;
        caller.failures.add();
        let verdict = check.await;
        match verdict {
            Ok(Some(_)) => *caller = Caller { failures: Failures::default(), has_logged_in: true },
            Ok(None) => crowds.into_iter().for_each(|crowd| self.crowds.entry(crowd).or_default().add()),
            Err(_) => caller.failures = before,
        }
        verdict
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_after_the_free_failures_up_to_a_limit() {
        let mut failures = Failures::default();
        let pauses = [(); 9].map(|()| {
            failures.add();
            failures.next_try(FREE).map_or(0, |time| (time - failures.last.unwrap()).as_millis())
        });
        assert_eq!(pauses, [0, 0, 500, 1000, 2000, 4000, 8000, 8000, 8000]);
    }
}
