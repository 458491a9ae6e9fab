//! Tests a scan's conditions on blocks, on their codes where it can, and in the order that has proved cheapest.

use std::sync::Arc;

use cubegate_base::error::Result;
use cubegate_base::integers::{Span, from_integers};
use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::buffer::NullBuffer;

use crate::block::{Block, Code, Packed, with_codes};
use crate::condition::{Condition, Test};
use crate::selection::Selection;

/// What testing a row costs in each of the ways, in about nanoseconds.
const RANGE_COST: f32 = 0.2;
const LOOKUP_COST: f32 = 1.0;
const VALUE_COST: f32 = 4.0;
const TEXT_COST: f32 = 15.0;

/// A join's filter that passes more than this share of rows is tried only on every few blocks.
const USELESS_SHARE: f32 = 0.85;
const BLOCKS_BETWEEN_TRIES: u32 = 8;

/// The values for which a condition's answers are known.
enum Domain {
    Dictionary(ArrayRef),
    /// The answer for NULL comes after those for the span.
    Span(Span),
}

/// One condition, with what a scan's partition has learned of it.
pub struct Sieve {
    pub condition: Condition,
    answers: Option<(Domain, Vec<bool>)>,
    /// The share of rows that have passed lately.
    share: f32,
    cost: f32,
    skipped: u32,
}

/// Puts first the safe conditions that drop most rows for their cost. The others keep their order.
pub fn arrange(sieves: &mut [Sieve]) {
    let rank = |it: &Sieve| if it.condition.is_safe { it.cost / (1.001 - it.share) } else { f32::MAX };
    sieves.sort_by(|one, other| rank(one).total_cmp(&rank(other)));
}

fn retain_range(packed: &Packed, range: Span, selection: &mut Selection) {
    fn retain<C: Code>(codes: &[C], first: u32, width: u32, selection: &mut Selection) {
        let (first, width) = (C::cut(first), C::cut(width));
        selection.retain_by_code(codes, 12, |code| code.less(first) <= width);
    }
    let (least, greatest) = (range.least.max(packed.span.least), range.greatest.min(packed.span.greatest));
    if least > greatest {
        selection.clear();
    } else if packed.has_nulls || (Span { least, greatest }) != packed.span {
        let (first, width) = ((least - packed.span.least) as u32, (greatest - least) as u32);
        with_codes!(&packed.codes, |it| retain(it, first, width, selection));
    }
}

impl Sieve {
    pub fn new(condition: Condition) -> Self {
        let cost = if condition.range.is_some() { RANGE_COST } else { LOOKUP_COST };
        Self { condition, answers: None, share: 0.5, cost, skipped: 0 }
    }

    /// Whether to leave the condition out for the next block.
    pub fn rests(&mut self) -> bool {
        self.skipped += 1;
        matches!(self.condition.test, Test::Keys(_))
            && self.share > USELESS_SHARE
            && !self.skipped.is_multiple_of(BLOCKS_BETWEEN_TRIES)
    }

    /// Drops the rows that fail the condition. `blocks` has a block for each of its columns. Returns how many of the
    /// `before` rows are left.
    pub fn sift(&mut self, blocks: &[&Block], selection: &mut Selection, before: usize) -> Result<usize> {
        let keys = if let Test::Keys(filter) = &self.condition.test { Some(filter.clone()) } else { None };
        self.cost = match (blocks, keys, self.condition.range) {
            ([Block::Packed(packed)], _, Some(range)) => {
                retain_range(packed, range, selection);
                RANGE_COST
            }
            ([Block::Packed(packed)], Some(filter), _) => {
                filter.retain(packed, selection);
                LOOKUP_COST
            }
            _ if self.look_up(blocks, selection, before) => LOOKUP_COST,
            _ => {
                let rows = selection.rows();
                let values = blocks.iter().map(|block| block.values(&rows)).collect::<Result<Vec<_>>>()?;
                let is_cheap = values.iter().all(|it| it.data_type().is_primitive());
                selection.retain_by_truth(self.condition.passing(values, before)?);
                if is_cheap { VALUE_COST } else { TEXT_COST }
            }
        };
        let after = selection.len();
        self.share = 0.5 * self.share + 0.5 * after as f32 / before as f32;
        Ok(after)
    }

    /// Tests each value that the block could hold, and then only looks the rows' codes up. Returns false if there are
    /// too many such values, or if the condition fails for one, which may be in no row that it has to see.
    fn look_up(&mut self, blocks: &[&Block], selection: &mut Selection, rows: usize) -> bool {
        let most_values = 2 * rows + 64;
        match blocks {
            [Block::Coded { codes, dictionary }] => {
                if !matches!(&self.answers, Some((Domain::Dictionary(known), _)) if Arc::ptr_eq(known, dictionary))
                {
                    let is_small = dictionary.len() <= most_values;
                    self.answers = self.answer(
                        is_small.then(|| (Domain::Dictionary(dictionary.clone()), dictionary.clone())),
                    );
                }
                let Some((_, answers)) = &self.answers else { return false };
                with_codes!(codes, |it| selection
                    .retain_by_code(it, 2, |code| answers[code.wide() as usize]));
            }
            [Block::Packed(packed)] => {
                let known =
                    if let Some((Domain::Span(known), _)) = self.answers { Some(known) } else { None };
                let both = known.map_or(packed.span, |known| known.union(packed.span));
                if known != Some(both) {
                    let span = [both, packed.span].into_iter().find(|it| it.width() < most_values as u64 / 4);
                    self.answers = self.answer(span.map(|span| {
                        let values = span.width() as usize + 1;
                        let nulls = NullBuffer::from_iter((0..=values).map(|place| place < values));
                        let all = (span.least..span.greatest + 1).chain([span.least]);
                        (Domain::Span(span), from_integers(all, Some(nulls), &packed.data_type))
                    }));
                }
                let Some((Domain::Span(span), answers)) = &self.answers else { return false };
                let first = (packed.span.least - span.least) as usize;
                let own = [&answers[first..][..packed.null_code() as usize], &answers[answers.len() - 1..]]
                    .concat();
                with_codes!(&packed.codes, |it| selection
                    .retain_by_code(it, 2, |code| own[code.wide() as usize]));
            }
            _ => return false,
        }
        true
    }

    fn answer(&self, question: Option<(Domain, ArrayRef)>) -> Option<(Domain, Vec<bool>)> {
        let (domain, values) = question?;
        let count = values.len();
        Some((domain, self.condition.passing(vec![values], count).ok()?.iter().collect()))
    }
}
