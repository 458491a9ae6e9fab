//! A statement after parsing. Names are in lower case, and have their database filled in.

use super::Query;
use crate::catalog::{Column, FileFormat, Name};

pub enum Command {
    Query(Query),
    Explain {
        query: Query,
        analyze: bool,
    },
    Insert(Insert),
    CreateDatabase {
        name: String,
        if_not_exists: bool,
    },
    DropDatabase {
        name: String,
        if_exists: bool,
        cascade: bool,
    },
    CreateTable(CreateTable),
    CreateView(CreateView),
    DropTable {
        name: Name,
        is_view: bool,
        if_exists: bool,
        cascade: bool,
    },
    CreateCube(CreateCube),
    /// REFRESH sets `even_if_fresh`.
    BuildCube {
        name: Name,
        even_if_fresh: bool,
    },
    DropCube {
        name: Name,
        if_exists: bool,
    },
    Use(String),
    Set {
        key: String,
        value: String,
    },
    Show(Show),
}

pub enum Show {
    Databases {
        pattern: Option<String>,
    },
    Tables {
        database: String,
        pattern: Option<String>,
        views_only: bool,
    },
    Cubes {
        database: String,
        pattern: Option<String>,
    },
    Functions {
        pattern: Option<String>,
    },
    /// DESCRIBE sets `with_types`.
    Columns {
        table: Name,
        with_types: bool,
    },
    CreateTable(Name),
    CreateCube(Name),
    Cuboids(Name),
    Segments(Name),
    Settings {
        key: Option<String>,
    },
}

pub struct Insert {
    pub table: Name,
    pub overwrite: bool,
    pub columns: Vec<String>,
    pub query: Query,
}

pub struct CreateTable {
    pub name: Name,
    pub if_not_exists: bool,
    pub columns: Vec<Column>,
    pub comment: Option<String>,
    pub rows: InitialRows,
}

pub enum InitialRows {
    None,
    Query(Query),
    Files { location: String, format: FileFormat },
}

pub struct CreateView {
    pub name: Name,
    pub if_not_exists: bool,
    pub or_replace: bool,
    pub columns: Vec<String>,
    pub comment: Option<String>,
    pub sql: String,
    pub query: Query,
}

pub struct CreateCube {
    pub name: Name,
    pub if_not_exists: bool,
    pub from: String,
    pub dimensions: Vec<NamedSql>,
    pub measures: Vec<NamedSql>,
    pub cuboids: Option<Vec<CuboidChoice>>,
}

pub struct NamedSql {
    pub name: String,
    pub sql: String,
}

pub enum CuboidChoice {
    Base,
    Dimensions(Vec<String>),
}
