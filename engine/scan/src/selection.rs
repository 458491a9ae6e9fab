//! Tracks the rows of a block that have passed the conditions so far.

use std::ops::Range;

use datafusion::arrow::buffer::BooleanBuffer;

/// Some rows of a block, in ascending order.
#[derive(Clone)]
pub enum Rows<'a> {
    Run(Range<usize>),
    Listed(&'a [u32]),
}

impl Rows<'_> {
    pub fn len(&self) -> usize {
        match self {
            Self::Run(run) => run.len(),
            Self::Listed(rows) => rows.len(),
        }
    }
}

pub enum Selection {
    All(usize),
    /// A bit for each row. While many rows are left, testing all is quicker than finding those.
    Mask(BooleanBuffer),
    Listed(Vec<u32>),
}

/// Tests each value, in a way that the compiler turns into vector instructions if the test allows it.
#[inline]
pub fn mask_of<T: Copy>(values: &[T], passes: impl Fn(T) -> bool) -> BooleanBuffer {
    let word = |values: &[T]| {
        let mut truths = [0_u8; 64];
        truths.iter_mut().zip(values).for_each(|(truth, value)| *truth = passes(*value).into());
        // The product gathers the lowest bits of eight bytes in its highest byte.
        let byte =
            |eight: &[u8; 8]| (u64::from_le_bytes(*eight).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8;
        let eights = truths.as_chunks::<8>().0;
        u64::from_ne_bytes(std::array::from_fn(|place| byte(&eights[place])))
    };
    let (whole, rest) = values.as_chunks::<64>();
    let mut words = Vec::with_capacity(whole.len() + 1);
    words.extend(whole.iter().map(|values| word(values)));
    words.push(word(rest));
    BooleanBuffer::new(words.into(), 0, values.len())
}

impl Selection {
    pub fn len(&self) -> usize {
        match self {
            Self::All(rows) => *rows,
            Self::Mask(mask) => mask.count_set_bits(),
            Self::Listed(rows) => rows.len(),
        }
    }

    pub fn clear(&mut self) {
        *self = Self::Listed(Vec::new());
    }

    pub fn rows(&mut self) -> Rows<'_> {
        if let Self::Mask(mask) = self {
            *self = match mask.count_set_bits() {
                all if all == mask.len() => Self::All(all),
                some => {
                    let mut rows = Vec::with_capacity(some);
                    rows.extend(mask.set_indices_u32());
                    Self::Listed(rows)
                }
            };
        }
        match self {
            Self::All(rows) => Rows::Run(0..*rows),
            Self::Listed(rows) => Rows::Listed(rows),
            Self::Mask(_) => unreachable!("it has just been listed"),
        }
    }

    /// Keeps the rows whose codes pass. All codes are tested if at least one row in `sparsest` is left.
    #[inline]
    pub fn retain_by_code<C: Copy>(&mut self, codes: &[C], sparsest: usize, passes: impl Fn(C) -> bool) {
        if !matches!(self, Self::Listed(_)) && self.len() * sparsest >= codes.len() {
            let passing = mask_of(codes, passes);
            *self = Self::Mask(if let Self::Mask(before) = self { &*before & &passing } else { passing });
        } else {
            self.rows();
            self.retain_listed(|_, row| passes(codes[row as usize]));
        }
    }

    /// Keeps the rows for which `truths`, which has an element for each of [`Selection::rows`], is true.
    pub fn retain_by_truth(&mut self, truths: BooleanBuffer) {
        match self {
            Self::All(_) => *self = Self::Mask(truths),
            _ => self.retain_listed(|place, _| truths.value(place)),
        }
    }

    #[inline]
    fn retain_listed(&mut self, passes: impl Fn(usize, u32) -> bool) {
        let Self::Listed(rows) = self else { unreachable!("the rows have been listed") };
        // A branch here would be mispredicted about as often as a row passes.
        let (mut kept, all) = (0, &mut rows[..]);
        for place in 0..all.len() {
            let row = all[place];
            all[kept] = row;
            kept += usize::from(passes(place, row));
        }
        rows.truncate(kept);
    }
}
