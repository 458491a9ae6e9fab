//! Defines the functions that search, cut and join text.

use cubegate_base::error::{Result, bail};
use cubegate_base::work::checkpoint;

use crate::builtin::Kind::*;
use crate::builtin::returns::*;
use crate::builtin::{Builtin, Row, Value};

pub static FUNCTIONS: &[Builtin] = &[
    Builtin::new(&["locate", "position"], &[Text, Text, BigInt], INT, |row| {
        // Spark finds the empty text at the very start, wherever it begins to look.
        if row.text(0).is_empty() && row.integer_or(2, 1) > 0 { Ok(1.into()) } else { locate(row) }
    })
    .optional(1)
    .hive(),
    Builtin::new(&["locate", "position"], &[Text, Text, BigInt], INT, locate).optional(1).mysql(),
    Builtin::new(&["overlay"], &[Characters, Text, Int, Int], TEXT, overlay).optional(1),
    Builtin::new(&["overlapping_index"], &[Text, Text, BigInt], TEXT, |row| {
        let text = row.text(0);
        substring_index(
            row,
            text.char_indices().map(|(at, _)| at).filter(|at| text[*at..].starts_with(row.text(1))).collect(),
        )
    })
    .hive()
    .unlisted(),
    Builtin::new(&["overlapping_index"], &[Text, Text, BigInt], TEXT, |row| {
        substring_index(row, row.text(0).match_indices(row.text(1)).map(|(at, _)| at).collect())
    })
    .mysql()
    .unlisted(),
    Builtin::new(&["overlapping_part"], &[Text, Text, BigInt], TEXT, overlapping_part).unlisted(),
    Builtin::new(&["levenshtein"], &[Text, Text], INT, levenshtein),
    Builtin::new(&["left"], &[Characters, BigInt], TEXT, |row| {
        Ok(String::from_iter(row.text(0).chars().take(count(row.integer(1)))).into())
    }),
    Builtin::new(&["right"], &[Characters, BigInt], TEXT, |row| {
        let skipped = row.text(0).chars().count().saturating_sub(count(row.integer(1)));
        Ok(String::from_iter(row.text(0).chars().skip(skipped)).into())
    }),
    Builtin::new(&["trim_start"], &[Text, Text], TEXT, |row| {
        Ok(row.text(0).trim_start_matches(row.text(1)).into())
    }),
    Builtin::new(&["trim_end"], &[Text, Text], TEXT, |row| {
        Ok(row.text(0).trim_end_matches(row.text(1)).into())
    }),
    Builtin::new(&["initcap"], &[Text], TEXT, |row| {
        let words = row.text(0).split(' ').map(|word| word.split_at(word.ceil_char_boundary(1)));
        Ok(Vec::from_iter(words.map(|(first, rest)| first.to_uppercase() + &rest.to_lowercase()))
            .join(" ")
            .into())
    }),
    Builtin::new(&["with_backslashes"], &[Text, Text], TEXT, with_backslashes),
    Builtin::new(&["strcmp"], &[Text, Text], INT, |row| Ok((row.text(0).cmp(row.text(1)) as i32).into())),
];

/// Respells a LIKE pattern to escape with backslashes. Its own escape is the second argument, or none if that is empty.
fn with_backslashes(row: &Row) -> Result<Value> {
    let mut pattern = String::new();
    let mut characters = row.text(0).chars();
    let mut escapes = row.text(1).chars();
    let (escape, None) = (escapes.next(), escapes.next()) else {
        bail!(Invalid, "ESCAPE takes one character")
    };
    while let Some(character) = characters.next() {
        match character {
            _ if Some(character) == escape => pattern.extend(['\\', characters.next().unwrap_or(character)]),
            '\\' => pattern.push_str("\\\\"),
            _ => pattern.push(character),
        }
    }
    Ok(pattern.into())
}

/// Converts a number to a count, taking a negative one for 0.
fn count(number: i64) -> usize {
    number.try_into().unwrap_or(0)
}

