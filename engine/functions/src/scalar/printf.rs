//! Implements `format_string`, with the conversions of Java's formatter for texts and numbers.

use std::sync::{Arc, LazyLock};

use cubegate_base::dialect::SqlDialect;
use cubegate_base::error::{Result, bail, failure};
use cubegate_base::memory::require_room;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, StringViewBuilder};
use datafusion::arrow::datatypes::DataType;
use regex::Regex;

use super::numbers::in_thousands;
use crate::builtin::Kind::{Simple, Text};
use crate::builtin::{Builtin, TEXT, adapt};

const WIDEST: usize = 1 << 20;

pub static FUNCTIONS: &[Builtin] =
    &[Builtin::columns(&["format_string", "printf"], &[Text, Simple], TEXT, format).optional(1).repeating()];

struct Conversion {
    /// The plain text in front of the conversion.
    before: String,
    argument: usize,
    flags: String,
    width: usize,
    precision: Option<usize>,
    letter: char,
}

/// Parses a pattern into its conversions, and the text after the last one.
fn parse(pattern: &str) -> Result<(Vec<Conversion>, String)> {
    static SYNTAX: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?s)%(?:([1-9][0-9]*)\$)?([-+ 0,(<#]*)([0-9]+)?(?:\.([0-9]+))?(.?)")
            .expect("the pattern is valid")
    });
    let mut conversions = Vec::new();
    let mut plain = String::new();
    let mut end = 0;
    let mut next = 0;
    let mut last = 0;
    for found in SYNTAX.captures_iter(pattern) {
        plain.push_str(&pattern[end..found.get_match().start()]);
        end = found.get_match().end();
        let number = |group| found.get(group).map(|it| it.as_str().parse().unwrap_or(usize::MAX));
        let flags = found[2].to_owned();
        let width = number(3).unwrap_or(0);
        let precision = number(4);
        let (allowed_flags, takes_precision) = match &found[5] {
            "%" | "n" if found[0].len() == 2 => {
                plain.push(if &found[5] == "n" { '\n' } else { '%' });
                continue;
            }
            "s" | "S" | "b" | "B" => ("<-", true),
            "c" | "C" => ("<-", false),
            "x" | "X" | "o" => ("<-0#", false),
            "d" => ("<-+ 0,(", false),
            "f" => ("<-+ 0,(", true),
            "e" | "E" => ("<-+ 0(", true),
            _ => bail!(Unsupported, "format_string does not support {}", &found[0]),
        };
        if !flags.chars().all(|flag| allowed_flags.contains(flag))
            || precision.is_some() && !takes_precision
            || width.max(precision.unwrap_or(0)) > WIDEST
        {
            bail!(Invalid, "format_string cannot write {}", &found[0]);
        }
        if !flags.contains('<') {
            next += usize::from(number(1).is_none());
            last = number(1).unwrap_or(next);
        }
        let before = std::mem::take(&mut plain);
        let letter = found[5].chars().next().unwrap_or_default();
        conversions.push(Conversion { before, argument: last, flags, width, precision, letter });
    }
    Ok((conversions, plain + &pattern[end..]))
}

fn format(arguments: &[ArrayRef], _: &DataType) -> Result<ArrayRef> {
    let as_text = |values| adapt(values, &DataType::Utf8View, SqlDialect::Hive);
    let texts = arguments.iter().map(as_text).collect::<Result<Vec<_>>>()?;
    let mut results = StringViewBuilder::new();
    let mut known = "";
    let mut parsed = (Vec::new(), String::new());
    let mut padding = 0;
    for (row, pattern) in texts[0].as_string_view().iter().enumerate() {
        let Some(pattern) = pattern else {
            results.append_null();
            continue;
        };
        if pattern != known {
            (known, parsed) = (pattern, parse(pattern)?);
        }
        let mut result = String::new();
        for conversion in &parsed.0 {
            let Some(values) = texts.get(conversion.argument).filter(|_| conversion.argument > 0) else {
                bail!(Invalid, "format_string has no value for %{}", conversion.letter)
            };
            let text = values.is_valid(row).then(|| values.as_string_view().value(row));
            padding += conversion.width.max(conversion.precision.unwrap_or(0));
            require_room("format_string", padding)?;
            result.push_str(&conversion.before);
            result.push_str(&conversion.write(text, arguments[conversion.argument].data_type())?);
            if result.len() > i32::MAX as usize {
                bail!(Exhausted, "the text would be longer than 2 GiB");
            }
        }
        results.append_value(result + &parsed.1);
    }
    Ok(Arc::new(results.finish()))
}

