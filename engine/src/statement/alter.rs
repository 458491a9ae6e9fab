//! Carries out ALTER TABLE. No file is rewritten, and no cube may be left broken.

use std::sync::Arc;

use cubegate_base::error::{Result, about, bail, failure};
use cubegate_cubes::model::Model;
use cubegate_storage::catalog::{
    Catalog, Change, Column, Content, Cube, CubeDefinition, Grant, Name, Table, still_there,
};
use cubegate_syntax::command::TableChange;
use cubegate_syntax::grammar::with_renamed_table;

use super::create::{check_columns, is_free};
use super::external::require_columns;
use super::write::managed;
use crate::context::StatementContext;

pub async fn alter(context: &StatementContext, name: &Name, change: &TableChange) -> Result<()> {
    let table = context.view.catalog.table(name)?;
    match (change, &table.content) {
        (TableChange::Rename(_), _) if context.view.catalog.is_mirrored(table) => {
            bail!(
                Invalid,
                "{name} has its name from its database's connection; create a view to give it another"
            )
        }
        (TableChange::Rename(_), _) => {}
        (TableChange::AddColumns(added), Content::External { .. } | Content::Stream { .. }) => {
            require_columns(context, table, added).await?
        }
        _ => drop(managed(&context.view.catalog, name)?),
    }
    context.commit(None, |catalog| {
        let altered = Arc::new(altered(still_there(catalog, table)?.clone(), change, catalog)?);
        let mut changes = vec![Change::DropTable(name.clone()), Change::PutTable(altered.clone())];
        changes.extend(with_renamed_column(catalog, table, change));
        for cube in catalog.cubes().filter(|cube| cube.definition.tables.contains(name)) {
            changes.extend(following(cube, name, change)?.map(|cube| Change::PutCube(cube.into())));
        }
        require_sound_cubes(context, catalog, &changes, name).map(|()| changes)
    })
}

fn altered(mut table: Table, change: &TableChange, catalog: &Catalog) -> Result<Table> {
    match change {
        TableChange::Rename(new) => table.name = is_free(catalog, new, false).map(|_| new.clone())?,
        TableChange::RenameColumn { from, to } => {
            let filters = &catalog.access(&table.object()).filters;
            if let Some((name, _)) = filters.iter().find(|(_, filter)| has_word(from, &filter.condition)) {
                bail!(Invalid, "row filter {name} names '{from}'; replace it first");
            }
            let column = table.columns.iter_mut().find(|column| column.name == *from);
            let column = column
                .ok_or_else(|| failure!(ColumnNotFound, "column '{from}' not found in {}", table.name))?;
            column.stored_as.get_or_insert(std::mem::replace(&mut column.name, to.clone()));
        }
        TableChange::AddColumns(added) => {
            for column in added {
                // A renamed column keeps its first name in the files.
                let stored = table.stored_columns();
                let is_taken = |name: &String| stored.iter().any(|other| other.name == *name);
                let spare =
                    || (2..).map(|number| format!("{}#{number}", column.name)).find(|name| !is_taken(name));
                let place = table.columns.len() - table.partitioned_by.len();
                table.columns.insert(
                    place,
                    Column { stored_as: is_taken(&column.name).then(spare).flatten(), ..column.clone() },
                );
                table.partitioned_by.iter_mut().for_each(|place| *place += 1);
            }
        }
    }
    check_columns(&table.columns).map(|()| table)
}

fn has_word(word: &str, sql: &str) -> bool {
    let (sql, is_letter) = (sql.to_lowercase(), |it: char| it.is_alphanumeric() || it == '_');
    sql.match_indices(word)
        .any(|(at, _)| !sql[..at].ends_with(is_letter) && !sql[at + word.len()..].starts_with(is_letter))
}

/// Returns the change that makes a renamed column's grants follow it, if it has any.
fn with_renamed_column(catalog: &Catalog, table: &Table, change: &TableChange) -> Option<Change> {
    let TableChange::RenameColumn { from, to } = change else { return None };
    let mut access = catalog.access(&table.object()).clone();
    let renamed = Vec::from_iter(access.grants.extract_if(.., |grant| grant.column.as_ref() == Some(from)));
    access.grants.extend(renamed.iter().map(|grant| Grant { column: Some(to.clone()), ..grant.clone() }));
    (!renamed.is_empty()).then(|| Change::PutAccess(table.origin.id, access.into()))
}

/// Returns the cube as it must be after the change to one of its tables, or None if it can stay as it is.
fn following(cube: &Cube, table: &Name, change: &TableChange) -> Result<Option<Cube>> {
    let mut definition = CubeDefinition::clone(&cube.definition);
    match change {
        TableChange::Rename(new) => {
            definition.from = with_renamed_table(&definition.from, &definition.written_in, (table, new))?;
            definition.tables.iter_mut().filter(|it| *it == table).for_each(|it| *it = new.clone());
        }
        // The text of a dropped measure could come to mean another column.
        TableChange::RenameColumn { from, .. } => {
            let forgotten =
                definition.dropped_measures.extract_if(.., |it| it.sql.to_lowercase().contains(from));
            definition.revision += u32::from(forgotten.count() > 0);
        }
        _ => return Ok(None),
    }
    Ok(Some(Cube { definition: definition.into(), ..cube.clone() }))
}

fn require_sound_cubes(
    context: &StatementContext,
    catalog: &Catalog,
    changes: &[Change],
    table: &Name,
) -> Result<()> {
    let mut after = catalog.clone();
    changes.iter().try_for_each(|change| after.apply(change.clone()))?;
    let (before, after) = (context.with_catalog(catalog.clone()), context.with_catalog(after));
    let may_read = |name: &Name| name == table || catalog.find_table(name).is_some_and(|it| it.is_view());
    // A stranger's cube must not tie the hands of a table's owner.
    let cubes = catalog.cubes().filter(|cube| context.view.rights().sees(&cube.object()));
    for cube in cubes.filter(|cube| cube.definition.tables.iter().any(may_read)) {
        if let Err(error) = Model::bind(&after.view, &after.view.catalog.cube(&cube.name)?.definition)
            && Model::bind(&before.view, &cube.definition).is_ok()
        {
            return Err(about(&format!("this would break cube {}", cube.name), error));
        }
    }
    Ok(())
}
