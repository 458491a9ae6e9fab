//! Guesses the types of undeclared columns from their values.

use std::sync::LazyLock;

use cubegate_base::error::Result;
use cubegate_storage::catalog::ColumnType;
use datafusion::arrow::array::{Array, StringArray};
use regex::Regex;
use serde_json::value::RawValue;

use super::digits::Digits;
use super::json::{SPECIALS, entries_of, key_name};
use super::looks::{Census, Look, Place};
use super::values::{Notation, Style};

/// What is nested deeper stays text.
const DEEPEST_GUESS: usize = 16;
/// An object with more keys is a map.
const MOST_FIELDS: usize = 1000;

/// The types that can be guessed, narrowest first. Each pattern is stricter than the parser, so that a code such as 007
/// or 12E3 stays the text that it is.
const GUESSES: [(ColumnType, &str); 5] = [
    (ColumnType::Boolean, r"^(?i:true|false)$"),
    (ColumnType::BigInt, r"^[+-]?(0|[1-9][0-9]*)$"),
    (
        ColumnType::Double,
        r"^[+-]?((0|[1-9][0-9]*)([eE][+-][0-9]+)?|[1-9]e[0-9]+|(0|[1-9][0-9]*)?\.[0-9]+([eE][+-]?[0-9]+)?|(?i:nan|inf|infinity))$",
    ),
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
    digits: Digits,
    census: Census,
}

impl TypeGuess {
    pub fn observe(
        &mut self,
        style: &Style,
        texts: &StringArray,
        place: impl Fn(usize) -> Place,
    ) -> Result<()> {
        let is_json = matches!(style.notation, Notation::Json);
        let is_bare = |text: &str| is_json && !text.starts_with('"');
        let plain = |text| style.plain(text, &ColumnType::String).ok().flatten();
        let mut present = texts.iter().flatten().filter_map(plain);
        self.has_values |= present.any(|text| !text.trim().is_empty());
        for (index, ((column_type, _), pattern)) in GUESSES.iter().zip(&*PATTERNS).enumerate() {
            let is_double = *column_type == ColumnType::Double;
            let mut looks_so = |text| match style.plain(text, column_type) {
                Ok(Some(value))
                    if is_json && index < FIRST_QUOTED && !is_bare(text) && !SPECIALS.contains(&&*value) =>
                {
                    false
                }
                Ok(Some(value)) if is_double => {
                    self.digits.observe(&value);
                    pattern.is_match(&value) || is_bare(text) && value.parse::<f64>().is_ok()
                }
                other => other.is_ok_and(|value| value.is_none_or(|value| pattern.is_match(&value))),
            };
            self.ruled_out[index] = self.ruled_out[index]
                || !texts.iter().flatten().all(&mut looks_so)
                || !style.parse(texts, column_type)?.misfits.is_empty();
        }
        if self.ruled_out[1..].contains(&false) {
            self.census.add_plain(texts.len() - texts.null_count());
            return Ok(());
        }
        for (row, text) in texts.iter().enumerate() {
            let Some((text, value)) = text.and_then(|text| Some((text, plain(text)?))) else { continue };
            if self.census.is_settled() {
                break;
            }
            let is_read_by_option = |(column_type, _): &(ColumnType, _)| {
                style.plain(text, column_type).is_ok_and(|it| it.is_none_or(|it| it != value.trim()))
            };
            let look = match Look::of(value.trim()) {
                // A number in JSON's quotes is meant as text.
                Look::Plain if is_json && !is_bare(text) && value.parse::<f64>().is_ok() => Look::Code,
                Look::Code if is_bare(text) => Look::Plain,
                Look::Code => Look::Code,
                _ if GUESSES[2..].iter().any(is_read_by_option) => Look::Plain,
                look => look,
            };
            self.census.add(look, value.trim(), place(row));
        }
        Ok(())
    }

