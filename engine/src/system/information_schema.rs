//! Defines the tables of `information_schema`, with MySQL's columns. Those about things that Cubegate lacks are empty.

use chrono::Utc;
use cubegate_base::rows::{BIGINT, NULL, Row, TEXT, TIMESTAMP, row};
use cubegate_protocol::{PRODUCT, VERSION};
use cubegate_storage::catalog::{Column, ColumnType, Content, INFORMATION_SCHEMA};
use datafusion::arrow::datatypes::DataType;
use datafusion::scalar::ScalarValue;
use datafusion::sql::sqlparser::keywords::{
    ALL_KEYWORDS, ALL_KEYWORDS_INDEX, RESERVED_FOR_COLUMN_ALIAS, RESERVED_FOR_TABLE_ALIAS,
};

use super::SystemTable;
use super::metadata::{Listed, list_tables};
use super::mysql::{STRING_LENGTH, mysql_type};
use crate::context::StatementContext;
use crate::session::{CHARACTER_SET, COLLATION};

const CATALOG: &str = "def";

/// Declares a table by its name, columns and rows. Columns are text unless they have a type.
macro_rules! table {
    ($name:ident($($column:ident $(: $type:ident)?)+) $rows:expr) => {
        &SystemTable::new(INFORMATION_SCHEMA, stringify!($name), &[$((stringify!($column), table!(@type $($type)?))),+], $rows)
    };
    (@type) => { TEXT };
    (@type $type:ident) => { $type };
}

const NONE: fn(&StatementContext) -> Vec<Row> = |_| Vec::new();

