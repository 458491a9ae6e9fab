//! Decides what one user may do and see, as of one catalog. What the user may not see is said not to exist.

use std::sync::Arc;

use cubegate_base::error::{Result, bail};
use cubegate_protocol::{ErrorKind, Principal};

use crate::catalog::{
    BUILT_IN_DATABASES, Catalog, Column, Content, Cube, Grant, Grantee, Job, Name, Object, Privilege,
    RowFilter, Table,
};

pub struct Rights<'a> {
    pub catalog: &'a Arc<Catalog>,
    pub who: &'a Principal,
}

impl<'a> Rights<'a> {
    pub fn includes(&self, grantee: &Grantee) -> bool {
        match grantee {
            Grantee::User(name) => name == self.who.user.name(),
            Grantee::Group(name) => self.who.groups.contains(name),
            Grantee::Public => true,
        }
    }

    /// A database's owner owns all that is in it.
    pub fn owns(&self, object: &Object) -> bool {
        let is_own =
            |it: &Object| self.catalog.origin_of(it).is_some_and(|it| it.owner == self.who.user.name());
        let is_ownable = !matches!(object, Object::Connection(_));
        self.who.is_administrator
            || is_ownable && is_own(object)
            || is_own(&Object::Database(object.database().to_owned()))
    }

