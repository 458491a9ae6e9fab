use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{BUILT_IN_DATABASES, Content, Cube, DataFile, Database, Name, Segment, Table};
use crate::error::{Result, bail, failure, suggestion};

/// The catalog as of one commit.
#[derive(Clone, Debug, Default)]
pub struct Catalog {
    pub version: u64,
    databases: BTreeMap<String, Database>,
    tables: BTreeMap<Name, Arc<Table>>,
    cubes: BTreeMap<Name, Arc<Cube>>,
}

/// One step of a commit. This is a stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    PutDatabase(Database),
    DropDatabase(String),
    PutTable(Arc<Table>),
    DropTable(Name),
    WriteFiles { table: Name, overwrite: bool, files: Vec<DataFile> },
    PutCube(Arc<Cube>),
    DropCube(Name),
    SetSegments { cube: Name, segments: Vec<Segment> },
}

impl Catalog {
    pub fn apply(&mut self, change: Change) -> Result<()> {
        match change {
            Change::PutDatabase(database) => drop(self.databases.insert(database.name.clone(), database)),
            Change::DropDatabase(name) => drop(self.databases.remove(&name)),
            Change::PutTable(table) => drop(self.tables.insert(table.name.clone(), table)),
            Change::DropTable(name) => drop(self.tables.remove(&name)),
            Change::PutCube(cube) => drop(self.cubes.insert(cube.name.clone(), cube)),
            Change::DropCube(name) => drop(self.cubes.remove(&name)),
            Change::WriteFiles { table, overwrite, files: written } => {
                let content = self.tables.get_mut(&table).map(|table| &mut Arc::make_mut(table).content);
                let Some(Content::Managed { files }) = content else {
                    bail!(Storage, "{table} is not a managed table")
                };
                if overwrite {
                    files.clear();
                }
                files.extend(written);
            }
            Change::SetSegments { cube, segments } => match self.cubes.get_mut(&cube) {
                Some(cube) => Arc::make_mut(cube).segments = segments,
                None => bail!(Storage, "{cube} is not a cube"),
            },
        }
        Ok(())
    }

    /// The changes that make this catalog from an empty one.
    pub fn as_changes(&self) -> Vec<Change> {
        let databases = self.databases.values().cloned().map(Change::PutDatabase);
        let tables = self.tables().cloned().map(Change::PutTable);
        databases.chain(tables).chain(self.cubes().cloned().map(Change::PutCube)).collect()
    }

    /// In order, with those that always exist.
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
