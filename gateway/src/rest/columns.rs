//! Takes a column's type apart into name, precision and scale, as Kyuubi and Kylin want it.

use cubegate_protocol::text::type_name;

pub struct ColumnType {
    /// The type's name in Hive's spelling and upper case, without what follows in brackets.
    pub name: String,
    /// The precision and the scale are 0 unless the type is a decimal.
    pub precision: i32,
    pub scale: i32,
}

impl ColumnType {
    pub fn of(data_type: &arrow::datatypes::DataType) -> Self {
        Self::named(&type_name(data_type))
    }

    pub fn named(whole: &str) -> Self {
        let mut parts = whole.split(['(', ',', ')', '<']);
        let name = parts.next().unwrap_or_default().to_uppercase();
        let mut number =
            || parts.next().filter(|_| name == "DECIMAL").and_then(|it| it.parse().ok()).unwrap_or(0);
        Self { precision: number(), scale: number(), name }
    }
}
