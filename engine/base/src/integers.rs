//! Treats whole numbers, dates, times and decimals alike, as 64-bit integers that are equal and ordered as they are.
//! Blocks, joins and groupings then need only one loop for all of these types.

use datafusion::arrow::array::{Array, ArrayRef, AsArray, PrimitiveArray, downcast_primitive_array};
use datafusion::arrow::buffer::{NullBuffer, ScalarBuffer};
use datafusion::arrow::datatypes::*;

/// Whether [`integers`] takes arrays of this type.
pub fn is_integral(data_type: &DataType) -> bool {
    use DataType::*;
    matches!(data_type, Int8 | Int16 | Int32 | Int64 | Date32 | Timestamp(..) | Decimal128(..))
}

/// Returns the values of an integral array, and for decimals their digits. A decimal that does not fit becomes
/// `i64::MAX`. What stands in the place of a NULL is arbitrary.
pub fn integers(array: &dyn Array) -> ScalarBuffer<i64> {
    fn widened<T: ArrowPrimitiveType<Native: Into<i64>>>(array: &dyn Array) -> ScalarBuffer<i64> {
        Vec::from_iter(array.as_primitive::<T>().values().iter().map(|it| (*it).into())).into()
    }
    match array.data_type() {
        DataType::Int8 => widened::<Int8Type>(array),
        DataType::Int16 => widened::<Int16Type>(array),
        DataType::Int32 => widened::<Int32Type>(array),
        DataType::Date32 => widened::<Date32Type>(array),
        DataType::Decimal128(..) => {
            let digits = array.as_primitive::<Decimal128Type>().values().iter();
            Vec::from_iter(digits.map(|it| i64::try_from(*it).unwrap_or(i64::MAX))).into()
        }
        _ => downcast_primitive_array!(
            array => array.values().inner().clone().into(),
            other => unreachable!("{other} is not integral")
        ),
    }
}

/// Makes an array of an integral type from what [`integers`] gives.
#[inline]
pub fn from_integers(
    values: impl Iterator<Item = i64>,
    nulls: Option<NullBuffer>,
    data_type: &DataType,
) -> ArrayRef {
    macro_rules! array {
        ($arrow:ty, $values:expr) => {
            std::sync::Arc::new(
                PrimitiveArray::<$arrow>::new($values.into(), nulls).with_data_type(data_type.clone()),
            )
        };
    }
    match data_type {
        DataType::Int8 => array!(Int8Type, Vec::from_iter(values.map(|it| it as i8))),
        DataType::Int16 => array!(Int16Type, Vec::from_iter(values.map(|it| it as i16))),
        DataType::Int32 | DataType::Date32 => {
            let values = Vec::from_iter(values.map(|it| it as i32));
            if *data_type == DataType::Int32 { array!(Int32Type, values) } else { array!(Date32Type, values) }
        }
        DataType::Decimal128(..) => array!(Decimal128Type, Vec::from_iter(values.map(i128::from))),
        _ => {
            let values = Vec::from_iter(values);
            match data_type {
                DataType::Timestamp(TimeUnit::Second, _) => array!(TimestampSecondType, values),
                DataType::Timestamp(TimeUnit::Millisecond, _) => array!(TimestampMillisecondType, values),
                DataType::Timestamp(TimeUnit::Microsecond, _) => array!(TimestampMicrosecondType, values),
                DataType::Timestamp(TimeUnit::Nanosecond, _) => array!(TimestampNanosecondType, values),
                _ => array!(Int64Type, values),
            }
        }
    }
}

/// The least and the greatest of some integers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span {
    pub least: i64,
    pub greatest: i64,
}

impl Span {
    /// Returns `None` if there is no value but NULL.
    pub fn of(values: &[i64], nulls: Option<&NullBuffer>) -> Option<Self> {
        let widen = |(least, greatest): (i64, i64), it: i64| (least.min(it), greatest.max(it));
        let none = (i64::MAX, i64::MIN);
        let (least, greatest) = match nulls.filter(|it| it.null_count() > 0) {
            Some(nulls) => nulls.valid_indices().map(|row| values[row]).fold(none, widen),
            None => {
                // Four lanes do not wait for each other's comparisons.
                let (fours, rest) = values.as_chunks::<4>();
                let lanes = fours.iter().fold([none; 4], |lanes, four| {
                    std::array::from_fn(|lane| widen(lanes[lane], four[lane]))
                });
                let lanes = lanes.into_iter().filter(|_| !fours.is_empty());
                lanes
                    .flat_map(|(least, greatest)| [least, greatest])
                    .chain(rest.iter().copied())
                    .fold(none, widen)
            }
        };
        (least <= greatest).then_some(Self { least, greatest })
    }

    /// The distance from the least value to the greatest.
    pub fn width(self) -> u64 {
        self.greatest.abs_diff(self.least)
    }

    /// Whether the integers stand for their values exactly, which is in doubt if one may be a decimal that did not fit.
    pub fn is_exact(self) -> bool {
        self.greatest < i64::MAX
    }

    pub fn union(self, other: Self) -> Self {
        Self { least: self.least.min(other.least), greatest: self.greatest.max(other.greatest) }
    }
}

/// Mixes the bits of a word, so that any part of the result can serve as a hash.
#[inline]
pub fn mix(word: u64) -> u64 {
    let product = u128::from(word ^ 0x243f_6a88_85a3_08d3) * 0x9e37_79b9_7f4a_7c15;
    ((product >> 64) as u64 ^ product as u64).wrapping_mul(0xd6e8_feb8_6659_fd93)
}
