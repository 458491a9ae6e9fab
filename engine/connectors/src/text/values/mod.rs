//! Parses texts as the values of a column's type, in the notation of their format.

mod nested;

use std::borrow::Cow;
use std::sync::LazyLock;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use chrono::{DateTime, NaiveTime};
use cubegate_base::error::{Result, about};
use cubegate_functions::time::DatePattern;
use cubegate_storage::catalog::{Column, ColumnType, TextOptions};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, BinaryArray, StringArray, StringBuilder};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{Date32Type, Float32Type, Float64Type};
use regex::Regex;

pub use nested::{Separators, split};

use super::json::unquoted;
use super::looks::Look;

/// The most bytes of a value that an error quotes.
const LONGEST_QUOTE: usize = 200;

pub enum Notation {
    /// The texts are the values.
    Plain,
    Json,
    Hive(Separators),
    /// Bytes are in hexadecimal, and no decimal may be rounded.
    Database,
}

enum Times {
    Pattern(DatePattern),
    /// Times count from 1970, in units of this many microseconds.
    SinceEpoch(i64),
}

pub struct Style {
    pub notation: Notation,
    dates: Option<DatePattern>,
    times: Option<Times>,
    has_decimal_comma: bool,
    has_thousands_comma: bool,
    /// The text that means NULL in JSON. The other formats know NULL before they take quotes and escapes away.
    null_text: Option<String>,
}

pub struct Parsed {
    pub values: ArrayRef,
    /// The rows that do not fit, in order. Their values mean nothing.
    pub misfits: Vec<usize>,
}

pub struct Misfit;

impl From<Notation> for Style {
    fn from(notation: Notation) -> Self {
        Self {
            notation,
            dates: None,
            times: None,
            has_decimal_comma: false,
            has_thousands_comma: false,
            null_text: None,
        }
    }
}

impl Style {
    pub fn new(notation: Notation, options: &TextOptions) -> Result<Self> {
        let pattern =
            |option: &str, text: &str| DatePattern::java(text).map_err(|error| about(option, error));
        let times = options.timestamp_format.as_deref().map(|format| match format {
            "epoch_seconds" => Ok(Times::SinceEpoch(1_000_000)),
            "epoch_millis" => Ok(Times::SinceEpoch(1000)),
            other => pattern("option timestamp_format", other).map(Times::Pattern),
        });
        let dates = options.date_format.as_deref().map(|format| pattern("option date_format", format));
        Ok(Self {
            null_text: options.null_text.clone().filter(|_| matches!(notation, Notation::Json)),
            has_thousands_comma: options.thousands_comma,
            notation,
            dates: dates.transpose()?,
            times: times.transpose()?,
            has_decimal_comma: options.decimal_comma,
        })
    }

    pub fn parse(&self, texts: &StringArray, column_type: &ColumnType) -> Result<Parsed> {
        self.parse_at(0, texts, column_type)
    }

    /// Returns what an error says of a text that does not fit.
    pub fn complaint(&self, Column { name, column_type, .. }: &Column, text: &str) -> String {
        let text = if matches!(self.notation, Notation::Json) { unquoted(text) } else { None }
            .unwrap_or(text.into());
        let hint = match column_type {
            _ if matches!(self.notation, Notation::Database) => "",
            ColumnType::Date if self.dates.is_none() => "; the option date_format reads other forms",
            ColumnType::Timestamp { .. } if self.times.is_none() => {
                "; the option timestamp_format reads other forms"
            }
            number
                if number.to_arrow().is_numeric()
                    && text.rfind(',') > text.rfind('.')
                    && !self.has_decimal_comma =>
            {
                "; the option decimal_comma reads 1,5"
            }
            number if number.to_arrow().is_numeric() && text.contains(',') && !self.has_thousands_comma => {
                "; the option thousands_comma reads 1,234.5"
            }
            _ => "",
        };
        let quoted = &text[..text.floor_char_boundary(LONGEST_QUOTE)];
        format!("column '{name}': '{quoted}' is not a valid {column_type}{hint}")
    }

    /// `depth` counts Hive's separators that enclose the texts.
    pub(super) fn parse_at(
        &self,
        depth: usize,
        texts: &StringArray,
        column_type: &ColumnType,
    ) -> Result<Parsed> {
        let data_type = column_type.to_arrow();
        let mut misfits = Vec::new();
        if data_type.is_nested() {
            return self.parse_nested(depth, texts, column_type);
        }
        let mut plain = StringBuilder::with_capacity(texts.len(), texts.value_data().len());
        for (row, text) in texts.iter().enumerate() {
            let text = text.map_or(Ok(None), |text| self.plain(text, column_type));
            misfits.extend(text.is_err().then_some(row));
            // Writers that hold integers as floats, once there is a NULL among them, add `.0`.
            let text = text.ok().flatten();
            plain.append_option(
                text.as_deref()
                    .map(|text| text.strip_suffix(".0").filter(|_| data_type.is_integer()).unwrap_or(text)),
            );
        }
        let plain = plain.finish();
        let decoded = |decode: fn(&str) -> Option<Vec<u8>>| {
            std::sync::Arc::new(BinaryArray::from_iter(plain.iter().map(|text| decode(text?))))
        };
        let values: ArrayRef = match (column_type, &self.notation) {
            (ColumnType::Binary, Notation::Database) => decoded(|text| hex::decode(text).ok()),
            (ColumnType::Binary, Notation::Json | Notation::Hive(_)) => {
                decoded(|text| BASE64_STANDARD.decode(text).ok())
            }
            _ => cast(&plain, &data_type)?,
        };
        let is_lost =
            |row: &usize| plain.is_valid(*row) && self.is_lost(plain.value(*row), &values, *row, column_type);
        misfits.extend((0..plain.len()).filter(is_lost));
        misfits.sort_unstable();
        Ok(Parsed { values, misfits })
    }

