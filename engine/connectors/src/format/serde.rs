//! Maps Hive's description of a table's files, which is its input format, SerDe and properties, to one of our formats.

use std::collections::BTreeMap;

use cubegate_base::error::{Result, bail};
use cubegate_storage::catalog::FileFormat;

use super::options::format_named;

/// Hive's properties of text, with our options for them. A later one wins.
const TEXT_PROPERTIES: [(&str, &str); 10] = [
    ("serialization.format", "delimiter"),
    ("field.delim", "delimiter"),
    ("colelction.delim", "item_delimiter"),
    ("collection.delim", "item_delimiter"),
    ("mapkey.delim", "key_delimiter"),
    ("escape.delim", "escape"),
    ("serialization.null.format", "null_text"),
    ("serialization.encoding", "encoding"),
    ("skip.header.line.count", "skip_lines"),
    ("skip.footer.line.count", "skip_footer_lines"),
];
const CSV_PROPERTIES: [(&str, &str); 6] = [
    ("separatorchar", "delimiter"),
    ("quotechar", "quote"),
    ("escapechar", "escape"),
    ("serialization.encoding", "encoding"),
    ("skip.header.line.count", "skip_lines"),
    ("skip.footer.line.count", "skip_footer_lines"),
];
/// The properties that are refused, since they change the rows, unless they have one of the listed values.
const REFUSED: [(&str, &[&str]); 12] = [
    ("transactional", &["false"]),
    ("storage_handler", &[]),
    ("table_type", &["external_table", "managed_table"]),
    ("spark.sql.sources.provider", &["hive", "orc", "parquet"]),
    ("line.delim", &["\n", "10"]),
    ("textinputformat.record.delimiter", &["\n"]),
    ("serialization.last.column.takes.rest", &["false"]),
    ("serialization.escape.crlf", &["false"]),
    ("parquet.column.index.access", &["false"]),
    ("orc.force.positional.evolution", &["false"]),
    ("ignore.malformed.json", &["false"]),
    ("input.regex", &[]),
];

#[derive(Default)]
pub struct HiveStorage {
    /// One of our formats' names, or the class of an input format.
    pub stored_as: Option<String>,
    pub serde: Option<String>,
    /// The properties, whose keys are in lower case.
    pub properties: BTreeMap<String, String>,
}

impl HiveStorage {
    /// Returns the format that is described. `options` are ours, and win over the properties.
    pub fn format(&self, options: &[(String, String)]) -> Result<FileFormat> {
        let is_refused = |key: &str, value: &str| {
            key.starts_with("mapping.")
                || REFUSED
                    .iter()
                    .any(|(own, harmless)| *own == key && !harmless.contains(&value.to_lowercase().as_str()))
        };
        if let Some((key, value)) = self.properties.iter().find(|(key, value)| is_refused(key, value)) {
            bail!(Unsupported, "the property '{key}' = {value:?} is not supported");
        }
        let name = self.format_name()?;
        let (mut pairs, known) = match name {
            "csv" if self.serde.is_some() => (
                vec![
                    ("header", "false".to_owned()),
                    ("delimiter", ",".to_owned()),
                    ("escape", "\\".to_owned()),
                ],
                &CSV_PROPERTIES[..],
            ),
            "csv" => (Vec::new(), &TEXT_PROPERTIES[6..]),
            "textfile" => (Vec::new(), &TEXT_PROPERTIES[..]),
            "json" => (Vec::new(), &TEXT_PROPERTIES[7..]),
            _ => (Vec::new(), &[][..]),
        };
        for (property, option) in known {
            let Some(value) = self.properties.get(*property) else { continue };
            match (*option, value.parse::<u8>()) {
                // OpenCSVSerde takes this for its default.
                ("escape", _) if value == "\"" => {}
                // Hive's CSV has no header, but skips one. Ours would then skip it twice.
                ("skip_lines", Ok(lines @ 1..)) if name == "csv" && self.serde.is_none() => {
                    let has_header = !options
                        .iter()
                        .any(|(key, value)| key == "header" && value.eq_ignore_ascii_case("false"));
                    pairs.push((option, (lines - u8::from(has_header)).to_string()))
                }
                ("delimiter" | "item_delimiter" | "key_delimiter" | "escape", Ok(code))
                    if name == "textfile" =>
                {
                    pairs.push((option, char::from(code).to_string()))
                }
                _ => pairs.push((option, value.clone())),
            }
        }
        match self.properties.get("timestamp.formats").filter(|_| !known.is_empty()).map(String::as_str) {
            Some(several) if several.contains(',') => {
                bail!(Unsupported, "'timestamp.formats' may have only one pattern")
            }
            Some("millis") => pairs.push(("timestamp_format", "epoch_millis".to_owned())),
            one => pairs.extend(one.map(|pattern| ("timestamp_format", pattern.to_owned()))),
        }
        let pairs =
            pairs.into_iter().map(|(key, value)| (key.to_owned(), value)).chain(options.iter().cloned());
        format_named(name, &Vec::from_iter(pairs))
    }

    fn format_name(&self) -> Result<&str> {
        fn class(name: &Option<String>) -> Option<&str> {
            name.as_deref()?.rsplit('.').next()
        }
        let stored_as = match class(&self.stored_as) {
            None | Some("TextInputFormat") => "textfile",
            Some("MapredParquetInputFormat") => "parquet",
            Some("OrcInputFormat") => "orc",
            Some(other) => other,
        };
        Ok(match (stored_as, class(&self.serde)) {
            (name, None)
            | (name @ "textfile", Some("LazySimpleSerDe"))
            | (name @ "parquet", Some("ParquetHiveSerDe"))
            | (name @ "orc", Some("OrcSerde")) => name,
            ("textfile", Some("OpenCSVSerde")) => "csv",
            ("textfile", Some("JsonSerDe")) => "json",
            (name, Some(serde)) => bail!(Unsupported, "a table stored as {name} cannot be read with {serde}"),
        })
    }
}
