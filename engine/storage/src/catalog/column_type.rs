//! Declares the column types that the catalog stores, and converts them to and from Arrow's types.

use std::fmt;
use std::sync::Arc;

use cubegate_base::error::{Result, bail};
use datafusion::arrow::datatypes::{DataType, Field, TimeUnit};
use serde::{Deserialize, Serialize};

/// The types that a column can have. Arrow's are not stored, because their spelling changes between releases.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ColumnType {
    Boolean,
    TinyInt,
    SmallInt,
    Int,
    BigInt,
    Float,
    Double,
    Decimal(u8, i8),
    String,
    Binary,
    Date,
    Time,
    /// Microseconds reach the year 9999. Nanoseconds end in 2262, so they are used only when asked for or found.
    Timestamp {
        nanoseconds: bool,
        zoned: bool,
    },
    Array(Box<ColumnType>),
    Map(Box<ColumnType>, Box<ColumnType>),
    Struct(Vec<(String, ColumnType)>),
}

impl ColumnType {
    pub fn to_arrow(&self) -> DataType {
        match self {
            Self::Boolean => DataType::Boolean,
            Self::TinyInt => DataType::Int8,
            Self::SmallInt => DataType::Int16,
            Self::Int => DataType::Int32,
            Self::BigInt => DataType::Int64,
            Self::Float => DataType::Float32,
            Self::Double => DataType::Float64,
            Self::Decimal(precision, scale) => DataType::Decimal128(*precision, *scale),
            Self::String => DataType::Utf8View,
            Self::Binary => DataType::Binary,
            Self::Date => DataType::Date32,
            Self::Time => DataType::Time64(TimeUnit::Nanosecond),
            Self::Timestamp { nanoseconds, zoned } => {
                let unit = if *nanoseconds { TimeUnit::Nanosecond } else { TimeUnit::Microsecond };
                DataType::Timestamp(unit, zoned.then(|| "+00:00".into()))
            }
            Self::Array(item) => DataType::new_list(item.to_arrow(), true),
            Self::Map(key, value) => {
                // DataFusion looks a key up only if it has the type of a literal.
                let key = if **key == Self::String { DataType::Utf8 } else { key.to_arrow() };
                let pair = vec![Field::new("key", key, false), Field::new("value", value.to_arrow(), true)];
                DataType::Map(Arc::new(Field::new_struct("entries", pair, false)), false)
            }
            Self::Struct(fields) => DataType::Struct(
                fields.iter().map(|(name, field)| Field::new(name, field.to_arrow(), true)).collect(),
            ),
        }
    }

