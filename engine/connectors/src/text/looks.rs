//! Classifies the values of an undeclared column by what their writer meant, to catch numbers and dates that would
//! otherwise be read as text.

use std::sync::LazyLock;

use chrono::NaiveDate;
use cubegate_protocol::text::quote_text;
use regex::RegexSet;

/// The number of a file among a table's, and where a row starts in it, as its reader counts.
#[derive(Clone, Copy)]
pub struct Place(pub usize, pub u64);

#[derive(Clone, Copy, PartialEq)]
pub enum Look {
    /// A number or a date that needs no option.
    Plain,
    /// Digits whose spelling matters, such as `007`, `+4930123` or `12E3`.
    Code,
    Missing,
    ThousandsComma,
    DecimalComma,
    /// A number that no option reads, such as `$5`, `(3.75)` or `1 234`.
    Dressed,
    OtherDate,
    OtherTimestamp,
    Text,
}

/// The pattern of dates in other forms than ISO's. `January 1, 1992` is not among them, since that is how tables of
/// days spell a label.
const OTHER_DATE: &str = concat!(
    r"([0-9]{1,2}[/.-][0-9]{1,2}[/.-][0-9]{4}|[0-9]{1,2}/[0-9]{1,2}/[0-9]{2}|[0-9]{4}[/.][0-9]{1,2}[/.][0-9]{1,2}",
    r"|[0-9]{1,2}[ -](?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[ -][0-9]{2,4})"
);
/// The pattern of an amount, in which `\d` takes the digits of any script.
const AMOUNT: &str = r"\d+([.,．]\d+)*|\d{1,3}([\p{Zs}'’]\d{3})+([.,]\d+)?";

/// The looks with their patterns, of which the first that fits counts.
const LOOKS: [(Look, &str, &str); 10] = [
    (Look::Code, r"0[0-9]+|\+[0-9]+|[0-9]{19,}|[0-9]+E[0-9]+|[0-9]{2,}e[0-9]+", ""),
    (Look::Plain, r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?", ""),
    (
        Look::Plain,
        r"[0-9]{4}-[0-9]{2}-[0-9]{2}",
        r"([ T][0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]{1,6})?(Z|[+-][0-9:]{4,5})?)?",
    ),
    (Look::Missing, r"(?i:n\.?a\.?|#?n/a|<na>|nat|null|nil|none|missing)|\\N|-{1,2}|\?|\.", ""),
    (Look::ThousandsComma, r"[+-]?[1-9][0-9]{0,2}(,[0-9]{3})+(\.[0-9]*)?", ""),
    (Look::DecimalComma, r"[+-]?([0-9]+|[1-9][0-9]{0,2}(\.[0-9]{3})+),[0-9]+", ""),
    (Look::OtherDate, OTHER_DATE, ""),
    (Look::OtherTimestamp, OTHER_DATE, r",? [0-9]{1,2}:[0-9]{2}.*"),
    // Version numbers and IP addresses are text.
    (Look::Text, r"[0-9]+(\.[0-9]+){2,}", ""),
    (Look::Dressed, r"[(+−－-]?\p{Sc}?\p{Zs}?[−－-]?(AMOUNT)", r"\p{Zs}?[\p{Sc}%]?[)-]?"),
];

static PATTERNS: LazyLock<RegexSet> = LazyLock::new(|| {
    RegexSet::new(LOOKS.map(|(_, start, rest)| format!("^({start}){rest}$").replace("AMOUNT", AMOUNT)))
        .expect("the patterns are valid")
});

/// Beyond this many words, and half of all values, a column is plainly text.
const PLAINLY_TEXT: usize = 1000;

impl Look {
    pub fn of(text: &str) -> Self {
        let look = PATTERNS.matches(text).iter().next().map_or(Self::Text, |place| LOOKS[place].0);
        let day = text
            .get(..10)
            .filter(|day| look == Self::Plain && day.matches('-').count() == 2 && !day.contains(['e', 'E']));
        // An impossible date, such as MySQL's 0000-00-00, stands for a missing value.
        if day.is_some_and(|day| day.parse::<NaiveDate>().is_err()) { Self::Missing } else { look }
    }
}

/// Counts a column's looks, to tell whether one that has no other type than STRING is meant to be text.
#[derive(Clone, Default)]
pub struct Census {
    values: usize,
    words: usize,
    missing: usize,
    has_codes: bool,
    /// The first value that is not plain.
    oddity: Option<(Look, String, Place)>,
}

impl Census {
    pub fn add_plain(&mut self, count: usize) {
        self.values += count;
    }

    pub fn is_settled(&self) -> bool {
        self.has_codes || self.words > PLAINLY_TEXT.max(self.values / 2)
    }

    pub fn add(&mut self, look: Look, text: &str, place: Place) {
        self.values += 1;
        self.words += usize::from(look == Look::Text);
        self.missing += usize::from(look == Look::Missing);
        self.has_codes |= look == Look::Code;
        if self.oddity.is_none() && look != Look::Plain {
            self.oddity = Some((look, text.chars().take(100).collect(), place));
        }
    }

    /// Returns a complaint if nine in ten of the column's values, or all but one of four, are numbers or dates, which
    /// as text would compare wrongly.
    pub fn doubt(&self, column: &str, is_json: bool) -> Option<(Place, String)> {
        let (look, text, place) = self.oddity.as_ref()?;
        let present = self.values - self.missing;
        if self.is_settled() || present == 0 || self.words > (present / 10).max(usize::from(present >= 4)) {
            return None;
        }
        let remedy = match look {
            Look::OtherDate => {
                "For dates, set the option date_format, such as 'M/d/yyyy' or 'dd.MM.yyyy'".to_owned()
            }
            Look::OtherTimestamp => {
                "For times, set the option timestamp_format, such as 'M/d/yyyy H:mm'".to_owned()
            }
            Look::ThousandsComma if !is_json => {
                "For numbers, set the option thousands_comma = 'true', or decimal_comma = 'true'".to_owned()
            }
            Look::DecimalComma if !is_json => "For numbers, set the option decimal_comma = 'true'".to_owned(),
            Look::Dressed => "For numbers, save it with plain digits, a plain minus and no unit".to_owned(),
            _ => format!("If that means NULL, set the option null_text = {}", quote_text(text)),
        };
        let doubt = format!(
            "column '{column}' looks like numbers or dates, but has '{text}'. {remedy}. \
             For text, set text_columns = {}, or list the columns",
            quote_text(column)
        );
        Some((*place, doubt))
    }
}
