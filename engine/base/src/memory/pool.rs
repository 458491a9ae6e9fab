//! Divides an engine's memory so that operators which can spill never starve each other, or those which cannot.
//!
//! DataFusion's pools let spilling operators take everything, and then the merge of what they spilled fails.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use datafusion::common::resources_err;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation};
use parking_lot::{Mutex, MutexGuard};

use crate::error::Result;
use crate::work::{Work, take_spill_turn};

/// A statement that holds less than the pool's size divided by this is not refused because of larger ones.
const SMALL_SHARE: usize = 64;
/// A result that nobody has fetched from for this long may be evicted for any other statement.
const NEGLECT: Duration = Duration::from_secs(60);
const RELEASE_CHECK: Duration = Duration::from_millis(5);
const RELEASE_PATIENCE: Duration = Duration::from_secs(2);

/// Planning and batches take about this much without reserving it, so the cache leaves it free.
const UNRESERVED_BYTES: usize = 128 << 20;

/// A cache that uses the memory which statements leave free.
pub trait Elastic: fmt::Debug + Send + Sync {
    fn bytes(&self) -> usize;

    /// Evicts what does not fit into `room` bytes, and keeps to that from now on.
    fn fit_into(&self, room: usize);
}

#[derive(Debug)]
pub struct Pool {
    bytes: usize,
    cache: Arc<dyn Elastic>,
    usage: Mutex<Reservations>,
}

#[derive(Debug, Default)]
struct Reservations {
    /// The reserved bytes of each [`Kind`] of consumer.
    bytes: [usize; 3],
    spillers: usize,
    /// The work that each consumer belongs to, by the consumer's id.
    owners: HashMap<usize, Arc<Work>, foldhash::fast::RandomState>,
}

impl Reservations {
    fn add(&mut self, consumer: &MemoryConsumer, bytes: usize) {
        self.bytes[kind(consumer) as usize] += bytes;
        self.owners.get(&consumer.id()).map(|work| work.reserved.fetch_add(bytes, Relaxed));
    }
}

#[derive(Clone, Copy)]
enum Kind {
    /// Writes to disk when it is refused.
    Spiller,
    /// Holds one batch of each of a few inputs, but is charged for every string buffer that those share.
    Merge,
    /// Fails when it is refused.
    Holder,
}

fn kind(consumer: &MemoryConsumer) -> Kind {
    match consumer.name().split('[').next() {
        _ if consumer.can_spill() => Kind::Spiller,
        Some("ExternalSorterMerge" | "SortPreservingMergeExec") => Kind::Merge,
        _ => Kind::Holder,
    }
}

impl Pool {
    pub fn new(bytes: usize, cache: Arc<dyn Elastic>) -> Self {
        let pool = Self { bytes, cache, usage: Mutex::default() };
        pool.fit_cache(pool.usage.lock());
        pool
    }

    /// Gives the cache what the reservations leave of five eighths of the pool, but at least a sixteenth and at most a
    /// half. Its room changes in steps, so that most reservations do not touch it.
    fn fit_cache(&self, usage: MutexGuard<Reservations>) {
        let (reserved, step) = (usage.bytes.iter().sum::<usize>(), self.bytes / 64);
        let free = (self.bytes / 8 * 5).saturating_sub(reserved + UNRESERVED_BYTES);
        self.cache.fit_into((free / step).clamp(4, 32) * step);
    }

    /// Evicts the largest half-read result that is neglected, or that belongs to another user who has more than an
    /// equal share. Returns whether there was such a result.
    pub async fn evict(&self) -> bool {
        let asker = Work::current().and_then(|work| work.user.clone());
        let all = Work::all();
        let held = |work: &Work| work.reserved.load(Relaxed);
        let mut by_user = HashMap::from([(&asker, 0)]);
        for work in all.iter().filter(|work| held(work) > 0) {
            *by_user.entry(&work.user).or_default() += held(work);
        }
        let share = self.bytes / 8 * 3 / by_user.len();
        let gives_way = |work: &&Arc<Work>| {
            let is_greedy = work.user != asker && by_user.get(&work.user) > Some(&share);
            held(work) > 0
                && !work.evicted.is_cancelled()
                && work.parked.lock().is_some_and(|since| is_greedy || since.elapsed() > NEGLECT)
        };
        let Some(victim) = all.iter().filter(gives_way).max_by_key(|work| held(work)) else { return false };
        victim.evicted.cancel();
        let released = async {
            while held(victim) > 0 {
                tokio::time::sleep(RELEASE_CHECK).await;
            }
        };
        let _ = tokio::time::timeout(RELEASE_PATIENCE, released).await;
        true
    }
}

impl fmt::Display for Pool {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "a pool of {} bytes", self.bytes)
    }
}

impl MemoryPool for Pool {
    fn name(&self) -> &str {
        "engine"
    }

    fn register(&self, consumer: &MemoryConsumer) {
        let mut usage = self.usage.lock();
        usage.spillers += usize::from(consumer.can_spill());
        usage.owners.extend(Work::current().map(|work| (consumer.id(), work)));
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        let mut usage = self.usage.lock();
        usage.spillers -= usize::from(consumer.can_spill());
        usage.owners.remove(&consumer.id());
    }

    fn grow(&self, reservation: &MemoryReservation, additional: usize) {
        let mut usage = self.usage.lock();
        usage.add(reservation.consumer(), additional);
        self.fit_cache(usage);
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        let mut usage = self.usage.lock();
        let consumer = reservation.consumer();
        usage.bytes[kind(consumer) as usize] -= bytes;
        usage.owners.get(&consumer.id()).map(|work| work.reserved.fetch_sub(bytes, Relaxed));
        self.fit_cache(usage);
    }

    /// Holders may have three eighths of the pool. Spillers get what holders leave of five eighths, first come first
    /// served, and one more eighth in equal shares. The rest is for merges, and for batches and caches that the pool
    /// does not see.
    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> Result<()> {
        let (mut usage, kind, eighth) = (self.usage.lock(), kind(reservation.consumer()), self.bytes / 8);
        let wanted = reservation.size() + additional;
        let [spillers, _, holders] = usage.bytes;
        let owner = usage.owners.get(&reservation.consumer().id());
        let is_small =
            owner.is_some_and(|work| work.reserved.load(Relaxed) + additional <= self.bytes / SMALL_SHARE);
        let fits = match kind {
            _ if is_small && spillers + holders + additional <= 7 * eighth => true,
            Kind::Spiller if spillers + holders + additional <= 5 * eighth => true,
            // A spiller that holds nothing has nothing to spill.
            Kind::Spiller if reservation.size() == 0 => additional <= 3 * eighth,
            Kind::Spiller => wanted <= eighth / usage.spillers.max(1),
            Kind::Merge => true,
            Kind::Holder => holders + additional <= 3 * eighth,
        };
        if !fits {
            drop(usage);
            let consumer = reservation.consumer();
            if consumer.can_spill() && consumer.name().starts_with("RepartitionExec[") && !take_spill_turn() {
                self.grow(reservation, additional);
                return Ok(());
            }
            return resources_err!("{} cannot have {wanted} bytes", consumer.name());
        }
        usage.add(reservation.consumer(), additional);
        self.fit_cache(usage);
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.usage.lock().bytes.iter().sum()
    }

    fn memory_limit(&self) -> MemoryLimit {
        MemoryLimit::Finite(self.bytes)
    }
}
