//! Answers SHOW, DESCRIBE and SET without a value, in Hive's layouts.

use cubegate_base::dialect::{SqlDialect, options_sql, quote_name};
use cubegate_base::error::{Result, about, failure};
use cubegate_base::rows::{BOOLEAN, TEXT, row, table, text_column};
use cubegate_conf::{Settings, keys};
use cubegate_connectors::format::format_sql;
use cubegate_cubes::definition::create_cube_sql;
use cubegate_planner::plan::Planner;
use cubegate_protocol::audit::without_secrets;
use cubegate_protocol::text::quote_text;
use cubegate_storage::catalog::{Content, Table};
use cubegate_syntax::command::Show;
use cubegate_syntax::types::type_sql;
use datafusion::arrow::array::RecordBatch;

use crate::context::StatementContext;
use crate::system;
use crate::system::{
    Listed, Pattern, create_database, create_table, find_listed, list_tables, partitions, show_streams,
};

pub fn show(context: &StatementContext, show: Show) -> Result<RecordBatch> {
    let catalog = context.view.rights().visible();
    let like = |pattern: Option<String>| Pattern::new(pattern.as_deref());
    match show {
        Show::Databases { pattern } => {
            let pattern = like(pattern)?;
            text_column(
                "database_name",
                catalog.database_names().into_iter().filter(|name| pattern.matches(name)),
            )
        }
        Show::Tables { database, pattern, views_only } => {
            catalog.require_database(&database)?;
            let pattern = like(pattern)?;
            let tables = list_tables(context, |within, name| within == database && pattern.matches(name));
            text_column(
                "tab_name",
                tables.iter().filter(|table| !views_only || table.kind == "VIEW").map(|table| &table.name),
            )
        }
        Show::Functions { pattern } => {
            let pattern = like(pattern)?;
            text_column(
                "tab_name",
                Planner::new(&context.view).function_names().iter().filter(|name| pattern.matches(name)),
            )
        }
        Show::TableDetails { database, pattern } => {
            catalog.require_database(&database)?;
            let pattern = like(pattern)?;
            let rows = list_tables(context, |within, name| within == database && pattern.matches(name))
                .into_iter()
                .map(|it| {
                    let information = String::from_iter(
                        details(&it).into_iter().map(|(key, value)| format!("{key}: {value}\n")),
                    );
                    row![it.database, it.name, false, information]
                });
            table(
                &[("namespace", TEXT), ("tableName", TEXT), ("isTemporary", BOOLEAN), ("information", TEXT)],
                rows,
            )
        }
        Show::Description { table: name, written, is_extended } => {
            // SQLAlchemy knows a missing table by these words.
            let listed = find_listed(context, &name)
                .map_err(|error| about(&format!("SemanticException: Table not found {written}"), error))?;
            let columns = listed.columns.iter().map(|it| {
                row![it.name.as_str(), it.column_type.to_string(), it.comment.as_deref().unwrap_or_default()]
            });
            let headings = [("", String::new()), ("# Detailed Table Information", String::new())];
            let details = headings
                .into_iter()
                .chain(details(&listed))
                .filter(|_| is_extended)
                .map(|(key, value)| row![key, value, ""]);
            table(&[("col_name", TEXT), ("data_type", TEXT), ("comment", TEXT)], columns.chain(details))
        }
        Show::Columns(name) => {
            text_column("field", find_listed(context, &name)?.columns.iter().map(|column| &column.name))
        }
        Show::Partitions(name) => {
            context
                .view
                .rights()
                .require_whole(&name)
                .or_else(|error| system::find(&name).map(drop).ok_or(error))?;
            match context.view.catalog.find_table(&name) {
                Some(table) if table.stream().is_some() => partitions(context, table),
                Some(table) if !table.partitioned_by.is_empty() => {
                    text_column("partition", super::partitions::names(context, table)?)
                }
                _ => Err(failure!(Invalid, "Table {name} is not a partitioned table")),
            }
        }
        // The logs, which come last, are too long for a listing.
        Show::Jobs => system::JOBS
            .read(context)
            .and_then(|jobs| Ok(jobs.project(&Vec::from_iter(0..jobs.num_columns() - 1))?)),
        Show::Grants { grantee, object } => super::grants::show(context, grantee, object),
        Show::CreateDatabase(name) => create_database(context, &name),
        Show::CreateTable(name) if context.view.sql_setting.dialect == SqlDialect::Mysql => {
            create_table(context, &name)
        }
        Show::CreateTable(name) => text_column("createtab_stmt", [show_create(catalog.table(&name)?)]),
        Show::CreateStream(name) => {
            let table = catalog.table(&name)?;
            table.require_stream().and_then(|_| text_column("createtab_stmt", [show_create(table)]))
        }
        Show::Streams { database } => {
            catalog.require_database(&database).and_then(|()| show_streams(context, &database))
        }
        Show::Connections => super::connections::show(context),
        Show::Cubes { database, pattern } => {
            catalog.require_database(&database)?;
            let pattern = like(pattern)?;
            let cubes = catalog
                .cubes()
                .filter(|cube| cube.name.database == database && pattern.matches(&cube.name.name));
            system::CUBES.read_for(context, cubes)
        }
        Show::CreateCube(name) => text_column("createcube_stmt", [create_cube_sql(catalog.cube(&name)?)]),
        Show::Cuboids(name) => system::CUBOIDS.read_for(context, [catalog.cube(&name)?]),
        Show::Segments(name) => system::SEGMENTS.read_for(context, [catalog.cube(&name)?]),
        Show::Settings { key: Some(key) } if key.starts_with("hivevar:") => {
            let value = context
                .state
                .variables
                .get(&key["hivevar:".len()..])
                .ok_or_else(|| failure!(Invalid, "{key} is not set"))?;
            table(&[("key", TEXT), ("value", TEXT)], [row![key.as_str(), value.as_str()]])
        }
        Show::Settings { key } => {
            let one = key
                .map(|key| Settings::declared(&key))
                .transpose()
                .map_err(|error| failure!(Invalid, "{error}"))?;
            let of_engine = [keys::ENGINE_MEMORY.declared.key, keys::ENGINE_THREADS.declared.key];
            let settings = |key| {
                if of_engine.contains(&key) { &context.engine.settings } else { &context.state.settings }
            };
            let shown = keys::ALL.iter().filter(|declared| one.is_none_or(|one| one.key == declared.key));
            table(
                &[("key", TEXT), ("value", TEXT)],
                shown.map(|declared| {
                    row![declared.key, without_secrets(settings(declared.key).shown(declared)).as_ref()]
                }),
            )
        }
    }
}

