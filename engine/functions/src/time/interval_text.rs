//! Writes and reads intervals as text, as Spark does.

use std::fmt::Write;

use cubegate_base::error::{Result, failure};

use super::calendar::{SECOND, Unit};
use super::interval::IntervalField;
use super::interval::IntervalField::*;

/// An interval with the fields in which it was written.
pub struct IntervalLiteral {
    pub first: IntervalField,
    pub last: IntervalField,
    pub length: i128,
}

impl IntervalField {
    /// Returns the character that stands between the field before and this one.
    fn separator(self) -> char {
        match self {
            Month => '-',
            Hour => ' ',
            _ => ':',
        }
    }

    fn through(self, last: Self) -> &'static [Self] {
        Self::ALL.get(self as usize..=last.min(Second) as usize).unwrap_or_default()
    }
}

/// Parses a count, and multiplies it by `one`, the length of its unit. Only seconds may have a fraction.
fn counted(digits: &str, one: i128) -> Option<i128> {
    let (whole, fraction) = digits.split_once('.').filter(|_| one == SECOND).unwrap_or((digits, "0"));
    let is_plain = fraction.len() <= 9 && whole.bytes().chain(fraction.bytes()).all(|it| it.is_ascii_digit());
    let nanoseconds = format!("{fraction:0<9}").parse::<i128>().ok()?;
    is_plain.then_some(i128::from(whole.parse::<u64>().ok()?) * one + nanoseconds)
}

fn signed(text: &str) -> (i128, &str) {
    text.strip_prefix('-').map_or((1, text.strip_prefix('+').unwrap_or(text)), |rest| (-1, rest))
}

impl IntervalLiteral {
    /// Parses a text such as `-1 02:03:04.5`, which must have exactly the fields from `first` to `last`.
    pub fn in_fields(text: &str, first: IntervalField, last: IntervalField) -> Option<Self> {
        let (sign, mut rest) = signed(text.trim());
        let mut length = 0;
        let fields = Some(first.through(last)).filter(|it| !it.is_empty() && first.common(last).is_ok())?;
        for pair in fields.windows(2).rev() {
            let (before, digits) = rest.rsplit_once(pair[1].separator())?;
            length += counted(digits, pair[1].length()).filter(|own| *own < pair[0].length())?;
            rest = before;
        }
        Some(Self { first, last, length: sign * (length + counted(rest, first.length())?) })
    }

    /// Parses a text such as `2 days -3 hours`.
    pub fn in_words(text: &str) -> Result<Self> {
        let misspelled = || failure!(Invalid, "'{text}' is no interval, such as '2 days 3 hours'");
        let mut words = text.split_whitespace().peekable();
        words.next_if(|word| word.eq_ignore_ascii_case("interval"));
        let mut sum = None::<Self>;
        while let Some(word) = words.next() {
            let (count, unit) = match word.find(char::is_alphabetic) {
                Some(place) => word.split_at(place),
                None => (word, words.next().ok_or_else(misspelled)?),
            };
            let (sign, digits) = signed(count);
            let unit = Unit::named(unit)?;
            let field = IntervalField::counting(unit);
            let length = sign * counted(digits, unit.length()).ok_or_else(misspelled)?;
            let before = sum.unwrap_or(Self { first: field, last: field, length: 0 });
            sum = Some(Self {
                first: before.first.min(field),
                last: before.last.common(field)?,
                length: before.length.saturating_add(length),
            });
        }
        sum.ok_or_else(misspelled)
    }

    /// Parses the texts that a cast takes: the fields up to `last`, or anything that [`IntervalLiteral::text`] gives.
    pub fn for_cast(text: &str, last: IntervalField) -> Option<Self> {
        let upper = text.trim().to_uppercase();
        let Some(literal) = upper.strip_prefix("INTERVAL") else {
            return last.largest().through(last).iter().find_map(|first| Self::in_fields(text, *first, last));
        };
        let [sign, fields, names] = Vec::from_iter(literal.split('\'').map(str::trim))[..] else {
            return None;
        };
        let named = |name: &str| IntervalField::ALL.into_iter().find(|field| field.name() == name.trim());
        let (from, to) = names.split_once(" TO ").unwrap_or((names, names));
        let own = Self::in_fields(fields, named(from)?, named(to)?)?;
        let (sign, rest) = signed(sign);
        (rest.is_empty() && own.last.common(last).is_ok())
            .then_some(Self { length: sign * own.length, ..own })
    }

    /// Writes the interval as a number of its last field.
    pub fn count(&self) -> String {
        let sign = if self.length < 0 { "-" } else { "" };
        format!("{sign}{}{}", self.length.abs() / self.last.length(), self.fraction())
    }

    fn fraction(&self) -> String {
        let nanoseconds = if self.last >= Second { self.length.abs() % SECOND } else { 0 };
        format!(".{nanoseconds:09}").trim_end_matches('0').trim_end_matches('.').to_owned()
    }

    /// Writes the interval as a literal, such as `INTERVAL '1 02:03:04.5' DAY TO SECOND`.
    pub fn text(&self) -> String {
        let mut text = String::from(if self.length < 0 { "-" } else { "" });
        let mut rest = self.length.abs();
        for field in self.first.through(self.last) {
            text.extend((*field > self.first).then(|| field.separator()));
            let _ = write!(text, "{:01$}", rest / field.length(), if *field > Day { 2 } else { 1 });
            rest %= field.length();
        }
        let (first, last) = (self.first.name(), self.last.name());
        let fields = if first == last { first.to_owned() } else { format!("{first} TO {last}") };
        format!("INTERVAL '{text}{}' {fields}", self.fraction())
    }
}
