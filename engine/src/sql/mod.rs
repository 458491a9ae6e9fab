//! Our dialect: text to [`Command`], and queries to logical plans.

mod access_grammar;
mod bind;
mod brackets;
mod calls;
mod command;
mod cube_grammar;
mod dialect;
mod escapes;
mod expressions;
mod forms;
mod grammar;
mod growth;
mod intervals;
mod literals;
mod mysql_show;
mod normalize;
mod plan;
mod reader;
mod reuse;
mod selects;
mod session_grammar;
mod source_grammar;
mod storage_grammar;
mod strings;
mod syntax;
mod table_grammar;
mod tables;
mod templates;
mod tuples;
mod types;
mod variables;
mod zones;

pub use command::*;
pub use cube_grammar::{arguments_of_form, with_renamed_table};
pub use cubegate_protocol::text::quote_text;
pub use grammar::{parse, parse_column, parse_query};
pub use growth::require_shallow_type;
pub use normalize::Query;
pub use plan::Planner;
pub use reader::DEEPEST_NESTING;
pub use reuse::PlanCache;
pub use types::type_sql;
pub use variables::substitute;
pub use zones::{is_stored_column, is_zone_view};

/// A name as SQL, in backticks unless it is plainly an identifier.
pub fn quote_name(name: &str) -> String {
    use datafusion::sql::sqlparser::keywords::ALL_KEYWORDS;
    let is_plain = name.starts_with(|first: char| first.is_ascii_lowercase())
        && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_')
        && ALL_KEYWORDS.binary_search(&name.to_uppercase().as_str()).is_err();
    if is_plain { name.to_owned() } else { cubegate_protocol::text::in_backticks(name) }
}

/// The clause with a space before it, or nothing if there are none.
pub fn options_sql<'a>(pairs: impl IntoIterator<Item = (&'a str, impl AsRef<str>)>) -> String {
    let key_sql = |key: &str| if key.contains('.') { quote_text(key) } else { key.to_owned() };
    let pairs = Vec::from_iter(
        pairs.into_iter().map(|(key, value)| format!("{} = {}", key_sql(key), quote_text(value.as_ref()))),
    );
    if pairs.is_empty() { String::new() } else { format!(" OPTIONS ({})", pairs.join(", ")) }
}

impl crate::catalog::Name {
    pub fn sql(&self) -> String {
        format!("{}.{}", quote_name(&self.database), quote_name(&self.name))
    }
}
