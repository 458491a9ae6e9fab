//! Takes JSON objects apart without turning their numbers into floats.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;
use std::sync::LazyLock;

use cubegate_storage::catalog::Column;
use datafusion::arrow::array::StringBuilder;
use regex::{Captures, Regex};
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::names::column_name;

type Entry<'a> = (&'a RawValue, &'a RawValue);

struct Entries;

impl<'a> Visitor<'a> for Entries {
    type Value = Vec<Entry<'a>>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut entries = Vec::with_capacity(16);
        while let Some(entry) = map.next_entry()? {
            entries.push(entry);
        }
        Ok(entries)
    }
}

/// Returns an object's entries in their order, also those whose key comes twice.
pub fn entries_of(object: &str) -> Result<Vec<Entry<'_>>, String> {
    let mut json = serde_json::Deserializer::from_str(object);
    json.deserialize_map(Entries).and_then(|entries| json.end().map(|()| entries)).map_err(|cause| {
        if object.trim_start().starts_with('[') {
            return "it is not one JSON object but an array; write one object on each line".to_owned();
        }
        let cause = cause.to_string().replace(" at line 1 column ", " at character ");
        format!("it is not one JSON object: {cause}")
    })
}

/// The floats that JSON has no word for. Python writes them bare, and Spark in quotes.
pub(super) const SPECIALS: [&str; 3] = ["NaN", "Infinity", "-Infinity"];

pub fn quote_specials(json: &mut String) {
    static TOKENS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(&format!(r#""(?:[^"\\]|\\.)*"|({})"#, SPECIALS.join("|"))).expect("the pattern is valid")
    });
    if SPECIALS[..2].iter().any(|word| json.contains(word)) {
        let quoted =
            |found: &Captures| found.get(1).map_or(found[0].to_owned(), |it| format!("\"{}\"", it.as_str()));
        *json = TOKENS.replace_all(json, quoted).into_owned();
    }
}

pub(super) fn unless_null(value: &RawValue) -> Option<&str> {
    Some(value.get()).filter(|text| *text != "null")
}

/// Returns a string's text, and any other value as it is written. Half of a surrogate pair gives `None`.
pub(super) fn unquoted(value: &str) -> Option<Cow<'_, str>> {
    match value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(text) if text.contains('\\') => serde_json::from_str::<String>(value).ok().map(Cow::Owned),
        text => Some(text.unwrap_or(value).into()),
    }
}

/// Returns a key as a column's name.
pub fn key_name(key: &RawValue) -> Cow<'_, str> {
    match unquoted(key.get()).unwrap_or_default() {
        name if name.bytes().all(|byte| byte.is_ascii_graphic() && !byte.is_ascii_uppercase()) => name,
        name => column_name(&name).into(),
    }
}

/// Finds some columns' values in objects.
pub struct JsonColumns(HashMap<String, usize, foldhash::fast::RandomState>);

impl JsonColumns {
    pub fn new(columns: &[Column]) -> Self {
        Self(columns.iter().zip(0..).map(|(column, place)| (column.name.clone(), place)).collect())
    }

    /// Appends the object's value to each column's builder, or to none if it fails.
    pub fn take(&self, object: &str, builders: &mut [StringBuilder]) -> Result<(), String> {
        let mut values = vec![None; builders.len()];
        for (key, value) in entries_of(object)? {
            let name = key_name(key);
            if self.0.get(&*name).is_some_and(|place| values[*place].replace(value).is_some()) {
                return Err(format!("column '{name}': the object has that key twice"));
            }
        }
        builders
            .iter_mut()
            .zip(values)
            .for_each(|(builder, value)| builder.append_option(value.and_then(unless_null)));
        Ok(())
    }
}
