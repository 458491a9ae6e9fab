//! Carries out DROP DATABASE, TABLE, VIEW and CUBE. A cube never outlives its tables.

use std::sync::Arc;

use cubegate_base::error::{Result, bail};
use cubegate_storage::catalog::{
    BUILT_IN_DATABASES, Catalog, Change, Cube, Grantee, Name, RowFilter, Stream, Table, require_changeable,
};
use cubegate_syntax::command::TableKind;

use crate::context::StatementContext;
use crate::job::cancel_all;

fn cubes_on(catalog: &Catalog, is_dropped: impl Fn(&Name) -> bool) -> Vec<&Cube> {
    let cubes = catalog
        .cubes()
        .filter(|cube| is_dropped(&cube.name) || cube.definition.tables.iter().any(&is_dropped));
    cubes.map(AsRef::as_ref).collect()
}

fn require_no_stream_needs(catalog: &Catalog, is_dropped: impl Fn(&Name) -> bool) -> Result<()> {
    for (stream, Stream { rejects, .. }) in catalog.streams().filter(|(table, _)| !is_dropped(&table.name)) {
        if let Some(table) = catalog.tables().find(|table| table.id() == *rejects && is_dropped(&table.name))
        {
            bail!(
                Invalid,
                "stream {} writes to {}; drop the stream first, or TRUNCATE the table",
                stream.name,
                table.name
            );
        }
    }
    Ok(())
}

/// Returns the changes that keep a dropped stream's rejected events hidden. The stream's row filters hide them, and
/// those go with the stream.
fn hiding_rejects(
    context: &StatementContext,
    catalog: &Catalog,
    is_dropped: impl Fn(&Name) -> bool,
) -> Vec<Change> {
    let is_filtered = |table: &Table| !catalog.access(&table.object()).filters.is_empty();
    let streams = catalog.streams().filter(|(table, _)| is_dropped(&table.name) && is_filtered(table));
    let rejects = streams.filter_map(|(_, stream)| catalog.tables().find(|it| it.id() == stream.rejects));
    let hide = |table: &Arc<Table>| {
        let mut access = catalog.access(&table.object()).clone();
        access.filters.entry("of_dropped_stream".to_owned()).or_insert_with(|| RowFilter {
            grantees: vec![Grantee::Public],
            condition: "FALSE".to_owned(),
            written_in: context.view.sql_setting.clone(),
            author: table.origin.owner.clone(),
            relies_on: Default::default(),
        });
        Change::PutAccess(table.origin.id, access.into())
    };
    rejects.filter(|table| !is_dropped(&table.name)).map(hide).collect()
}

fn dropping(catalog: &Catalog, cube: &Cube) -> Vec<Change> {
    [cancel_all(catalog, cube), vec![Change::DropCube(cube.name.clone())]].concat()
}

pub fn database(context: &StatementContext, name: &str, if_exists: bool, cascade: bool) -> Result<()> {
    if BUILT_IN_DATABASES.contains(&name) {
        bail!(Invalid, "the database {name} cannot be dropped");
    }
    context.commit(None, |catalog| {
        if if_exists && !catalog.has_database(name) {
            return Ok(Vec::new());
        }
        catalog.require_database(name)?;
        require_no_stream_needs(catalog, |it| it.database == name)?;
        let cubes = cubes_on(catalog, |object| object.database == name)
            .into_iter()
            .flat_map(|cube| dropping(catalog, cube));
        let tables = catalog.tables().filter(|table| table.name.database == name);
        let mut changes: Vec<_> =
            cubes.chain(tables.map(|table| Change::DropTable(table.name.clone()))).collect();
        if !cascade && !changes.is_empty() {
            bail!(
                Invalid,
                "database {name} is not empty; add CASCADE to drop its tables, views and cubes too"
            );
        }
        changes.extend(hiding_rejects(context, catalog, |it| it.database == name));
        changes.push(Change::DropDatabase(name.to_owned()));
        Ok(changes)
    })
}

pub fn table(
    context: &StatementContext,
    name: &Name,
    kind: TableKind,
    if_exists: bool,
    cascade: bool,
) -> Result<()> {
    require_changeable(&name.database)?;
    context.commit(None, |catalog| {
        if if_exists && catalog.find_table(name).is_none() {
            return Ok(Vec::new());
        }
        let table = catalog.table(name)?;
        let found = match table.stream() {
            Some(_) => TableKind::Stream,
            None if table.is_view() => TableKind::View,
            None => TableKind::Table,
        };
        if found != kind {
            bail!(Invalid, "{name} is a {}; use DROP {}", found.name(), found.name().to_uppercase());
        } else if catalog.is_mirrored(table) && !catalog.access(&table.object()).filters.is_empty() {
            bail!(Invalid, "a refresh could bring {name} back without its row filters; drop those first");
        }
        require_no_stream_needs(catalog, |it| it == name)?;
        let cubes = cubes_on(catalog, |object| object == name);
        if let Some(cube) = cubes.first().filter(|_| !cascade) {
            match context.view.rights().sees(&cube.object()) {
                true => {
                    bail!(Invalid, "cube {} is built on {name}; drop it first, or add CASCADE", cube.name)
                }
                false => {
                    bail!(Invalid, "another user's cube is built on {name}; add CASCADE to drop that too")
                }
            }
        }
        Ok(cubes
            .into_iter()
            .flat_map(|cube| dropping(catalog, cube))
            .chain(hiding_rejects(context, catalog, |it| it == name))
            .chain([Change::DropTable(name.clone())])
            .collect())
    })
}

pub fn cube(context: &StatementContext, name: &Name, if_exists: bool) -> Result<()> {
    context.commit(None, |catalog| match catalog.cube(name) {
        Err(_) if if_exists => Ok(Vec::new()),
        found => Ok(dropping(catalog, found?)),
    })
}
