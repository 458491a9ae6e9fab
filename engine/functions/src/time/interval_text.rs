//! Intervals as Spark writes and reads them.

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
    /// What stands between the field before and this one.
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

/// Digits times the length of one. Only seconds may have a fraction.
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
    /// Such as `-1 02:03:04.5`, with exactly these fields.
    pub fn in_fields(text: &str, first: IntervalField, last: IntervalField) -> Option<Self> {
        let ((sign, mut rest), mut length) = (signed(text.trim()), 0);
        let fields = Some(first.through(last)).filter(|it| !it.is_empty() && first.common(last).is_ok())?;
        for pair in fields.windows(2).rev() {
            let (before, digits) = rest.rsplit_once(pair[1].separator())?;
            length += counted(digits, pair[1].length()).filter(|own| *own < pair[0].length())?;
            rest = before;
        }
        Some(Self { first, last, length: sign * (length + counted(rest, first.length())?) })
    }

    /// Such as `2 days -3 hours`.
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
            let ((sign, digits), unit) = (signed(count), Unit::named(unit)?);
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

    /// What a cast takes: the fields up to `last`, or all that [`IntervalLiteral::text`] gives.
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

    /// The number of the last field.
    pub fn count(&self) -> String {
        let sign = if self.length < 0 { "-" } else { "" };
        format!("{sign}{}{}", self.length.abs() / self.last.length(), self.fraction())
    }

    fn fraction(&self) -> String {
        let nanoseconds = if self.last >= Second { self.length.abs() % SECOND } else { 0 };
        format!(".{nanoseconds:09}").trim_end_matches('0').trim_end_matches('.').to_owned()
    }

    /// Such as `INTERVAL '1 02:03:04.5' DAY TO SECOND`.
    pub fn text(&self) -> String {
        let (mut text, mut rest) = (String::from(if self.length < 0 { "-" } else { "" }), self.length.abs());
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
