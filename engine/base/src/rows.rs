//! Makes small results from values at hand: listings, metadata and system tables.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, new_empty_array};
use datafusion::arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::scalar::ScalarValue;

use crate::error::Result;

pub const TEXT: DataType = DataType::Utf8;
pub const SMALLINT: DataType = DataType::Int16;
pub const INT: DataType = DataType::Int32;
pub const BIGINT: DataType = DataType::Int64;
pub const DOUBLE: DataType = DataType::Float64;
pub const BOOLEAN: DataType = DataType::Boolean;
pub const TIMESTAMP: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);
pub const NULL: ScalarValue = ScalarValue::Null;

pub type Row = Vec<ScalarValue>;

#[macro_export]
macro_rules! row {
    ($($value:expr),* $(,)?) => { vec![$(datafusion::scalar::ScalarValue::from($value)),*] };
}
pub use row;

/// Makes a batch of the rows. Values are cast to their column's type, and a short row is filled up with NULLs.
pub fn table(columns: &[(&str, DataType)], rows: impl IntoIterator<Item = Row>) -> Result<RecordBatch> {
    let rows: Vec<Row> = rows.into_iter().collect();
    let arrays = columns.iter().enumerate().map(|(index, (_, data_type))| {
        let values = rows.iter().map(|row| row.get(index).unwrap_or(&NULL).cast_to(data_type));
        match values.collect::<Result<Vec<_>>>()? {
            values if values.is_empty() => Ok(new_empty_array(data_type)),
            values => ScalarValue::iter_to_array(values),
        }
    });
    let fields: Vec<_> =
        columns.iter().map(|(name, data_type)| Field::new(*name, data_type.clone(), true)).collect();
    Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), arrays.collect::<Result<_>>()?)?)
}

pub fn text_column(name: &str, values: impl IntoIterator<Item = impl AsRef<str>>) -> Result<RecordBatch> {
    table(&[(name, TEXT)], values.into_iter().map(|value| row![value.as_ref()]))
}

pub enum Outcome {
    Rows(SendableRecordBatchStream),
    Done { affected_rows: Option<u64> },
}

impl From<RecordBatch> for Outcome {
    fn from(batch: RecordBatch) -> Self {
        Self::Rows(Box::pin(RecordBatchStreamAdapter::new(
            batch.schema(),
            futures::stream::iter([Ok(batch)]),
        )))
    }
}

/// The time in a value of the type [`TIMESTAMP`].
pub fn time_in(value: &ScalarValue) -> Option<chrono::NaiveDateTime> {
    let ScalarValue::TimestampMicrosecond(micros, _) = value else { return None };
    Some(chrono::DateTime::from_timestamp_micros((*micros)?)?.naive_utc())
}
