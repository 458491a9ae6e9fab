//! Respells the patterns of Java, of MySQL and of SIMILAR TO for Rust's regular expressions.

use cubegate_base::error::{Result, bail, failure};
use regex::Regex;

/// The classes that Java writes as `\p{Alpha}`. They are of ASCII only.
const POSIX: [&str; 12] = [
    "Alnum", "Alpha", "Blank", "Cntrl", "Digit", "Graph", "Lower", "Print", "Punct", "Space", "Upper",
    "XDigit",
];

fn compile(pattern: &str) -> Result<Regex> {
    Regex::new(pattern).map_err(|cause| failure!(Invalid, "bad regular expression: {cause}"))
}

pub fn unicode(pattern: &str) -> Result<Regex> {
    compile(&respell(pattern, false)?)
}

pub fn java(pattern: &str) -> Result<Regex> {
    compile(&respell(pattern, true)?)
}

/// Respells a pattern for Rust. In Java `\d`, `\s` and `\w` are of ASCII only, `[:alpha:]` is just these characters,
/// and a dot matches no end of a line.
fn respell(pattern: &str, is_java: bool) -> Result<String> {
    let flags =
        pattern.split("(?").skip(1).flat_map(|rest| rest.chars().take_while(char::is_ascii_alphabetic));
    let has_dot_for_all = flags.into_iter().any(|flag| flag == 's');
    let mut respelled = String::new();
    let mut characters = pattern.chars();
    let mut classes = 0_usize;
    let mut repeats = false;
    while let Some(character) = characters.next() {
        let ends_repeat = "*+?".contains(character) || character == '}' && ends_in_count(&respelled);
        let is_after_repeat = std::mem::replace(&mut repeats, classes == 0 && ends_repeat);
        match (character, (character == '\\').then(|| characters.next()).flatten()) {
            (_, Some(escaped @ ('<' | '>'))) => respelled.push(escaped),
            (_, Some(escaped)) => match ascii_class(escaped, characters.as_str()).filter(|_| is_java) {
                Some((class, rest)) => {
                    respelled.extend(["[[:", if escaped.is_uppercase() { "^" } else { "" }, &class, ":]]"]);
                    characters = rest.chars();
                }
                None => respelled.extend(['\\', escaped]),
            },
            // Rust would read the `+` as a second repetition, which gives back what the first has matched.
            ('+', _) if is_after_repeat => {
                bail!(Unsupported, "a possessive quantifier, such as *+, is not supported")
            }
            ('.', _) if is_java && classes == 0 && !has_dot_for_all => {
                respelled.push_str(r"[^\n\r\x{85}\x{2028}\x{2029}]")
            }
            (':', _) if is_java && classes > 0 => respelled.push_str(r"\:"),
            _ => {
                classes =
                    (classes + usize::from(character == '[')).saturating_sub(usize::from(character == ']'));
                respelled.push(character);
            }
        }
    }
    Ok(respelled)
}

/// Returns the ASCII class that an escaped letter begins, and the rest of the pattern after it.
fn ascii_class(letter: char, rest: &str) -> Option<(String, &str)> {
    let (class, rest) = match letter.to_ascii_lowercase() {
        'd' => ("digit", rest),
        's' => ("space", rest),
        'w' => ("word", rest),
        'p' => rest.strip_prefix('{')?.split_once('}').filter(|(name, _)| POSIX.contains(name))?,
        _ => return None,
    };
    Some((class.to_lowercase(), rest))
}

/// Compiles a pattern of SIMILAR TO, which must match the whole text. It has `%` and `_` as LIKE does, and a dot, `^`
/// and `$` are plain.
pub fn similar(pattern: &str) -> Result<Regex> {
    let mut respelled = String::new();
    let mut characters = pattern.chars();
    let mut classes = 0;
    let mut groups = 0;
    let plain = |character: char| regex::escape(character.encode_utf8(&mut [0; 4]));
    while let Some(character) = characters.next() {
        match character {
            '\\' => match characters.next() {
                Some(escaped) => respelled.push_str(&plain(escaped)),
                None => bail!(Invalid, "the pattern of SIMILAR TO ends with its escape character"),
            },
            '[' if classes > 0 && !characters.as_str().starts_with(':') => respelled.push_str(r"\["),
            '[' | ']' if character == '[' || classes > 0 => {
                classes += if character == '[' { 1 } else { -1 };
                respelled.push(character);
            }
            '&' | '~' if classes > 0 => respelled.push_str(&plain(character)),
            _ if classes > 0 => respelled.push(character),
            '%' => respelled.push_str(".*"),
            '_' => respelled.push('.'),
            '(' => {
                groups += 1;
                respelled.push_str("(?:");
            }
            ')' if groups == 0 => {
                bail!(Invalid, "the pattern of SIMILAR TO closes a group that it has not opened")
            }
            ')' => {
                groups -= 1;
                respelled.push(')');
            }
            '|' | '*' | '+' | '?' | '{' | '}' => respelled.push(character),
            _ => respelled.push_str(&plain(character)),
        }
    }
    Regex::new(&format!("(?s)^(?:{respelled})$"))
        .map_err(|_| failure!(Invalid, "'{pattern}' is no pattern of SIMILAR TO"))
}

/// Returns whether the pattern ends within a count such as `{1,2`, and not within a code such as `\x{41`.
fn ends_in_count(pattern: &str) -> bool {
    let before = pattern.trim_end_matches(|character: char| character.is_ascii_digit() || character == ',');
    let is_plain = |before: &str| !["\\", "\\x", "\\u"].iter().any(|escape| before.ends_with(escape));
    before.len() < pattern.len() && before.strip_suffix('{').is_some_and(is_plain)
}