pub static TABLES: &[&SystemTable] = &[
    table!(character_sets(character_set_name default_collate_name description maxlen: BIGINT)
        |_| vec![row![CHARACTER_SET, COLLATION, "UTF-8 Unicode", 4], row!["binary", "binary", "Binary pseudo charset", 1]]),
    table!(check_constraints(constraint_catalog constraint_schema constraint_name check_clause) NONE),
    table!(collations(collation_name character_set_name id: BIGINT is_default is_compiled sortlen: BIGINT pad_attribute)
        |_| vec![row![COLLATION, CHARACTER_SET, 46, "Yes", "Yes", 1, "NO PAD"], row!["binary", "binary", 63, "Yes", "Yes", 1, "NO PAD"]]),
    table!(column_privileges(grantee table_catalog table_schema table_name column_name privilege_type is_grantable) NONE),
    table!(columns(table_catalog table_schema table_name column_name ordinal_position: BIGINT column_default
        is_nullable data_type character_maximum_length: BIGINT character_octet_length: BIGINT
        numeric_precision: BIGINT numeric_scale: BIGINT datetime_precision: BIGINT character_set_name collation_name
        column_type column_key extra privileges column_comment generation_expression srs_id: BIGINT)
        |context| all_tables(context).flat_map(|table| column_rows(&table)).collect()),
    table!(engines(engine support comment transactions xa savepoints)
        |_| vec![row![PRODUCT, "DEFAULT", "Parquet and CSV files, and cubes", "YES", "NO", "NO"]]),
    table!(events(event_catalog event_schema event_name definer time_zone event_body event_definition event_type
        execute_at: TIMESTAMP interval_value interval_field sql_mode starts: TIMESTAMP ends: TIMESTAMP status
        on_completion created: TIMESTAMP last_altered: TIMESTAMP last_executed: TIMESTAMP event_comment) NONE),
    table!(global_status(variable_name variable_value)
        |context| vec![row!["Uptime", (Utc::now() - context.engine.started).num_seconds()]]),
    table!(global_variables(variable_name variable_value) |context| variable_rows(context, true)),
    table!(key_column_usage(constraint_catalog constraint_schema constraint_name table_catalog table_schema table_name
        column_name ordinal_position: BIGINT position_in_unique_constraint: BIGINT referenced_table_schema
        referenced_table_name referenced_column_name) NONE),
    table!(keywords(word reserved: BIGINT) |_| keyword_rows()),
    table!(parameters(specific_catalog specific_schema specific_name ordinal_position: BIGINT parameter_mode
        parameter_name data_type character_maximum_length: BIGINT character_octet_length: BIGINT
        numeric_precision: BIGINT numeric_scale: BIGINT datetime_precision: BIGINT character_set_name collation_name
        dtd_identifier routine_type) NONE),
    table!(partitions(table_catalog table_schema table_name partition_name subpartition_name
        partition_ordinal_position: BIGINT subpartition_ordinal_position: BIGINT partition_method subpartition_method
        partition_expression subpartition_expression partition_description table_rows: BIGINT) NONE),
    table!(plugins(plugin_name plugin_version plugin_status plugin_type plugin_library plugin_license)
        |_| ["caching_sha2_password", "mysql_native_password"].map(|name| row![name, VERSION, "ACTIVE", "AUTHENTICATION", NULL, "Apache-2.0"]).into()),
    table!(referential_constraints(constraint_catalog constraint_schema constraint_name unique_constraint_catalog
        unique_constraint_schema unique_constraint_name match_option update_rule delete_rule table_name
        referenced_table_name) NONE),
    table!(routines(specific_name routine_catalog routine_schema routine_name routine_type data_type
        character_maximum_length: BIGINT character_octet_length: BIGINT numeric_precision: BIGINT numeric_scale: BIGINT
        datetime_precision: BIGINT character_set_name collation_name dtd_identifier routine_body routine_definition
        external_name external_language parameter_style is_deterministic sql_data_access sql_path security_type
        created: TIMESTAMP last_altered: TIMESTAMP sql_mode routine_comment definer) NONE),
    table!(schemata(catalog_name schema_name default_character_set_name default_collation_name sql_path default_encryption)
        |context| Vec::from_iter(context.view.rights().visible().database_names().into_iter().map(|name| row![CATALOG, name, CHARACTER_SET, COLLATION, NULL, "NO"]))),
    table!(session_variables(variable_name variable_value) |context| variable_rows(context, false)),
    table!(statistics(table_catalog table_schema table_name non_unique: BIGINT index_schema index_name
        seq_in_index: BIGINT column_name collation cardinality: BIGINT sub_part: BIGINT packed nullable index_type
        comment index_comment is_visible expression) NONE),
    table!(table_constraints(constraint_catalog constraint_schema constraint_name table_schema table_name
        constraint_type enforced) NONE),
    table!(table_privileges(grantee table_catalog table_schema table_name privilege_type is_grantable) NONE),
    table!(tables(table_catalog table_schema table_name table_type engine version: BIGINT row_format table_rows: BIGINT
        avg_row_length: BIGINT data_length: BIGINT max_data_length: BIGINT index_length: BIGINT data_free: BIGINT
        auto_increment: BIGINT create_time: TIMESTAMP update_time: TIMESTAMP check_time: TIMESTAMP table_collation
        checksum: BIGINT create_options table_comment)
        |context| all_tables(context).map(|table| table_row(&table)).collect()),
    table!(triggers(trigger_catalog trigger_schema trigger_name event_manipulation event_object_catalog
        event_object_schema event_object_table action_order: BIGINT action_condition action_statement
        action_orientation action_timing created: TIMESTAMP sql_mode definer) NONE),
    table!(views(table_catalog table_schema table_name view_definition check_option is_updatable definer
        security_type character_set_client collation_connection)
        |context| all_tables(context).filter_map(|table| view_row(&table)).collect()),
];

fn all_tables(context: &StatementContext) -> impl Iterator<Item = Listed> {
    list_tables(context, |_, _| true).into_iter()
}

fn naming(table: &Listed) -> Row {
    row![CATALOG, table.database.as_str(), table.name.as_str()]
}

