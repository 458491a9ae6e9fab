//! Keeps a user who gets the name of a removed one from inheriting anything.
//!
//! The catalog knows users by name. So before any statement that could concern the newcomer, all that the catalog
//! has under that name moves to one that nobody can log in with.

use std::sync::Arc;

use chrono::{DateTime, SecondsFormat, Utc};
use cubegate_base::error::{Result, wrap};
use cubegate_protocol::Directory;

use crate::catalog::{Access, Catalog, CatalogLog, Change, Grant, Grantee};

/// Renames what removed users have left under names that were given out again. `catalog` is one that the statement has
/// just read. Returns whether that catalog is out of date afterwards.
pub fn retire_predecessors(directory: &Directory, log: &CatalogLog, catalog: &Catalog) -> Result<bool> {
    let successions = directory.successions().map_err(wrap)?;
    let pending = |catalog: &Catalog| {
        successions.iter().find(|(name, since)| catalog.succession(name).is_none_or(|known| known < **since))
    };
    if pending(catalog).is_none() {
        return Ok(false);
    }
    while pending(&*log.current()?).is_some() {
        log.commit(None, |catalog| {
            Ok(pending(catalog).map(|(name, since)| retirement(catalog, name, *since)).unwrap_or_default())
        })?;
    }
    Ok(true)
}

fn retirement(catalog: &Catalog, name: &str, since: DateTime<Utc>) -> Vec<Change> {
    let former = format!("{name}:{}", since.to_rfc3339_opts(SecondsFormat::Secs, true));
    let rename = |user: &mut String| (user == name).then(|| user.clone_from(&former)).is_some();
    let renamed = |mut change: Change| {
        let has_changed = match &mut change {
            Change::PutDatabase(database) => rename(&mut database.origin.owner),
            Change::PutConnection(connection) => rename(&mut connection.origin.owner),
            Change::PutTable(table) => rename(&mut Arc::make_mut(table).origin.owner),
            Change::PutCube(cube) => rename(&mut Arc::make_mut(cube).origin.owner),
            Change::PutJob(job) => rename(&mut Arc::make_mut(job).submitter),
            Change::PutAccess(_, access) => rename_within(Arc::make_mut(access), &rename),
            _ => false,
        };
        has_changed.then_some(change)
    };
    let mark = Change::PutSuccession(name.to_owned(), since);
    catalog.as_changes().into_iter().filter_map(renamed).chain([mark]).collect()
}

fn rename_within(access: &mut Access, rename: &impl Fn(&mut String) -> bool) -> bool {
    let mut has_changed = false;
    let mut user = |mut name: String| {
        has_changed |= rename(&mut name);
        name
    };
    for filter in access.filters.values_mut() {
        filter.author = user(filter.author.clone());
        filter.relies_on = filter.relies_on.iter().cloned().map(&mut user).collect();
    }
    let mut grantee = |grantee: Grantee| match grantee {
        Grantee::User(name) => Grantee::User(user(name)),
        other => other,
    };
    for filter in access.filters.values_mut() {
        filter.grantees = filter.grantees.drain(..).map(&mut grantee).collect();
    }
    let grants = std::mem::take(&mut access.grants).into_iter();
    access.grants = grants.map(|grant| Grant { grantee: grantee(grant.grantee), ..grant }).collect();
    has_changed
}
