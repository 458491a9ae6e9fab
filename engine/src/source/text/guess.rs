//! The types of columns that nobody has declared.

use std::sync::LazyLock;

use datafusion::arrow::array::StringArray;
use regex::Regex;
use serde_json::value::RawValue;

use super::json::{entries_of, key_name};
use super::values::Style;
use crate::catalog::ColumnType;
use crate::error::Result;

/// What is nested deeper stays text.
const DEEPEST_GUESS: usize = 16;
/// An object with more keys is a map.
const MOST_FIELDS: usize = 1000;

/// Narrowest first. Each pattern is stricter than the parser, so that a code such as 007, or a number
/// too long for its type, stays the text that it is.
const GUESSES: [(ColumnType, &str); 5] = [
    (ColumnType::Boolean, r"^(?i:true|false)$"),
    (ColumnType::BigInt, r"^[+-]?(0|[1-9][0-9]*)$"),
    (ColumnType::Double, r"^[+-]?(0|[1-9][0-9]{0,14}|(0|[1-9][0-9]*)?\.[0-9]+)([eE][+-]?[0-9]+)?$"),
    (ColumnType::Date, r"^[0-9]{4}-[0-9]{2}-[0-9]{2}$"),
    (
        ColumnType::Timestamp { nanoseconds: false, zoned: false },
        r"^[0-9]{4}-[0-9]{2}-[0-9]{2}([ T][0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]{1,6})?(Z|[+-][0-9]{2}:?[0-9]{2})?)?$",
    ),
];
/// The guesses before this one are what JSON writes without quotes.
const FIRST_QUOTED: usize = 3;

static PATTERNS: LazyLock<[Regex; GUESSES.len()]> =
    LazyLock::new(|| GUESSES.map(|(_, pattern)| Regex::new(pattern).expect("the pattern is valid")));

/// The types that all of a column's values so far could have.
#[derive(Clone, Default)]
pub struct TypeGuess {
    ruled_out: [bool; GUESSES.len()],
    has_values: bool,
}

impl TypeGuess {
    pub fn observe(&mut self, style: &Style, texts: &StringArray) -> Result<()> {
        self.has_values |= texts.iter().flatten().any(|text| !text.trim().is_empty());
        for ((out, (column_type, _)), pattern) in self.ruled_out.iter_mut().zip(&GUESSES).zip(&*PATTERNS) {
            let looks_so = |text| {
                style.plain(text, column_type).is_ok_and(|it| it.is_none_or(|it| pattern.is_match(&it)))
            };
            *out = *out
                || !texts.iter().flatten().all(looks_so)
                || !style.parse(texts, column_type)?.misfits.is_empty();
        }
        Ok(())
    }

    pub fn column_type(&self) -> ColumnType {
        let narrowest = self.ruled_out.iter().position(|out| !out).filter(|_| self.has_values);
        narrowest.map_or(ColumnType::String, |index| GUESSES[index].0.clone())
    }
}

/// What all of a key's JSON values so far have in common.
#[derive(Default)]
pub enum JsonShape {
    #[default]
    Unseen,
    Scalar(TypeGuess),
    Array(Box<JsonShape>),
    Object(Vec<(String, JsonShape)>),
    /// An object whose keys are data.
    Map,
    Mixed,
}

impl JsonShape {
    /// `depth` is 0 for whole rows.
    pub fn observe(&mut self, style: &Style, values: &[&str], depth: usize) -> Result<()> {
        let values = Vec::from_iter(values.iter().copied().filter(|value| *value != "null"));
        let kind_of = |value: &&str| value.bytes().next().filter(|first| b"[{".contains(first));
        let Some(kind) = values.first().map(kind_of) else { return Ok(()) };
        if depth == DEEPEST_GUESS || values.iter().any(|value| kind_of(value) != kind) {
            *self = Self::Mixed;
        } else if matches!(self, Self::Unseen) {
            *self = match kind {
                Some(b'[') => Self::Array(Box::default()),
                Some(_) => Self::Object(Vec::new()),
                None => Self::Scalar(TypeGuess::default()),
            };
        }
        match (&mut *self, kind) {
            (Self::Scalar(guess), None) => {
                let has_strings = values.iter().any(|value| value.starts_with('"'));
                guess.ruled_out[..FIRST_QUOTED].iter_mut().for_each(|out| *out |= has_strings);
                guess.observe(style, &StringArray::from(values))?;
            }
            (Self::Array(item), Some(b'[')) => {
                let items = values
                    .iter()
                    .flat_map(|value| serde_json::from_str::<Vec<&RawValue>>(value).unwrap_or_default());
                item.observe(style, &Vec::from_iter(items.map(RawValue::get)), depth + 1)?;
            }
            (Self::Object(fields), Some(b'{')) => {
                let mut of_fields = vec![Vec::new(); fields.len()];
                for (key, value) in values.iter().flat_map(|value| entries_of(value).unwrap_or_default()) {
                    let name = key_name(key);
                    let place = fields.iter().position(|(known, _)| *known == name).unwrap_or(fields.len());
                    if place == MOST_FIELDS {
                        *self = Self::Map;
                        return Ok(());
                    } else if place == fields.len() {
                        fields.push((name.into_owned(), Self::Unseen));
                        of_fields.push(Vec::new());
                    }
                    of_fields[place].push(value.get());
                }
                for ((_, field), values) in fields.iter_mut().zip(of_fields) {
                    field.observe(style, &values, depth + 1)?;
                }
            }
            (Self::Map, Some(b'{')) => {}
            _ => *self = Self::Mixed,
        }
        Ok(())
    }

    pub fn column_type(&self) -> ColumnType {
        match self {
            Self::Scalar(guess) => guess.column_type(),
            Self::Array(item) => ColumnType::Array(item.column_type().into()),
            Self::Object(fields) if !fields.is_empty() => ColumnType::Struct(
                fields.iter().map(|(name, field)| (name.clone(), field.column_type())).collect(),
            ),
            Self::Map => ColumnType::Map(ColumnType::String.into(), ColumnType::String.into()),
            _ => ColumnType::String,
        }
    }
}