    /// Returns the column type that holds every value of `data_type`.
    pub fn from_arrow(data_type: &DataType) -> Result<Self> {
        use DataType as Arrow;
        let boxed = |field: &Field| Self::from_arrow(field.data_type()).map(Box::new);
        Ok(match data_type {
            Arrow::Boolean => Self::Boolean,
            Arrow::Int8 => Self::TinyInt,
            Arrow::Int16 | Arrow::UInt8 => Self::SmallInt,
            Arrow::Int32 | Arrow::UInt16 => Self::Int,
            Arrow::Int64 | Arrow::UInt32 => Self::BigInt,
            Arrow::UInt64 => Self::Decimal(20, 0),
            Arrow::Float16 | Arrow::Float32 => Self::Float,
            Arrow::Float64 => Self::Double,
            Arrow::Decimal32(precision, scale)
            | Arrow::Decimal64(precision, scale)
            | Arrow::Decimal128(precision, scale)
            | Arrow::Decimal256(precision, scale)
                if *precision <= 38 && *scale >= 0 =>
            {
                Self::Decimal(*precision, *scale)
            }
            Arrow::Null | Arrow::Utf8 | Arrow::LargeUtf8 | Arrow::Utf8View => Self::String,
            Arrow::Binary | Arrow::LargeBinary | Arrow::BinaryView | Arrow::FixedSizeBinary(_) => {
                Self::Binary
            }
            Arrow::Date32 | Arrow::Date64 => Self::Date,
            Arrow::Time32(_) | Arrow::Time64(_) => Self::Time,
            Arrow::Timestamp(unit, zone) => {
                Self::Timestamp { nanoseconds: *unit == TimeUnit::Nanosecond, zoned: zone.is_some() }
            }
            Arrow::Dictionary(_, values) => Self::from_arrow(values)?,
            Arrow::List(item) | Arrow::LargeList(item) | Arrow::FixedSizeList(item, _) => {
                Self::Array(boxed(item)?)
            }
            Arrow::Map(entry, _) => match entry.data_type() {
                Arrow::Struct(pair) if pair.len() == 2 => Self::Map(boxed(&pair[0])?, boxed(&pair[1])?),
                other => bail!(Unsupported, "a column cannot be a map of {other}"),
            },
            Arrow::Struct(fields) => {
                let fields = fields.iter().map(|field| Ok((field.name().clone(), *boxed(field)?)));
                Self::Struct(fields.collect::<Result<_>>()?)
            }
            Arrow::Union(..) => bail!(Unsupported, "a column cannot be a union; list the other columns"),
            other => bail!(
                Unsupported,
                "a column cannot have the type {}",
                cubegate_protocol::text::type_name(other)
            ),
        })
    }

    pub fn has_struct(&self) -> bool {
        match self {
            Self::Array(item) => item.has_struct(),
            Self::Map(key, value) => key.has_struct() || value.has_struct(),
            other => matches!(other, Self::Struct(_)),
        }
    }

    fn is_integer(&self) -> bool {
        matches!(self, Self::TinyInt | Self::SmallInt | Self::Int | Self::BigInt)
    }

    /// Whether a file's values of this type can be read as `wanted`: unchanged, or else with an error.
    pub fn reads_as(&self, wanted: &Self) -> bool {
        self.fits(wanted, false)
    }

    /// Like [`Self::reads_as`], but the file's structs may lack fields that `wanted` has.
    pub fn reads_partly_as(&self, wanted: &Self) -> bool {
        self.fits(wanted, true)
    }

    fn fits(&self, wanted: &Self, may_lack: bool) -> bool {
        match (self, wanted) {
            (Self::Decimal(_, found), Self::Decimal(_, wanted)) => found <= wanted,
            (Self::Decimal(_, 0), wanted) if wanted.is_integer() => true,
            (Self::Float | Self::Decimal(..), Self::Double) => true,
            (Self::Binary, Self::String) | (Self::String, Self::Binary) => true,
            (Self::Date | Self::Timestamp { .. }, Self::Timestamp { .. }) => true,
            (Self::Array(found), Self::Array(wanted)) => found.fits(wanted, may_lack),
            (Self::Map(key, value), Self::Map(wanted_key, wanted)) => {
                key.fits(wanted_key, may_lack) && value.fits(wanted, may_lack)
            }
            (Self::Struct(found), Self::Struct(wanted)) => wanted.iter().all(|(name, wanted)| {
                field_named(found, name).map_or(may_lack, |place| found[place].1.fits(wanted, may_lack))
            }),
            _ if self.is_integer() => {
                wanted.is_integer() || matches!(wanted, Self::Decimal(..) | Self::Double)
            }
            _ => self == wanted,
        }
    }
}

/// Returns the position of the field with that name. An exact match comes first, and then one in any letter case.
pub fn field_named(fields: &[(String, ColumnType)], name: &str) -> Option<usize> {
    let in_any_case = || fields.iter().position(|(own, _)| own.to_lowercase() == name.to_lowercase());
    fields.iter().position(|(own, _)| own == name).or_else(in_any_case)
}

impl fmt::Display for ColumnType {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&cubegate_protocol::text::type_name(&self.to_arrow()))
    }
}
