//! Counts what each key holds, such as the connections of a user or an address, so that limits can be enforced.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use parking_lot::Mutex;

/// Counts how many of something each key holds.
pub struct Tally<K>(Arc<Mutex<HashMap<K, usize>>>);

/// One unit of a [`Tally`], which counts until it is dropped.
pub struct Ticket<K: Hash + Eq> {
    pub key: K,
    /// How many the key had before this one.
    pub earlier: usize,
    tally: Tally<K>,
}

impl<K> Default for Tally<K> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<K: Hash + Eq + Clone> Tally<K> {
    /// Takes a ticket, or returns `None` if the key has `most` already.
    pub fn take(&self, key: &K, most: usize) -> Option<Ticket<K>> {
        let mut counts = self.0.lock();
        let earlier = Some(counts.get(key).copied().unwrap_or(0)).filter(|count| *count < most)?;
        counts.insert(key.clone(), earlier + 1);
        Some(Ticket { key: key.clone(), earlier, tally: Self(self.0.clone()) })
    }
}

impl<K: Hash + Eq> Drop for Ticket<K> {
    fn drop(&mut self) {
        let mut counts = self.tally.0.lock();
        match counts.get_mut(&self.key) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(counts.remove(&self.key)),
        }
    }
}
