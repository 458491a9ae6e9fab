//! SHOW, DESCRIBE and SET without a value, in Hive's layouts.

use cubegate_conf::{Settings, keys};
use datafusion::arrow::array::RecordBatch;

use crate::catalog::{Column, Content, FileFormat, Name, Table};
use crate::context::Context;
use crate::error::{Result, failure};
use crate::metadata::list_tables;
use crate::pattern::Pattern;
use crate::rows::{TEXT, row, table, text_column};
use crate::sql::{Planner, Show, quote_name, quote_text, type_sql};
use crate::{cube, system};

pub fn show(context: &Context, show: Show) -> Result<RecordBatch> {
    let catalog = &context.catalog;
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
            let tables = list_tables(context, |within, name| within == database && pattern.matches(name))?;
            text_column(
                "tab_name",
                tables.iter().filter(|table| !views_only || table.kind == "VIEW").map(|table| &table.name),
            )
        }
        Show::Functions { pattern } => {
            let pattern = like(pattern)?;
            text_column(
                "tab_name",
                Planner::new(context).function_names().iter().filter(|name| pattern.matches(name)),
            )
        }
        Show::Columns { table: name, with_types: true } => {
            let rows = columns_of(context, &name)?.into_iter();
            let rows =
                rows.map(|it| row![it.name, it.column_type.to_string(), it.comment.unwrap_or_default()]);
            table(&[("col_name", TEXT), ("data_type", TEXT), ("comment", TEXT)], rows)
        }
        Show::Columns { table, .. } => {
            text_column("field", columns_of(context, &table)?.iter().map(|column| &column.name))
        }
        Show::CreateTable(name) => text_column("createtab_stmt", [show_create(catalog.table(&name)?)]),
        Show::Cubes { database, pattern } => {
            catalog.require_database(&database)?;
            let pattern = like(pattern)?;
            let cubes = catalog
                .cubes()
                .filter(|cube| cube.name.database == database && pattern.matches(&cube.name.name));
            system::CUBES.read_for(context, cubes)
        }
        Show::CreateCube(name) => text_column("createcube_stmt", [cube::show_create(catalog.cube(&name)?)]),
        Show::Cuboids(name) => system::CUBOIDS.read_for(context, [catalog.cube(&name)?]),
        Show::Segments(name) => system::SEGMENTS.read_for(context, [catalog.cube(&name)?]),
        Show::Settings { key: Some(key) } if key.starts_with("hivevar:") => {
            let value = context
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
            let shown = keys::ALL.iter().filter(|declared| one.is_none_or(|one| one.key == declared.key));
            table(
                &[("key", TEXT), ("value", TEXT)],
                shown.map(|declared| row![declared.key, context.settings.shown(declared)]),
            )
        }
    }
}

fn columns_of(context: &Context, wanted: &Name) -> Result<Vec<Column>> {
    match list_tables(context, |database, name| database == wanted.database && name == wanted.name)?.pop() {
        Some(listed) => Ok(listed.columns),
        None => context.catalog.table(wanted).map(|table| table.columns.clone()),
    }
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
            type_sql(&column.column_type),
            comment(" ", &column.comment)
        ),
    });
    let head = format!(
        "{} (\n{}\n){}",
        table.name.sql(),
        columns.collect::<Vec<_>>().join(",\n"),
        comment("\n", &table.comment)
    );
    match &table.content {
        Content::Managed { .. } => format!("CREATE TABLE {head}"),
        Content::View { query, .. } => format!("CREATE VIEW {head}\nAS {query}"),
        Content::External { location, format } => {
            let stored = match format {
                FileFormat::Parquet => "PARQUET".to_owned(),
                FileFormat::Csv(csv) => {
                    let options = [
                        ("header", Some(csv.header.to_string())),
                        ("delimiter", csv.delimiter.map(|byte| char::from(byte).to_string())),
                        ("skip_lines", (csv.skip_lines > 0).then(|| csv.skip_lines.to_string())),
                        ("null_text", csv.null_text.clone()),
                    ];
                    let options = options
                        .into_iter()
                        .filter_map(|(key, value)| Some(format!("{key} = {}", quote_text(&value?))));
                    format!("CSV OPTIONS ({})", options.collect::<Vec<_>>().join(", "))
                }
            };
            format!(
                "CREATE EXTERNAL TABLE {head}\nSTORED AS {stored}\nLOCATION {}",
                quote_text(&location.to_string_lossy())
            )
        }
    }
}
