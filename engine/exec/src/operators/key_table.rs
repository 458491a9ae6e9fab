//! Numbers distinct keys in the order in which they come. A key is a fixed number of words, into which a join or a
//! grouping has packed its columns.

use cubegate_base::integers::mix;

/// Keys of this many bits always have a slot each.
const FREE_DIRECT_BITS: u32 = 17;
/// Longer keys have a slot each if that takes at most so many slots for each key that is there.
const DIRECT_SLOTS_PER_KEY: u64 = 24;
/// This many slots stay in the processor's cache.
const CACHED_SLOTS: usize = 32_768;
const LOOKAHEAD: usize = 128;

/// A slot holds a key's number plus one, so that 0 means free.
enum Slots {
    /// The key itself is the slot's position.
    Direct(Vec<u32>),
    /// The upper half of a slot is that of the key's hash, whose first bits are the position at which the search starts.
    Hashed(Vec<u64>),
}

pub struct KeyTable {
    words: usize,
    /// All keys are below two to this power.
    bits: u32,
    /// The words of each key, by its number.
    keys: Vec<u64>,
    slots: Slots,
}

#[inline]
fn hash(key: &[u64]) -> u64 {
    key.iter().fold(0, |hash, word| mix(hash ^ word)) >> 32 << 32
}

#[inline]
fn home(hash: u64, slots: usize) -> usize {
    (hash >> (64 - slots.ilog2())) as usize
}

/// Returns the position of the key's slot, or of the free one where it belongs.
#[inline(always)]
fn search(slots: &[u64], keys: &[u64], key: &[u64], hash: u64) -> usize {
    let mut place = home(hash, slots.len());
    loop {
        let slot = slots[place];
        let is_same = || {
            keys[(slot as u32 - 1) as usize * key.len()..].iter().zip(key).all(|(one, other)| one == other)
        };
        if slot == 0 || slot >> 32 << 32 == hash && is_same() {
            return place;
        }
        place = (place + 1) & (slots.len() - 1);
    }
}

/// Puts the slot of a key that the table lacks into the first free place from its home.
#[inline]
fn put(slots: &mut [u64], slot: u64) {
    let mut place = home(slot, slots.len());
    while slots[place] != 0 {
        place = (place + 1) & (slots.len() - 1);
    }
    slots[place] = slot;
}

/// Calls `visit` with each key and its hash. In a large table it first reads the slots of many keys without a branch,
/// which lets the processor fetch them all at once.
#[inline(always)]
fn each_key<S: AsRef<[u64]>>(
    slots: &mut S,
    keys: &[u64],
    words: usize,
    mut visit: impl FnMut(&mut S, &[u64], u64),
) {
    for keys in keys.chunks(LOOKAHEAD * words) {
        let (mut hashes, all) = ([0; LOOKAHEAD], slots.as_ref());
        for (own, key) in hashes.iter_mut().zip(keys.chunks_exact(words)) {
            *own = hash(key);
        }
        if all.len() > CACHED_SLOTS {
            std::hint::black_box(hashes.iter().fold(0, |seen, hash| seen ^ all[home(*hash, all.len())]));
        }
        for (key, hash) in keys.chunks_exact(words).zip(&hashes) {
            visit(slots, key, *hash);
        }
    }
}

impl KeyTable {
    /// Makes a table of `keys`, which must be distinct.
    pub fn new(words: usize, bits: u32, keys: Vec<u64>) -> Self {
        let mut table = Self { words, bits, keys, slots: Slots::Hashed(Vec::new()) };
        if table.suits_direct(0) {
            table.make_direct();
        } else {
            let mut slots = vec![0; (2 * table.len()).next_power_of_two().max(64)];
            let mut numbers = 1..;
            each_key(&mut slots, &table.keys, words, |slots, _, hash| {
                put(slots, hash | numbers.next().unwrap_or_default())
            });
            table.slots = Slots::Hashed(slots);
        }
        table
    }