    /// Whether the cast has lost a text's value. Arrow's cast makes infinity of a number that is too large, 0 of a lone
    /// sign, and a date of a timestamp.
    fn is_lost(&self, text: &str, values: &ArrayRef, row: usize, column_type: &ColumnType) -> bool {
        match column_type {
            _ if values.is_null(row) => true,
            ColumnType::Float => {
                values.as_primitive::<Float32Type>().value(row).is_infinite() && has_digit(text, b'0')
            }
            ColumnType::Double => {
                values.as_primitive::<Float64Type>().value(row).is_infinite() && has_digit(text, b'0')
            }
            ColumnType::Date if values.as_primitive::<Date32Type>().value_as_date(row).is_none() => true,
            ColumnType::Date => text.split_once([' ', 'T']).is_some_and(|(_, time)| has_digit(time, b'1')),
            ColumnType::Decimal(_, scale) => {
                let beyond = || text.split_once('.')?.1.get(usize::from(scale.unsigned_abs())..);
                !has_digit(text, b'0')
                    || matches!(self.notation, Notation::Database)
                        && beyond().is_some_and(|it| has_digit(it, b'1'))
            }
            _ => false,
        }
    }

    /// Returns the text as Arrow's cast reads it, or `None` for NULL.
    pub(super) fn plain<'a>(
        &self,
        text: &'a str,
        column_type: &ColumnType,
    ) -> Result<Option<Cow<'a, str>>, Misfit> {
        let is_text = *column_type == ColumnType::String;
        let text = match &self.notation {
            Notation::Json => unquoted(text).ok_or(Misfit)?,
            Notation::Database => text.into(),
            Notation::Plain | Notation::Hive(_) if !is_text && text.trim().is_empty() => return Ok(None),
            Notation::Plain => if is_text { text } else { text.trim() }.into(),
            Notation::Hive(separators) => separators.unescaped(if is_text { text } else { text.trim() }),
        };
        if self.null_text.as_deref() == Some(&text) {
            return Ok(None);
        }
        let rewritten = match (column_type, &self.dates, &self.times) {
            (ColumnType::Date, Some(pattern), _) => {
                let moment = pattern.read(&text).filter(|(moment, _)| moment.time() == NaiveTime::MIN);
                moment.map(|(moment, _)| moment.date().to_string())
            }
            (ColumnType::Timestamp { .. }, _, Some(Times::Pattern(pattern))) => {
                pattern.read(&text).map(|(moment, offset)| match offset {
                    Some(offset) => format!("{moment:?}{offset}"),
                    None => format!("{moment:?}"),
                })
            }
            (ColumnType::Timestamp { .. }, _, Some(Times::SinceEpoch(unit))) => since_epoch(&text, *unit),
            _ if self.has_decimal_comma && column_type.to_arrow().is_numeric() => with_decimal_point(&text),
            _ if self.has_thousands_comma && column_type.to_arrow().is_numeric() && text.contains(',') => {
                (Look::of(&text) == Look::ThousandsComma).then(|| text.replace(',', ""))
            }
            (ColumnType::Decimal(..), ..) if text.contains(['e', 'E']) => without_exponent(&text),
            _ => return Ok(Some(text)),
        };
        rewritten.map(|text| Some(text.into())).ok_or(Misfit)
    }
}

fn since_epoch(text: &str, unit: i64) -> Option<String> {
    let micros = match text.parse::<i64>() {
        Ok(whole) => whole.checked_mul(unit)?,
        Err(_) => (text.parse::<f64>().ok().filter(|it| it.is_finite())? * unit as f64).round() as i64,
    };
    Some(format!("{:?}", DateTime::from_timestamp_micros(micros)?.naive_utc()))
}

/// Writes a number without its exponent. Arrow reads none in a decimal, and a float would lose digits.
fn without_exponent(text: &str) -> Option<String> {
    let (number, exponent) = text.split_once(['e', 'E'])?;
    let (sign, number) = number.split_at(usize::from(number.starts_with(['+', '-'])));
    let ((whole, fraction), exponent) =
        (number.split_once('.').unwrap_or((number, "")), exponent.parse::<i8>().ok()?);
    let zeros = "0".repeat(exponent.unsigned_abs().into());
    let digits = format!("{zeros}{whole}{fraction}{zeros}");
    let (before, after) =
        digits.split_at_checked((zeros.len() + whole.len()).checked_add_signed(exponent.into())?)?;
    has_digit(number, b'0').then(|| format!("{sign}0{}.{after}0", before.trim_start_matches('0')))
}

/// Turns a decimal comma into a point. A point may only group thousands, or `1.5` would pass for 15.
fn with_decimal_point(text: &str) -> Option<String> {
    static GROUPED: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^[+-]?[1-9][0-9]{0,2}(\.[0-9]{3})+(,[0-9]*)?$").expect("the pattern is valid")
    });
    (!text.contains('.') || GROUPED.is_match(text)).then(|| text.replace('.', "").replace(',', "."))
}

fn has_digit(text: &str, least: u8) -> bool {
    text.bytes().any(|byte| (least..=b'9').contains(&byte))
}