fn variable_rows(context: &StatementContext, is_global: bool) -> Vec<Row> {
    context.state.system_variables(is_global).map(|(name, value)| row![name, value]).collect()
}

fn keyword_rows() -> Vec<Row> {
    let is_reserved =
        |keyword| RESERVED_FOR_COLUMN_ALIAS.contains(keyword) || RESERVED_FOR_TABLE_ALIAS.contains(keyword);
    ALL_KEYWORDS
        .iter()
        .zip(ALL_KEYWORDS_INDEX)
        .map(|(word, keyword)| row![*word, i64::from(is_reserved(keyword))])
        .collect()
}

fn table_row(table: &Listed) -> Row {
    let (kind, engine, collation) = match table.kind {
        "TABLE" => ("BASE TABLE", Some(PRODUCT), Some(COLLATION)),
        "VIEW" => ("VIEW", None, None),
        _ => ("SYSTEM VIEW", None, None),
    };
    let files = table
        .stored
        .as_ref()
        .and_then(|stored| if let Content::Managed { files } = &stored.content { Some(files) } else { None });
    let rows = files.map(|files| files.iter().map(|file| file.written.rows).sum::<u64>());
    let bytes = files.map(|files| files.iter().map(|file| file.written.size).sum::<u64>());
    let created = table.stored.as_ref().map(|stored| stored.origin.created.timestamp_micros());
    let sizes = row![rows, bytes.zip(rows).map(|(bytes, rows)| bytes / rows.max(1)), bytes, NULL, 0, 0];
    let rest =
        row![NULL, created, NULL, NULL, collation, NULL, "", table.comment.as_deref().unwrap_or_default()];
    [naming(table), row![kind, engine, NULL, NULL], sizes, rest].concat()
}

fn view_row(table: &Listed) -> Option<Row> {
    let owner = table.stored.as_ref()?.origin.owner.as_str();
    Some(
        [naming(table), row![table.view_query()?, "NONE", "NO", owner, "DEFINER", CHARACTER_SET, COLLATION]]
            .concat(),
    )
}

fn column_rows(table: &Listed) -> Vec<Row> {
    let row_of = |(Column { name, column_type, comment, .. }, position): (&Column, i64)| {
        let spelled = mysql_type(column_type);
        let (bare, comment) =
            (spelled.split('(').next().unwrap_or_default(), comment.as_deref().unwrap_or_default());
        let rest = row![spelled.as_str(), "", "", "select,insert", comment, ""];
        [naming(table), row![name.as_str(), position, NULL, "YES", bare], measures(column_type), rest]
            .concat()
    };
    table.columns.iter().zip(1..).map(row_of).collect()
}

/// Returns a type's values for the columns from `character_maximum_length` to `collation_name`.
fn measures(column_type: &ColumnType) -> Row {
    let number =
        |precision: ScalarValue, scale: ScalarValue| row![NULL, NULL, precision, scale, NULL, NULL, NULL];
    let whole = |precision: i64| number(precision.into(), 0.into());
    match column_type.to_arrow() {
        DataType::Boolean | DataType::Int8 => whole(3),
        DataType::Int16 => whole(5),
        DataType::Int32 => whole(10),
        DataType::Int64 => whole(19),
        DataType::Float32 => number(12.into(), NULL),
        DataType::Float64 => number(22.into(), NULL),
        DataType::Decimal128(precision, scale) => number(precision.into(), scale.into()),
        DataType::Utf8View => {
            row![STRING_LENGTH, STRING_LENGTH * 4, NULL, NULL, NULL, CHARACTER_SET, COLLATION]
        }
        DataType::Binary => row![u32::MAX, u32::MAX, NULL, NULL, NULL, NULL, NULL],
        DataType::Time64(_) | DataType::Timestamp(..) => row![NULL, NULL, NULL, NULL, 6, NULL, NULL],
        _ => vec![NULL; 7],
    }
}
