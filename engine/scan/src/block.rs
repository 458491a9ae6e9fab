//! Holds the values that one column has in a block, in a form that is small and quick to test.

use std::sync::Arc;

use cubegate_base::error::Result;
use cubegate_base::integers::{Span, from_integers, integers, is_integral};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::DataType;

use crate::selection::{Rows, mask_of};

/// A small number for each row.
#[derive(Clone)]
pub enum Codes {
    U8(Vec<u8>),
    U16(Vec<u16>),
    U32(Vec<u32>),
}

/// Runs the body for the codes in whichever width they have.
macro_rules! with_codes {
    ($codes:expr, |$own:ident| $body:expr) => {
        match $codes {
            $crate::block::Codes::U8($own) => $body,
            $crate::block::Codes::U16($own) => $body,
            $crate::block::Codes::U32($own) => $body,
        }
    };
}
pub(crate) use with_codes;

/// One of the widths that codes have.
pub trait Code: Copy + Ord {
    fn cut(wide: u32) -> Self;
    fn wide(self) -> u32;
    fn less(self, other: Self) -> Self;
}

macro_rules! code {
    ($($width:ty),+) => {$(
        impl Code for $width {
            #[inline]
            fn cut(wide: u32) -> Self {
                wide as Self
            }

            #[inline]
            fn wide(self) -> u32 {
                self.into()
            }

            #[inline]
            fn less(self, other: Self) -> Self {
                self.wrapping_sub(other)
            }
        }
    )+};
}
code!(u8, u16, u32);

impl Codes {
    fn narrowest(codes: impl Iterator<Item = u32>, greatest: u32) -> Self {
        match greatest {
            ..=0xff => Self::U8(codes.map(Code::cut).collect()),
            0x100..=0xffff => Self::U16(codes.map(Code::cut).collect()),
            _ => Self::U32(codes.collect()),
        }
    }
}

/// Integral values, each as its distance from the least. The code after the greatest value's stands for NULL.
#[derive(Clone)]
pub struct Packed {
    pub codes: Codes,
    pub span: Span,
    pub has_nulls: bool,
    pub data_type: DataType,
}

#[derive(Clone)]
pub enum Block {
    Plain(ArrayRef),
    /// Positions in a dictionary, which the blocks of a row group share. A NULL is one of the dictionary's values.
    Coded {
        codes: Codes,
        dictionary: ArrayRef,
    },
    Packed(Packed),
}

impl Packed {
    pub fn null_code(&self) -> u32 {
        self.span.width() as u32 + 1
    }

    /// Returns `None` if the values lie too far apart.
    fn of(values: &dyn Array) -> Option<Self> {
        let (numbers, nulls) = (integers(values), values.nulls().filter(|it| it.null_count() > 0));
        let span = Span::of(&numbers, nulls).unwrap_or(Span { least: 0, greatest: 0 });
        let null_code = u32::try_from(span.width()).ok()?.checked_add(1).filter(|_| span.is_exact())?;
        let distances = numbers.iter().map(|it| it.wrapping_sub(span.least) as u32);
        let codes = match nulls {
            Some(nulls) => {
                let codes =
                    distances.zip(nulls).map(|(code, is_valid)| if is_valid { code } else { null_code });
                Codes::narrowest(codes, null_code)
            }
            None => Codes::narrowest(distances, null_code - 1),
        };
        Some(Self { codes, span, has_nulls: nulls.is_some(), data_type: values.data_type().clone() })
    }

    fn unpack<C: Code>(&self, codes: &[C]) -> ArrayRef {
        let (least, null_code) = (self.span.least, C::cut(self.null_code()));
        let nulls = self.has_nulls.then(|| NullBuffer::new(mask_of(codes, |code| code != null_code)));
        let values = codes.iter().map(|code| least + i64::from(code.wide()));
        from_integers(values, nulls.filter(|it| it.null_count() > 0), &self.data_type)
    }
}

fn gather<C: Code, T>(codes: &[C], rows: &Rows, convert: impl Fn(C) -> T) -> Vec<T> {
    match rows {
        Rows::Run(run) => codes[run.clone()].iter().map(|code| convert(*code)).collect(),
        Rows::Listed(rows) => rows.iter().map(|row| convert(codes[*row as usize])).collect(),
    }
}

impl Block {
    /// Makes a block in which all rows have the one value of `value`.
    pub fn constant(value: ArrayRef, rows: usize) -> Self {
        Self::Coded { codes: Codes::U8(vec![0; rows]), dictionary: value }
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Plain(values) => values.len(),
            Self::Coded { codes, .. } | Self::Packed(Packed { codes, .. }) => {
                with_codes!(codes, |it| it.len())
            }
        }
    }

    pub fn values(&self, rows: &Rows) -> Result<ArrayRef> {
        Ok(match (self, rows) {
            (Self::Plain(values), Rows::Run(run)) => values.slice(run.start, run.len()),
            (Self::Plain(values), Rows::Listed(rows)) => {
                take(values, &UInt32Array::from(rows.to_vec()), None)?
            }
            (Self::Coded { codes, dictionary }, _) => {
                let places = with_codes!(codes, |it| gather(it, rows, Code::wide));
                take(dictionary, &UInt32Array::from(places), None)?
            }
            (Self::Packed(packed), Rows::Run(run)) => {
                with_codes!(&packed.codes, |it| packed.unpack(&it[run.clone()]))
            }
            (Self::Packed(packed), _) => {
                with_codes!(&packed.codes, |it| packed.unpack(&gather(it, rows, |code| code)))
            }
        })
    }

    /// Returns the form in which the cache keeps a block that has just been decoded.
    pub fn compact(self) -> Result<Self> {
        Ok(match self {
            Self::Coded { ref dictionary, .. } if is_integral(dictionary.data_type()) => {
                Self::Plain(self.values(&Rows::Run(0..self.len()))?).compact()?
            }
            Self::Coded { codes: Codes::U32(codes), dictionary } => Self::Coded {
                codes: Codes::narrowest(codes.into_iter(), dictionary.len() as u32),
                dictionary,
            },
            Self::Plain(values) if is_integral(values.data_type()) => {
                Packed::of(&values).map_or(Self::Plain(values), Self::Packed)
            }
            // Texts would keep whole pages alive, with their neighbours' bytes and all lengths.
            Self::Plain(ref values) if let Some(texts) = values.as_string_view_opt() => {
                Self::Plain(Arc::new(texts.gc()))
            }
            other => other,
        })
    }

    /// Returns the bytes that the block takes, with its share of a dictionary that serves `group_rows` rows.
    pub fn bytes(&self, group_rows: usize) -> usize {
        match self {
            Self::Plain(values) => values.get_array_memory_size(),
            Self::Coded { codes, dictionary } => {
                let share = dictionary.get_array_memory_size() * self.len() / group_rows.max(1);
                with_codes!(codes, |it| size_of_val(&it[..])) + share
            }
            Self::Packed(packed) => with_codes!(&packed.codes, |it| size_of_val(&it[..])),
        }
    }
}
