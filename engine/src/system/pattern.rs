//! Matches names against the patterns of SHOW and of the metadata calls.

use cubegate_base::error::{Result, failure};
use regex::{Regex, RegexBuilder};

pub struct Pattern(Option<Regex>);

impl Pattern {
    /// `%` and `*` match any text, `_` one character, and `|` separates alternatives. A backslash makes
    /// the next character plain. impyla says `.*` for everything, and beeline says nothing.
    pub fn new(pattern: Option<&str>) -> Result<Self> {
        let Some(pattern) = pattern.filter(|pattern| !pattern.is_empty()) else { return Ok(Self(None)) };
        let mut expression = String::new();
        let mut characters = pattern.chars().peekable();
        while let Some(c) = characters.next() {
            match c {
                '%' | '*' => expression.push_str(".*"),
                '_' => expression.push('.'),
                '|' => expression.push('|'),
                '.' if characters.peek() == Some(&'*') => {}
                '\\' => expression.push_str(&regex::escape(&characters.next().unwrap_or(c).to_string())),
                _ => expression.push_str(&regex::escape(&c.to_string())),
            }
        }
        let regex = RegexBuilder::new(&format!("^(?s:{expression})$")).case_insensitive(true).build();
        regex.map(|regex| Self(Some(regex))).map_err(|_| failure!(Exhausted, "the pattern is too long"))
    }

    pub fn matches(&self, name: &str) -> bool {
        self.0.as_ref().is_none_or(|regex| regex.is_match(name))
    }
}
