//! Holds the catalog as of one commit in memory, and applies the changes that lead from one commit to the next.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use chrono::{DateTime, Utc};
use cubegate_base::error::{Result, bail, failure, suggestion};
use cubegate_protocol::Successions;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::access::{Access, Object};
use super::connections::{Connection, Stream, StreamProgress};
use super::cubes::{Built, Cube};
use super::jobs::Job;
use super::names::{Name, Origin};
use super::objects::{Content, Database, Table, TableFile};
use super::{BUILT_IN_DATABASES, DEFAULT_DATABASE};
use crate::ids::{CommitId, JobId, ObjectId, SegmentId, WarehouseId};

/// The catalog as of one commit. It shares with earlier and later snapshots whatever has not changed between them.
#[derive(Clone, Debug, Default)]
pub struct Catalog {
    pub version: u64,
    /// Files that were written for an earlier version than this, and not committed, may be gone.
    pub swept: u64,
    /// The link of the last commit. Commits of formats 1 and 2 have none, and nor has a backup.
    pub(super) link: Option<Link>,
    databases: Arc<BTreeMap<String, Database>>,
    tables: Arc<BTreeMap<Name, Arc<Table>>>,
    cubes: Arc<BTreeMap<Name, Arc<Cube>>>,
    jobs: Arc<BTreeMap<JobId, Arc<Job>>>,
    connections: Arc<BTreeMap<String, Connection>>,
    /// The grants and row filters of each object, by its id. Those of dropped objects go at the next checkpoint.
    access: Arc<BTreeMap<ObjectId, Arc<Access>>>,
    successions: Successions,
}

/// Ties a commit to the one before it and to its warehouse. This is a stored format.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Link {
    pub id: CommitId,
    pub parent: Option<CommitId>,
    pub warehouse: WarehouseId,
}

/// One step of a commit. This is a stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    PutDatabase(Database),
    DropDatabase(String),
    PutTable(Arc<Table>),
    DropTable(Name),
    /// `removed` has the paths under which files were written.
    WriteFiles {
        table: Name,
        removed: Vec<String>,
        added: Vec<TableFile>,
    },
    PutCube(Arc<Cube>),
    DropCube(Name),
    WriteSegments {
        cube: Name,
        removed: Vec<SegmentId>,
        added: Built,
    },
    PutJob(Arc<Job>),
    DropJob(JobId),
    Sweep(u64),
    PutAccess(ObjectId, Arc<Access>),
    PutConnection(Connection),
    DropConnection(String),
    PutProgress(Name, StreamProgress),
    /// From that time on the name is a new user's, and nothing of an earlier one is under it.
    PutSuccession(String, DateTime<Utc>),
}

impl Catalog {
    pub fn apply(&mut self, change: Change) -> Result<()> {
        let Self { databases, tables, cubes, jobs, connections, .. } = self;
        match change {
            Change::PutDatabase(it) => drop(Arc::make_mut(databases).insert(it.name.clone(), it)),
            Change::DropDatabase(name) => drop(Arc::make_mut(databases).remove(&name)),
            Change::PutTable(table) => drop(Arc::make_mut(tables).insert(table.name.clone(), table)),
            Change::DropTable(name) => drop(Arc::make_mut(tables).remove(&name)),
            Change::PutCube(cube) => drop(Arc::make_mut(cubes).insert(cube.name.clone(), cube)),
            Change::DropCube(name) => drop(Arc::make_mut(cubes).remove(&name)),
            Change::PutJob(job) => drop(Arc::make_mut(jobs).insert(job.id, job)),
            Change::DropJob(id) => drop(Arc::make_mut(jobs).remove(&id)),
            Change::PutAccess(id, access) => drop(Arc::make_mut(&mut self.access).insert(id, access)),
            Change::PutConnection(it) => drop(Arc::make_mut(connections).insert(it.name.clone(), it)),
            Change::DropConnection(name) => drop(Arc::make_mut(connections).remove(&name)),
            Change::PutProgress(table, progress) => {
                let content = Arc::make_mut(tables).get_mut(&table).map(|it| &mut Arc::make_mut(it).content);
                let Some(Content::Stream { stream, .. }) = content else {
                    bail!(Storage, "{table} is not a stream")
                };
                stream.progress = progress;
            }
            Change::PutSuccession(user, since) => {
                _ = Arc::make_mut(&mut self.successions).insert(user, since)
            }
            Change::Sweep(version) => self.swept = self.swept.max(version),
            Change::WriteFiles { table, removed, added } => {
                let content = Arc::make_mut(tables).get_mut(&table).map(|it| &mut Arc::make_mut(it).content);
                let Some(Content::Managed { files } | Content::Stream { files, .. }) = content else {
                    bail!(Storage, "{table} is not a managed table")
                };
                let removed = HashSet::<_>::from_iter(removed);
                files.retain(|file| !removed.contains(&file.written.path));
                files.extend(added);
            }
            Change::WriteSegments { cube, removed, added } => {
                let Some(Cube { built, .. }) = Arc::make_mut(cubes).get_mut(&cube).map(Arc::make_mut) else {
                    bail!(Storage, "{cube} is not a cube")
                };
                built.segments.retain(|segment| !removed.contains(&segment.id));
                built.segments.extend(added.segments);
                built.survey = added.survey.or(built.survey.take());
                built.next_ids.extend(added.next_ids);
                for (state, files) in added.dictionaries {
                    built.dictionaries.entry(state).or_default().extend(files);
                }
            }
        }
        Ok(())
    }

