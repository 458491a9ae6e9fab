//! Casts values from and to intervals. As a number, an interval is the count of its last field.

use std::sync::Arc;

use cubegate_base::error::{Result, bail, failure};
use cubegate_protocol::text::type_name;
use datafusion::arrow::array::{ArrayRef, AsArray, StringViewArray};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{DataType, Decimal128Type};

use super::interval::{IntervalField, LENGTH, Lengths, lengths};
use super::interval_text::IntervalLiteral;

pub fn require_interval_cast(from: &DataType, to: &DataType) -> Result<()> {
    let is_plain = |other: &DataType| other.is_numeric() || other.is_string() || other.is_null();
    match (IntervalField::last_of(from), IntervalField::last_of(to)) {
        (Some(own), Some(wanted)) => own.common(wanted).map(drop),
        _ if is_plain(from) || is_plain(to) => Ok(()),
        _ => bail!(Invalid, "there is no cast from {} to {}", type_name(from), type_name(to)),
    }
}

/// Casts values where their own type or `to` is an interval.
pub fn cast_interval(values: &ArrayRef, to: &DataType, misfits_are_null: bool) -> Result<ArrayRef> {
    require_interval_cast(values.data_type(), to)?;
    let options = CastOptions { safe: misfits_are_null, ..CastOptions::default() };
    let cast = |values: &ArrayRef, to: &DataType| cast_with_options(values, to, &options);
    let Some(last) = IntervalField::last_of(values.data_type()) else {
        let last = IntervalField::require_last_of(to)?;
        let lengths = match values.data_type().is_string() {
            true => read(cast(values, &DataType::Utf8View)?.as_string_view(), last, misfits_are_null)?,
            false => {
                let (counts, scale) = counts_in(&cast(values, &DataType::Decimal128(38, 9))?);
                // A length that is out of all range is a misfit like any other.
                counts.unary(|count| last.finest().scaled(count, last.length(), scale).unwrap_or(i128::MAX))
            }
        };
        return last.intervals(&lengths, misfits_are_null);
    };
    let lengths = lengths(values)?;
    if let Some(wanted) = IntervalField::last_of(to) {
        return wanted.intervals(&lengths, misfits_are_null);
    }
    let step: ArrayRef = if to.is_string() {
        Arc::new(texts(&lengths, last.largest(), last))
    } else if to.is_integer() || last < IntervalField::Second {
        Arc::new(lengths.unary::<_, Decimal128Type>(|length| length / last.length()).with_data_type(LENGTH))
    } else {
        Arc::new(lengths.with_data_type(DataType::Decimal128(38, 9)))
    };
    cast(&step, to).map_err(|_| failure!(OutOfRange, "an interval does not fit {}", type_name(to)))
}

/// Returns the unscaled digits of decimals, and the power of ten by which they are to be divided.
pub fn counts_in(decimals: &ArrayRef) -> (Lengths, i128) {
    let digits = decimals.as_primitive::<Decimal128Type>().clone();
    let divisor = 10_i128.pow(digits.scale().unsigned_abs().into());
    (digits, divisor)
}

pub fn texts(lengths: &Lengths, first: IntervalField, last: IntervalField) -> StringViewArray {
    lengths.iter().map(|length| Some(IntervalLiteral { first, last, length: length? }.text())).collect()
}

fn read(texts: &StringViewArray, last: IntervalField, misfits_are_null: bool) -> Result<Lengths> {
    let length = |text: &str| match IntervalLiteral::for_cast(text, last) {
        None if !misfits_are_null => bail!(Data, "'{text}' is no interval that ends with {}", last.name()),
        written => Ok(written.map(|written| written.length)),
    };
    texts.iter().map(|text| text.map_or(Ok(None), length)).collect()
}
