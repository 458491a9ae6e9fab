//! Formats and their options, from SQL and back.

use encoding_rs::{Encoding, UTF_8};

use crate::catalog::{FileFormat, TextOptions};
use crate::error::{Result, bail, failure, suggestion};
use crate::source::column_name;
use crate::source::text::{Notation, Style};
use crate::sql::options_sql;

const OF_ALL_TEXT: [&str; 4] = ["date_format", "encoding", "null_text", "timestamp_format"];
const OF_DELIMITED: [&str; 6] =
    ["decimal_comma", "delimiter", "escape", "skip_footer_lines", "skip_lines", "thousands_comma"];
/// UTF-8 never has this byte.
const NO_QUOTE: u8 = 0xFF;

impl TextOptions {
    fn set(&mut self, key: &str, value: &str) -> Result<()> {
        let flag = || {
            value
                .to_lowercase()
                .parse()
                .map_err(|_| failure!(Invalid, "option {key} is 'true' or 'false', not '{value}'"))
        };
        let count = || {
            value
                .parse::<u16>()
                .map(usize::from)
                .map_err(|_| failure!(Invalid, "option {key} is a number up to 65535, not '{value}'"))
        };
        let character = || match value.as_bytes() {
            [byte] if !b"\r\n\0".contains(byte) && (*byte != b'"' || key == "quote") => Ok(Some(*byte)),
            _ => Err(failure!(Invalid, "option {key} is one ASCII character, not '{value}'")),
        };
        match key {
            "header" => self.header = flag()?,
            "decimal_comma" => self.decimal_comma = flag()?,
            "thousands_comma" => self.thousands_comma = flag()?,
            "text_columns" => self.text_columns = value.split(',').map(column_name).collect(),
            "skip_lines" => self.skip_lines = count()?,
            "skip_footer_lines" => self.skip_footer_lines = count()?,
            "delimiter" => self.delimiter = character()?,
            "item_delimiter" => self.item_delimiter = character()?,
            "key_delimiter" => self.key_delimiter = character()?,
            "quote" if value.is_empty() => self.quote = Some(NO_QUOTE),
            "quote" => self.quote = character()?,
            "escape" => self.escape = character()?,
            "null_text" => self.null_text = Some(value.to_owned()),
            "date_format" => self.date_format = Some(value.to_owned()),
            "timestamp_format" => self.timestamp_format = Some(value.to_owned()),
            _ => match Encoding::for_label_no_replacement(value.as_bytes()) {
                Some(encoding) => self.encoding = (encoding != UTF_8).then(|| encoding.name().to_lowercase()),
                None => bail!(Invalid, "option encoding is a name such as 'windows-1252', not '{value}'"),
            },
        }
        Ok(())
    }

    fn pairs(&self) -> Vec<(&'static str, Option<String>)> {
        let character = |byte: Option<u8>| {
            byte.map(|byte| String::from_iter((byte != NO_QUOTE).then_some(char::from(byte))))
        };
        let count = |count: usize| (count > 0).then(|| count.to_string());
        vec![
            ("delimiter", character(self.delimiter)),
            ("skip_lines", count(self.skip_lines)),
            ("null_text", self.null_text.clone()),
            ("skip_footer_lines", count(self.skip_footer_lines)),
            ("quote", character(self.quote)),
            ("escape", character(self.escape)),
            ("item_delimiter", character(self.item_delimiter)),
            ("key_delimiter", character(self.key_delimiter)),
            ("encoding", self.encoding.clone()),
            ("decimal_comma", self.decimal_comma.then(|| "true".to_owned())),
            ("thousands_comma", self.thousands_comma.then(|| "true".to_owned())),
            ("date_format", self.date_format.clone()),
            ("timestamp_format", self.timestamp_format.clone()),
        ]
    }
}

impl FileFormat {
    /// `name` is in lower case.
    pub fn named(name: &str, pairs: &[(String, String)]) -> Result<Self> {
        let text = |own: &[&[&str]]| {
            let (mut options, known) =
                (TextOptions { header: name == "csv", ..TextOptions::default() }, own.concat());
            for (key, value) in pairs {
                if !known.contains(&key.as_str()) {
                    let (hint, name) = (suggestion(key, known.iter().copied()), name.to_uppercase());
                    bail!(Invalid, "unknown {name} option '{key}': there are {}{hint}", known.join(", "));
                }
                options.set(key, value)?;
            }
            if options.decimal_comma && options.thousands_comma {
                bail!(Invalid, "the options decimal_comma and thousands_comma exclude each other");
            }
            Style::new(Notation::Plain, &options).map(|_| options)
        };
        let bare = |format, shown: &str| match pairs.first() {
            Some((key, _)) => bail!(Invalid, "{shown} table has no option '{key}'"),
            None => Ok(format),
        };
        match name {
            "parquet" => bare(Self::Parquet, "a Parquet"),
            "orc" | "orcfile" => bare(Self::Orc, "an ORC"),
            "delta" => bare(Self::Delta, "a Delta"),
            "csv" => {
                text(&[&["header", "quote", "text_columns"], &OF_DELIMITED, &OF_ALL_TEXT]).map(Self::Csv)
            }
            "json" | "jsonl" | "jsonfile" => text(&[&["text_columns"], &OF_ALL_TEXT]).map(Self::Json),
            "textfile" => {
                text(&[&["item_delimiter", "key_delimiter"], &OF_DELIMITED, &OF_ALL_TEXT]).map(Self::HiveText)
            }
            other => bail!(
                Unsupported,
                "a table cannot be stored as '{other}': the formats are PARQUET, ORC, CSV, JSON, TEXTFILE and DELTA"
            ),
        }
    }

    /// What follows STORED AS.
    pub fn sql(&self) -> String {
        let (name, pairs) = match self {
            Self::Parquet => ("PARQUET", Vec::new()),
            Self::Orc => ("ORC", Vec::new()),
            Self::Delta => ("DELTA", Vec::new()),
            Self::Csv(options) => {
                ("CSV", [vec![("header", Some(options.header.to_string()))], options.pairs()].concat())
            }
            Self::Json(options) => ("JSON", options.pairs()),
            Self::HiveText(options) => ("TEXTFILE", options.pairs()),
        };
        format!("{name}{}", options_sql(pairs.into_iter().filter_map(|(key, value)| Some((key, value?)))))
    }
}
