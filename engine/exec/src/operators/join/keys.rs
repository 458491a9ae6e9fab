//! Finds the build side's rows by their keys.
//!
//! Each key becomes one word, its code. Integral keys are packed exactly, as their distances from the build side's least
//! values. Other keys are hashed, and the rows that are found must then be compared.

use cubegate_base::error::Result;
use cubegate_base::integers::{Span, integers, is_integral};
use cubegate_base::work::checkpoint;
use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::common::hash_utils::{RandomState, create_hashes};

use crate::operators::key_table::KeyTable;

/// The code of a key that equals no other.
const NO_CODE: u64 = u64::MAX;

/// Codes are found by their rank in a bitmap if that has at most so many bits, or so many for each row.
const FREE_BITMAP_BITS: u64 = 1 << 22;
const BITMAP_BITS_PER_ROW: u64 = 128;
const ROWS_BETWEEN_CHECKS: usize = 1 << 16;

/// The probe rows that may have partners, each with the stretch of an order of the build rows in which those are.
#[derive(Default)]
pub struct Candidates {
    pub rows: Vec<u32>,
    pub starts: Vec<u32>,
    /// This is `None` if each stretch has one row.
    pub ends: Option<Vec<u32>>,
}

enum Numbers {
    /// Each word has the bits of 32 codes, and in its upper half how many bits are set before those.
    Ranked(Vec<u64>),
    Listed(KeyTable),
}

pub struct KeyIndex {
    /// The bounds of each key, if the codes are exact.
    spans: Option<Vec<Span>>,
    nulls_match: bool,
    numbers: Numbers,
    /// Where the rows of each distinct code start in the order, or `None` if no code is repeated.
    starts: Option<Vec<u32>>,
}

/// Returns the bounds of the keys, and how many codes they allow, if those fit in a word.
fn exact_spans(keys: &[ArrayRef]) -> Option<(Vec<Span>, u64)> {
    let span = |key: &ArrayRef| {
        is_integral(key.data_type()).then_some(())?;
        Some(Span::of(&integers(key), key.nulls()).unwrap_or(Span { least: 0, greatest: 0 }))
            .filter(|it| it.is_exact())
    };
    let spans = keys.iter().map(span).collect::<Option<Vec<_>>>()?;
    let codes =
        spans.iter().try_fold(1_u64, |codes, span| codes.checked_mul(span.width().checked_add(2)?))?;
    Some((spans, codes))
}

fn codes_of(keys: &[ArrayRef], spans: Option<&[Span]>, nulls_match: bool) -> Result<Vec<u64>> {
    let mut codes = Vec::new();
    match spans {
        None => {
            codes.resize(keys[0].len(), 0);
            create_hashes(keys, &RandomState::default(), &mut codes)?.iter_mut().for_each(|hash| *hash >>= 1);
        }
        Some(spans) => {
            for (place, (key, span)) in keys.iter().zip(spans).enumerate() {
                let (least, width, values) = (span.least, span.width(), integers(key));
                let own = values
                    .iter()
                    .map(|it| it.wrapping_sub(least) as u64)
                    .map(|it| if it > width { NO_CODE } else { it });
                let mut own = Vec::from_iter(own);
                if let Some(nulls) = key.nulls().filter(|_| nulls_match) {
                    (!nulls.inner()).set_indices().for_each(|row| own[row] = width + 1);
                }
                if place == 0 {
                    codes = own;
                } else {
                    let joined = |code: u64, own| code.saturating_mul(width + 2).saturating_add(own);
                    codes.iter_mut().zip(own).for_each(|(code, own)| *code = joined(*code, own));
                }
            }
        }
    }
    for nulls in keys.iter().filter(|_| !nulls_match).filter_map(|key| key.logical_nulls()) {
        (!nulls.inner()).set_indices().for_each(|row| codes[row] = NO_CODE);
    }
    Ok(codes)
}

/// Returns for each code its number plus one, or 0 if the bitmap lacks it. The bitmap's last word is empty.
fn ranks(words: &[u64], codes: &[u64]) -> Vec<u32> {
    let rank = |code: &u64| {
        let word = words[((code / 32) as usize).min(words.len() - 1)];
        let up_to_own = (word as u32) << (31 - code % 32);
        ((word >> 32) as u32 + up_to_own.count_ones()) * (up_to_own >> 31)
    };
    codes.iter().map(rank).collect()
}

