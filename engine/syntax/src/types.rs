//! Converts between SQL's names for types and the catalog's column types.

use cubegate_base::dialect::quote_name;
use cubegate_base::error::{Result, bail};
use cubegate_functions::time::{IntervalField, Unit, seen_from};
use cubegate_storage::catalog::{Column, ColumnType};
use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::planner::TypePlanner;
use datafusion::sql::sqlparser::ast::{
    self, ArrayElemTypeDef, CharacterLength, ExactNumberInfo, TimezoneInfo,
};

pub fn column_type(sql_type: &ast::DataType) -> Result<ColumnType> {
    use ast::DataType::*;
    let boxed = |inner| column_type(inner).map(Box::new);
    Ok(match sql_type {
        Boolean | Bool => ColumnType::Boolean,
        TinyInt(_) => ColumnType::TinyInt,
        SmallInt(_) => ColumnType::SmallInt,
        Int(_) | Integer(_) | MediumInt(_) => ColumnType::Int,
        BigInt(_) => ColumnType::BigInt,
        Float(ExactNumberInfo::None | ExactNumberInfo::Precision(..=24)) | Real => ColumnType::Float,
        Float(ExactNumberInfo::Precision(_)) | Double(ExactNumberInfo::None) | DoublePrecision => {
            ColumnType::Double
        }
        Decimal(digits) | Dec(digits) | Numeric(digits) => {
            let (precision, scale) = match *digits {
                ExactNumberInfo::None => (10, 0),
                ExactNumberInfo::Precision(precision) => (precision, 0),
                ExactNumberInfo::PrecisionAndScale(precision, scale) => (precision, scale),
            };
            if !(1..=38).contains(&precision) || !(0..=precision.cast_signed()).contains(&scale) {
                bail!(
                    Invalid,
                    "{sql_type} is not valid: the precision is 1 to 38, and the scale 0 to the precision"
                );
            }
            ColumnType::Decimal(precision as u8, scale as i8)
        }
        String(_) | Text | Varchar(_) | Nvarchar(_) | Char(_) | Character(_) | CharacterVarying(_) => {
            ColumnType::String
        }
        TinyText | MediumText | LongText => ColumnType::String,
        Binary(_) | Varbinary(_) | Blob(_) | TinyBlob | MediumBlob | LongBlob => ColumnType::Binary,
        Date => ColumnType::Date,
        Time(_, TimezoneInfo::None | TimezoneInfo::WithoutTimeZone) => ColumnType::Time,
        Datetime(digits) | TimestampNtz(digits) => {
            ColumnType::Timestamp { nanoseconds: *digits > Some(6), zoned: false }
        }
        Timestamp(digits, zone) => ColumnType::Timestamp {
            nanoseconds: *digits > Some(6),
            zoned: matches!(zone, TimezoneInfo::WithTimeZone | TimezoneInfo::Tz),
        },
        Array(ArrayElemTypeDef::AngleBracket(item)) => ColumnType::Array(boxed(item)?),
        Map(key, value) => ColumnType::Map(boxed(key)?, boxed(value)?),
        Struct(fields, _) if !fields.is_empty() => {
            let fields = fields.iter().map(|field| match &field.field_name {
                Some(name) => Ok((name.value.to_lowercase(), column_type(&field.field_type)?)),
                None => bail!(Invalid, "each field of {sql_type} needs a name"),
            });
            ColumnType::Struct(fields.collect::<Result<_>>()?)
        }
        _ => bail!(Unsupported, "there is no type {sql_type}"),
    })
}

pub fn column_of(name: String, sql_type: &ast::DataType) -> Result<Column> {
    let char_length = match sql_type {
        ast::DataType::Char(length) | ast::DataType::Character(length) => match length {
            Some(CharacterLength::IntegerLength { length, .. }) => Some(*length),
            _ => None,
        },
        _ => None,
    };
    Ok(Column { char_length, ..Column::new(name, column_type(sql_type)?) })
}

/// Returns SQL that [`column_type`] reads back as the same type.
pub fn type_sql(column_type: &ColumnType) -> String {
    match column_type {
        ColumnType::Timestamp { nanoseconds, zoned } => {
            format!(
                "timestamp{}{}",
                if *nanoseconds { "(9)" } else { "" },
                if *zoned { " with time zone" } else { "" }
            )
        }
        ColumnType::Array(item) => format!("array<{}>", type_sql(item)),
        ColumnType::Map(key, value) => format!("map<{},{}>", type_sql(key), type_sql(value)),
        ColumnType::Struct(fields) => {
            let fields =
                fields.iter().map(|(name, field)| format!("{}:{}", quote_name(name), type_sql(field)));
            format!("struct<{}>", fields.collect::<Vec<_>>().join(","))
        }
        other => other.to_string(),
    }
}

/// Makes CAST agree with CREATE TABLE.
#[derive(Debug)]
pub struct DialectTypes {
    pub zone: String,
}

impl TypePlanner for DialectTypes {
    fn plan_type(&self, sql_type: &ast::DataType) -> Result<Option<DataType>> {
        match sql_type {
            ast::DataType::Interval { fields: Some(fields), precision: None } => {
                let last = fields.to_string().rsplit(' ').next().map(Unit::named).transpose()?;
                Ok(last.map(|unit| IntervalField::counting(unit).data_type()))
            }
            ast::DataType::Interval { .. } => {
                bail!(Unsupported, "there is no type {sql_type}; write one such as INTERVAL DAY TO SECOND")
            }
            _ => Ok(Some(seen_from(&self.zone, &column_type(sql_type)?.to_arrow()))),
        }
    }
}
