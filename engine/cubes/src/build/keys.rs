//! Numbers a cuboid's groups by their dimensions' ids, packed into one integer that sorts as the values do.

use std::ops::{BitOr, Shl, Shr};

use datafusion::arrow::array::UInt32Array;

pub const WIDEST_KEY: u32 = u128::BITS;
const FIRST_SLOTS: usize = 1024;
/// How many keys are looked up together: few enough that their slots stay in the nearest cache until they are used.
const LOOKAHEAD: usize = 128;

pub trait Key:
    Copy
    + Ord
    + Default
    + Send
    + 'static
    + From<u32>
    + Into<u128>
    + BitOr<Output = Self>
    + Shl<u32, Output = Self>
    + Shr<u32, Output = Self>
{
}

impl Key for u64 {}
impl Key for u128 {}

/// Packs one key for each of `rows`, from a column of ids and its width in bits for each dimension.
pub fn pack<K: Key>(ids: &[&[u32]], bits: &[u32], rows: usize) -> Vec<K> {
    let mut keys = vec![K::default(); rows];
    for (ids, bits) in ids.iter().zip(bits) {
        keys.iter_mut().zip(*ids).for_each(|(key, id)| *key = *key << *bits | K::from(*id));
    }
    keys
}

/// Some groups in the order of their keys.
pub struct SortedGroups {
    /// A column of ids for each dimension.
    pub ids: Vec<UInt32Array>,
    pub numbers: UInt32Array,
}

pub trait GroupNumbers: Send {
    /// Returns the number of each row's group. New groups get the next numbers.
    fn number(&mut self, ids: &[&[u32]], rows: usize) -> Vec<usize>;

    fn count(&self) -> usize;

    fn bytes(&self) -> usize;

    fn into_sorted(self: Box<Self>, batch_rows: usize) -> Box<dyn Iterator<Item = SortedGroups> + Send>;
}

pub fn group_numbers(bits: &[u32]) -> Box<dyn GroupNumbers> {
    match bits.iter().sum() {
        ..=u64::BITS => Box::new(Table::<u64>::new(bits)),
        _ => Box::new(Table::<u128>::new(bits)),
    }
}

/// A hash table with open addressing, so that a lookup costs one cache miss, and those of many rows can overlap.
struct Table<K> {
    bits: Vec<u32>,
    /// A slot has a key and its group's number plus one, or 0 if it is free. The number of slots is a power of two.
    slots: Vec<(K, u32)>,
    count: usize,
}

impl<K: Key> Table<K> {
    fn new(bits: &[u32]) -> Self {
        Self { bits: bits.to_vec(), slots: vec![Default::default(); FIRST_SLOTS], count: 0 }
    }

    fn home(&self, key: K) -> usize {
        let mix = |word: u64| {
            let product = u128::from(word) * 0x9e37_79b9_7f4a_7c15;
            (product >> 64) as u64 ^ product as u64
        };
        let key: u128 = key.into();
        mix(mix(key as u64) ^ (key >> 64) as u64) as usize & (self.slots.len() - 1)
    }

    fn slot(&mut self, key: K, mut at: usize) -> &mut (K, u32) {
        while self.slots[at].1 != 0 && self.slots[at].0 != key {
            at = (at + 1) & (self.slots.len() - 1);
        }
        &mut self.slots[at]
    }

    fn make_room(&mut self) {
        if self.count + LOOKAHEAD > self.slots.len() / 4 * 3 {
            let doubled = vec![Default::default(); self.slots.len() * 2];
            for (key, number) in
                std::mem::replace(&mut self.slots, doubled).into_iter().filter(|slot| slot.1 != 0)
            {
                *self.slot(key, self.home(key)) = (key, number);
            }
        }
    }
}

impl<K: Key> GroupNumbers for Table<K> {
    fn number(&mut self, ids: &[&[u32]], rows: usize) -> Vec<usize> {
        let mut numbers = Vec::with_capacity(rows);
        let mut homes = [0; LOOKAHEAD];
        for keys in pack::<K>(ids, &self.bits, rows).chunks(LOOKAHEAD) {
            self.make_room();
            homes.iter_mut().zip(keys).for_each(|(home, key)| *home = self.home(*key));
            // Reading without a branch lets the processor fetch all these slots at once.
            std::hint::black_box(homes.iter().fold(0, |seen, home| seen ^ self.slots[*home].1));
            for (key, home) in keys.iter().zip(homes) {
                let next = self.count as u32 + 1;
                let slot = self.slot(*key, home);
                if slot.1 == 0 {
                    *slot = (*key, next);
                }
                let number = slot.1;
                self.count += usize::from(number == next);
                numbers.push(number as usize - 1);
            }
        }
        numbers
    }

    fn count(&self) -> usize {
        self.count
    }

    fn bytes(&self) -> usize {
        size_of_val(self.slots.as_slice())
    }

    fn into_sorted(self: Box<Self>, batch_rows: usize) -> Box<dyn Iterator<Item = SortedGroups> + Send> {
        let Self { bits, mut slots, count } = *self;
        slots.retain(|slot| slot.1 != 0);
        slots.sort_unstable_by_key(|slot| slot.0);
        Box::new((0..count).step_by(batch_rows).map(move |start| {
            let slots = &slots[start..count.min(start + batch_rows)];
            let mut below = bits.iter().sum::<u32>();
            let ids = bits.iter().map(|&width| {
                below -= width;
                // A dimension of no width has only NULL, and may stand above the key's last bit.
                let id = |key: K| {
                    if width == 0 { 0 } else { (key >> below).into() as u32 & u32::MAX >> (32 - width) }
                };
                UInt32Array::from_iter_values(slots.iter().map(|slot| id(slot.0)))
            });
            SortedGroups {
                ids: ids.collect(),
                numbers: UInt32Array::from_iter_values(slots.iter().map(|slot| slot.1 - 1)),
            }
        }))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn groups_are_numbered_as_they_come_and_leave_in_order() {
        let mut random = fastrand::Rng::with_seed(1);
        for bits in [&[][..], &[0, 32, 32], &[3, 0, 9], &[32, 1, 32], &[0, 32, 32, 32, 32]] {
            let column = |width: &u32| Vec::from_iter((0..5000).map(|_| random.u64(..1 << width) as u32));
            let columns = Vec::from_iter(bits.iter().map(column));
            let mut table = group_numbers(bits);
            let ids = Vec::from_iter(columns.iter().map(Vec::as_slice));
            let mut expected = BTreeMap::new();
            for _ in 0..2 {
                for (row, number) in table.number(&ids, 5000).into_iter().enumerate() {
                    let next = expected.len();
                    assert_eq!(
                        number,
                        *expected.entry(Vec::from_iter(ids.iter().map(|ids| ids[row]))).or_insert(next)
                    );
                }
            }
            let sorted = table.into_sorted(700).flat_map(|SortedGroups { ids, numbers }| {
                (0..numbers.len()).map(move |row| {
                    (Vec::from_iter(ids.iter().map(|ids| ids.value(row))), numbers.value(row) as usize)
                })
            });
            assert_eq!(Vec::from_iter(sorted), Vec::from_iter(expected));
        }
    }
}
