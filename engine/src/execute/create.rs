//! CREATE DATABASE, TABLE, VIEW and CUBE.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use datafusion::logical_expr::LogicalPlan;

use super::query::client_type;
use super::write::{plan_rows, write_rows};
use super::{DONE, Outcome};
use crate::catalog::{
    Catalog, Change, Column, ColumnType, Content, Cube, Database, Name, Table, require_changeable,
};
use crate::context::Context;
use crate::error::{Result, about, bail};
use crate::source::{list_files, reader_of};
use crate::sql::{CreateCube, CreateTable, CreateView, InitialRows, Planner, Query};

const LONGEST_NAME: usize = 255;

fn check_name(name: &str) -> Result<()> {
    if name.chars().count() > LONGEST_NAME || name.contains(char::is_control) {
        bail!(Invalid, "a name has at most {LONGEST_NAME} characters, and no control characters");
    }
    Ok(())
}

/// Whether to go on creating `name`. Tables, views and cubes share one set of names.
fn is_free(catalog: &Catalog, name: &Name, if_not_exists: bool) -> Result<bool> {
    check_name(&name.name)?;
    catalog.require_database(&name.database)?;
    require_changeable(&name.database)?;
    let kind = match (catalog.find_table(name), catalog.find_cube(name)) {
        (None, None) => return Ok(true),
        _ if if_not_exists => return Ok(false),
        (Some(table), _) if table.is_view() => "view",
        (Some(_), _) => "table",
        (None, Some(_)) => "cube",
    };
    bail!(AlreadyExists, "{kind} {name} already exists")
}

pub fn database(context: &Context, name: String, if_not_exists: bool) -> Result<()> {
    check_name(&name)?;
    context.engine.log.commit(None, |catalog| match catalog.has_database(&name) {
        false => Ok(vec![Change::PutDatabase(Database { name: name.clone(), origin: context.origin() })]),
        true if if_not_exists => Ok(Vec::new()),
        true => bail!(DatabaseExists, "database {name} already exists"),
    })
}

pub async fn table(context: &Context, statement: CreateTable) -> Result<Outcome> {
    let CreateTable { name, if_not_exists, columns, comment, rows } = statement;
    if !is_free(&context.catalog, &name, if_not_exists)? {
        return Ok(DONE);
    }
    let content = Content::Managed { files: Vec::new() };
    let mut table = Table { name, origin: context.origin(), columns, comment, content };
    let (mut draft, mut outcome) = (None, DONE);
    check_distinct(&table.columns)?;
    match rows {
        InitialRows::None if table.columns.is_empty() => {
            bail!(Invalid, "a table needs columns, AS a query, or a LOCATION")
        }
        InitialRows::None => {}
        InitialRows::Files { location, format } => {
            let location = local_path(&location)?;
            let (files, declared) = (list_files(&location)?, std::mem::take(&mut table.columns));
            table.columns =
                reader_of(&format).columns(context.engine.compute.state(), &files, declared).await?;
            if table.columns.is_empty() {
                bail!(
                    Invalid,
                    "{} has no data to take the columns from; list them after the table's name",
                    location.display()
                );
            }
            table.content = Content::External { location, format };
        }
        InitialRows::Query(query) => {
            let plan = match table.columns.as_slice() {
                [] => Planner::new(context).plan(&query)?,
                declared => plan_rows(context, &query, declared)?,
            };
            if table.columns.is_empty() {
                table.columns = columns_of(&plan, &query, &[])?;
            }
            let written = write_rows(context, &table, plan, &table.columns).await?;
            (outcome, draft, table.content) =
                (written.outcome(), written.draft, Content::Managed { files: written.files });
        }
    }
    let table = Arc::new(table);
    context.engine.log.commit(draft, |catalog| {
        Ok(Vec::from_iter(
            is_free(catalog, &table.name, if_not_exists)?.then(|| Change::PutTable(table.clone())),
        ))
    })?;
    Ok(outcome)
}

