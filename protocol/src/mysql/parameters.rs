//! Converts the parameter values of `COM_STMT_EXECUTE` to Arrow.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, Date32Array, Decimal128Array, Float32Array, Float64Array, Int64Array, NullArray,
    StringArray, TimestampMicrosecondArray,
};
use arrow::datatypes::Date32Type;
use chrono::NaiveDate;
use mysql_common::constants::{ColumnFlags, ColumnType};
use mysql_common::io::ParseBuf;
use mysql_common::value::{BinValue, Value, ValueDeserializer};

use super::failure::{Outcome, WRONG_ARGUMENTS, utf8};

#[derive(Clone, Copy)]
pub struct ParameterType {
    column_type: ColumnType,
    is_unsigned: bool,
}

impl ParameterType {
    pub fn new([code, flags]: [u8; 2]) -> Outcome<Self> {
        use ColumnType::*;
        match ColumnType::try_from(code) {
            // These never travel, and mysql_common panics on them.
            Err(_)
            | Ok(
                MYSQL_TYPE_NEWDATE
                | MYSQL_TYPE_TIMESTAMP2
                | MYSQL_TYPE_DATETIME2
                | MYSQL_TYPE_TIME2
                | MYSQL_TYPE_TYPED_ARRAY
                | MYSQL_TYPE_UNKNOWN,
            ) => Err(WRONG_ARGUMENTS.failure(format!("a parameter has the unknown type {code}"))),
            Ok(column_type) => Ok(Self { column_type, is_unsigned: flags & 0x80 != 0 }),
        }
    }

    pub fn read(self, values: &mut ParseBuf) -> Outcome<Value> {
        let flags = if self.is_unsigned { ColumnFlags::UNSIGNED_FLAG } else { ColumnFlags::empty() };
        Ok(values.parse::<ValueDeserializer<BinValue>>((self.column_type, flags))?.0)
    }

    /// Converts a parameter to an array of one value.
    pub fn convert(self, value: Value) -> Outcome<ArrayRef> {
        use ColumnType::*;
        Ok(match (value, self.column_type) {
            (Value::NULL, _) => Arc::new(NullArray::new(1)),
            (Value::Int(number), _) => Arc::new(Int64Array::from(vec![number])),
            (Value::UInt(number), _) => decimal(&number.to_string())?,
            (Value::Float(number), _) => Arc::new(Float32Array::from(vec![number])),
            (Value::Double(number), _) => Arc::new(Float64Array::from(vec![number])),
            (Value::Bytes(digits), MYSQL_TYPE_DECIMAL | MYSQL_TYPE_NEWDECIMAL) => {
                decimal(utf8(&digits, "a decimal parameter")?)?
            }
            // Clients send bytes as strings and long strings as blobs, and either casts to the other.
            (Value::Bytes(bytes), _) => match String::from_utf8(bytes) {
                Ok(text) => Arc::new(StringArray::from(vec![text])),
                Err(not_text) => Arc::new(BinaryArray::from(vec![not_text.as_bytes()])),
            },
            (Value::Date(year, month, day, hour, minute, second, microsecond), column_type) => {
                let moment = NaiveDate::from_ymd_opt(year.into(), month.into(), day.into())
                    .and_then(|date| date.and_hms_micro_opt(hour.into(), minute.into(), second.into(), microsecond))
                    .ok_or_else(|| WRONG_ARGUMENTS.failure(format!("the parameter {year:04}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02} is no date")))?;
                match column_type {
                    MYSQL_TYPE_DATE => {
                        Arc::new(Date32Array::from(vec![Date32Type::from_naive_date(moment.date())]))
                    }
                    _ => Arc::new(TimestampMicrosecondArray::from(vec![moment.and_utc().timestamp_micros()])),
                }
            }
            (Value::Time(is_negative, days, hour, minute, second, microsecond), _) => {
                let (sign, hours) =
                    (if is_negative { "-" } else { "" }, u64::from(days) * 24 + u64::from(hour));
                let fraction = if microsecond == 0 { String::new() } else { format!(".{microsecond:06}") };
                Arc::new(StringArray::from(vec![format!(
                    "{sign}{hours:02}:{minute:02}:{second:02}{fraction}"
                )]))
            }
        })
    }
}

/// Parses a decimal, with exactly the digits that the text has.
fn decimal(text: &str) -> Outcome<ArrayRef> {
    let parse = || {
        let (digits, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
        let scale = i32::try_from(fraction.len()).ok()? - i32::from(exponent.parse::<i8>().ok()?);
        let unscaled: i128 = format!("{whole}{fraction}").parse().ok()?;
        let unscaled = unscaled.checked_mul(10_i128.checked_pow(scale.min(0).unsigned_abs())?)?;
        let scale = u8::try_from(scale.max(0)).ok()?;
        let precision = (unscaled.unsigned_abs().checked_ilog10().unwrap_or(0) as u8 + 1).max(scale);
        Decimal128Array::from(vec![unscaled]).with_precision_and_scale(precision, scale.try_into().ok()?).ok()
    };
    let failure =
        || WRONG_ARGUMENTS.failure(format!("the parameter '{text:.80}' is no decimal of up to 38 digits"));
    Ok(Arc::new(parse().ok_or_else(failure)?))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text::{CellWriter, type_name};

    #[test]
    fn decimals_keep_their_digits() {
        let shown = |text| {
            let array = decimal(text).ok()?;
            Some(format!("{} {}", CellWriter::new(&array).ok()?.text(0).ok()??, type_name(array.data_type())))
        };
        let expected =
            ["-0.050 decimal(3,3)", "1200 decimal(4,0)", "0.0000001 decimal(7,7)", "0 decimal(1,0)"];
        assert_eq!(["-0.050", "1.2E+3", "1E-7", "0"].map(|text| shown(text).unwrap()), expected);
        assert_eq!(["", "1.2.3", "1e99", "NaN", "1e-99"].map(shown), [None, None, None, None, None]);
    }
}
