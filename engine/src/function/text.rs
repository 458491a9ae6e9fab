//! Searching, cutting and joining text.

use cubegate_protocol::text::CellWriter;
use regex::{Captures, Regex};

use super::builtin::Builtin;
use super::builtin::Kind::*;
use super::row::returns::*;
use super::row::{Row, Value};
use crate::error::{Result, bail, failure, wrap};

pub static FUNCTIONS: &[Builtin] = &[
    Builtin::new(&["rlike"], &[Text, Text], BOOLEAN, |row| {
        Ok(row.compiled(1, java)?.is_match(row.text(0)).into())
    })
    .hive(),
    Builtin::new(&["rlike"], &[Text, Text], BOOLEAN, |row| {
        Ok(row.compiled(1, unicode)?.is_match(row.text(0)).into())
    })
    .mysql(),
    Builtin::new(&["replace_matches"], &[Text, Text, Text], TEXT, |row| {
        replace_matches(row, &*row.compiled(1, java)?)
    })
    .hive(),
    Builtin::new(&["replace_matches"], &[Text, Text, Text], TEXT, |row| {
        replace_matches(row, &*row.compiled(1, unicode)?)
    })
    .mysql(),
    Builtin::new(&["regexp_substr"], &[Text, Text], TEXT, |row| {
        Ok(row.compiled(1, java)?.find(row.text(0)).map(|found| found.as_str()).into())
    })
    .hive(),
    Builtin::new(&["regexp_substr"], &[Text, Text], TEXT, |row| {
        Ok(row.compiled(1, unicode)?.find(row.text(0)).map(|found| found.as_str()).into())
    })
    .mysql(),
    Builtin::new(&["regexp_extract"], &[Text, Text, BigInt], TEXT, regexp_extract).optional(1),
    Builtin::new(&["split"], &[Text, Text, BigInt], TEXTS, split).optional(1),
    Builtin::new(&["locate"], &[Text, Text, BigInt], INT, locate).optional(1),
    Builtin::new(&["left"], &[Text, BigInt], TEXT, |row| {
        Ok(String::from_iter(row.text(0).chars().take(count(row.integer(1)))).into())
    }),
    Builtin::new(&["right"], &[Text, BigInt], TEXT, |row| {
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
    Builtin::new(&["join_values"], &[Any, Text], TEXT, |row| {
        let items = row.items(0)?;
        let cells = CellWriter::new(&items).map_err(wrap)?;
        let texts = (0..items.len())
            .filter_map(|index| cells.text(index).map_err(wrap).transpose())
            .collect::<Result<Vec<_>>>()?;
        Ok((!texts.is_empty()).then(|| texts.join(row.text(1))).into())
    }),
];

/// A pattern of LIKE whose escape is the second argument, or none if that is empty.
fn with_backslashes(row: &Row) -> Result<Value> {
    let (mut pattern, mut characters, mut escapes) =
        (String::new(), row.text(0).chars(), row.text(1).chars());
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

/// A negative one is none.
fn count(number: i64) -> usize {
    number.try_into().unwrap_or(0)
}

fn unicode(pattern: &str) -> Result<Regex> {
    Regex::new(pattern).map_err(|cause| failure!(Invalid, "bad regular expression: {cause}"))
}

/// In Java `\d`, `\s` and `\w` are of ASCII only.
fn java(pattern: &str) -> Result<Regex> {
    let (mut respelled, mut characters) = (String::new(), pattern.chars());
    while let Some(character) = characters.next() {
        match (character == '\\').then(|| characters.next()).flatten() {
            None => respelled.push(character),
            Some(escaped @ ('<' | '>')) => respelled.push(escaped),
            Some(escaped) => match [('d', "digit"), ('s', "space"), ('w', "word")]
                .iter()
                .find(|(letter, _)| letter.eq_ignore_ascii_case(&escaped))
            {
                Some((_, class)) => {
                    respelled.extend(["[[:", if escaped.is_uppercase() { "^" } else { "" }, class, ":]]"])
                }
                None => respelled.extend(['\\', escaped]),
            },
        }
    }
    unicode(&respelled)
}

fn group<'a>(found: &Captures<'a>, number: i64) -> Result<&'a str> {
    match usize::try_from(number) {
        Ok(number) if number < found.len() => Ok(found.get(number).map_or("", |group| group.as_str())),
        _ => bail!(
            Invalid,
            "the regular expression has {} groups, so there is no group {number}",
            found.len() - 1
        ),
    }
}

fn regexp_extract(row: &Row) -> Result<Value> {
    let found = row.compiled(1, java)?.captures(row.text(0));
    Ok(found.map_or(Ok(""), |found| group(&found, row.integer_or(2, 1)))?.into())
}

/// In the replacement `$1` is a group, and a backslash makes the next character plain.
fn replace_matches(row: &Row, regex: &Regex) -> Result<Value> {
    let (text, mut replaced, mut end) = (row.text(0), String::new(), 0);
    for found in regex.captures_iter(text) {
        replaced.push_str(&text[end..found.get_match().start()]);
        end = found.get_match().end();
        let mut characters = row.text(2).chars().peekable();
        while let Some(character) = characters.next() {
            match (character, characters.peek().and_then(|next| next.to_digit(10))) {
                ('$', Some(mut number)) => {
                    characters.next();
                    let longer = |number: u32, next: &char| {
                        next.to_digit(10)
                            .map(|digit| number * 10 + digit)
                            .filter(|it| (*it as usize) < found.len())
                    };
                    while let Some(more) = characters.peek().and_then(|next| longer(number, next)) {
                        (number, _) = (more, characters.next());
                    }
                    replaced.push_str(group(&found, number.into())?);
                }
                ('\\', _) => replaced.extend(characters.next()),
                _ => replaced.push(character),
            }
        }
        if replaced.len() > i32::MAX as usize {
            bail!(Exhausted, "the text would be longer than 2 GiB");
        }
    }
    Ok((replaced + &text[end..]).into())
}

/// A limit that is not positive is none.
fn split(row: &Row) -> Result<Value> {
    let (text, regex) = (row.text(0), row.compiled(1, java)?);
    let most_cuts = usize::try_from(row.integer_or(2, 0).saturating_sub(1)).unwrap_or(usize::MAX);
    // As in Spark, nothing is cut off at either end by matching nothing.
    let is_idle = |cut: &regex::Match| {
        cut.is_empty() && (cut.start() == 0 || regex.as_str().is_empty() && cut.end() == text.len())
    };
    let (mut parts, mut start) = (Vec::new(), 0);
    for cut in regex.find_iter(text).filter(|cut| !is_idle(cut)).take(most_cuts) {
        parts.push(text[start..cut.start()].to_owned());
        start = cut.end();
    }
    parts.push(text[start..].to_owned());
    Ok(Value::Texts(parts))
}

/// Positions count characters from 1, and 0 is nowhere.
fn locate(row: &Row) -> Result<Value> {
    let (wanted, text) = (row.text(0), row.text(1));
    let skipped = usize::try_from(row.integer_or(2, 1).saturating_sub(1)).ok();
    let start =
        skipped.and_then(|skipped| text.char_indices().map(|(at, _)| at).chain([text.len()]).nth(skipped));
    let found = start.and_then(|start| Some(start + text[start..].find(wanted)?));
    Ok(found.map_or(0, |at| text[..at].chars().count() as i64 + 1).into())
}
