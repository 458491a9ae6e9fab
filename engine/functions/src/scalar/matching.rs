//! Defines the functions that match, extract, replace and split text with regular expressions.

use std::collections::BTreeSet;
use std::rc::Rc;

use cubegate_base::error::{Result, bail};
use cubegate_base::memory::require_room;
use cubegate_base::work::checkpoint;
use regex::{Captures, Regex};

use super::regex_syntax::{java, similar, unicode};
use crate::builtin::Kind::*;
use crate::builtin::returns::*;
use crate::builtin::{Builtin, Row, Value};

/// A text longer than this gets a checkpoint after each match. Each search may read to the end of the text, so in a
/// long text all of them together can take hours.
const LONG_TEXT_BYTES: usize = 1 << 10;
/// The bytes that a part of a split text takes besides its characters, on its way into an array.
const PART_BYTES: usize = 64;

pub static FUNCTIONS: &[Builtin] = &[
    Builtin::new(&["rlike"], &[Text, Text], BOOLEAN, |row| {
        Ok(row.compiled(1, java)?.is_match(row.text(0)).into())
    })
    .hive(),
    Builtin::new(&["rlike"], &[Text, Text], BOOLEAN, |row| {
        Ok(row.compiled(1, unicode)?.is_match(row.text(0)).into())
    })
    .mysql(),
    Builtin::new(&["similar_to"], &[Text, Text], BOOLEAN, |row| {
        Ok(row.compiled(1, similar)?.is_match(row.text(0)).into())
    })
    .unlisted(),
    Builtin::new(&["regexp_replace"], &[Text, Text, Text, Whole], TEXT, |row| {
        replace(row, &*row.compiled(1, java)?)
    })
    .optional(1)
    .hive(),
    Builtin::new(&["regexp_replace"], &[Text, Text, Text, Whole], TEXT, |row| {
        replace(row, &*row.compiled(1, unicode)?)
    })
    .optional(1)
    .mysql(),
    Builtin::new(&["regexp_substr"], &[Text, Text], TEXT, |row| {
        let found = row.compiled(1, java)?.find(row.text(0));
        Ok(found.map(|found| found.as_str()).filter(|found| !found.is_empty()).into())
    })
    .hive(),
    Builtin::new(&["regexp_substr"], &[Text, Text], TEXT, |row| {
        Ok(row.compiled(1, unicode)?.find(row.text(0)).map(|found| found.as_str()).into())
    })
    .mysql(),
    Builtin::new(&["regexp_instr"], &[Text, Text], INT, |row| position(row, &*row.compiled(1, java)?)).hive(),
    Builtin::new(&["regexp_instr"], &[Text, Text], INT, |row| position(row, &*row.compiled(1, unicode)?))
        .mysql(),
    Builtin::new(&["regexp_count"], &[Text, Text], INT, |row| {
        let regex = row.compiled(1, java)?;
        Ok(matches(&regex, row.text(0)).try_fold(0_i64, |count, found| found.map(|_| count + 1))?.into())
    }),
    Builtin::new(&["regexp_extract"], &[Text, Text, BigInt], TEXT, extract).optional(1),
    Builtin::new(&["split"], &[Text, Text, BigInt], TEXTS, |row| {
        let parts = split(row.text(0), &*row.compiled(1, java)?, row.integer_or(2, 0))?;
        Ok(Value::Texts(parts.into_iter().map(str::to_owned).collect()))
    })
    .optional(1),
    Builtin::new(&["str_to_map"], &[Text, Text, Text], PAIRS, pairs).optional(2),
];

/// Finds all matches as Java does. Java also finds an empty match right after another, which Rust's own iterator skips.
fn matches<'a>(regex: &Regex, text: &'a str) -> impl Iterator<Item = Result<regex::Match<'a>>> {
    let mut start = Some(0);
    std::iter::from_fn(move || {
        let found = regex.find_at(text, start?)?;
        let step =
            if found.is_empty() { text[found.end()..].chars().next().map(char::len_utf8) } else { Some(0) };
        start = step.map(|step| found.end() + step);
        Some(if text.len() > LONG_TEXT_BYTES { checkpoint().map(|()| found) } else { Ok(found) })
    })
}

