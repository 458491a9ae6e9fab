//! Declares the dialects of SQL, and writes names and options as SQL text.

use cubegate_protocol::text::quote_text;
use serde::{Deserialize, Serialize};

/// The settings that give SQL text its meaning. Stored SQL keeps the settings that it was written under.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SqlSetting {
    pub database: String,
    pub double_quoted_strings: bool,
    pub time_zone: String,
    #[serde(default)]
    pub dialect: SqlDialect,
    #[serde(default)]
    pub postgres_strings: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SqlDialect {
    #[default]
    Hive,
    Mysql,
}

/// Writes a name as SQL, in backticks unless it is plainly an identifier.
pub fn quote_name(name: &str) -> String {
    use datafusion::sql::sqlparser::keywords::ALL_KEYWORDS;
    let is_plain = name.starts_with(|first: char| first.is_ascii_lowercase())
        && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_')
        && ALL_KEYWORDS.binary_search(&name.to_uppercase().as_str()).is_err();
    if is_plain { name.to_owned() } else { cubegate_protocol::text::in_backticks(name) }
}

/// Returns the `OPTIONS` clause with a space before it, or an empty string if there are no options.
pub fn options_sql<'a>(pairs: impl IntoIterator<Item = (&'a str, impl AsRef<str>)>) -> String {
    let key_sql = |key: &str| if key.contains('.') { quote_text(key) } else { key.to_owned() };
    let pairs = Vec::from_iter(
        pairs.into_iter().map(|(key, value)| format!("{} = {}", key_sql(key), quote_text(value.as_ref()))),
    );
    if pairs.is_empty() { String::new() } else { format!(" OPTIONS ({})", pairs.join(", ")) }
}