    pub fn column_type(&self) -> ColumnType {
        let narrowest = self.ruled_out.iter().position(|out| !out).filter(|_| self.has_values);
        match narrowest.map(|index| &GUESSES[index].0) {
            Some(ColumnType::BigInt | ColumnType::Double) if self.digits.are_codes() => ColumnType::String,
            Some(ColumnType::Double) => self.digits.column_type(),
            other => other.cloned().unwrap_or(ColumnType::String),
        }
    }

    /// Returns a complaint and its place if the column would be text only because of a few values, or of a notation
    /// that an option reads.
    pub fn doubt(&self, style: &Style, column: &str) -> Option<(Place, String)> {
        let doubt = self.census.doubt(column, matches!(style.notation, Notation::Json));
        doubt.filter(|_| !self.ruled_out.contains(&false))
    }
}

/// What all of a key's JSON values so far have in common.
#[derive(Default)]
pub enum JsonShape {
    #[default]
    Unseen,
    Scalar(Box<TypeGuess>),
    Array(Box<JsonShape>),
    Object(Vec<(String, JsonShape)>),
    /// An object whose keys are data.
    Map,
    Mixed,
}

impl JsonShape {
    /// Widens the shape to fit more values. `depth` is 0 for whole rows.
    pub fn observe(&mut self, style: &Style, values: &[(&str, Place)], depth: usize) -> Result<()> {
        let values = Vec::from_iter(values.iter().copied().filter(|(value, _)| *value != "null"));
        let kind_of = |(value, _): &(&str, Place)| value.bytes().next().filter(|first| b"[{".contains(first));
        let Some(kind) = values.first().map(kind_of) else { return Ok(()) };
        if depth == DEEPEST_GUESS || values.iter().any(|value| kind_of(value) != kind) {
            *self = Self::Mixed;
        } else if matches!(self, Self::Unseen) {
            *self = match kind {
                Some(b'[') => Self::Array(Box::default()),
                Some(_) => Self::Object(Vec::new()),
                None => Self::Scalar(Box::default()),
            };
        }
        match (&mut *self, kind) {
            (Self::Scalar(guess), None) => {
                let texts = StringArray::from_iter_values(values.iter().map(|(value, _)| value));
                guess.observe(style, &texts, |row| values[row].1)?;
            }
            (Self::Array(item), Some(b'[')) => {
                let items = values.iter().flat_map(|(value, place)| {
                    let items = serde_json::from_str::<Vec<&RawValue>>(value).unwrap_or_default();
                    items.into_iter().map(|item| (item.get(), *place))
                });
                item.observe(style, &Vec::from_iter(items), depth + 1)?;
            }
            (Self::Object(fields), Some(b'{')) => {
                let mut of_fields = vec![Vec::new(); fields.len()];
                let entries = values.iter().flat_map(|(value, row)| {
                    entries_of(value).unwrap_or_default().into_iter().map(|(key, value)| (key, value, *row))
                });
                for (key, value, row) in entries {
                    let name = key_name(key);
                    let place = fields.iter().position(|(known, _)| *known == name).unwrap_or(fields.len());
                    if place == MOST_FIELDS {
                        *self = Self::Map;
                        return Ok(());
                    } else if place == fields.len() {
                        fields.push((name.into_owned(), Self::Unseen));
                        of_fields.push(Vec::new());
                    }
                    of_fields[place].push((value.get(), row));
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

    /// Returns all guesses at any depth, each with its column's name. `self` is the shape of whole rows.
    pub fn scalars(&self) -> impl Iterator<Item = (&str, &TypeGuess)> {
        let fields = if let Self::Object(fields) = self { &fields[..] } else { &[] };
        fields
            .iter()
            .flat_map(|(name, shape)| shape.guesses().into_iter().map(|guess| (name.as_str(), guess)))
    }

    fn guesses(&self) -> Vec<&TypeGuess> {
        match self {
            Self::Scalar(guess) => vec![guess],
            Self::Array(item) => item.guesses(),
            Self::Object(_) => self.scalars().map(|(_, guess)| guess).collect(),
            _ => Vec::new(),
        }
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
