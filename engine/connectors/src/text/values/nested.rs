//! Parses arrays, maps and structs as JSON and Hive write them.

use std::borrow::Cow;
use std::sync::Arc;

use cubegate_base::error::{Result, bail};
use cubegate_storage::catalog::ColumnType;
use datafusion::arrow::array::{ArrayRef, ListArray, MapArray, StringArray, StringBuilder, StructArray};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use serde_json::value::RawValue;

use super::{Notation, Parsed, Style};
use crate::text::json::{entries_of, key_name, unless_null};

/// How Hive's text is taken apart.
#[derive(Clone)]
pub struct Separators {
    /// The separator at each depth: between fields, between their items, and so on.
    pub levels: [u8; 8],
    pub escape: Option<u8>,
    pub null: String,
}

/// Splits the text at each `separator` that is not escaped. The separator and the escape are ASCII.
pub fn split(text: &str, separator: u8, escape: Option<u8>) -> impl Iterator<Item = &str> {
    let mut is_escaped = false;
    text.split(move |character: char| {
        let was_escaped = is_escaped;
        is_escaped = !was_escaped && escape.map(char::from) == Some(character);
        !was_escaped && character == char::from(separator)
    })
}

impl Separators {
    pub fn unless_null<'a>(&self, text: &'a str) -> Option<&'a str> {
        (text != self.null).then_some(text)
    }

    pub(super) fn unescaped<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let Some(escape) = self.escape.map(char::from).filter(|it| text.contains(*it)) else {
            return text.into();
        };
        let mut characters = text.chars();
        let next = || {
            Some(characters.next()?).map(|it| if it == escape { characters.next().unwrap_or(it) } else { it })
        };
        std::iter::from_fn(next).collect()
    }

    fn parts<'a>(
        &self,
        depth: usize,
        text: &'a str,
        column_type: &ColumnType,
    ) -> Option<Vec<Option<&'a str>>> {
        let items = split(text, *self.levels.get(depth + 1)?, self.escape).filter(|_| !text.is_empty());
        let mut parts = Vec::new();
        for item in items {
            if matches!(column_type, ColumnType::Map(..)) {
                let key = split(item, *self.levels.get(depth + 2)?, self.escape).next()?;
                parts.extend([self.unless_null(key), self.unless_null(item.get(key.len() + 1..)?)]);
            } else {
                parts.push(self.unless_null(item));
            }
        }
        if let ColumnType::Struct(fields) = column_type {
            parts.resize(fields.len(), None);
        }
        Some(parts)
    }
}

fn json_parts<'a>(text: &'a str, column_type: &ColumnType) -> Option<Vec<Option<&'a str>>> {
    match column_type {
        ColumnType::Array(_) => {
            Some(serde_json::from_str::<Vec<&RawValue>>(text).ok()?.into_iter().map(unless_null).collect())
        }
        ColumnType::Struct(fields) => {
            let mut parts = vec![None; fields.len()];
            for (key, value) in entries_of(text).ok()? {
                if let Some(place) = fields.iter().position(|(name, _)| *name == key_name(key))
                    && parts[place].replace(value).is_some()
                {
                    return None;
                }
            }
            Some(parts.into_iter().map(|part| unless_null(part?)).collect())
        }
        _ => {
            let entries = entries_of(text).ok()?.into_iter();
            Some(entries.flat_map(|(key, value)| [Some(key.get()), unless_null(value)]).collect())
        }
    }
}

impl Style {
    /// A text's parts go to the children in turn: items to one, keys and values to two, and fields to as many.
    pub(super) fn parse_nested(
        &self,
        depth: usize,
        texts: &StringArray,
        column_type: &ColumnType,
    ) -> Result<Parsed> {
        let (types, inner_depth) = match column_type {
            ColumnType::Array(item) => (vec![&**item], depth + 1),
            ColumnType::Map(key, value) => (vec![&**key, &**value], depth + 2),
            ColumnType::Struct(fields) => (fields.iter().map(|(_, field)| field).collect(), depth + 1),
            other => bail!(Internal, "{other} is not nested"),
        };
        let mut builders = Vec::from_iter(types.iter().map(|_| StringBuilder::new()));
        let mut lengths = Vec::new();
        let mut parents = Vec::new();
        let mut misfits = Vec::new();
        for (row, text) in texts.iter().enumerate() {
            let parts = text.and_then(|text| match &self.notation {
                Notation::Hive(separators) => separators.parts(depth, text, column_type),
                _ => json_parts(text, column_type),
            });
            misfits.extend((text.is_some() && parts.is_none()).then_some(row));
            let absent = if matches!(column_type, ColumnType::Struct(_)) { types.len() } else { 0 };
            let parts = parts.unwrap_or_else(|| vec![None; absent]);
            parts
                .iter()
                .enumerate()
                .for_each(|(place, part)| builders[place % types.len()].append_option(*part));
            lengths.push(parts.len() / types.len());
            parents.resize(parents.len() + parts.len() / types.len(), row);
        }
        let mut children = Vec::<ArrayRef>::new();
        for (builder, child_type) in builders.iter_mut().zip(types) {
            let child = self.parse_at(inner_depth, &builder.finish(), child_type)?;
            misfits.extend(child.misfits.into_iter().map(|place| parents[place]));
            children.push(child.values);
        }
        let data_type = column_type.to_arrow();
        let offsets = OffsetBuffer::from_lengths(lengths);
        let nulls = Some(NullBuffer::from_iter(texts.iter().map(|text| text.is_some())));
        let values: ArrayRef = match &data_type {
            DataType::List(item) => {
                Arc::new(ListArray::try_new(item.clone(), offsets, children.remove(0), nulls)?)
            }
            DataType::Struct(fields) => Arc::new(StructArray::try_new(fields.clone(), children, nulls)?),
            // A map cannot be made with a key that is NULL, so it is read again without the rows that have one.
            DataType::Map(..) if children[0].null_count() > 0 => {
                let lacking = Vec::from_iter(
                    (0..parents.len()).filter(|it| children[0].is_null(*it)).map(|it| parents[it]),
                );
                let others = texts
                    .iter()
                    .enumerate()
                    .map(|(row, text)| text.filter(|_| lacking.binary_search(&row).is_err()));
                let others = self.parse_nested(depth, &others.collect(), column_type)?;
                misfits.extend(lacking);
                others.values
            }
            DataType::Map(entry, _) if let DataType::Struct(pair) = entry.data_type() => {
                children[0] = cast(&children[0], pair[0].data_type())?;
                let entries = StructArray::try_new(pair.clone(), children, None)?;
                Arc::new(MapArray::try_new(entry.clone(), offsets, entries, nulls, false)?)
            }
            other => bail!(Internal, "{other} is not nested"),
        };
        misfits.sort_unstable();
        misfits.dedup();
        Ok(Parsed { values, misfits })
    }
}
