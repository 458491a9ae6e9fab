//! Names the usual result types of a [`super::Builtin`].

use datafusion::arrow::array::{Array, MapBuilder, MapFieldNames, StringBuilder};
use datafusion::arrow::datatypes::DataType;

use super::Returns;

pub const BOOLEAN: Returns = |_, _| DataType::Boolean;
pub const INT: Returns = |_, _| DataType::Int32;
pub const BIGINT: Returns = |_, _| DataType::Int64;
pub const DOUBLE: Returns = |_, _| DataType::Float64;
pub const TEXT: Returns = |_, _| DataType::Utf8View;
pub const TEXTS: Returns = |_, _| DataType::new_list(DataType::Utf8View, true);
pub const PAIRS: Returns = |_, _| pairs_builder().finish().data_type().clone();
pub const FIRST: Returns = |types, _| types[0].clone();
/// The result is a FLOAT if the first argument is one, and a DOUBLE otherwise.
pub const FLOATS: Returns =
    |types, _| if types[0] == DataType::Float32 { DataType::Float32 } else { DataType::Float64 };
pub const DATE: Returns = |_, _| DataType::Date32;
pub const TIMESTAMP: Returns = |_, _| cubegate_base::rows::TIMESTAMP;

pub fn pairs_builder() -> MapBuilder<StringBuilder, StringBuilder> {
    let names = MapFieldNames { entry: "entries".into(), key: "key".into(), value: "value".into() };
    MapBuilder::new(Some(names), StringBuilder::new(), StringBuilder::new())
}
