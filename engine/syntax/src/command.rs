//! Defines what a statement is after parsing. Its names are in lower case, and have their database filled in.

use cubegate_storage::catalog::{
    AggregationGroup, Column, Grant, Grantee, ItemId, Name, Object, Partitioning, Remote, Task,
    WrittenOptions,
};
use cubegate_storage::ids::JobId;

use crate::normalize::Query;

pub enum Command {
    Query(Query),
    Explain {
        query: Query,
        analyze: bool,
    },
    /// A SHOW that runs as a query. Its subject, if it has one, must exist.
    Listing {
        query: Query,
        subject: Option<Subject>,
    },
    Show(Show),
    RecommendCubes,
    CheckWarehouse,
    /// Lists the databases of the named connection.
    RemoteDatabases(String),
    Use(String),
    Set {
        key: String,
        value: String,
    },
    Assign(Vec<Assignment>),
    Transaction(TransactionStep),
    Write(Write),
}

/// A change to the warehouse.
pub enum Write {
    Insert(Insert),
    CreateDatabase {
        name: String,
        if_not_exists: bool,
        mirrors: Option<Remote>,
    },
    DropDatabase {
        name: String,
        if_exists: bool,
        cascade: bool,
    },
    CreateTable(CreateTable),
    CreateConnectedTable {
        name: Name,
        if_not_exists: bool,
        remote: Remote,
        table: String,
    },
    RefreshDatabase(String),
    RefreshTable(Name),
    CreateConnection(CreateConnection),
    DropConnection {
        name: String,
        if_exists: bool,
    },
    CreateStream(CreateStream),
    AlterStream(Name, StreamChange),
    CreateView(CreateView),
    DropTable {
        name: Name,
        kind: TableKind,
        if_exists: bool,
        cascade: bool,
    },
    CreateCube(CreateCube),
    /// Starts the job of a BUILD, REFRESH or MERGE CUBE.
    StartJob {
        cube: Name,
        task: Task,
        waits: bool,
    },
    SteerJob(JobId, Steering),
    AlterCube(Name, CubeChange),
    OptimizeCube {
        cube: Name,
        waits: bool,
    },
    PurgeCube(Name),
    AlterTable(Name, TableChange),
    /// The query selects the rows that are to be deleted from the table.
    Delete(Name, Query),
    Truncate(Name, PartitionSpec),
    DropPartition(Name, PartitionSpec),
    OptimizeTable(Name),
    Access(Object, AccessChange),
    Vacuum,
    Backup(String),
    ExportCube(Name, String),
    ImportCube(String),
    DropCube {
        name: Name,
        if_exists: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Steering {
    Pause,
    Resume,
    Cancel,
}

#[derive(Clone, Copy, PartialEq)]
pub enum TableKind {
    Table,
    View,
    Stream,
}

impl TableKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Table => "table",
            Self::View => "view",
            Self::Stream => "stream",
        }
    }
}

pub enum StreamChange {
    SetOptions(WrittenOptions),
    Pause(bool),
    Assign(Vec<i32>, String),
    Rebalance,
    Restart { at_end: bool },
}

pub enum CubeChange {
    AddDimension(NamedSql),
    AddMeasure(NamedSql),
    AddCuboid(CuboidChoice),
    DropDimension(String),
    DropMeasure(String),
    DropCuboid(CuboidChoice),
    /// Sets the cuboids that OPTIMIZE CUBE has chosen.
    SetCuboids(Vec<Vec<ItemId>>),
    AddTableIndex(Vec<NamedSql>),
    DropTableIndex(Vec<String>),
    Enable(bool),
    SetOptions(Vec<(String, String)>),
}

pub enum AccessChange {
    Grant(Vec<Grant>),
    Revoke(Vec<Grant>),
    CreateFilter { name: String, or_replace: bool, grantees: Vec<Grantee>, condition: String },
    DropFilter { name: String, if_exists: bool },
    Owner(String),
}

pub enum TableChange {
    AddColumns(Vec<Column>),
    RenameColumn { from: String, to: String },
    Rename(Name),
}

/// Partition columns, each with the query that gives its value if that is fixed.
pub type PartitionSpec = Vec<(String, Option<Query>)>;

pub enum Subject {
    Database(String),
    Table(Name),
}

pub struct Assignment {
    /// The variable's name, with its `@` or `@@`.
    pub name: String,
    pub value: Assigned,
}

pub enum Assigned {
    Default,
    Text(String),
    Query(Query),
}

#[derive(Clone, Copy)]
pub enum TransactionStep {
    Begin { is_read_only: bool },
    Commit,
    Rollback,
}

pub enum Show {
    Databases { pattern: Option<String> },
    Tables { database: String, pattern: Option<String>, views_only: bool },
    Cubes { database: String, pattern: Option<String> },
    Functions { pattern: Option<String> },
    TableDetails { database: String, pattern: Option<String> },
    Columns(Name),
    Description { table: Name, written: String, is_extended: bool },
    Partitions(Name),
    Grants { grantee: Option<Grantee>, object: Option<Object> },
    CreateDatabase(String),
    CreateTable(Name),
    CreateCube(Name),
    CreateStream(Name),
    Connections,
    Streams { database: String },
    Cuboids(Name),
    Segments(Name),
    Jobs,
    Settings { key: Option<String> },
}

pub struct Insert {
    pub table: Name,
    pub overwrite: bool,
    pub partition: PartitionSpec,
    pub columns: Vec<String>,
    pub query: Query,
}

pub struct CreateTable {
    pub name: Name,
    pub if_not_exists: bool,
    pub columns: Vec<Column>,
    pub comment: Option<String>,
    /// The partition columns. One that is defined among the other columns is given by its name alone.
    pub partitioned_by: Vec<(String, Option<Column>)>,
    pub rows: InitialRows,
    pub storage: StorageClauses,
}

pub enum InitialRows {
    None,
    Query(Query),
    Files { location: String },
}

pub struct CreateConnection {
    pub name: String,
    pub if_not_exists: bool,
    pub or_replace: bool,
    /// The word after TYPE, in lower case.
    pub kind: String,
    pub options: WrittenOptions,
}

pub struct CreateStream {
    pub name: Name,
    pub if_not_exists: bool,
    pub columns: Vec<Column>,
    pub options: WrittenOptions,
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
    pub partitioning: Option<Partitioning>,
    pub cuboids: Option<Vec<CuboidChoice>>,
    pub groups: Vec<AggregationGroup<String>>,
    pub table_indexes: Vec<Vec<NamedSql>>,
    pub options: Vec<(String, String)>,
}

pub struct NamedSql {
    pub name: String,
    pub sql: String,
}

pub enum CuboidChoice {
    Base,
    Dimensions(Vec<String>),
}

#[derive(Default)]
pub struct StorageClauses {
    /// The name of a format, or the class of one of Hive's input formats.
    pub stored_as: Option<String>,
    pub serde: Option<String>,
    /// Hive's properties, with their keys in lower case.
    pub properties: std::collections::BTreeMap<String, String>,
    pub(crate) has_row_format: bool,
    pub(crate) has_properties: bool,
    pub(crate) has_buckets: bool,
    pub options: Option<Vec<(String, String)>>,
}
