//! Divides an engine's memory so that operators which can spill never starve each other, or those which cannot.
//!
//! DataFusion's pools let the former take everything, and then the merge of what they spilled fails.

use std::fmt;

use datafusion::common::resources_err;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation};
use parking_lot::Mutex;

use crate::error::Result;

#[derive(Debug)]
pub struct Pool {
    bytes: usize,
    usage: Mutex<Usage>,
}

#[derive(Debug, Default)]
struct Usage {
    /// By [`Kind`].
    bytes: [usize; 3],
    spillers: usize,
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
    pub fn new(bytes: usize) -> Self {
        Self { bytes, usage: Mutex::default() }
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
        self.usage.lock().spillers += usize::from(consumer.can_spill());
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.usage.lock().spillers -= usize::from(consumer.can_spill());
    }

    fn grow(&self, reservation: &MemoryReservation, additional: usize) {
        self.usage.lock().bytes[kind(reservation.consumer()) as usize] += additional;
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        self.usage.lock().bytes[kind(reservation.consumer()) as usize] -= bytes;
    }

    /// Holders have three eighths. Spillers have what those leave of five eighths, for whoever comes first,
    /// and one more in equal shares. The rest is for merges, and for batches and caches that the pool does not see.
    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> Result<()> {
        let (mut usage, kind, eighth) = (self.usage.lock(), kind(reservation.consumer()), self.bytes / 8);
        let wanted = reservation.size() + additional;
        let [spillers, _, holders] = usage.bytes;
        let fits = match kind {
            Kind::Spiller if spillers + holders + additional <= 5 * eighth => true,
            // One that holds nothing has nothing to spill.
            Kind::Spiller if reservation.size() == 0 => additional <= 3 * eighth,
            Kind::Spiller => wanted <= eighth / usage.spillers.max(1),
            Kind::Merge => true,
            Kind::Holder => holders + additional <= 3 * eighth,
        };
        if !fits {
            return resources_err!("{} cannot have {wanted} bytes", reservation.consumer().name());
        }
        usage.bytes[kind as usize] += additional;
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.usage.lock().bytes.iter().sum()
    }

    fn memory_limit(&self) -> MemoryLimit {
        MemoryLimit::Finite(self.bytes)
    }
}