    /// Returns the changes that make this catalog from an empty one.
    pub fn as_changes(&self) -> Vec<Change> {
        let databases = self.databases.values().cloned().map(Change::PutDatabase);
        let tables = self.tables().cloned().map(Change::PutTable);
        let cubes = self.cubes().cloned().map(Change::PutCube);
        let jobs = self.jobs().cloned().map(Change::PutJob);
        let ids = self.objects().filter_map(|object| self.id_of(&object));
        let access = ids.filter_map(|id| Some(Change::PutAccess(id, self.access.get(&id)?.clone())));
        databases
            .chain(self.connections().cloned().map(Change::PutConnection))
            .chain(tables)
            .chain(cubes)
            .chain(jobs)
            .chain(access)
            .chain(self.successions.iter().map(|(user, since)| Change::PutSuccession(user.clone(), *since)))
            .chain([Change::Sweep(self.swept)])
            .collect()
    }

    /// Returns a copy with only the objects and jobs that are kept, and with each table as `shown` gives it.
    pub fn narrowed(
        &self,
        keeps: impl Fn(&Object) -> bool,
        keeps_job: impl Fn(&Job) -> bool,
        shown: impl Fn(&Arc<Table>) -> Arc<Table>,
    ) -> Self {
        let mut narrowed = self.clone();
        Arc::make_mut(&mut narrowed.databases).retain(|name, _| keeps(&Object::Database(name.clone())));
        Arc::make_mut(&mut narrowed.cubes).retain(|_, cube| keeps(&cube.object()));
        Arc::make_mut(&mut narrowed.connections).retain(|name, _| keeps(&Object::Connection(name.clone())));
        Arc::make_mut(&mut narrowed.jobs).retain(|_, job| keeps_job(job));
        let tables = self.tables().filter(|table| keeps(&table.object()));
        Self {
            tables: Arc::new(tables.map(|table| (table.name.clone(), shown(table))).collect()),
            ..narrowed
        }
    }

    pub fn objects(&self) -> impl Iterator<Item = Object> {
        let databases = self.database_names().into_iter().map(|name| Object::Database(name.to_owned()));
        databases
            .chain(self.tables().map(|table| table.object()))
            .chain(self.cubes().map(|cube| cube.object()))
            .chain(self.connections.keys().cloned().map(Object::Connection))
    }

    /// Returns the object's origin. A built-in database has none.
    pub fn origin_of(&self, object: &Object) -> Option<&Origin> {
        match object {
            Object::Database(name) => self.databases.get(name).map(|database| &database.origin),
            Object::Table(name) => self.tables.get(name).map(|table| &table.origin),
            Object::Cube(name) => self.cubes.get(name).map(|cube| &cube.origin),
            Object::Connection(name) => self.connections.get(name).map(|connection| &connection.origin),
        }
    }

