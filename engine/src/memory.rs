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
    total: usize,
    spillable: usize,
    spillers: usize,
}

impl Pool {
    pub fn new(bytes: usize) -> Self {
        Self { bytes, usage: Mutex::default() }
    }
}

impl Usage {
    fn add(&mut self, reservation: &MemoryReservation, bytes: usize) {
        self.total += bytes;
        self.spillable += if reservation.consumer().can_spill() { bytes } else { 0 };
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
        self.usage.lock().add(reservation, additional);
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        let mut usage = self.usage.lock();
        usage.total -= bytes;
        usage.spillable -= if reservation.consumer().can_spill() { bytes } else { 0 };
    }

    /// Half the pool goes to whichever spiller comes first, and a quarter is kept for them in equal shares.
    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> Result<()> {
        let (mut usage, consumer) = (self.usage.lock(), reservation.consumer());
        let wanted = reservation.size() + additional;
        let should_spill = consumer.can_spill()
            // One that holds nothing has nothing to spill.
            && reservation.size() > 0
            && usage.spillable + additional > self.bytes / 2
            && wanted > self.bytes / 4 / usage.spillers.max(1);
        if should_spill || usage.total + additional > self.bytes {
            return resources_err!(
                "{} cannot have {wanted} bytes while {} are in use",
                consumer.name(),
                usage.total
            );
        }
        usage.add(reservation, additional);
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.usage.lock().total
    }

    fn memory_limit(&self) -> MemoryLimit {
        MemoryLimit::Finite(self.bytes)
    }
}
