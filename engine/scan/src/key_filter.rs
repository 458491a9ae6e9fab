//! Lets a join tell the scans below it which keys it has, so that they drop other rows before reading the rest of them.
//!
//! A filter may let a key pass that the join lacks, but never drops one that it has.

use std::sync::Arc;

use cubegate_base::error::Result;
use cubegate_base::integers::{Span, integers, is_integral, mix};
use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::buffer::{BooleanBuffer, ScalarBuffer};
use datafusion::common::hash_utils::{RandomState, create_hashes};
use parking_lot::Mutex;

use crate::block::{Code, Packed, with_codes};
use crate::selection::{Selection, mask_of};

/// A bitmap may have this many bits however few keys it has, since it then fits in the processor's cache.
const FREE_BITMAP_BITS: u64 = 1 << 23;
const BITMAP_BITS_PER_KEY: u64 = 128;
const BLOOM_BITS_PER_KEY: usize = 16;

pub struct KeyFilter {
    /// The bounds of integral keys. Other keys are known by their hashes, and have all integers as their span.
    span: Span,
    /// Whether `words` has a bit for each value of the span. Otherwise it is a Bloom filter.
    is_bitmap: bool,
    words: Vec<u64>,
    keeps_nulls: bool,
}

fn numbers(keys: &ArrayRef) -> Result<ScalarBuffer<i64>> {
    if is_integral(keys.data_type()) {
        return Ok(integers(keys));
    }
    let mut hashes = vec![0; keys.len()];
    create_hashes([keys], &RandomState::default(), &mut hashes)?;
    Ok(ScalarBuffer::from(hashes).into_inner().into())
}

/// Returns the word of a Bloom filter in which a key's three bits are, and those bits.
#[inline]
fn bloom_bits(key: i64, words: usize) -> (usize, u64) {
    let hash = mix(key as u64);
    let bits = 1 << (hash >> 14 & 63) | 1 << (hash >> 20 & 63) | 1 << (hash >> 26 & 63);
    ((((hash >> 32) * words as u64) >> 32) as usize, bits)
}

impl KeyFilter {
    /// `nulls_match` says whether the join takes two NULLs for equal.
    pub fn of(keys: &ArrayRef, nulls_match: bool) -> Result<Self> {
        let (numbers, nulls) = (numbers(keys)?, keys.logical_nulls());
        let span = match is_integral(keys.data_type()) {
            true => Span::of(&numbers, nulls.as_ref()).unwrap_or(Span { least: 0, greatest: 0 }),
            false => Span { least: i64::MIN, greatest: i64::MAX },
        };
        let is_bitmap = span.width() < FREE_BITMAP_BITS.max(BITMAP_BITS_PER_KEY * keys.len() as u64);
        let length = if is_bitmap { span.width() as usize + 1 } else { keys.len() * BLOOM_BITS_PER_KEY };
        let mut words = vec![0_u64; length / 64 + 1];
        let present =
            numbers.iter().enumerate().filter(|(row, _)| nulls.as_ref().is_none_or(|it| it.is_valid(*row)));
        for (_, key) in present {
            let distance = key.wrapping_sub(span.least) as usize;
            let (word, bits) =
                if is_bitmap { (distance / 64, 1 << (distance % 64)) } else { bloom_bits(*key, words.len()) };
            words[word] |= bits;
        }
        Ok(Self { span, is_bitmap, words, keeps_nulls: nulls_match && keys.logical_null_count() > 0 })
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.words[..])
    }

    #[inline]
    fn in_bitmap(&self) -> impl Fn(i64) -> bool {
        let (words, least, beyond) = (&self.words[..], self.span.least, self.span.width().wrapping_add(1));
        move |key| {
            let distance = (key.wrapping_sub(least) as u64).min(beyond) as usize;
            words[distance / 64] >> (distance % 64) & 1 == 1
        }
    }

    #[inline]
    fn in_bloom_filter(&self) -> impl Fn(i64) -> bool {
        let words = &self.words[..];
        move |key| {
            let (word, bits) = bloom_bits(key, words.len());
            words[word] & bits == bits
        }
    }

    pub(crate) fn passing(&self, keys: &ArrayRef) -> Result<BooleanBuffer> {
        let numbers = numbers(keys)?;
        let found = match self.is_bitmap {
            true => mask_of(&numbers, self.in_bitmap()),
            false => mask_of(&numbers, self.in_bloom_filter()),
        };
        Ok(match keys.logical_nulls() {
            Some(nulls) if self.keeps_nulls => &found | &!nulls.inner(),
            Some(nulls) => &found & nulls.inner(),
            None => found,
        })
    }

    pub(crate) fn retain(&self, keys: &Packed, selection: &mut Selection) {
        let least = keys.span.least;
        if keys.has_nulls && self.keeps_nulls {
        } else if !self.may_have(keys.span) {
            selection.clear();
        } else if self.is_bitmap {
            let has = self.in_bitmap();
            with_codes!(&keys.codes, |it| selection
                .retain_by_code(it, 2, |code| has(least + i64::from(code.wide()))));
        } else {
            let has = self.in_bloom_filter();
            with_codes!(&keys.codes, |it| selection
                .retain_by_code(it, 1, |code| has(least + i64::from(code.wide()))));
        }
    }

    pub(crate) fn keeps_nulls(&self) -> bool {
        self.keeps_nulls
    }

    /// Whether one of the keys may lie within the span.
    pub(crate) fn may_have(&self, span: Span) -> bool {
        let (least, greatest) = (span.least.max(self.span.least), span.greatest.min(self.span.greatest));
        let word = |key: i64| (key.abs_diff(self.span.least) / 64) as usize;
        !span.is_exact()
            || least <= greatest
                && (!self.is_bitmap || self.words[word(least)..=word(greatest)].iter().any(|it| *it != 0))
    }
}

/// The filters that joins have posted to one scan, each with the position of the column that it tests.
pub(crate) type Inbox = Mutex<Vec<(usize, Arc<KeyFilter>)>>;

/// A column of a scan, to which a join can post a filter before it starts that scan.
#[derive(Clone)]
pub struct KeyTarget {
    pub(crate) inbox: Arc<Inbox>,
    pub(crate) column: usize,
    /// The most rows that the scan reads, and so that a filter can spare.
    pub rows: usize,
}

impl KeyTarget {
    pub fn post(&self, filter: Arc<KeyFilter>) {
        self.inbox.lock().push((self.column, filter));
    }
}
