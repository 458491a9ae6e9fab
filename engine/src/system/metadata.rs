//! Answers JDBC's metadata calls, in JDBC's layouts.

use std::sync::Arc;

use cubegate_base::error::Result;
use cubegate_base::rows::{BOOLEAN, INT, NULL, Row, SMALLINT, TEXT, row, table, text_column};
use cubegate_planner::plan::Planner;
use cubegate_protocol::Metadata;
use cubegate_storage::catalog::{Column, ColumnType, Content, Name, Table};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::DataType;

use super as system;
use super::SystemTable;
use super::documents::documents_on;
use super::pattern::Pattern;
use crate::context::StatementContext;

const TABLE_TYPES: [&str; 3] = ["SYSTEM TABLE", "TABLE", "VIEW"];

/// A table of any kind.
pub struct Listed {
    pub database: String,
    pub name: String,
    pub kind: &'static str,
    pub comment: Option<String>,
    pub columns: Vec<Column>,
    /// The table in the catalog, or None for a system table.
    pub stored: Option<Arc<Table>>,
}

impl Listed {
    pub fn view_query(&self) -> Option<&str> {
        match &self.stored.as_ref()?.content {
            Content::View { query, .. } => Some(query),
            _ => None,
        }
    }
}

impl From<&Arc<Table>> for Listed {
    fn from(table: &Arc<Table>) -> Self {
        Self {
            database: table.name.database.clone(),
            name: table.name.name.clone(),
            kind: if table.is_view() { "VIEW" } else { "TABLE" },
            comment: table.comment.clone(),
            columns: table.columns.clone(),
            stored: Some(table.clone()),
        }
    }
}

impl From<&SystemTable> for Listed {
    fn from(table: &SystemTable) -> Self {
        let (database, name) = (table.database.to_owned(), table.name.to_owned());
        Self { database, name, kind: "SYSTEM TABLE", comment: None, columns: table.columns(), stored: None }
    }
}

/// Lists the visible tables whose database and name are `wanted`, in order.
pub fn list_tables(context: &StatementContext, wanted: impl Fn(&str, &str) -> bool) -> Vec<Listed> {
    let visible = context.view.rights().visible();
    let stored = visible.tables().filter(|table| wanted(&table.name.database, &table.name.name));
    let built_in = system::all().filter(|table| wanted(table.database, table.name));
    let mut listed = Vec::from_iter(stored.map(Listed::from).chain(built_in.map(Listed::from)));
    listed.sort_by(|left, right| (&left.database, &left.name).cmp(&(&right.database, &right.name)));
    listed
}

pub fn find_listed(context: &StatementContext, name: &Name) -> Result<Listed> {
    system::find(name).map_or_else(
        || context.view.rights().visible().table(name).map(Listed::from),
        |table| Ok(table.into()),
    )
}

pub fn answer(context: &StatementContext, question: Metadata) -> Result<RecordBatch> {
    let pattern = |text: Option<String>| Pattern::new(text.as_deref());
    let tables_like = |schema, table| {
        let (schema, table) = (pattern(schema)?, pattern(table)?);
        Result::<_>::Ok(list_tables(context, |database, name| {
            schema.matches(database) && table.matches(name)
        }))
    };
    match question {
        Metadata::Catalogs => table(&layout("TABLE_CAT"), []),
        Metadata::TableTypes => text_column("TABLE_TYPE", TABLE_TYPES),
        Metadata::TypeInfo => type_info(),
        Metadata::Documents(subject) => text_column("document", documents_on(context, subject)?),
        Metadata::Schemas { schema } => {
            let (schema, visible) = (pattern(schema)?, context.view.rights().visible());
            let rows = visible
                .database_names()
                .into_iter()
                .filter(|name| schema.matches(name))
                .map(|name| row![name, ""]);
            table(&layout("TABLE_SCHEM TABLE_CATALOG"), rows)
        }
        Metadata::Tables { schema, table: name, types } => {
            let mut tables = tables_like(schema, name)?;
            tables.retain(|table| {
                types.is_empty() || types.iter().any(|kind| kind.eq_ignore_ascii_case(table.kind))
            });
            let rows = tables
                .into_iter()
                .map(|it| row!["", it.database, it.name, it.kind, it.comment.unwrap_or_default()]);
            let names = "TABLE_CAT TABLE_SCHEM TABLE_NAME TABLE_TYPE REMARKS TYPE_CAT TYPE_SCHEM TYPE_NAME \
                SELF_REFERENCING_COL_NAME REF_GENERATION";
            table(&layout(names), rows)
        }
        Metadata::Columns { schema, table, column } => {
            columns(&tables_like(schema, table)?, &pattern(column)?)
        }
        Metadata::Functions { function } => {
            let (function, names) = (pattern(function)?, Planner::new(&context.view).function_names());
            let rows = names.iter().map(String::as_str).filter(|name| function.matches(name));
            let names = "FUNCTION_CAT FUNCTION_SCHEM FUNCTION_NAME REMARKS FUNCTION_TYPE:int SPECIFIC_NAME";
            table(&layout(names), rows.map(|name| row![NULL, NULL, name, "", 1, name]))
        }
        // Tables have no declared keys.
        Metadata::PrimaryKeys => {
            table(&layout("TABLE_CAT TABLE_SCHEM TABLE_NAME COLUMN_NAME KEY_SEQ:int PK_NAME"), [])
        }
        Metadata::CrossReference => {
            let names = "PKTABLE_CAT PKTABLE_SCHEM PKTABLE_NAME PKCOLUMN_NAME FKTABLE_CAT FKTABLE_SCHEM FKTABLE_NAME \
                FKCOLUMN_NAME KEY_SEQ:int UPDATE_RULE:int DELETE_RULE:int FK_NAME PK_NAME DEFERRABILITY:int";
            table(&layout(names), [])
        }
    }
}

