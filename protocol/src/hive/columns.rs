//! Encodes Arrow results as Hive's column descriptions and columnar row sets.

use arrow::array::{Array, ArrayRef, ArrowPrimitiveType, AsArray, RecordBatch};
use arrow::compute::{cast, concat_batches};
use arrow::datatypes::{DataType, Float64Type, Int8Type, Int16Type, Int32Type, Int64Type, Schema};
use thrift::protocol::{TOutputProtocol, TType};

use super::codec::{Binary, Encode, Output, begin_field, begin_list, malformed};
use super::messages::*;
use crate::text::CellWriter;
use crate::{Page, Result};

fn type_id(data_type: &DataType) -> i32 {
    use DataType::*;
    match data_type {
        Boolean => 0,
        Int8 => 1,
        Int16 | UInt8 => 2,
        Int32 | UInt16 => 3,
        Int64 | UInt32 => 4,
        Float16 | Float32 => 5,
        Float64 => 6,
        // Zoned timestamps get this id too, since their own breaks JDBC, PyHive and impyla.
        Timestamp(..) => 8,
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => 9,
        List(_) | LargeList(_) | FixedSizeList(..) => 10,
        Map(..) => 11,
        Struct(_) => 12,
        UInt64 | Decimal32(..) | Decimal64(..) | Decimal128(..) | Decimal256(..) => 15,
        Null => 16,
        Date32 | Date64 => 17,
        // All other types travel as strings. That includes intervals, whose own type ids break impyla.
        _ => 7,
    }
}

fn qualifiers(data_type: &DataType) -> Option<TTypeQualifiers> {
    use DataType::*;
    let (precision, scale) = match *data_type {
        UInt64 => (20, 0),
        Decimal32(precision, scale)
        | Decimal64(precision, scale)
        | Decimal128(precision, scale)
        | Decimal256(precision, scale) => (i32::from(precision), i32::from(scale)),
        _ => return None,
    };
    let qualifiers = [("precision", precision), ("scale", scale)];
    Some(TTypeQualifiers {
        qualifiers: qualifiers.map(|(name, number)| (name.into(), TTypeQualifierValue { number })).into(),
    })
}

pub fn describe(schema: &Schema) -> TTableSchema {
    let columns = schema.fields().iter().zip(1..).map(|(field, position)| {
        let primitive = TPrimitiveTypeEntry {
            type_id: type_id(field.data_type()),
            qualifiers: qualifiers(field.data_type()),
        };
        TColumnDesc {
            name: field.name().clone(),
            type_desc: TTypeDesc { types: vec![TTypeEntry { primitive }] },
            position,
        }
    });
    TTableSchema { columns: columns.collect() }
}

/// A `TRowSet`, written straight from Arrow. It lists every column even when it has no rows.
pub struct RowSet(Vec<ArrayRef>);

impl RowSet {
    pub fn new(page: &Page) -> Result<Self> {
        let batch: RecordBatch = concat_batches(&page.schema, &page.batches)?;
        batch.columns().iter().map(in_wire_type).collect::<Result<_>>().map(Self)
    }
}

/// Casts a column to the type that it travels as. What has none travels as text.
fn in_wire_type(column: &ArrayRef) -> Result<ArrayRef> {
    use DataType::*;
    Ok(match column.data_type() {
        UInt8 => cast(column, &Int16)?,
        UInt16 => cast(column, &Int32)?,
        UInt32 => cast(column, &Int64)?,
        // The cast goes through text, so that 0.1 arrives as 0.1 and not as 0.10000000149.
        Float16 | Float32 => cast(&cast(column, &Utf8)?, &Float64)?,
        LargeBinary | BinaryView | FixedSizeBinary(_) => cast(column, &Binary)?,
        Dictionary(..) => cast(column, &Utf8)?,
        _ => column.clone(),
    })
}

impl Encode for RowSet {
    const TYPE: TType = TType::Struct;

    fn encode(&self, output: &mut Output) -> thrift::Result<()> {
        0_i64.encode_field(1, output)?;
        Vec::<TStatus>::new().encode_field(2, output)?;
        begin_field(3, TType::List, output)?;
        begin_list(TType::Struct, self.0.len(), output)?;
        self.0.iter().try_for_each(|column| write_column(column, output))?;
        output.write_field_stop()
    }
}

fn write_column(column: &dyn Array, output: &mut Output) -> thrift::Result<()> {
    match column.data_type() {
        DataType::Boolean => {
            begin_values(1, TType::Bool, column, output)?;
            column.as_boolean().values().iter().try_for_each(|value| output.write_bool(value))?;
        }
        DataType::Int8 => write_numbers::<Int8Type>(2, column, output)?,
        DataType::Int16 => write_numbers::<Int16Type>(3, column, output)?,
        DataType::Int32 => write_numbers::<Int32Type>(4, column, output)?,
        DataType::Int64 => write_numbers::<Int64Type>(5, column, output)?,
        DataType::Float64 => write_numbers::<Float64Type>(6, column, output)?,
        DataType::Utf8 => {
            begin_values(7, TType::String, column, output)?;
            column
                .as_string::<i32>()
                .iter()
                .try_for_each(|value| output.write_string(value.unwrap_or_default()))?;
        }
        DataType::Binary => {
            begin_values(8, TType::String, column, output)?;
            column
                .as_binary::<i32>()
                .iter()
                .try_for_each(|value| output.write_bytes(value.unwrap_or_default()))?;
        }
        _ => {
            begin_values(7, TType::String, column, output)?;
            let cells = CellWriter::new(column).map_err(|error| malformed(error.message))?;
            let mut text = String::new();
            for row in 0..column.len() {
                text.clear();
                if !cells.is_null(row) {
                    cells.write(row, &mut text).map_err(|error| malformed(error.message))?;
                }
                output.write_string(&text)?;
            }
        }
    }
    null_bitmap(column).encode_field(2, output)?;
    output.write_field_stop()?;
    output.write_field_stop()
}

fn begin_values(
    union_field: i16,
    item_type: TType,
    column: &dyn Array,
    output: &mut Output,
) -> thrift::Result<()> {
    begin_field(union_field, TType::Struct, output)?;
    begin_field(1, TType::List, output)?;
    begin_list(item_type, column.len(), output)
}

fn write_numbers<T: ArrowPrimitiveType<Native: Encode>>(
    union_field: i16,
    column: &dyn Array,
    output: &mut Output,
) -> thrift::Result<()> {
    begin_values(union_field, T::Native::TYPE, column, output)?;
    column.as_primitive::<T>().values().iter().try_for_each(|value| value.encode(output))
}

/// Returns a bit for each row, low bit first, that is set for NULL. Padding bits stay clear, or PyHive crashes.
fn null_bitmap(column: &dyn Array) -> Binary {
    let mut bitmap = vec![0; column.len().div_ceil(8)];
    if let Some(valid) = column.logical_nulls() {
        for row in (!valid.inner()).set_indices() {
            bitmap[row / 8] |= 1 << (row % 8);
        }
    }
    Binary(bitmap)
}
