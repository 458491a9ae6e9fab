//! Carries out GRANT, REVOKE and SHOW GRANTS, and the statements that change row filters and owners.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use cubegate_base::dialect::{SqlSetting, quote_name};
use cubegate_base::error::{Result, about, bail, failure, suggestion, wrap};
use cubegate_base::rows::text_column;
use cubegate_planner::plan::Planner;
use cubegate_protocol::text::quote_text;
use cubegate_protocol::{ErrorKind, User};
use cubegate_storage::access::Rights;
use cubegate_storage::catalog::{
    Access, Catalog, Change, Cube, Database, Grant, Grantee, Object, Origin, RowFilter, Table, check_name,
};
use cubegate_syntax::command::AccessChange;
use datafusion::arrow::array::RecordBatch;

use crate::context::StatementContext;
use crate::system::all_privileges;

pub fn change(context: &StatementContext, object: &Object, change: &AccessChange) -> Result<()> {
    let warn = |text: String| context.operation.notes.warn(ErrorKind::Warning.error(text));
    match change {
        AccessChange::Grant(grants) => warn_of_strangers(context, grants.iter().map(|grant| &grant.grantee))?,
        AccessChange::CreateFilter { grantees, .. } => warn_of_strangers(context, grantees.iter())?,
        AccessChange::Owner(owner) if !context.view.principal(owner)?.exists => {
            bail!(Invalid, "there is no user {owner}")
        }
        AccessChange::Revoke(grants)
            if !context.view.catalog.access(object).grants.iter().any(|it| is_revoked(it, grants)) =>
        {
            warn(format!("nothing was revoked, since {object} itself has no such grant"))
        }
        _ => {}
    }
    context.commit(None, |catalog| {
        Rights { catalog: &Arc::new(catalog.clone()), who: &context.view.who }.require_owner(object)?;
        if let AccessChange::Owner(owner) = change {
            return with_owner(catalog, object, owner);
        }
        let mut access = catalog.access(object).clone();
        edit(context, object, &mut access, change)?;
        Ok(catalog.id_of(object).map(|id| Change::PutAccess(id, access.into())).into_iter().collect())
    })?;
    if !context.engine.directory.enforces_rights {
        warn("this has no effect until authentication or server.administrators is set".to_owned());
    }
    Ok(())
}

/// Checks the grantees' names, and warns of unknown users. Only administrators may learn which users exist.
fn warn_of_strangers<'a>(
    context: &StatementContext,
    grantees: impl Iterator<Item = &'a Grantee>,
) -> Result<()> {
    for grantee in BTreeSet::from_iter(grantees) {
        if let Grantee::User(name) | Grantee::Group(name) = grantee {
            User::new(name).map_err(|error| wrap(ErrorKind::Invalid.error(error.message)))?;
        }
        if let Grantee::User(name) = grantee
            && context.view.who.is_administrator
            && !context.view.principal(name)?.exists
        {
            context
                .operation
                .notes
                .warn(ErrorKind::Warning.error(format!("there is no user {name} yet; letter case counts")));
        }
    }
    Ok(())
}

fn is_revoked(grant: &Grant, revoked: &[Grant]) -> bool {
    revoked.iter().any(|it| it == grant || *it == Grant { column: None, ..grant.clone() })
}

fn edit(
    context: &StatementContext,
    object: &Object,
    access: &mut Access,
    change: &AccessChange,
) -> Result<()> {
    let table = if let Object::Table(name) = object { context.view.catalog.find_table(name) } else { None };
    match change {
        AccessChange::Grant(grants) => {
            let columns =
                Vec::from_iter(table.iter().flat_map(|table| &table.columns).map(|it| it.name.as_str()));
            if let Some(name) =
                grants.iter().filter_map(|it| it.column.as_deref()).find(|it| !columns.contains(it))
            {
                bail!(ColumnNotFound, "column '{name}' not found in {object}{}", suggestion(name, columns));
            }
            access.grants.extend(grants.iter().cloned());
        }
        AccessChange::Revoke(grants) => {
            access.grants.retain(|grant| !is_revoked(grant, grants));
            if grants.iter().any(|it| access.grants.contains(&Grant { column: None, ..it.clone() })) {
                bail!(
                    Invalid,
                    "SELECT was granted on all columns; revoke that, and grant the columns that stay"
                );
            }
        }
        AccessChange::CreateFilter { name, or_replace, grantees, condition } => {
            check_name(name)?;
            let table = table.filter(|table| !table.is_view());
            let table = table
                .ok_or_else(|| failure!(Invalid, "a view takes no row filter; put it on the view's table"))?;
            // The zone is fixed, so that the filter means the same rows to every session.
            let written_in = SqlSetting { time_zone: "UTC".to_owned(), ..context.view.sql_setting.clone() };
            let (grantees, condition, author) =
                (grantees.clone(), condition.clone(), context.view.who.user.to_string());
            let mut filter =
                RowFilter { grantees, condition, written_in, author, relies_on: BTreeSet::new() };
            (_, filter.relies_on) = Planner::new(&context.view)
                .row_condition(table, &filter, &filter.author)
                .map_err(|error| about(&format!("row filter {name}"), error))?;
            if access.filters.insert(name.clone(), filter).is_some() && !or_replace {
                bail!(AlreadyExists, "{object} already has a row filter {name}");
            }
        }
        AccessChange::DropFilter { name, if_exists } => {
            if access.filters.remove(name).is_none() && !if_exists {
                bail!(Invalid, "{object} has no row filter {name}");
            }
        }
        AccessChange::Owner(_) => {}
    }
    Ok(())
}

