//! Turns MySQL's SHOW statements into queries on `information_schema`.
//!
//! ```sql
//! SHOW DATABASES LIKE 's%'
//! -- becomes
//! SELECT `Database (s%)` FROM (
//!   SELECT schema_name AS `Database (s%)`, schema_name AS first_column, schema_name AS sort_key
//!   FROM information_schema.schemata WHERE TRUE
//! ) WHERE first_column ILIKE 's%' ORDER BY sort_key
//! ```

use cubegate_base::error::Result;
use cubegate_protocol::text::quote_text;
use cubegate_storage::catalog::Name;

use super::parse_query;
use crate::command::{Command, Show, Subject};
use crate::reader::Reader;

/// Whether a statement lists the objects of the server, of one database or of one table.
#[derive(Clone, Copy, PartialEq)]
enum Scope {
    Server,
    /// The field names the column that holds the database.
    Database(&'static str),
    Table,
}

struct Listing {
    /// The spellings that ask for this listing after SHOW, with `|` between them.
    words: &'static str,
    scope: Scope,
    from: &'static str,
    /// The result's columns, each as `Label=expression`, with `|` between them. `LIKE` tests the first.
    columns: &'static str,
    order: &'static str,
}

const fn listing(
    words: &'static str,
    scope: Scope,
    from: &'static str,
    order: &'static str,
    columns: &'static str,
) -> Listing {
    Listing { words, scope, from, columns, order }
}

const IN_DATABASE: Scope = Scope::Database("table_schema");
const COLUMNS: Listing = listing(
    "COLUMNS|FIELDS",
    Scope::Table,
    "columns",
    "ordinal_position",
    "Field=column_name|Type=column_type|Null=is_nullable|Key=column_key|Default=column_default|Extra=extra",
);

#[rustfmt::skip]
const LISTINGS: &[Listing] = &[
    listing("DATABASES|SCHEMAS", Scope::Server, "schemata", "schema_name", "Database=schema_name"),
    listing("TABLES", IN_DATABASE, "tables", "table_name", "Tables_in_=table_name"),
    listing("FULL TABLES", IN_DATABASE, "tables", "table_name", "Tables_in_=table_name|Table_type=table_type"),
    listing("TABLE STATUS", IN_DATABASE, "tables", "table_name",
        "Name=table_name|Engine=engine|Version=version|Row_format=row_format|Rows=table_rows|\
         Avg_row_length=avg_row_length|Data_length=data_length|Max_data_length=max_data_length|\
         Index_length=index_length|Data_free=data_free|Auto_increment=auto_increment|Create_time=create_time|\
         Update_time=update_time|Check_time=check_time|Collation=table_collation|Checksum=checksum|\
         Create_options=create_options|Comment=table_comment"),
    COLUMNS,
    listing("FULL COLUMNS|FULL FIELDS", Scope::Table, "columns", "ordinal_position",
        "Field=column_name|Type=column_type|Collation=collation_name|Null=is_nullable|Key=column_key|\
         Default=column_default|Extra=extra|Privileges=privileges|Comment=column_comment"),
    listing("INDEX|INDEXES|KEYS", Scope::Table, "statistics", "seq_in_index",
        "Table=table_name|Non_unique=non_unique|Key_name=index_name|Seq_in_index=seq_in_index|\
         Column_name=column_name|Collation=collation|Cardinality=cardinality|Sub_part=sub_part|Packed=packed|\
         Null=nullable|Index_type=index_type|Comment=comment|Index_comment=index_comment|Visible=is_visible|\
         Expression=expression"),
    listing("VARIABLES|SESSION VARIABLES|LOCAL VARIABLES", Scope::Server, "session_variables", "variable_name",
        "Variable_name=variable_name|Value=variable_value"),
    listing("GLOBAL VARIABLES", Scope::Server, "global_variables", "variable_name",
        "Variable_name=variable_name|Value=variable_value"),
    listing("STATUS|SESSION STATUS|GLOBAL STATUS", Scope::Server, "global_status", "variable_name",
        "Variable_name=variable_name|Value=variable_value"),
    listing("ENGINES|STORAGE ENGINES", Scope::Server, "engines", "engine",
        "Engine=engine|Support=support|Comment=comment|Transactions=transactions|XA=xa|Savepoints=savepoints"),
    listing("CHARSET|CHARACTER SET", Scope::Server, "character_sets", "character_set_name",
        "Charset=character_set_name|Description=description|Default collation=default_collate_name|Maxlen=maxlen"),
    listing("COLLATION", Scope::Server, "collations", "collation_name",
        "Collation=collation_name|Charset=character_set_name|Id=id|Default=is_default|Compiled=is_compiled|\
         Sortlen=sortlen|Pad_attribute=pad_attribute"),
    listing("PLUGINS", Scope::Server, "plugins", "plugin_name",
        "Name=plugin_name|Status=plugin_status|Type=plugin_type|Library=plugin_library|License=plugin_license"),
    listing("PROCEDURE STATUS|FUNCTION STATUS", Scope::Server, "routines", "routine_name",
        "Db=routine_schema|Name=routine_name|Type=routine_type|Definer=definer|Modified=last_altered|\
         Created=created|Security_type=security_type|Comment=routine_comment"),
    listing("TRIGGERS", Scope::Database("trigger_schema"), "triggers", "trigger_name",
        "Trigger=trigger_name|Event=event_manipulation|Table=event_object_table|Statement=action_statement|\
         Timing=action_timing|Created=created|sql_mode=sql_mode|Definer=definer"),
    listing("EVENTS", Scope::Database("event_schema"), "events", "event_name",
        "Db=event_schema|Name=event_name|Definer=definer|Time zone=time_zone|Type=event_type|Status=status"),
];

/// Parses what follows SHOW. Returns `None` if MySQL has no such statement, or if ours already has MySQL's layout.
pub fn show(reader: &mut Reader) -> Result<Option<Command>> {
    if reader.takes("CREATE DATABASE") || reader.takes("CREATE SCHEMA") {
        return Ok(Some(Command::Show(Show::CreateDatabase(reader.identifier()?))));
    }
    let Some(listing) =
        LISTINGS.iter().find(|listing| listing.words.split('|').any(|words| reader.takes(words)))
    else {
        return Ok(None);
    };
    let within = |reader: &mut Reader| reader.takes("FROM") || reader.takes("IN");
    let mut subject = Name { database: reader.setting.database.clone(), name: String::new() };
    if listing.scope == Scope::Table {
        subject = if within(reader) { reader.name()? } else { return reader.expected("FROM") };
    }
    if listing.scope != Scope::Server && within(reader) {
        subject.database = reader.identifier()?;
    }
    let pattern = reader.text_after("LIKE")?;
    let condition = match &pattern {
        Some(pattern) => like(pattern),
        None if reader.takes("WHERE") => reader.with_text(|reader| Ok(reader.parser.parse_expr()?))?.1,
        None => "TRUE".to_owned(),
    };
    listing.command(reader, subject, &condition, pattern.as_deref()).map(Some)
}

/// Parses the rest of `DESCRIBE table [column]`.
pub fn describe(reader: &mut Reader) -> Result<Command> {
    let table = reader.name()?;
    let pattern =
        if reader.at_end() { "%".to_owned() } else { reader.text().or_else(|_| reader.identifier())? };
    COLUMNS.command(reader, table, &like(&pattern), None)
}

fn like(pattern: &str) -> String {
    format!("first_column ILIKE {}", quote_text(pattern))
}

impl Listing {
    fn command(
        &self,
        reader: &Reader,
        subject: Name,
        condition: &str,
        pattern: Option<&str>,
    ) -> Result<Command> {
        let columns = Vec::from_iter(self.columns.split('|').filter_map(|column| column.split_once('=')));
        let label = |label: &str| {
            let pattern = pattern.map(|pattern| format!(" ({pattern})")).unwrap_or_default();
            let whole = match label {
                "Database" => format!("{label}{pattern}"),
                "Tables_in_" => format!("{label}{}{pattern}", subject.database),
                _ => label.to_owned(),
            };
            format!("`{}`", whole.replace('`', "``"))
        };
        let labels = Vec::from_iter(columns.iter().map(|(name, _)| label(name))).join(", ");
        let items =
            Vec::from_iter(columns.iter().map(|(name, value)| format!("`{value}` AS {}", label(name))))
                .join(", ");
        let (database, name) = (quote_text(&subject.database), quote_text(&subject.name));
        let (within, subject) = match self.scope {
            Scope::Server => ("TRUE".to_owned(), None),
            Scope::Database(column) => {
                (format!("{column} = {database}"), Some(Subject::Database(subject.database.clone())))
            }
            Scope::Table => (
                format!("table_schema = {database} AND table_name = {name}"),
                Some(Subject::Table(subject.clone())),
            ),
        };
        let Self { from, order, .. } = self;
        let first = columns[0].1;
        let rows = format!(
            "SELECT {items}, `{first}` AS first_column, `{order}` AS sort_key FROM information_schema.`{from}` WHERE {within}"
        );
        let query = parse_query(
            &format!("SELECT {labels} FROM ({rows}) WHERE {condition} ORDER BY sort_key"),
            reader.setting,
        )?;
        Ok(Command::Listing { query, subject })
    }
}