impl Conversion {
    /// Writes one value. It starts from the value's text, so that a float is rounded by its digits, as in Java.
    fn write(&self, text: Option<&str>, given: &DataType) -> Result<String> {
        let misfit = || {
            failure!(
                Invalid,
                "format_string cannot write '{}' with %{}",
                text.unwrap_or_default(),
                self.letter
            )
        };
        let integer =
            || text.and_then(|it| it.parse::<i128>().ok()).filter(|_| given.is_integer()).ok_or_else(misfit);
        let cut = |text: &str| text.chars().take(self.precision.unwrap_or(usize::MAX)).collect();
        let written = match (self.letter.to_ascii_lowercase(), text) {
            ('b', Some(text)) if *given == DataType::Boolean => cut(text),
            ('b', _) => cut(&text.is_some().to_string()),
            (_, None) => cut("null"),
            ('s', Some(text)) => cut(text),
            ('c', _) => {
                u32::try_from(integer()?).ok().and_then(char::from_u32).ok_or_else(misfit)?.to_string()
            }
            ('d', Some(text)) => integer().map(|_| self.signed(text, |digits| self.grouped(digits)))?,
            (letter @ ('x' | 'o'), _) => {
                let bits =
                    integer()? as u128 & (u128::MAX >> (128 - 8 * given.primitive_width().unwrap_or(8)));
                let (prefix, digits) =
                    if letter == 'x' { ("0x", format!("{bits:x}")) } else { ("0", format!("{bits:o}")) };
                self.filled(if self.flags.contains('#') { prefix } else { "" }, &digits, "")
            }
            _ if !given.is_floating() && !given.is_decimal() => return Err(misfit()),
            (_, Some(text @ ("NaN" | "Infinity" | "-Infinity"))) => text.to_owned(),
            (_, Some(text)) => self.signed(text, |digits| self.fraction(digits)),
        };
        let written = if self.letter.is_ascii_uppercase() { written.to_uppercase() } else { written };
        let gap = " ".repeat(self.width.saturating_sub(written.chars().count()));
        Ok(if self.flags.contains('-') { written + &gap } else { gap + &written })
    }

    fn signed(&self, number: &str, write: impl Fn(&str) -> String) -> String {
        let (before, after) = match number.starts_with('-') {
            true if self.flags.contains('(') => ("(", ")"),
            true => ("-", ""),
            false => (["+", " "].into_iter().find(|sign| self.flags.contains(sign)).unwrap_or(""), ""),
        };
        self.filled(before, &write(number.trim_start_matches('-')), after)
    }

    fn filled(&self, before: &str, digits: &str, after: &str) -> String {
        let missing = self.width.saturating_sub(before.len() + digits.len() + after.len());
        [before, &"0".repeat(if self.flags.contains('0') { missing } else { 0 }), digits, after].concat()
    }

    fn grouped(&self, digits: &str) -> String {
        if self.flags.contains(',') { in_thousands(digits) } else { digits.to_owned() }
    }

    /// Writes a number such as `0.25` or `1.5E20` as `%f` or `%e` does.
    fn fraction(&self, number: &str) -> String {
        let (mantissa, exponent) = number.split_once('E').unwrap_or((number, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let all = [whole, fraction].concat();
        let digits = all.trim_start_matches('0');
        let decimals = self.precision.unwrap_or(6);
        // How many of the digits stand before the point.
        let point = match digits {
            "" => 1,
            _ => digits.len() as isize - fraction.len() as isize + exponent.parse::<isize>().unwrap_or(0),
        };
        let kept = rounded(digits, if self.letter == 'f' { point } else { 1 } + decimals as isize);
        let dot = if decimals > 0 { "." } else { "" };
        if self.letter == 'f' {
            let padded = "0".repeat((decimals + 1).saturating_sub(kept.len())) + &kept;
            let (whole, fraction) = padded.split_at(padded.len() - decimals);
            return [&self.grouped(whole), dot, fraction].concat();
        }
        let exponent = point - 1 + isize::from(kept.len() > decimals + 1);
        format!("{}{dot}{}e{exponent:+03}", &kept[..1], &kept[1..=decimals])
    }
}

/// Returns the first `count` digits, rounded half up. A carry out of the first digit makes one digit more.
fn rounded(digits: &str, count: isize) -> String {
    let Ok(count) = usize::try_from(count) else { return String::new() };
    let kept = String::from_iter(digits.chars().chain(std::iter::repeat('0')).take(count));
    if digits.as_bytes().get(count).is_none_or(|next| *next < b'5') {
        return kept;
    }
    let before_nines = kept.trim_end_matches('9');
    let (same, raised) = before_nines.split_at(before_nines.len().saturating_sub(1));
    format!("{same}{}{}", raised.parse::<u8>().unwrap_or(0) + 1, "0".repeat(count - before_nines.len()))
}