    pub fn len(&self) -> usize {
        self.keys.len() / self.words
    }

    pub fn into_keys(self) -> Vec<u64> {
        self.keys
    }

    pub fn is_direct(&self) -> bool {
        matches!(self.slots, Slots::Direct(_))
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.keys[..])
            + match &self.slots {
                Slots::Direct(slots) => size_of_val(&slots[..]),
                // Growing holds the old slots beside twice as many new ones.
                Slots::Hashed(slots) => 2 * size_of_val(&slots[..]),
            }
    }

    fn suits_direct(&self, coming: usize) -> bool {
        self.bits <= FREE_DIRECT_BITS
            || self.bits < 32 && 1 << self.bits <= DIRECT_SLOTS_PER_KEY * (self.len() + coming) as u64
    }

    fn make_direct(&mut self) {
        let mut slots = vec![0; 1 << self.bits];
        self.keys.iter().zip(1..).for_each(|(key, number)| slots[*key as usize] = number);
        self.slots = Slots::Direct(slots);
    }

    /// Makes room for so many more keys.
    pub fn reserve(&mut self, coming: usize) {
        let wanted = (2 * (self.len() + coming)).next_power_of_two();
        match &self.slots {
            Slots::Hashed(old) if old.len() < wanted && self.suits_direct(coming) => self.make_direct(),
            Slots::Hashed(old) if old.len() < wanted => {
                let mut slots = vec![0; wanted];
                old.iter().filter(|slot| **slot != 0).for_each(|slot| put(&mut slots, *slot));
                self.slots = Slots::Hashed(slots);
            }
            _ => {}
        }
    }

    /// Appends the number of each key, and adds the keys that are new.
    pub fn insert(&mut self, new: &[u64], numbers: &mut Vec<usize>) {
        self.reserve(new.len() / self.words);
        let keys = &mut self.keys;
        match &mut self.slots {
            Slots::Direct(slots) => {
                for new in new.chunks(LOOKAHEAD) {
                    if slots.len() > 2 * CACHED_SLOTS {
                        std::hint::black_box(new.iter().fold(0, |seen, key| seen ^ slots[*key as usize]));
                    }
                    numbers.extend(new.iter().map(|key| {
                        let slot = &mut slots[*key as usize];
                        if *slot == 0 {
                            keys.push(*key);
                            *slot = keys.len() as u32;
                        }
                        *slot as usize - 1
                    }));
                }
            }
            Slots::Hashed(slots) if self.words == 1 => insert_hashed(slots, keys, new, 1, numbers),
            Slots::Hashed(slots) => insert_hashed(slots, keys, new, self.words, numbers),
        }
    }

    /// Returns for each key of one word its number plus one, or 0 if the table lacks it.
    pub fn find(&self, wanted: &[u64]) -> Vec<u32> {
        match &self.slots {
            Slots::Direct(slots) => {
                wanted.iter().map(|key| slots.get(*key as usize).copied().unwrap_or(0)).collect()
            }
            Slots::Hashed(slots) => {
                let mut found = Vec::with_capacity(wanted.len());
                each_key(&mut &slots[..], wanted, 1, |slots, key, hash| {
                    found.push(slots[search(slots, &self.keys, key, hash)] as u32)
                });
                found
            }
        }
    }
}

#[inline(always)]
fn insert_hashed(
    slots: &mut Vec<u64>,
    keys: &mut Vec<u64>,
    new: &[u64],
    words: usize,
    numbers: &mut Vec<usize>,
) {
    let mut count = (keys.len() / words) as u64;
    each_key(slots, new, words, |slots, key, hash| {
        let place = search(slots, keys, key, hash);
        if slots[place] == 0 {
            keys.extend(key.iter().copied());
            count += 1;
            slots[place] = hash | count;
        }
        numbers.push((slots[place] as u32 - 1) as usize);
    });
}
