//! Declares the grants and row filters that say who may use an object. These types are a stored format.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use cubegate_base::dialect::SqlSetting;
use serde::{Deserialize, Serialize};

use super::names::Name;

/// Something that has an owner.
#[derive(Clone, Debug, PartialEq)]
pub enum Object {
    Database(String),
    /// A table or a view.
    Table(Name),
    Cube(Name),
    Connection(String),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Access {
    pub grants: BTreeSet<Grant>,
    /// The row filters, by their names.
    pub filters: BTreeMap<String, RowFilter>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Grant {
    pub grantee: Grantee,
    pub privilege: Privilege,
    /// The column that is granted. `None` grants all columns, present and future.
    pub column: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Grantee {
    User(String),
    Group(String),
    Public,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Privilege {
    Select,
    Insert,
    Create,
    Build,
    Usage,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RowFilter {
    pub grantees: Vec<Grantee>,
    pub condition: String,
    pub written_in: SqlSetting,
    /// The user whose rights the condition's subqueries have.
    pub author: String,
    /// The owners of the tables that the subqueries read. Anybody else's table of such a name is an impostor.
    pub relies_on: BTreeSet<String>,
}

impl Object {
    /// Returns the name of the object's database. For a connection it is empty, which no database's name can be.
    pub fn database(&self) -> &str {
        match self {
            Self::Database(database)
            | Self::Table(Name { database, .. })
            | Self::Cube(Name { database, .. }) => database,
            Self::Connection(_) => "",
        }
    }

    /// Returns the privileges that can be granted on the object.
    pub fn privileges(&self) -> &'static [Privilege] {
        use Privilege::*;
        match self {
            Self::Database(_) => &[Select, Insert, Create, Build],
            Self::Table(_) => &[Select, Insert],
            Self::Cube(_) => &[Select, Build],
            Self::Connection(_) => &[Usage],
        }
    }
}

impl fmt::Display for Object {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Database(name) => write!(formatter, "database {name}"),
            Self::Table(name) => write!(formatter, "table {name}"),
            Self::Cube(name) => write!(formatter, "cube {name}"),
            Self::Connection(name) => write!(formatter, "connection {name}"),
        }
    }
}

impl Privilege {
    pub fn name(self) -> String {
        format!("{self:?}").to_uppercase()
    }
}
