//! Decodes Parquet's plain encoding, in which dictionaries and some pages hold their values.

use std::sync::Arc;

use cubegate_base::integers::from_integers;
use datafusion::arrow::array::{ArrayRef, Decimal128Array, Float32Array, Float64Array, StringViewBuilder};
use datafusion::arrow::buffer::{BooleanBuffer, NullBuffer};
use datafusion::arrow::datatypes::DataType;
use parquet::basic::Type;
use parquet::schema::types::ColumnDescriptor;

/// Whether [`decode`] knows how the column's values become this type.
pub fn is_known(column: &ColumnDescriptor, data_type: &DataType) -> bool {
    decode(&[], 0, false, column, data_type).is_some()
}

/// Decodes `count` values, and adds a NULL after them if asked. Returns `None` if the bytes do not hold as many, or for
/// a type that only the library decodes.
pub fn decode(
    bytes: &[u8],
    count: usize,
    adds_null: bool,
    column: &ColumnDescriptor,
    data_type: &DataType,
) -> Option<ArrayRef> {
    use DataType::*;
    fn words<const N: usize>(
        bytes: &[u8],
        count: usize,
        adds_null: bool,
    ) -> Option<impl Iterator<Item = [u8; N]>> {
        Some(bytes.as_chunks().0.get(..count)?.iter().copied().chain(adds_null.then_some([0; N])))
    }
    if count > bytes.len() {
        return None;
    }
    let nulls =
        adds_null.then(|| NullBuffer::new(BooleanBuffer::collect_bool(count + 1, |place| place < count)));
    Some(match (column.physical_type(), data_type) {
        (Type::INT32, Int8 | Int16 | Int32 | Date32 | Decimal128(..)) => {
            let values = words(bytes, count, adds_null)?.map(|it| i32::from_le_bytes(it).into());
            from_integers(values, nulls, data_type)
        }
        (Type::INT64, Int64 | Timestamp(..) | Decimal128(..)) => {
            from_integers(words(bytes, count, adds_null)?.map(i64::from_le_bytes), nulls, data_type)
        }
        (Type::FLOAT, Float32) => {
            let values = Vec::from_iter(words(bytes, count, adds_null)?.map(f32::from_le_bytes));
            Arc::new(Float32Array::new(values.into(), nulls))
        }
        (Type::DOUBLE, Float64) => {
            let values = Vec::from_iter(words(bytes, count, adds_null)?.map(f64::from_le_bytes));
            Arc::new(Float64Array::new(values.into(), nulls))
        }
        (Type::FIXED_LEN_BYTE_ARRAY, Decimal128(..)) => {
            let width = usize::try_from(column.type_length()).ok().filter(|it| (1..=16).contains(it))?;
            let number = |bytes: &[u8]| {
                bytes[1..]
                    .iter()
                    .fold(i128::from(bytes[0] as i8), |number, byte| number << 8 | i128::from(*byte))
            };
            let values =
                bytes.get(..count * width)?.chunks_exact(width).map(number).chain(adds_null.then_some(0));
            Arc::new(
                Decimal128Array::new(Vec::from_iter(values).into(), nulls).with_data_type(data_type.clone()),
            )
        }
        (Type::BYTE_ARRAY, Utf8View) => texts(bytes, count, adds_null)?,
        _ => return None,
    })
}

fn texts(mut bytes: &[u8], count: usize, adds_null: bool) -> Option<ArrayRef> {
    // One buffer holds all texts, since each batch that is taken from them lists all of their buffers.
    let buffer_bytes = u32::try_from(bytes.len() - count).ok()?.max(1);
    let mut texts = StringViewBuilder::with_capacity(count + 1).with_fixed_block_size(buffer_bytes);
    for _ in 0..count {
        let (length, rest) = bytes.split_first_chunk()?;
        let (text, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        texts.append_value(str::from_utf8(text).ok()?);
        bytes = rest;
    }
    if adds_null {
        texts.append_null();
    }
    Some(Arc::new(texts.finish()))
}
