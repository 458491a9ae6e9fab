//! Turns values into the ids and bytes by which distinct counts tell them apart. Values that fit in 64 bits are their
//! own ids, and this is a stored format.

use std::sync::Arc;

use cubegate_base::error::{Result, wrap};
use cubegate_protocol::text::CellWriter;
use datafusion::arrow::array::{ArrayRef, AsArray, BinaryArray, UInt64Array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type, UInt64Type};
use datafusion::arrow::row::{RowConverter, Rows, SortField};

pub fn is_own_id(data_type: &DataType) -> bool {
    use DataType::*;
    data_type.is_integer()
        || data_type.is_floating()
        || matches!(data_type, Null | Boolean | Date32 | Time64(_) | Timestamp(..) | Decimal128(..=18, _))
}

/// Returns the ids of values whose type passes [`is_own_id`]. Equal values, such as 0 and -0, have equal ids.
pub fn own_ids(values: &ArrayRef) -> Result<UInt64Array> {
    Ok(match values.data_type() {
        DataType::UInt64 => values.as_primitive::<UInt64Type>().clone(),
        DataType::Decimal128(..) => values.as_primitive::<Decimal128Type>().unary(|digits| digits as u64),
        float if float.is_floating() => cast(values, &DataType::Float64)?
            .as_primitive::<Float64Type>()
            .unary(|value| (value + 0.0).to_bits()),
        _ => cast(values, &DataType::Int64)?.as_primitive::<Int64Type>().unary(i64::cast_unsigned),
    })
}

/// Encodes values as bytes that are equal where the values are, and the same in every release.
pub fn lasting_bytes(values: &ArrayRef) -> Result<BinaryArray> {
    let data_type = values.data_type();
    if is_own_id(data_type) {
        return Ok(BinaryArray::from_iter_values(
            own_ids(values)?.values().iter().map(|id| id.to_le_bytes()),
        ));
    } else if data_type.is_string() || data_type.is_binary() {
        return Ok(cast(values, &DataType::Binary)?.as_binary().clone());
    }
    let writer = CellWriter::new(values).map_err(wrap)?;
    (0..values.len()).map(|row| writer.text(row).map_err(wrap)).collect()
}

/// Encodes rows as bytes that are equal where the rows are.
pub fn comparable_rows(columns: &[ArrayRef]) -> Result<Rows> {
    let normal = |column: &ArrayRef| {
        Ok(if column.data_type().is_floating() { Arc::new(own_ids(column)?) } else { column.clone() })
    };
    let columns = columns.iter().map(normal).collect::<Result<Vec<ArrayRef>>>()?;
    let fields = columns.iter().map(|column| SortField::new(column.data_type().clone()));
    Ok(RowConverter::new(fields.collect())?.convert_columns(&columns)?)
}