/// Reads `NAME NAME:int …`. A column without a type is text.
fn layout(columns: &str) -> Vec<(&str, DataType)> {
    let columns = columns.split_whitespace().map(|column| match column.split_once(':') {
        Some((name, "int")) => (name, INT),
        Some((name, "short")) => (name, SMALLINT),
        Some((name, _)) => (name, BOOLEAN),
        None => (column, TEXT),
    });
    columns.collect()
}

/// Returns a type's code in `java.sql.Types`, its size, and its digits after the point.
fn jdbc_type(column_type: &ColumnType) -> (i32, Option<i32>, Option<i32>) {
    match column_type {
        ColumnType::Boolean => (16, Some(1), None),
        ColumnType::TinyInt => (-6, Some(3), Some(0)),
        ColumnType::SmallInt => (5, Some(5), Some(0)),
        ColumnType::Int => (4, Some(10), Some(0)),
        ColumnType::BigInt => (-5, Some(19), Some(0)),
        ColumnType::Float => (6, Some(7), Some(7)),
        ColumnType::Double => (8, Some(15), Some(15)),
        ColumnType::Decimal(precision, scale) => (3, Some((*precision).into()), Some((*scale).into())),
        ColumnType::String | ColumnType::Time => (12, Some(i32::MAX), None),
        ColumnType::Binary => (-2, Some(i32::MAX), None),
        ColumnType::Date => (91, Some(10), None),
        ColumnType::Timestamp { nanoseconds: true, .. } => (93, Some(29), Some(9)),
        ColumnType::Timestamp { .. } => (93, Some(26), Some(6)),
        ColumnType::Array(_) => (2003, None, None),
        ColumnType::Map(..) => (2000, None, None),
        ColumnType::Struct(_) => (2002, None, None),
    }
}

fn radix(column_type: &ColumnType) -> Option<i32> {
    column_type.to_arrow().is_numeric().then_some(10)
}

fn columns(tables: &[Listed], wanted: &Pattern) -> Result<RecordBatch> {
    let mut rows: Vec<Row> = Vec::new();
    for table in tables {
        for (column, position) in
            table.columns.iter().zip(1..).filter(|(column, _)| wanted.matches(&column.name))
        {
            let (code, size, digits) = jdbc_type(&column.column_type);
            let names = row![NULL, table.database.as_str(), table.name.as_str(), column.name.as_str()];
            let typing = row![
                code,
                column.column_type.to_string().to_uppercase(),
                size,
                NULL,
                digits,
                radix(&column.column_type)
            ];
            let rest = row![
                1,
                column.comment.as_deref(),
                NULL,
                NULL,
                NULL,
                NULL,
                position,
                "YES",
                NULL,
                NULL,
                NULL,
                NULL,
                "NO"
            ];
            rows.push([names, typing, rest].concat());
        }
    }
    let names = "TABLE_CAT TABLE_SCHEM TABLE_NAME COLUMN_NAME DATA_TYPE:int TYPE_NAME COLUMN_SIZE:int BUFFER_LENGTH:int \
        DECIMAL_DIGITS:int NUM_PREC_RADIX:int NULLABLE:int REMARKS COLUMN_DEF SQL_DATA_TYPE:int SQL_DATETIME_SUB:int \
        CHAR_OCTET_LENGTH:int ORDINAL_POSITION:int IS_NULLABLE SCOPE_CATALOG SCOPE_SCHEMA SCOPE_TABLE \
        SOURCE_DATA_TYPE:short IS_AUTO_INCREMENT";
    table(&layout(names), rows)
}

fn type_info() -> Result<RecordBatch> {
    use ColumnType::*;
    let any = || Box::new(Int);
    let timestamp = Timestamp { nanoseconds: true, zoned: false };
    let scalars = [
        TinyInt,
        BigInt,
        Binary,
        Decimal(38, 38),
        Int,
        SmallInt,
        Float,
        Double,
        String,
        Boolean,
        Date,
        timestamp,
    ];
    let rows =
        scalars.into_iter().chain([Map(any(), any()), Struct(Vec::new()), Array(any())]).map(|column_type| {
            let (code, size, digits) = jdbc_type(&column_type);
            let name: std::string::String =
                column_type.to_string().chars().take_while(char::is_ascii_alphabetic).collect();
            let quote = matches!(column_type, String | Date | Timestamp { .. }).then_some("'");
            let parameters = matches!(column_type, Decimal(..)).then_some("precision,scale");
            let is_text = column_type == String;
            let searchable = if size.is_some() { 3 } else { 0 };
            let naming = row![name.to_uppercase(), code, size, quote, quote, parameters];
            let rest = row![
                1,
                is_text,
                searchable,
                false,
                false,
                false,
                NULL,
                0,
                digits.unwrap_or(0),
                NULL,
                NULL,
                radix(&column_type)
            ];
            [naming, rest].concat()
        });
    let names = "TYPE_NAME DATA_TYPE:int PRECISION:int LITERAL_PREFIX LITERAL_SUFFIX CREATE_PARAMS NULLABLE:short \
        CASE_SENSITIVE:bool SEARCHABLE:short UNSIGNED_ATTRIBUTE:bool FIXED_PREC_SCALE:bool AUTO_INCREMENT:bool \
        LOCAL_TYPE_NAME MINIMUM_SCALE:short MAXIMUM_SCALE:short SQL_DATA_TYPE:int SQL_DATETIME_SUB:int NUM_PREC_RADIX:int";
    table(&layout(names), rows)
}