fn position(row: &Row, regex: &Regex) -> Result<Value> {
    let text = row.text(0);
    Ok(regex.find(text).map_or(0, |found| text[..found.start()].chars().count() as i64 + 1).into())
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

fn extract(row: &Row) -> Result<Value> {
    let found = row.compiled(1, java)?.captures(row.text(0));
    Ok(found.map_or(Ok(""), |found| group(&found, row.integer_or(2, 1)))?.into())
}

/// Replaces each match. The text before the position in the fourth argument stays as it is.
fn replace(row: &Row, regex: &Regex) -> Result<Value> {
    let (whole, replacement) = (row.text(0), row.text(2));
    let Ok(skipped) = usize::try_from(row.integer_or(3, 1).saturating_sub(1)) else {
        bail!(Invalid, "the position in regexp_replace counts from 1")
    };
    let Some(start) = whole.char_indices().map(|(at, _)| at).nth(skipped).or((skipped == 0).then_some(0))
    else {
        return Ok(whole.into());
    };
    let text = &whole[start..];
    let mut replaced = whole[..start].to_owned();
    let mut end = 0;
    let is_plain = !replacement.contains(['$', '\\']);
    for found in matches(regex, text) {
        let found = found?;
        replaced.push_str(&text[end..found.start()]);
        end = found.end();
        match (!is_plain).then(|| regex.captures_at(text, found.start())).flatten() {
            Some(groups) => fill_in(replacement, &groups, &mut replaced)?,
            None => replaced.push_str(replacement),
        }
        require_room("regexp_replace", replaced.len().saturating_sub(whole.len()))?;
        if replaced.len() > i32::MAX as usize {
            bail!(Exhausted, "the text would be longer than 2 GiB");
        }
    }
    Ok((replaced + &text[end..]).into())
}

/// Appends the replacement for one match. In it `$1` is a group, and a backslash makes the next character plain.
fn fill_in(replacement: &str, groups: &Captures, replaced: &mut String) -> Result<()> {
    let mut characters = replacement.chars().peekable();
    while let Some(character) = characters.next() {
        match (character, characters.peek().and_then(|next| next.to_digit(10))) {
            ('$', Some(mut number)) => {
                characters.next();
                let longer = |number: u32, next: &char| {
                    next.to_digit(10)
                        .map(|digit| number * 10 + digit)
                        .filter(|it| (*it as usize) < groups.len())
                };
                while let Some(more) = characters.peek().and_then(|next| longer(number, next)) {
                    (number, _) = (more, characters.next());
                }
                replaced.push_str(group(groups, number.into())?);
            }
            ('$', None) => {
                bail!(Invalid, "in a replacement, $ needs a group's number after it or a backslash before it")
            }
            ('\\', _) => replaced.extend(characters.next()),
            _ => replaced.push(character),
        }
    }
    Ok(())
}

/// Splits the text into at most `limit` parts. A limit that is not positive means no limit.
fn split<'a>(text: &'a str, regex: &Regex, limit: i64) -> Result<Vec<&'a str>> {
    let most_cuts = usize::try_from(limit.saturating_sub(1)).unwrap_or(usize::MAX);
    // As in Spark, nothing is cut off at either end by matching nothing.
    let is_idle = |cut: &regex::Match| {
        cut.is_empty() && (cut.start() == 0 || regex.as_str().is_empty() && cut.end() == text.len())
    };
    let mut parts = Vec::new();
    let mut start = 0;
    for cut in matches(regex, text).filter(|cut| !cut.as_ref().is_ok_and(is_idle)).take(most_cuts) {
        let cut = cut?;
        require_room("split", parts.len() * PART_BYTES)?;
        parts.push(&text[start..cut.start()]);
        start = cut.end();
    }
    parts.push(&text[start..]);
    Ok(parts)
}

fn pairs(row: &Row) -> Result<Value> {
    let given = |place| row.has(place).then(|| row.compiled(place, java)).transpose();
    let (between, within): (Option<Rc<Regex>>, _) = (given(1)?, given(2)?);
    let text = row.text(0);
    let mut pairs = Vec::new();
    let mut keys = BTreeSet::new();
    for pair in between.map_or_else(|| Ok(text.split(',').collect()), |regex| split(text, &regex, 0))? {
        let parts = within
            .as_ref()
            .map_or_else(|| Ok(pair.splitn(2, ':').collect()), |regex| split(pair, regex, 2))?;
        if !keys.insert(parts[0]) {
            bail!(Data, "the map would have the key '{}' twice", parts[0]);
        }
        pairs.push((parts[0].to_owned(), parts.get(1).map(|value| (*value).to_owned())));
    }
    Ok(Value::Pairs(pairs))
}