    /// Returns the object's id. The id of the database `default` is all zeros.
    pub fn id_of(&self, object: &Object) -> Option<ObjectId> {
        let is_default = matches!(object, Object::Database(name) if name == DEFAULT_DATABASE);
        self.origin_of(object).map(|origin| origin.id).or(is_default.then_some(ObjectId(Uuid::nil())))
    }

    pub fn access(&self, object: &Object) -> &Access {
        static NONE: Access = Access { grants: BTreeSet::new(), filters: BTreeMap::new() };
        self.id_of(object).and_then(|id| self.access.get(&id)).map_or(&NONE, Arc::as_ref)
    }

    pub fn succession(&self, user: &str) -> Option<DateTime<Utc>> {
        self.successions.get(user).copied()
    }

    pub fn jobs(&self) -> impl Iterator<Item = &Arc<Job>> {
        self.jobs.values()
    }

    pub fn job(&self, id: JobId) -> Result<&Arc<Job>> {
        self.jobs.get(&id).ok_or_else(|| failure!(Invalid, "job {id} not found"))
    }

    pub fn connections(&self) -> impl Iterator<Item = &Connection> {
        self.connections.values()
    }

    pub fn connection(&self, name: &str) -> Result<&Connection> {
        let hint = || suggestion(name, self.connections.keys().map(String::as_str));
        self.connections.get(name).ok_or_else(|| failure!(Invalid, "connection {name} not found{}", hint()))
    }

    pub fn streams(&self) -> impl Iterator<Item = (&Arc<Table>, &Stream)> {
        self.tables().filter_map(|table| Some((table, table.stream()?)))
    }

    /// Whether a refresh of its database would bring the table back.
    pub fn is_mirrored(&self, table: &Table) -> bool {
        let mirrored =
            self.databases.get(&table.name.database).and_then(|database| database.mirrors.as_ref());
        table
            .remote()
            .is_some_and(|(remote, name)| Some(remote) == mirrored && name.to_lowercase() == table.name.name)
    }

    /// Returns the databases, without the built-in ones.
    pub fn databases(&self) -> impl Iterator<Item = &Database> {
        self.databases.values()
    }

    /// Returns the names of all databases in order, including the built-in ones.
    pub fn database_names(&self) -> Vec<&str> {
        let mut names: Vec<_> = self.databases.keys().map(String::as_str).chain(BUILT_IN_DATABASES).collect();
        names.sort_unstable();
        names
    }

    pub fn has_database(&self, name: &str) -> bool {
        BUILT_IN_DATABASES.contains(&name) || self.databases.contains_key(name)
    }

    pub fn require_database(&self, name: &str) -> Result<()> {
        if !self.has_database(name) {
            bail!(DatabaseNotFound, "database '{name}' not found{}", suggestion(name, self.database_names()));
        }
        Ok(())
    }

    pub fn tables(&self) -> impl Iterator<Item = &Arc<Table>> {
        self.tables.values()
    }

    pub fn find_table(&self, name: &Name) -> Option<&Arc<Table>> {
        self.tables.get(name)
    }

    pub fn table(&self, name: &Name) -> Result<&Arc<Table>> {
        self.find_table(name).ok_or_else(|| {
            let hint = match self.find_cube(name) {
                Some(cube) => {
                    format!("; that is a cube, which answers queries on {}", cube.definition.tables[0])
                }
                None => near(name, self.tables.keys()),
            };
            failure!(TableNotFound, "Table or view not found: {name}{hint}")
        })
    }

    pub fn cubes(&self) -> impl Iterator<Item = &Arc<Cube>> {
        self.cubes.values()
    }

    pub fn find_cube(&self, name: &Name) -> Option<&Arc<Cube>> {
        self.cubes.get(name)
    }

    pub fn cube(&self, name: &Name) -> Result<&Arc<Cube>> {
        self.find_cube(name)
            .ok_or_else(|| failure!(TableNotFound, "cube {name} not found{}", near(name, self.cubes.keys())))
    }
}

fn near<'a>(name: &Name, known: impl Iterator<Item = &'a Name>) -> String {
    suggestion(
        &name.name,
        known.filter(|known| known.database == name.database).map(|known| known.name.as_str()),
    )
}