/// Cuts a text as Spark's `substring` does, where a negative position counts from the end.
fn substring(text: &str, position: i64, length: i64) -> impl Iterator<Item = char> {
    let start = if position < 0 { text.chars().count() as i64 + position } else { (position - 1).max(0) };
    text.chars().take(count(start.saturating_add(length))).skip(count(start))
}

/// Replaces a part of a text with another. Without a length, or with a negative one, it replaces as much as it puts in.
fn overlay(row: &Row) -> Result<Value> {
    let (text, inserted, position) = (row.text(0), row.text(1), row.integer(2));
    let length = Some(row.integer_or(3, -1)).filter(|it| *it >= 0).unwrap_or(inserted.chars().count() as i64);
    let (before, after) = (substring(text, 1, position - 1), substring(text, position + length, i64::MAX));
    Ok(String::from_iter(before.chain(inserted.chars()).chain(after)).into())
}

/// Cuts the text at one of the delimiter's `starts`. Those differ by dialect: Spark finds `::` twice in `:::`, and
/// MySQL only at its start.
fn substring_index(row: &Row, starts: Vec<usize>) -> Result<Value> {
    let (text, delimiter, number) = (row.text(0), row.text(1), row.integer(2));
    if delimiter.is_empty() || number == 0 {
        return Ok("".into());
    }
    let mut starts = starts.into_iter();
    let skipped = number.unsigned_abs() as usize - 1;
    let part = match number {
        1.. => starts.nth(skipped).map(|at| &text[..at]),
        _ => starts.nth_back(skipped).map(|at| &text[at + delimiter.len()..]),
    };
    Ok(part.unwrap_or(text).into())
}

/// Implements Spark's `split_part`, which splits from the start even if it counts from the end.
fn overlapping_part(row: &Row) -> Result<Value> {
    let (text, delimiter) = (row.text(0), row.text(1));
    let parts = if delimiter.is_empty() { vec![text] } else { text.split(delimiter).collect() };
    let place = match row.integer(2) {
        0 => bail!(Invalid, "split_part counts from 1, so there is no part 0"),
        number @ 1.. => Some(number as usize - 1),
        number => parts.len().checked_sub(number.unsigned_abs() as usize),
    };
    Ok(place.and_then(|place| parts.get(place)).copied().unwrap_or_default().into())
}

/// Finds the first argument in the second. Positions count characters from 1, and 0 means not found.
fn locate(row: &Row) -> Result<Value> {
    let (wanted, text) = (row.text(0), row.text(1));
    let skipped = usize::try_from(row.integer_or(2, 1).saturating_sub(1)).ok();
    let start =
        skipped.and_then(|skipped| text.char_indices().map(|(at, _)| at).chain([text.len()]).nth(skipped));
    let found = start.and_then(|start| Some(start + text[start..].find(wanted)?));
    Ok(found.map_or(0, |at| text[..at].chars().count() as i64 + 1).into())
}

/// Computes the edit distance, with checkpoints. A library's version could not be stopped, and long texts take hours.
fn levenshtein(row: &Row) -> Result<Value> {
    const CELLS_BETWEEN_CHECKS: usize = 1 << 16;
    let target = Vec::from_iter(row.text(1).chars());
    let mut unchecked = 0;
    // These are the distances from what has been read of the first text to each prefix of the second.
    let mut distances = Vec::from_iter(0..=target.len());
    for letter in row.text(0).chars() {
        let mut diagonal = distances[0];
        distances[0] += 1;
        for (place, wanted) in target.iter().enumerate() {
            let replaced = diagonal + usize::from(letter != *wanted);
            diagonal = distances[place + 1];
            distances[place + 1] = replaced.min(diagonal.min(distances[place]) + 1);
        }
        unchecked += target.len();
        if unchecked > CELLS_BETWEEN_CHECKS {
            unchecked = 0;
            checkpoint()?;
        }
    }
    Ok((distances[target.len()] as i64).into())
}
