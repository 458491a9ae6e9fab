//! Numbers the groups of an aggregation.
//!
//! Each key column gives a small code: an integer its distance from a base, and any other value its number in a
//! dictionary. A row's codes are packed into as few words as they need so far, and packed anew when they outgrow those.

use cubegate_base::error::Result;
use cubegate_base::integers::{Span, from_integers, integers, is_integral};
use datafusion::arrow::array::{Array, ArrayRef, UInt32Array, new_empty_array};
use datafusion::arrow::buffer::{BooleanBuffer, NullBuffer, ScalarBuffer};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::DataType;

use super::dictionary::Dictionary;
use crate::operators::key_table::KeyTable;

/// Integers that lie further apart go into a dictionary.
const MOST_DISTANCE_BITS: u32 = 60;
/// Beyond this many groups, packing anew costs enough to leave all codes room to grow.
const FEW_GROUPS: usize = 4096;
const SPARE_BITS: u32 = 3;

enum Coding {
    /// The code is the distance from `base`, which itself stands for NULL. It has `seen` these values.
    Distance {
        base: i64,
        seen: Option<Span>,
    },
    Dictionary(Dictionary),
}

struct KeyColumn {
    data_type: DataType,
    coding: Coding,
    bits: u32,
    word: usize,
    shift: u32,
}

/// The values of a key column, on their way to codes.
enum Prepared {
    Integers(ScalarBuffer<i64>, Option<NullBuffer>),
    Numbers(Vec<usize>),
}

pub struct Grouper {
    columns: Vec<KeyColumn>,
    words: usize,
    table: KeyTable,
}

fn bits_for(codes: u64) -> u32 {
    64 - codes.saturating_sub(1).leading_zeros()
}

impl KeyColumn {
    fn codes<'a>(&self, keys: &'a [u64], words: usize) -> impl ExactSizeIterator<Item = u64> + use<'a> {
        let (word, shift, mask) = (self.word, self.shift, (1 << self.bits) - 1);
        keys.chunks_exact(words).map(move |key| key[word] >> shift & mask)
    }

    fn pack(&self, codes: impl Iterator<Item = u64>, keys: &mut [u64], words: usize) {
        match words {
            1 => keys.iter_mut().zip(codes).for_each(|(key, code)| *key |= code << self.shift),
            _ => keys
                .chunks_exact_mut(words)
                .zip(codes)
                .for_each(|(key, code)| key[self.word] |= code << self.shift),
        }
    }

    fn integers(&self, base: i64, codes: &[u64]) -> ArrayRef {
        let nulls = codes
            .contains(&0)
            .then(|| BooleanBuffer::collect_bool(codes.len(), |row| codes[row] != 0).into());
        from_integers(codes.iter().map(|code| base.wrapping_add_unsigned(*code)), nulls, &self.data_type)
    }

    /// Also returns whether the values have codes as the column is packed now.
    fn prepare(&mut self, values: &ArrayRef) -> Result<(Prepared, bool)> {
        match &mut self.coding {
            Coding::Distance { base, seen } => {
                let (numbers, nulls) =
                    (integers(values), values.nulls().filter(|it| it.null_count() > 0).cloned());
                *seen = Span::of(&numbers, nulls.as_ref()).into_iter().chain(*seen).reduce(Span::union);
                let fits = |it: Span| {
                    it.is_exact() && it.least > *base && it.greatest.abs_diff(*base) >> self.bits == 0
                };
                Ok((Prepared::Integers(numbers, nulls), seen.is_none_or(fits)))
            }
            Coding::Dictionary(dictionary) => Ok((
                Prepared::Numbers(dictionary.numbers(values)?),
                bits_for(dictionary.len() as u64) <= self.bits,
            )),
        }
    }

    /// Makes room for all values that the column has seen, and changes the codes of the groups so far to suit.
    fn widen(&mut self, codes: &mut [u64], spare_bits: u32) -> Result<()> {
        match &mut self.coding {
            Coding::Dictionary(dictionary) => {
                let needed = bits_for(dictionary.len() as u64);
                self.bits = self.bits.max(if needed > 4 { needed + spare_bits } else { needed });
            }
            Coding::Distance { seen: None, .. } => {}
            Coding::Distance { base, seen: Some(seen) } => {
                let (old, seen) = (*base, *seen);
                if seen.is_exact() && seen.least > old && seen.greatest.abs_diff(old) >> self.bits == 0 {
                    return Ok(());
                }
                // The room at least doubles each time, and the values lie in its middle.
                let bits = bits_for(seen.width().saturating_add(2)).max(self.bits + 1);
                let new = (bits <= MOST_DISTANCE_BITS && seen.is_exact())
                    .then(|| seen.least.checked_sub_unsigned(1 + ((1 << bits) - 2 - seen.width()) / 2));
                if let Some(Some(new)) = new {
                    (*base, self.bits) = (new, bits);
                    codes
                        .iter_mut()
                        .filter(|code| **code != 0)
                        .for_each(|code| *code = code.wrapping_add_signed(old.wrapping_sub(new)));
                } else {
                    let mut dictionary = Dictionary::new(&self.data_type)?;
                    let numbers = dictionary.numbers(&self.integers(old, codes))?;
                    codes.iter_mut().zip(numbers).for_each(|(code, number)| *code = number as u64);
                    (self.bits, self.coding) =
                        (bits_for(dictionary.len() as u64), Coding::Dictionary(dictionary));
                }
            }
        }
        Ok(())
    }
}

