//! Parses a file format and its options from SQL, and writes them back as SQL.

use cubegate_base::dialect::options_sql;
use cubegate_base::error::{Result, bail, failure, suggestion};
use cubegate_storage::catalog::{FileFormat, TextOptions};
use encoding_rs::{Encoding, UTF_8};

use crate::names::column_name;
use crate::text::{Notation, Style};

const OF_ALL_TEXT: [&str; 4] = ["date_format", "encoding", "null_text", "timestamp_format"];
const OF_DELIMITED: [&str; 6] =
    ["decimal_comma", "delimiter", "escape", "skip_footer_lines", "skip_lines", "thousands_comma"];
/// This byte stands for no quote character, since UTF-8 never has it.
const NO_QUOTE: u8 = 0xFF;

fn set_option(options: &mut TextOptions, key: &str, value: &str) -> Result<()> {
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
        "header" => options.header = flag()?,
        "decimal_comma" => options.decimal_comma = flag()?,
        "thousands_comma" => options.thousands_comma = flag()?,
        "text_columns" => options.text_columns = value.split(',').map(column_name).collect(),
        "skip_lines" => options.skip_lines = count()?,
        "skip_footer_lines" => options.skip_footer_lines = count()?,
        "delimiter" => options.delimiter = character()?,
        "item_delimiter" => options.item_delimiter = character()?,
        "key_delimiter" => options.key_delimiter = character()?,
        "quote" if value.is_empty() => options.quote = Some(NO_QUOTE),
        "quote" => options.quote = character()?,
        "escape" => options.escape = character()?,
        "null_text" => options.null_text = Some(value.to_owned()),
        "date_format" => options.date_format = Some(value.to_owned()),
        "timestamp_format" => options.timestamp_format = Some(value.to_owned()),
        _ => match Encoding::for_label_no_replacement(value.as_bytes()) {
            Some(encoding) => options.encoding = (encoding != UTF_8).then(|| encoding.name().to_lowercase()),
            None => bail!(Invalid, "option encoding is a name such as 'windows-1252', not '{value}'"),
        },
    }
    Ok(())
}

fn pairs_of(options: &TextOptions) -> Vec<(&'static str, Option<String>)> {
    let character =
        |byte: Option<u8>| byte.map(|byte| String::from_iter((byte != NO_QUOTE).then_some(char::from(byte))));
    let count = |count: usize| (count > 0).then(|| count.to_string());
    vec![
        ("delimiter", character(options.delimiter)),
        ("skip_lines", count(options.skip_lines)),
        ("null_text", options.null_text.clone()),
        ("skip_footer_lines", count(options.skip_footer_lines)),
        ("quote", character(options.quote)),
        ("escape", character(options.escape)),
        ("item_delimiter", character(options.item_delimiter)),
        ("key_delimiter", character(options.key_delimiter)),
        ("encoding", options.encoding.clone()),
        ("decimal_comma", options.decimal_comma.then(|| "true".to_owned())),
        ("thousands_comma", options.thousands_comma.then(|| "true".to_owned())),
        ("date_format", options.date_format.clone()),
        ("timestamp_format", options.timestamp_format.clone()),
    ]
}

/// Returns the format with that name and those options. `name` is in lower case.
pub fn format_named(name: &str, pairs: &[(String, String)]) -> Result<FileFormat> {
    let text = |own: &[&[&str]]| {
        let mut options = TextOptions { header: name == "csv", ..TextOptions::default() };
        let known = own.concat();
        for (key, value) in pairs {
            if !known.contains(&key.as_str()) {
                let (hint, name) = (suggestion(key, known.iter().copied()), name.to_uppercase());
                bail!(Invalid, "unknown {name} option '{key}': there are {}{hint}", known.join(", "));
            }
            set_option(&mut options, key, value)?;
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
        "parquet" => bare(FileFormat::Parquet, "a Parquet"),
        "orc" | "orcfile" => bare(FileFormat::Orc, "an ORC"),
        "delta" => bare(FileFormat::Delta, "a Delta"),
        "csv" => {
            text(&[&["header", "quote", "text_columns"], &OF_DELIMITED, &OF_ALL_TEXT]).map(FileFormat::Csv)
        }
        "json" | "jsonl" | "jsonfile" => text(&[&["text_columns"], &OF_ALL_TEXT]).map(FileFormat::Json),
        "textfile" => text(&[&["item_delimiter", "key_delimiter"], &OF_DELIMITED, &OF_ALL_TEXT])
            .map(FileFormat::HiveText),
        other => bail!(
            Unsupported,
            "a table cannot be stored as '{other}': the formats are PARQUET, ORC, CSV, JSON, TEXTFILE and DELTA"
        ),
    }
}

/// Returns the SQL that follows STORED AS.
pub fn format_sql(format: &FileFormat) -> String {
    let (name, pairs) = match format {
        FileFormat::Parquet => ("PARQUET", Vec::new()),
        FileFormat::Orc => ("ORC", Vec::new()),
        FileFormat::Delta => ("DELTA", Vec::new()),
        FileFormat::Csv(options) => {
            ("CSV", [vec![("header", Some(options.header.to_string()))], pairs_of(options)].concat())
        }
        FileFormat::Json(options) => ("JSON", pairs_of(options)),
        FileFormat::HiveText(options) => ("TEXTFILE", pairs_of(options)),
    };
    format!("{name}{}", options_sql(pairs.into_iter().filter_map(|(key, value)| Some((key, value?)))))
}