/// Numbers the distinct codes. Also returns each row's number plus one, and how many numbers there are.
fn number(codes: &[u64], possible: Option<u64>) -> Result<(Numbers, Vec<u32>, usize)> {
    if let Some(possible) =
        possible.filter(|it| *it <= FREE_BITMAP_BITS.max(BITMAP_BITS_PER_ROW * codes.len() as u64))
    {
        let mut words = vec![0_u64; possible as usize / 32 + 2];
        codes
            .iter()
            .filter(|code| **code != NO_CODE)
            .for_each(|code| words[*code as usize / 32] |= 1 << (code % 32));
        let count = words.iter_mut().fold(0, |before, word| {
            let own = if *word == 0 { 0 } else { u64::from(word.count_ones()) };
            *word |= before << 32;
            before + own
        });
        let own = ranks(&words, codes);
        return Ok((Numbers::Ranked(words), own, count as usize));
    }
    let (mut table, mut own, mut numbers) =
        (KeyTable::new(1, 64, Vec::new()), Vec::with_capacity(codes.len()), Vec::new());
    for codes in codes.chunks(ROWS_BETWEEN_CHECKS) {
        checkpoint()?;
        numbers.clear();
        table.insert(&Vec::from_iter(codes.iter().copied().filter(|code| *code != NO_CODE)), &mut numbers);
        let mut numbers = numbers.iter().map(|number| *number as u32 + 1);
        own.extend(codes.iter().map(|code| if *code == NO_CODE { 0 } else { numbers.next().unwrap_or(0) }));
    }
    let count = table.len();
    Ok((Numbers::Listed(table), own, count))
}

impl KeyIndex {
    /// Indexes the rows, and also returns them in the order in which it finds them, unless that is their own.
    pub fn of(keys: &[ArrayRef], nulls_match: bool) -> Result<(Self, Option<Vec<u32>>)> {
        let (spans, possible) = exact_spans(keys).unzip();
        let (numbers, own, count) = number(&codes_of(keys, spans.as_deref(), nulls_match)?, possible)?;
        checkpoint()?;
        let mut index = Self { spans, nulls_match, numbers, starts: None };
        let coded = own.iter().filter(|number| **number > 0).count();
        let is_in_order = coded == own.len() && own.is_sorted();
        let mut order = vec![0; if is_in_order { 0 } else { coded }];
        let rows = own
            .iter()
            .zip(0..)
            .filter(|(number, _)| **number > 0)
            .map(|(number, row)| (*number as usize, row));
        if coded > count {
            // Each number's entry goes from its start to its end as its rows are placed, which is the next one's start.
            let mut starts = vec![0_u32; count + 2];
            rows.clone().for_each(|(number, _)| starts[number + 1] += 1);
            starts.iter_mut().fold(0, |before, own| {
                *own += before;
                *own
            });
            if is_in_order {
                starts.remove(0);
            } else {
                for (number, row) in rows {
                    order[starts[number] as usize] = row;
                    starts[number] += 1;
                }
            }
            index.starts = Some(starts);
        } else if !is_in_order {
            rows.for_each(|(number, row)| order[number - 1] = row);
        }
        Ok((index, (!is_in_order).then_some(order)))
    }

    /// Whether the rows that are found are sure to have the same keys.
    pub fn is_exact(&self) -> bool {
        self.spans.is_some()
    }

    pub fn bytes(&self) -> usize {
        size_of_val(self.starts.as_deref().unwrap_or_default())
            + match &self.numbers {
                Numbers::Ranked(words) => size_of_val(&words[..]),
                Numbers::Listed(table) => table.bytes(),
            }
    }

    pub fn find(&self, keys: &[ArrayRef]) -> Result<Candidates> {
        let codes = codes_of(keys, self.spans.as_deref(), self.nulls_match)?;
        let mut numbers = match &self.numbers {
            Numbers::Ranked(words) => ranks(words, &codes),
            Numbers::Listed(table) => table.find(&codes),
        };
        let mut rows = Vec::from_iter(0..numbers.len() as u32);
        if numbers.contains(&0) {
            let mut kept = 0;
            for row in 0..numbers.len() {
                let number = numbers[row];
                (rows[kept], numbers[kept]) = (row as u32, number);
                kept += usize::from(number > 0);
            }
            rows.truncate(kept);
            numbers.truncate(kept);
        }
        let Some(starts) = &self.starts else {
            numbers.iter_mut().for_each(|number| *number -= 1);
            return Ok(Candidates { rows, starts: numbers, ends: None });
        };
        let (starts, ends) =
            numbers.iter().map(|number| (starts[*number as usize - 1], starts[*number as usize])).unzip();
        Ok(Candidates { rows, starts, ends: Some(ends) })
    }
}