    fn grants_on(&self, object: &Object) -> impl Iterator<Item = &'a Grant> + use<'a, '_> {
        self.catalog.access(object).grants.iter().filter(|grant| self.includes(&grant.grantee))
    }

    /// Returns the user's grants on the object, and those on its database that apply to such an object.
    fn all_grants_on(&self, object: &Object) -> impl Iterator<Item = &'a Grant> + use<'a, '_> {
        let database = self.grants_on(&Object::Database(object.database().to_owned()));
        let privileges = object.privileges();
        self.grants_on(object).chain(database.filter(move |grant| privileges.contains(&grant.privilege)))
    }

    pub fn has(&self, privilege: Privilege, object: &Object) -> bool {
        self.owns(object)
            || self.all_grants_on(object).any(|it| it.privilege == privilege && it.column.is_none())
    }

    pub fn readable_columns<'t>(&self, table: &'t Table) -> Vec<&'t Column> {
        let object = table.object();
        let has_all = self.has(Privilege::Select, &object);
        let is_granted =
            |column: &Column| self.grants_on(&object).any(|it| it.column.as_ref() == Some(&column.name));
        table.columns.iter().filter(|column| has_all || is_granted(column)).collect()
    }

    /// Returns the row filters that apply to the user, or `None` if the user sees all rows. A row must pass one of the
    /// filters, so an empty list hides every row.
    pub fn filters(&self, table: &Table) -> Option<Vec<&'a RowFilter>> {
        let object = table.object();
        let filters = &self.catalog.access(&object).filters;
        let applies = |filter: &&RowFilter| filter.grantees.iter().any(|grantee| self.includes(grantee));
        if self.owns(&object) {
            return None;
        }
        // A stream's row filters cannot be applied to the events that it has rejected, so those are all hidden.
        let mut rejecting = self.catalog.streams().filter(|(_, stream)| stream.rejects == table.id());
        if table.is_managed()
            && !table.partitioned_by.is_empty()
            && rejecting.any(|(stream, _)| self.filters(stream).is_some())
        {
            return Some(Vec::new());
        }
        (!filters.is_empty()).then(|| filters.values().filter(applies).collect())
    }

    pub fn reads_whole(&self, table: &Table) -> bool {
        self.who.is_administrator
            || self.filters(table).is_none() && self.readable_columns(table).len() == table.columns.len()
    }

    pub fn sees(&self, object: &Object) -> bool {
        if self.owns(object) || self.grants_on(object).next().is_some() {
            return true;
        }
        match object {
            Object::Database(name) => {
                BUILT_IN_DATABASES.contains(&name.as_str())
                    || self
                        .catalog
                        .objects()
                        .any(|it| it.database() == name && it != *object && self.sees(&it))
            }
            Object::Table(_) | Object::Connection(_) => self.all_grants_on(object).next().is_some(),
            Object::Cube(name) => self.all_grants_on(object).next().is_some() && self.reads_all_of(name),
        }
    }

    /// Whether the user owns the cube or reads all of its tables in full. A cube's definition, sizes and errors tell of
    /// all rows and columns, also of those behind a view.
    pub fn reads_all_of(&self, cube: &Name) -> bool {
        let is_whole =
            |name| self.catalog.find_table(name).is_some_and(|it| !it.is_view() && self.reads_whole(it));
        self.owns(&Object::Cube(cube.clone()))
            || self.catalog.find_cube(cube).is_some_and(|cube| cube.definition.tables.iter().all(is_whole))
    }

    /// Returns the SQLSTATE and the message of a job's error, as the user may see them.
    pub fn error_of<'j>(&self, job: &'j Job) -> Option<(&'j str, &'j str)> {
        let (state, message) = job.error.as_ref()?;
        let is_shown =
            self.reads_all_of(&job.cube) || ErrorKind::from_sql_state(state) == ErrorKind::Forbidden;
        Some((state, if is_shown { message } else { "the job failed; the cube's owner can see why" }))
    }

    pub fn sees_job(&self, job: &Job) -> bool {
        let cube = self.catalog.find_cube(&job.cube).filter(|cube| cube.id() == job.cube_id);
        self.who.is_administrator
            || job.submitter == self.who.user.name()
            || cube.is_some_and(|it| self.sees(&it.object()))
    }

    /// Returns the catalog as the user may see it, for listings. It has a table's files only if the user reads the
    /// whole table, so it must not be planned on.
    pub fn visible(&self) -> Arc<Catalog> {
        if self.who.is_administrator {
            return self.catalog.clone();
        }
        Arc::new(self.catalog.narrowed(
            |object| self.sees(object),
            |job| self.sees_job(job),
            |table| self.shown(table),
        ))
    }

    fn shown(&self, table: &Arc<Table>) -> Arc<Table> {
        if self.owns(&table.object()) {
            return table.clone();
        }
        let readable = Vec::from_iter(self.readable_columns(table).into_iter().cloned());
        // A user who can read no column can only insert, and is shown all columns.
        let columns = if readable.is_empty() { table.columns.clone() } else { readable };
        let place_of = |column: &Column| columns.iter().position(|shown| shown == column);
        let partitioned_by = table.partition_columns().filter_map(place_of).collect();
        let mut shown = Table { columns, partitioned_by, ..Table::clone(table) };
        match &mut shown.content {
            Content::Managed { files } => files.retain(|_| self.reads_whole(table)),
            Content::Stream { files, stream } => {
                files.retain(|_| self.reads_whole(table));
                stream.options.clear();
            }
            Content::Connected { remote, table } => {
                (remote.database, *table) = ("(hidden)".into(), "(hidden)".into())
            }
            Content::External { location, .. } => *location = "(hidden)".into(),
            Content::View { query, .. } => *query = "(hidden)".to_owned(),
        }
        shown.into()
    }

    /// Fails unless the object exists and the user sees it. The error's hints name only what the user sees.
    pub fn require_visible(&self, object: &Object) -> Result<()> {
        if self.catalog.id_of(object).is_some() && self.sees(object) {
            return Ok(());
        }
        match (self.visible(), object) {
            (visible, Object::Database(name)) => visible.require_database(name),
            (visible, Object::Table(name)) => visible.table(name).map(drop),
            (visible, Object::Cube(name)) => visible.cube(name).map(drop),
            (visible, Object::Connection(name)) => visible.connection(name).map(drop),
        }
    }

    pub fn table(&self, name: &Name) -> Result<&'a Arc<Table>> {
        self.require_visible(&Object::Table(name.clone())).and_then(|()| self.catalog.table(name))
    }

    pub fn cube(&self, name: &Name) -> Result<&'a Arc<Cube>> {
        self.require_visible(&Object::Cube(name.clone())).and_then(|()| self.catalog.cube(name))
    }

    pub fn require(&self, privilege: Privilege, object: &Object) -> Result<()> {
        self.require_visible(object)?;
        if !self.has(privilege, object) {
            bail!(Forbidden, "user {} lacks {} on {object}", self.who.user, privilege.name());
        }
        Ok(())
    }

    pub fn require_owner(&self, object: &Object) -> Result<()> {
        self.require_visible(object)?;
        if !self.owns(object) {
            bail!(Forbidden, "user {} does not own {object}", self.who.user);
        }
        Ok(())
    }

    pub fn require_whole(&self, name: &Name) -> Result<()> {
        if !self.reads_whole(self.table(name)?) {
            bail!(
                Forbidden,
                "this needs all rows and columns of {name}, which user {} may not read",
                self.who.user
            );
        }
        Ok(())
    }

    pub fn require_administrator(&self, action: &str) -> Result<()> {
        if !self.who.is_administrator {
            bail!(Forbidden, "only an administrator can {action}");
        }
        Ok(())
    }
}