fn local_path(location: &str) -> Result<PathBuf> {
    let path = location.strip_prefix("file://").or(location.strip_prefix("file:")).unwrap_or(location);
    match path.split_once("://") {
        _ if path.starts_with('/') => {}
        Some((scheme, _)) => {
            bail!(Unsupported, "a LOCATION is a local file or folder; {scheme}:// is not supported")
        }
        None => bail!(Invalid, "the LOCATION '{location}' must be an absolute path on the engine's machine"),
    }
    let path = PathBuf::from(path);
    if path.components().any(|part| part == std::path::Component::ParentDir) {
        return path.canonicalize().map_err(crate::error::on_file("read", &path));
    }
    Ok(path.components().collect())
}

fn check_distinct(columns: &[Column]) -> Result<()> {
    let mut names = HashSet::new();
    match columns.iter().find(|column| !names.insert(&column.name)) {
        Some(twice) => bail!(Invalid, "two columns are named '{}'", twice.name),
        None => Ok(()),
    }
}

/// The columns that hold a query's result, under `names` if there are any.
fn columns_of(plan: &LogicalPlan, query: &Query, names: &[String]) -> Result<Vec<Column>> {
    let fields = plan.schema().fields();
    if !names.is_empty() && names.len() != fields.len() {
        bail!(Invalid, "{} columns are named, but the query has {}", names.len(), fields.len());
    }
    let columns = fields.iter().enumerate().map(|(index, field)| {
        let name = names.get(index).or(query.labels.get(field.name())).unwrap_or(field.name()).to_lowercase();
        let column_type = ColumnType::from_arrow(&client_type(field.data_type()));
        Ok(Column {
            column_type: column_type.map_err(|error| about(&format!("column '{name}'"), error))?,
            name,
            comment: None,
        })
    });
    let columns = columns.collect::<Result<Vec<_>>>()?;
    check_distinct(&columns).map(|()| columns)
}

pub fn view(context: &Context, statement: CreateView) -> Result<()> {
    let CreateView { name, if_not_exists, or_replace, columns, comment, sql, query } = statement;
    let plan = Planner::new(context).defining_view(&name).plan(&query)?;
    let columns = columns_of(&plan, &query, &columns)?;
    let selected: Vec<_> = plan.schema().fields().iter().map(|field| field.name().clone()).collect();
    if let Some(twice) =
        selected.iter().find(|name| plan.schema().fields_with_unqualified_name(name).len() > 1)
    {
        bail!(Invalid, "the view's query has two columns named '{twice}'; give one another name with AS");
    }
    let content = Content::View { query: sql, written_in: context.sql_setting.clone(), selected };
    let view = Arc::new(Table { name, origin: context.origin(), columns, comment, content });
    context.engine.log.commit(None, |catalog| {
        let replaces = or_replace && catalog.find_table(&view.name).is_some_and(|old| old.is_view());
        Ok(Vec::from_iter(
            (replaces || is_free(catalog, &view.name, if_not_exists)?)
                .then(|| Change::PutTable(view.clone())),
        ))
    })
}

pub fn cube(context: &Context, statement: &CreateCube) -> Result<()> {
    let name = &statement.name;
    if !is_free(&context.catalog, name, statement.if_not_exists)? {
        return Ok(());
    }
    let definition =
        crate::cube::define(context, statement).map_err(|error| about(&format!("cube {name}"), error))?;
    let cube =
        Arc::new(Cube { name: name.clone(), origin: context.origin(), definition, segments: Vec::new() });
    context.engine.log.commit(None, |catalog| {
        for table in &cube.definition.tables {
            if catalog.table(table)?.origin.id != context.catalog.table(table)?.origin.id {
                bail!(Conflict, "table {table} was replaced while cube {name} was being created");
            }
        }
        Ok(Vec::from_iter(
            is_free(catalog, name, statement.if_not_exists)?.then(|| Change::PutCube(cube.clone())),
        ))
    })
}
