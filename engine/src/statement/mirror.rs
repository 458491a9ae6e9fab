//! Creates and refreshes the databases and tables whose definitions come from a connection's server.

use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::Utc;
use cubegate_base::error::{Result, about, bail, for_client};
use cubegate_connectors::endpoint::Definition;
use cubegate_connectors::registry::endpoint_of;
use cubegate_protocol::ErrorKind;
use cubegate_storage::catalog::{
    Built, Catalog, Change, Content, Cube, Database, Name, Origin, Remote, Table, check_name, still_there,
};
use cubegate_storage::ids::ObjectId;

use super::create::{check_columns, is_free};
use crate::context::{EngineState, StatementContext};
use crate::job::cancel_all;

async fn definitions(
    context: &StatementContext,
    owner: &str,
    remote: &Remote,
    only: Option<&str>,
) -> Result<Vec<Definition>> {
    let endpoint = endpoint_of(&context.view.catalog, &*context.view.principal(owner)?, &remote.connection)?;
    context.view.services.connectors.definitions(&endpoint, &remote.database, only).await
}

fn table_from(name: Name, owner: &str, remote: &Remote, definition: Definition) -> Result<Table> {
    let (columns, partition_count) = definition.columns?;
    check_name(&name.name).and_then(|()| check_columns(&columns))?;
    if columns.len() == partition_count {
        bail!(Unsupported, "it has no columns");
    }
    Ok(Table {
        name,
        origin: Origin { id: ObjectId::random(), owner: owner.to_owned(), created: Utc::now() },
        partitioned_by: (columns.len() - partition_count..columns.len()).collect(),
        columns,
        comment: None,
        content: Content::Connected { remote: remote.clone(), table: definition.name },
    })
}

async fn one_table(
    context: &StatementContext,
    (name, owner): (&Name, &str),
    remote: &Remote,
    table: &str,
) -> Result<Table> {
    let mut found = definitions(context, owner, remote, Some(table)).await?;
    let subject = format!("{}.{table}", remote.database);
    let place = match found.iter().position(|definition| definition.name == table) {
        Some(place) => place,
        None if found.len() == 1 => 0,
        None if found.is_empty() => {
            bail!(TableNotFound, "connection {} has no table {subject}", remote.connection)
        }
        None => bail!(
            Invalid,
            "{subject} could be '{}' or '{}'; choose with the option table",
            found[0].name,
            found[1].name
        ),
    };
    table_from(name.clone(), owner, remote, found.swap_remove(place)).map_err(|error| about(&subject, error))
}

/// Returns the changes that give a table the columns that its server now has. Unless the table has only grown, its
/// cubes are purged, since their segments would not know that they were of other columns.
fn updating(catalog: &Catalog, old: &Table, new: &Table) -> Vec<Change> {
    if (&old.columns, &old.partitioned_by) == (&new.columns, &new.partitioned_by) {
        return Vec::new();
    }
    let has_grown = old.has_grown_to(&new.columns, new.partitioned_by.len());
    let cubes = catalog.cubes().filter(|cube| !has_grown && cube.definition.tables.contains(&old.name));
    let purged = |cube: &Cube| Change::PutCube(Cube { built: Built::default(), ..cube.clone() }.into());
    let table =
        Table { columns: new.columns.clone(), partitioned_by: new.partitioned_by.clone(), ..old.clone() };
    cubes
        .flat_map(|cube| cancel_all(catalog, cube).into_iter().chain([purged(cube)]))
        .chain([Change::PutTable(table.into())])
        .collect()
}

pub async fn create_table(
    context: &StatementContext,
    name: &Name,
    if_not_exists: bool,
    remote: &Remote,
    table: &str,
) -> Result<()> {
    if !is_free(&context.view.catalog, name, if_not_exists)? {
        return Ok(());
    }
    let table = Arc::new(one_table(context, (name, context.view.who.user.name()), remote, table).await?);
    context.commit(None, |catalog| {
        catalog.connection(&remote.connection)?;
        Ok(Vec::from_iter(is_free(catalog, name, if_not_exists)?.then(|| Change::PutTable(table.clone()))))
    })
}

/// Refreshes a connected table's columns from its server. Any other table is only listed afresh.
pub async fn refresh_table(context: &StatementContext, name: &Name) -> Result<()> {
    let old = context.view.catalog.table(name)?;
    context.view.services.connectors.forget_listing(old);
    let Content::Connected { remote, table } = &old.content else { return Ok(()) };
    let new = one_table(context, (name, &old.origin.owner), remote, table).await?;
    context.commit(None, |catalog| Ok(updating(catalog, still_there(catalog, old)?, &new)))
}

