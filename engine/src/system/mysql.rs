//! Spells types, tables and rights in MySQL's words.

use cubegate_base::error::Result;
use cubegate_base::rows::{TEXT, row, table};
use cubegate_protocol::PRODUCT;
use cubegate_storage::catalog::{ColumnType, Name};
use datafusion::arrow::array::RecordBatch;

use super::metadata::find_listed;
use crate::context::StatementContext;
use crate::session::{CHARACTER_SET, COLLATION};

/// The length that is reported for strings, which have no limit. Tools treat a longer type as one that cannot be
/// grouped by.
pub const STRING_LENGTH: i64 = 16_383;

/// Returns MySQL's name for a type. It agrees with the types that results have on the wire.
pub fn mysql_type(column_type: &ColumnType) -> String {
    match column_type {
        ColumnType::Boolean => "tinyint(1)".to_owned(),
        ColumnType::String => format!("varchar({STRING_LENGTH})"),
        ColumnType::Binary => "longblob".to_owned(),
        ColumnType::Time => "time(6)".to_owned(),
        ColumnType::Timestamp { zoned: false, .. } => "datetime(6)".to_owned(),
        ColumnType::Timestamp { zoned: true, .. } => "timestamp(6)".to_owned(),
        ColumnType::Array(_) | ColumnType::Map(..) | ColumnType::Struct(_) => "json".to_owned(),
        same => same.to_string(),
    }
}

fn quoted_name(context: &StatementContext, name: &str) -> String {
    let quote = if context.state.mysql.quotes_names() { "\"" } else { "`" };
    format!("{quote}{}{quote}", name.replace(quote, &quote.repeat(2)))
}

fn quoted_text(text: &str) -> String {
    format!("'{}'", text.replace('\\', "\\\\").replace('\'', "''").replace('\n', "\\n").replace('\r', "\\r"))
}

/// Answers SHOW CREATE TABLE in MySQL's layout, which SQLAlchemy parses line by line.
pub fn create_table(context: &StatementContext, name: &Name) -> Result<RecordBatch> {
    let listed = find_listed(context, name)?;
    let comment = |lead: &str, comment: &Option<String>| {
        comment.as_ref().map(|text| format!("{lead}{}", quoted_text(text))).unwrap_or_default()
    };
    let own_name = quoted_name(context, &name.name);
    if let Some(query) = listed.view_query() {
        let columns =
            Vec::from_iter(listed.columns.iter().map(|column| quoted_name(context, &column.name))).join(",");
        let statement = format!("CREATE OR REPLACE VIEW {own_name} ({columns}) AS {query}");
        let layout = [
            ("View", TEXT),
            ("Create View", TEXT),
            ("character_set_client", TEXT),
            ("collation_connection", TEXT),
        ];
        return table(&layout, [row![name.name.as_str(), statement, CHARACTER_SET, COLLATION]]);
    }
    let columns = listed.columns.iter().map(|column| {
        format!(
            "  {} {} DEFAULT NULL{}",
            quoted_name(context, &column.name),
            mysql_type(&column.column_type),
            comment(" COMMENT ", &column.comment)
        )
    });
    let options = format!(
        "ENGINE={PRODUCT} DEFAULT CHARSET={CHARACTER_SET} COLLATE={COLLATION}{}",
        comment(" COMMENT=", &listed.comment)
    );
    let statement =
        format!("CREATE TABLE {own_name} (\n{}\n) {options}", Vec::from_iter(columns).join(",\n"));
    table(&[("Table", TEXT), ("Create Table", TEXT)], [row![name.name.as_str(), statement]])
}

pub fn create_database(context: &StatementContext, name: &str) -> Result<RecordBatch> {
    context.view.rights().visible().require_database(name)?;
    table(
        &[("Database", TEXT), ("Create Database", TEXT)],
        [row![name, format!("CREATE DATABASE {}", quoted_name(context, name))]],
    )
}

pub fn all_privileges(context: &StatementContext) -> String {
    let [user, host] = [context.session.user.name(), "%"].map(|name| quoted_name(context, name));
    format!("GRANT ALL PRIVILEGES ON *.* TO {user}@{host}")
}