fn with_owner(catalog: &Catalog, object: &Object, owner: &str) -> Result<Vec<Change>> {
    let origin = catalog
        .origin_of(object)
        .ok_or_else(|| failure!(Invalid, "{object} belongs to the administrators"))?;
    let mut access = catalog.access(object).clone();
    for filter in access.filters.values_mut().filter(|filter| filter.author == origin.owner) {
        filter.author = owner.to_owned();
    }
    let (filters, origin) =
        (Change::PutAccess(origin.id, access.into()), Origin { owner: owner.to_owned(), ..origin.clone() });
    let owned = match object {
        Object::Database(name) => {
            let mirrors = catalog.databases().find(|it| it.name == *name).and_then(|it| it.mirrors.clone());
            Change::PutDatabase(Database { name: name.clone(), origin, mirrors })
        }
        Object::Connection(_) => bail!(Invalid, "{object} belongs to the administrators"),
        Object::Table(name) => {
            Change::PutTable(Table { origin, ..Table::clone(catalog.table(name)?) }.into())
        }
        Object::Cube(name) => Change::PutCube(Cube { origin, ..Cube::clone(catalog.cube(name)?) }.into()),
    };
    Ok(vec![owned, filters])
}

fn grantee_sql(grantee: &Grantee) -> String {
    match grantee {
        Grantee::User(name) => format!("USER {}", quote_text(name)),
        Grantee::Group(name) => format!("GROUP {}", quote_text(name)),
        Grantee::Public => "PUBLIC".to_owned(),
    }
}

/// Lists grants as the statements that made them. An owner sees all of an object's grants, and anybody else those that
/// apply to them.
pub fn show(
    context: &StatementContext,
    grantee: Option<Grantee>,
    only: Option<Object>,
) -> Result<RecordBatch> {
    let rights = context.view.rights();
    let user = &context.view.who.user;
    let mut lines = Vec::new();
    only.as_ref().map(|object| rights.require_visible(object)).transpose()?;
    let is_about_self = grantee.is_none() && only.is_none();
    if is_about_self && context.view.who.is_administrator {
        lines.push(all_privileges(context));
    }
    for object in context
        .view
        .catalog
        .objects()
        .filter(|it| only.as_ref().is_none_or(|only| only == it) && rights.sees(it))
    {
        let access = context.view.catalog.access(&object);
        let is_owner = rights.owns(&object);
        let name = match &object {
            Object::Database(name) => format!("DATABASE {}", quote_name(name)),
            Object::Table(name) => format!("TABLE {}", name.sql()),
            Object::Cube(name) => format!("CUBE {}", name.sql()),
            Object::Connection(name) => format!("CONNECTION {}", quote_name(name)),
        };
        let is_shown = |it: &Grantee| {
            grantee.as_ref().is_none_or(|wanted| wanted == it)
                && (rights.includes(it) || is_owner && !is_about_self)
        };
        let owner = context
            .view
            .catalog
            .origin_of(&object)
            .filter(|_| !matches!(object, Object::Connection(_)))
            .map(|origin| &origin.owner);
        if let Some(owner) = owner
            .filter(|it| context.engine.directory.enforces_rights && is_shown(&Grantee::User((*it).clone())))
        {
            lines.push(format!("ALTER {name} OWNER TO {}", quote_text(owner)));
        }
        let mut columns = BTreeMap::<_, Vec<String>>::new();
        for grant in access.grants.iter().filter(|grant| is_shown(&grant.grantee)) {
            let key = (&grant.grantee, grant.privilege, grant.column.is_some());
            columns.entry(key).or_default().extend(grant.column.as_deref().map(quote_name));
        }
        for ((grantee, privilege, _), columns) in columns {
            let columns =
                if columns.is_empty() { String::new() } else { format!(" ({})", columns.join(", ")) };
            lines.push(format!("GRANT {}{columns} ON {name} TO {}", privilege.name(), grantee_sql(grantee)));
        }
        for (own_name, filter) in &access.filters {
            let grantees =
                Vec::from_iter(filter.grantees.iter().filter(|it| is_shown(it)).map(grantee_sql)).join(", ");
            let (own_name, condition) =
                (quote_name(own_name), if is_owner { &filter.condition } else { "hidden" });
            if !grantees.is_empty() {
                lines.push(format!(
                    "CREATE ROW FILTER {own_name} ON {name} TO {grantees} USING ({condition})"
                ));
            }
        }
    }
    text_column(&if is_about_self { format!("Grants for {user}@%") } else { "Grants".to_owned() }, lines)
}
