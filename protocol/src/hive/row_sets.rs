//! Decodes Hive's column descriptions and row sets into Arrow, for the servers that send no Arrow.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, Float64Array, Int8Array, Int16Array, Int32Array, Int64Array,
    RecordBatch, StringArray, new_null_array,
};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};

use super::messages::{TColumn, TColumnDesc, TRowSet, TTableSchema, TValues};
use crate::{ErrorKind, Result};

fn data_type(column: &TColumnDesc) -> DataType {
    let Some(entry) = column.type_desc.types.first().map(|entry| &entry.primitive) else {
        return DataType::Utf8;
    };
    let qualifier = |name: &str| Some(entry.qualifiers.as_ref()?.qualifiers.get(name)?.number);
    let decimal = || {
        let (precision, scale) = (qualifier("precision")?, qualifier("scale")?);
        ((1..=38).contains(&precision) && (0..=precision).contains(&scale))
            .then_some(DataType::Decimal128(precision as u8, scale as i8))
    };
    match entry.type_id {
        0 => DataType::Boolean,
        1 => DataType::Int8,
        2 => DataType::Int16,
        3 => DataType::Int32,
        4 => DataType::Int64,
        5 => DataType::Float32,
        6 => DataType::Float64,
        8 => DataType::Timestamp(TimeUnit::Microsecond, None),
        9 => DataType::Binary,
        15 => decimal().unwrap_or(DataType::Utf8),
        16 => DataType::Null,
        17 => DataType::Date32,
        _ => DataType::Utf8,
    }
}

pub fn schema_of(described: TTableSchema) -> SchemaRef {
    let fields = described.columns.iter().map(|column| Field::new(&column.name, data_type(column), true));
    Arc::new(Schema::new(Vec::from_iter(fields)))
}

impl<T> TValues<T> {
    /// The bitmap may end before the values do.
    fn cells(self) -> impl Iterator<Item = Option<T>> {
        let is_null =
            move |row: usize| self.nulls.0.get(row / 8).is_some_and(|byte| byte >> (row % 8) & 1 == 1);
        self.values.into_iter().enumerate().map(move |(row, value)| (!is_null(row)).then_some(value))
    }
}

impl TColumn {
    fn into_array(self) -> ArrayRef {
        match self {
            Self { booleans: Some(it), .. } => Arc::new(it.cells().collect::<BooleanArray>()),
            Self { bytes: Some(it), .. } => Arc::new(it.cells().collect::<Int8Array>()),
            Self { shorts: Some(it), .. } => Arc::new(it.cells().collect::<Int16Array>()),
            Self { ints: Some(it), .. } => Arc::new(it.cells().collect::<Int32Array>()),
            Self { longs: Some(it), .. } => Arc::new(it.cells().collect::<Int64Array>()),
            Self { doubles: Some(it), .. } => Arc::new(it.cells().collect::<Float64Array>()),
            Self { binaries: Some(it), .. } => {
                Arc::new(it.cells().map(|cell| Some(cell?.0)).collect::<BinaryArray>())
            }
            Self { strings, .. } => Arc::new(strings.unwrap_or_default().cells().collect::<StringArray>()),
        }
    }
}

impl TRowSet {
    /// Converts the row set to a batch, or returns `None` if it has no rows.
    pub fn into_batch(self, schema: &SchemaRef) -> Result<Option<RecordBatch>> {
        if self.packed_columns.is_some() {
            return Err(
                ErrorKind::Unsupported.error("the server serializes results in its tasks; turn that off")
            );
        }
        let columns = Vec::from_iter(self.columns.into_iter().map(TColumn::into_array));
        if columns.iter().all(|column| column.is_empty()) {
            return Ok(None);
        }
        let typed = columns.iter().zip(schema.fields()).map(|(column, field)| match field.data_type() {
            DataType::Null => Ok(new_null_array(&DataType::Null, column.len())),
            wanted => {
                cast_with_options(column, wanted, &CastOptions { safe: false, ..CastOptions::default() })
            }
        });
        Ok(Some(RecordBatch::try_new(schema.clone(), typed.collect::<std::result::Result<_, _>>()?)?))
    }
}