pub async fn create_database(
    context: &StatementContext,
    name: String,
    if_not_exists: bool,
    remote: Remote,
) -> Result<()> {
    check_name(&name)?;
    if if_not_exists && context.view.catalog.has_database(&name) {
        return Ok(());
    }
    mirror(context, &Database { name, origin: context.origin(), mirrors: Some(remote) }, true).await
}

pub async fn refresh_database(context: &StatementContext, name: &str) -> Result<()> {
    let database = context.view.catalog.databases().find(|database| database.name == name);
    match database {
        Some(database) => mirror(context, database, false).await,
        None => bail!(Invalid, "database {name} does not come from a connection"),
    }
}

/// Refreshes every database that comes from a connection. One server's failure holds up no other's database.
pub async fn refresh_all(engine: &Arc<EngineState>) -> Result<()> {
    let catalog = engine.log.current()?;
    let mut outcome = Ok(());
    for database in Vec::from_iter(catalog.databases().filter(|database| database.mirrors.is_some())) {
        let refresh = async {
            refresh_database(
                &StatementContext::in_background(engine, &database.origin.owner)?,
                &database.name,
            )
            .await
        };
        outcome =
            refresh.await.map_err(|error| about(&format!("database {}", database.name), error)).and(outcome);
    }
    outcome
}

async fn mirror(context: &StatementContext, database: &Database, is_new: bool) -> Result<()> {
    let Database { name, origin, mirrors: Some(remote) } = database else {
        bail!(Invalid, "database {} does not come from a connection", database.name)
    };
    let leave_out = |table: &str, reason: String| {
        context.operation.notes.warn(ErrorKind::Warning.error(format!("table {table} is left out: {reason}")))
    };
    let mut found = definitions(context, &origin.owner, remote, None).await?;
    let mut tables = BTreeMap::new();
    // Of names that differ only in their letter case, the one in lower case comes first.
    found.sort_by(|one, other| other.name.cmp(&one.name));
    let present = Vec::from_iter(found.iter().map(|definition| definition.name.clone()));
    for (definition, theirs) in found.into_iter().zip(&present) {
        match table_from(
            Name { database: name.clone(), name: theirs.to_lowercase() },
            &origin.owner,
            remote,
            definition,
        ) {
            Ok(table) if tables.contains_key(&table.name) || is_taken(&context.view.catalog, &table) => {
                leave_out(theirs, format!("{} is something else here", table.name))
            }
            Ok(table) => drop(tables.insert(table.name.clone(), Arc::new(table))),
            Err(error) => leave_out(theirs, for_client(&error).message),
        }
    }
    context.commit(None, |catalog| {
        catalog.connection(&remote.connection)?;
        let mut changes = match catalog.databases().find(|it| it.name == *name) {
            _ if is_new && catalog.has_database(name) => bail!(DatabaseExists, "database {name} already exists"),
            None if is_new => vec![Change::PutDatabase(database.clone())],
            Some(now) if now.origin.id == origin.id => Vec::new(),
            _ => bail!(Conflict, "database {name} was dropped meanwhile"),
        };
        for table in tables.values().filter(|table| !is_taken(catalog, table)) {
            let old = catalog.find_table(&table.name);
            changes.extend(old.map_or_else(|| vec![Change::PutTable(table.clone())], |old| updating(catalog, old, table)));
        }
        // A job that loads a table may drop it for a moment, and that must not cost its cubes and grants.
        let has_gone = |old: &&Arc<Table>| {
            let access = catalog.access(&old.object());
            old.name.database == *name
                && matches!(&old.content, Content::Connected { remote: own, table } if own == remote && !present.contains(table))
                && access.grants.is_empty()
                && access.filters.is_empty()
                && catalog.cubes().all(|cube| !cube.definition.tables.contains(&old.name))
        };
        changes.extend(catalog.tables().filter(has_gone).map(|old| Change::DropTable(old.name.clone())));
        Ok(changes)
    })
}

fn is_taken(catalog: &Catalog, table: &Table) -> bool {
    catalog.find_cube(&table.name).is_some()
        || catalog.find_table(&table.name).is_some_and(|old| old.remote() != table.remote())
}
