//! Carries out CREATE DATABASE, TABLE, VIEW and CUBE.

use std::collections::HashSet;
use std::sync::Arc;

use cubegate_base::error::{Result, about, bail, failure};
use cubegate_base::rows::Outcome;
use cubegate_connectors::format::{HiveStorage, format_named};
use cubegate_cubes::definition::define;
use cubegate_cubes::freshness::require_change_detection;
use cubegate_cubes::model::set_options;
use cubegate_planner::plan::Planner;
use cubegate_storage::catalog::{
    Catalog, Change, Column, ColumnType, Content, Cube, Database, FileFormat, Name, Table, check_name,
    require_changeable,
};
use cubegate_syntax::command::{CreateCube, CreateTable, CreateView, InitialRows, StorageClauses};
use cubegate_syntax::limits::require_shallow_type;
use cubegate_syntax::normalize::Query;
use datafusion::logical_expr::LogicalPlan;

use super::query::{client_type, plan_rows};
use super::write::write_rows;
use super::{DONE, external};
use crate::access::require_cube_sources;
use crate::context::StatementContext;

/// Whether to go on creating `name`. Tables, views and cubes share one set of names.
pub fn is_free(catalog: &Catalog, name: &Name, if_not_exists: bool) -> Result<bool> {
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

pub fn database(context: &StatementContext, name: String, if_not_exists: bool) -> Result<()> {
    check_name(&name)?;
    context.commit(None, |catalog| match catalog.has_database(&name) {
        false => Ok(vec![Change::PutDatabase(Database {
            name: name.clone(),
            origin: context.origin(),
            mirrors: None,
        })]),
        true if if_not_exists => Ok(Vec::new()),
        true => bail!(DatabaseExists, "database {name} already exists"),
    })
}

pub async fn table(context: &StatementContext, statement: CreateTable) -> Result<Outcome> {
    let CreateTable { name, if_not_exists, columns, comment, partitioned_by, rows, storage } = statement;

    if !is_free(&context.view.catalog, &name, if_not_exists)? {
        return Ok(DONE);
    }
    let content = Content::Managed { files: Vec::new() };
    let mut table =
        Table { name, origin: context.origin(), columns, comment, content, partitioned_by: Vec::new() };
    let mut draft = None;
    let mut outcome = DONE;
    check_columns(&table.columns)?;
    match rows {
        InitialRows::None if table.columns.is_empty() => {
            bail!(Invalid, "a table needs columns, AS a query, or a LOCATION")
        }
        InitialRows::None => partition(&mut table, &partitioned_by)?,
        InitialRows::Files { location } => {
            let format = format_of(&storage)?;
            let in_folders =
                external::attach(context, &mut table, &partitioned_by, (&location, format)).await?;
            partition(
                &mut table,
                &Vec::from_iter(in_folders.into_iter().map(|it| (it.name.clone(), Some(it)))),
            )?;
        }
        InitialRows::Query(query) => {
            let plan = match table.columns.as_slice() {
                [] => Planner::new(&context.view).plan(&query)?,
                declared => plan_rows(context, &query, declared)?,
            };
            if table.columns.is_empty() {
                table.columns = columns_of(&plan, &query, &[])?;
            }
            let given = table.columns.clone();
            if partitioned_by.iter().any(|(_, column)| column.is_some()) {
                bail!(Invalid, "with AS, PARTITIONED BY names columns of the query, without types");
            }
            partition(&mut table, &partitioned_by)?;
            let written = write_rows(context, &table, plan, &given, &[]).await?;
            (outcome, draft, table.content) =
                (written.outcome(), written.draft, Content::Managed { files: written.files });
        }
    }
    let table = Arc::new(table);
    context.commit(draft, |catalog| {
        Ok(Vec::from_iter(
            is_free(catalog, &table.name, if_not_exists)?.then(|| Change::PutTable(table.clone())),
        ))
    })?;
    Ok(outcome)
}

/// Makes these columns the table's partition columns, and puts them last.
fn partition(table: &mut Table, columns: &[(String, Option<Column>)]) -> Result<()> {
    for (name, column) in columns {
        let listed = table.columns.extract_if(.., |it| column.is_none() && it.name == *name).next();
        let column = column
            .clone()
            .or(listed)
            .ok_or_else(|| failure!(ColumnNotFound, "the partition column '{name}' not found"))?;
        let data_type = column.column_type.to_arrow();
        if data_type.is_nested() || data_type.is_floating() || data_type.is_binary() {
            bail!(Unsupported, "a table cannot be partitioned by '{name}', which is {}", column.column_type);
        }
        table.columns.push(column);
    }
    check_columns(&table.columns)?;
    if columns.iter().map(|(name, _)| name).collect::<HashSet<_>>().len() < columns.len() {
        bail!(Invalid, "PARTITIONED BY names a column twice");
    }
    table.partitioned_by = (table.columns.len() - columns.len()..table.columns.len()).collect();
    Ok(())
}

pub fn check_columns(columns: &[Column]) -> Result<()> {
    columns
        .iter()
        .try_for_each(|column| require_shallow_type(&column.name, &column.column_type.to_arrow()))?;
    let mut names = HashSet::new();
    match columns.iter().find(|column| !names.insert(&column.name)) {
        Some(twice) => bail!(Invalid, "two columns are named '{}'", twice.name),
        None => Ok(()),
    }
}

/// Returns the columns that hold a query's result, under `names` if there are any.
fn columns_of(plan: &LogicalPlan, query: &Query, names: &[String]) -> Result<Vec<Column>> {
    let fields = plan.schema().fields();
    if !names.is_empty() && names.len() != fields.len() {
        bail!(Invalid, "{} columns are named, but the query has {}", names.len(), fields.len());
    }
    let columns = fields.iter().enumerate().map(|(index, field)| {
        let name = names.get(index).or(query.labels.get(field.name())).unwrap_or(field.name()).to_lowercase();
        let column_type = ColumnType::from_arrow(&client_type(field.data_type()));
        let column_type = column_type.map_err(|error| about(&format!("column '{name}'"), error))?;
        Ok(Column::new(name, column_type))
    });
    let columns = columns.collect::<Result<Vec<_>>>()?;
    check_columns(&columns).map(|()| columns)
}

pub fn view(context: &StatementContext, statement: CreateView) -> Result<()> {
    let CreateView { name, if_not_exists, or_replace, columns, comment, sql, query } = statement;
    let plan = Planner::new(&context.view).defining_view(&name).plan(&query)?;
    let columns = columns_of(&plan, &query, &columns)?;
    let selected: Vec<_> = plan.schema().fields().iter().map(|field| field.name().clone()).collect();
    if let Some(twice) =
        selected.iter().find(|name| plan.schema().fields_with_unqualified_name(name).len() > 1)
    {
        bail!(Invalid, "the view's query has two columns named '{twice}'; give one another name with AS");
    }
    let content = Content::View { query: sql, written_in: context.view.sql_setting.clone(), selected };
    let view = Arc::new(Table {
        name,
        origin: context.origin(),
        columns,
        comment,
        content,
        partitioned_by: Vec::new(),
    });
    context.commit(None, |catalog| {
        let replaces = or_replace && catalog.find_table(&view.name).is_some_and(|old| old.is_view());
        if !replaces && !is_free(catalog, &view.name, if_not_exists)? {
            return Ok(Vec::new());
        }
        let mut access = catalog.access(&view.object()).clone();
        access
            .grants
            .retain(|grant| grant.column.iter().all(|name| view.columns.iter().any(|it| it.name == *name)));
        let kept = (!access.grants.is_empty()).then(|| Change::PutAccess(view.origin.id, access.into()));
        Ok(kept.into_iter().chain([Change::PutTable(view.clone())]).collect())
    })
}

pub fn cube(context: &StatementContext, statement: &CreateCube) -> Result<()> {
    let name = &statement.name;
    if !is_free(&context.view.catalog, name, statement.if_not_exists)? {
        return Ok(());
    }
    let define = || {
        let definition = define(&context.view, statement)?.into();
        let (options, is_disabled, built) = Default::default();
        let mut cube =
            Cube { name: name.clone(), origin: context.origin(), definition, options, is_disabled, built };
        set_options(&mut cube, &statement.options)?;
        require_cube_sources(context, &cube.definition, &cube.options)?;
        require_change_detection(&context.cubes(), &cube, &statement.options).map(|()| Arc::new(cube))
    };
    let cube = define().map_err(|error| about(&format!("cube {name}"), error))?;
    context.commit(None, |catalog| {
        for table in &cube.definition.tables {
            let (now, before) = (catalog.table(table)?, context.view.catalog.table(table)?);
            if now.origin.id != before.origin.id || now.columns != before.columns {
                bail!(Conflict, "table {table} was replaced or altered while cube {name} was being created");
            }
        }
        Ok(Vec::from_iter(
            is_free(catalog, name, statement.if_not_exists)?.then(|| Change::PutCube(cube.clone())),
        ))
    })
}

fn format_of(storage: &StorageClauses) -> Result<FileFormat> {
    let hive = HiveStorage {
        stored_as: storage.stored_as.clone(),
        serde: storage.serde.clone(),
        properties: storage.properties.clone(),
    };
    hive.format(storage.options.as_deref().unwrap_or_default())
}

/// Checks the format and its options, which the grammar cannot.
pub fn require_known_format(statement: &CreateTable) -> Result<()> {
    let storage = &statement.storage;
    if matches!(statement.rows, InitialRows::Files { .. }) {
        return format_of(storage).map(drop);
    }

    let name = storage.stored_as.as_deref().unwrap_or("parquet");
    if format_named(name, storage.options.as_deref().unwrap_or_default())? != FileFormat::Parquet {
        bail!(
            Invalid,
            "a {} table needs a LOCATION; managed tables are stored as Parquet",
            name.to_uppercase()
        );
    }
    Ok(())
}