impl Grouper {
    pub fn new<'a>(types: impl Iterator<Item = &'a DataType>) -> Result<Self> {
        let column = |data_type: &DataType| {
            let coding = match is_integral(data_type) {
                true => Coding::Distance { base: 0, seen: None },
                false => Coding::Dictionary(Dictionary::new(data_type)?),
            };
            Ok(KeyColumn { data_type: data_type.clone(), coding, bits: 0, word: 0, shift: 0 })
        };
        Ok(Self {
            columns: types.map(column).collect::<Result<_>>()?,
            words: 1,
            table: KeyTable::new(1, 0, Vec::new()),
        })
    }

    pub fn len(&self) -> usize {
        self.table.len()
    }

    /// Whether a group is found by its place in an array, which costs little however many there are.
    pub fn is_direct(&self) -> bool {
        self.table.is_direct() && self.columns.iter().all(|it| matches!(it.coding, Coding::Distance { .. }))
    }

    pub fn bytes(&self) -> usize {
        let of_column =
            |it: &KeyColumn| if let Coding::Dictionary(own) = &it.coding { own.bytes() } else { 0 };
        self.table.bytes() + self.columns.iter().map(of_column).sum::<usize>()
    }

    /// Sets `groups` to the number of each row's group.
    pub fn group(&mut self, keys: &[ArrayRef], rows: usize, groups: &mut Vec<usize>) -> Result<()> {
        let mut prepared = self
            .columns
            .iter_mut()
            .zip(keys)
            .map(|(it, values)| it.prepare(values))
            .collect::<Result<Vec<_>>>()?;
        while prepared.iter().any(|(_, fits)| !fits) {
            self.pack_anew()?;
            for ((column, values), own) in self.columns.iter_mut().zip(keys).zip(&mut prepared) {
                match (&column.coding, &own.0) {
                    (Coding::Dictionary(_), Prepared::Integers(..)) => *own = column.prepare(values)?,
                    _ => own.1 = true,
                }
            }
        }
        let mut packed = vec![0; rows * self.words];
        for (column, (values, _)) in self.columns.iter().zip(prepared) {
            match (values, &column.coding) {
                (Prepared::Numbers(numbers), _) => {
                    column.pack(numbers.iter().map(|it| *it as u64), &mut packed, self.words)
                }
                (Prepared::Integers(values, nulls), Coding::Distance { base, .. }) => {
                    let codes = values.iter().map(|it| it.wrapping_sub(*base) as u64);
                    match nulls {
                        Some(nulls) => column.pack(
                            codes.zip(&nulls).map(|(code, is_valid)| code * u64::from(is_valid)),
                            &mut packed,
                            self.words,
                        ),
                        None => column.pack(codes, &mut packed, self.words),
                    }
                }
                (Prepared::Integers(..), _) => unreachable!("the column has been prepared again"),
            }
        }
        groups.clear();
        self.table.insert(&packed, groups);
        Ok(())
    }

    fn pack_anew(&mut self) -> Result<()> {
        let (groups, old_words) = (self.len(), self.words);
        let old = std::mem::replace(&mut self.table, KeyTable::new(1, 0, Vec::new())).into_keys();
        let spare_bits = if groups > FEW_GROUPS && self.columns.len() > 1 { SPARE_BITS } else { 0 };
        let (mut words, mut used) = (vec![vec![0; groups]], 0);
        for column in &mut self.columns {
            let mut codes = Vec::from_iter(column.codes(&old, old_words));
            column.widen(&mut codes, spare_bits)?;
            if used + column.bits >= 64 {
                words.push(vec![0; groups]);
                used = 0;
            }
            (column.word, column.shift) = (words.len() - 1, used);
            used += column.bits;
            column.pack(codes.into_iter(), &mut words[column.word], 1);
        }
        self.words = words.len();
        let keys = match self.words {
            1 => words.swap_remove(0),
            _ => (0..groups).flat_map(|group| words.iter().map(move |word| word[group])).collect(),
        };
        self.table = KeyTable::new(self.words, if self.words == 1 { used } else { 64 }, keys);
        Ok(())
    }

    /// Returns the keys of all groups, by their numbers.
    pub fn finish(self) -> Result<Vec<ArrayRef>> {
        let keys = self.table.into_keys();
        let values = |column: KeyColumn| {
            let codes = column.codes(&keys, self.words);
            match column.coding {
                _ if keys.is_empty() => Ok(new_empty_array(&column.data_type)),
                Coding::Distance { base, .. } => Ok(column.integers(base, &Vec::from_iter(codes))),
                Coding::Dictionary(dictionary) => Ok(take(
                    &dictionary.finish()?,
                    &UInt32Array::from(Vec::from_iter(codes.map(|it| it as u32))),
                    None,
                )?),
            }
        };
        self.columns.into_iter().map(values).collect()
    }
}