/// Returns a table's details, in the words that dbt looks for.
fn details(table: &Listed) -> Vec<(&'static str, String)> {
    let mut details = vec![("Database", table.database.clone()), ("Table", table.name.clone())];
    if let Some(stored) = &table.stored {
        details.extend([
            ("Owner", stored.origin.owner.clone()),
            ("Created Time", stored.origin.created.to_rfc3339()),
        ]);
        details.extend(match &stored.content {
            Content::Managed { .. } => {
                vec![("Type", "MANAGED".to_owned()), ("Provider", "parquet".to_owned())]
            }
            Content::External { location, .. } => {
                vec![("Type", "EXTERNAL".to_owned()), ("Location", location.display().to_string())]
            }
            Content::Connected { remote, .. } => {
                vec![("Type", "EXTERNAL".to_owned()), ("Connection", remote.connection.clone())]
            }
            Content::Stream { .. } => vec![("Type", "STREAM".to_owned())],
            Content::View { query, .. } => vec![("Type", "VIEW".to_owned()), ("View Text", query.clone())],
        });
    }
    details.extend(table.comment.clone().map(|comment| ("Comment", comment)));
    details
}

fn show_create(table: &Table) -> String {
    let comment = |lead: &str, comment: &Option<String>| {
        comment.as_ref().map(|text| format!("{lead}COMMENT {}", quote_text(text))).unwrap_or_default()
    };
    let columns = table.columns.iter().map(|column| match table.is_view() {
        true => format!("  {}", quote_name(&column.name)),
        false => format!(
            "  {} {}{}",
            quote_name(&column.name),
            table
                .padding_of(column)
                .map_or_else(|| type_sql(&column.column_type), |length| format!("char({length})")),
            comment(" ", &column.comment)
        ),
    });
    let partitioned_by =
        Vec::from_iter(table.partition_columns().map(|column| quote_name(&column.name))).join(", ");
    let partitioned_by = if partitioned_by.is_empty() {
        partitioned_by
    } else {
        format!("\nPARTITIONED BY ({partitioned_by})")
    };
    let head = format!(
        "{} (\n{}\n){}{partitioned_by}",
        table.name.sql(),
        columns.collect::<Vec<_>>().join(",\n"),
        comment("\n", &table.comment)
    );
    match &table.content {
        Content::Managed { .. } => format!("CREATE TABLE {head}"),
        Content::View { query, .. } => format!("CREATE VIEW {head}\nAS {query}"),
        Content::External { location, format } => {
            format!(
                "CREATE EXTERNAL TABLE {head}\nSTORED AS {}\nLOCATION {}",
                format_sql(format),
                quote_text(&location.to_string_lossy())
            )
        }
        Content::Connected { remote, table: name } => format!(
            "CREATE EXTERNAL TABLE {} FROM CONNECTION {}{}",
            table.name.sql(),
            quote_name(&remote.connection),
            options_sql([("database", &remote.database), ("table", name)])
        ),
        Content::Stream { stream, .. } => {
            format!(
                "CREATE STREAM {head}\nFROM KAFKA{}",
                super::connections::without_password(&stream.options)
            )
        }
    }
}
