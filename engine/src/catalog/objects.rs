//! What the catalog stores. These types are a stored format: see docs/storage.md before changing one.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{ColumnType, Object};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Name {
    pub database: String,
    pub name: String,
}

impl fmt::Display for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{}", self.database, self.name)
    }
}

/// What every object has. The id tells it from an earlier or later object of the same name.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Origin {
    pub id: Uuid,
    pub owner: String,
    pub created: DateTime<Utc>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Database {
    pub name: String,
    pub origin: Origin,
}

/// A table or a view.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Table {
    pub name: Name,
    pub origin: Origin,
    pub columns: Vec<Column>,
    pub comment: Option<String>,
    pub content: Content,
    /// The places of these columns. An external table has their values in its folders' names, and has them last.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub partitioned_by: Vec<usize>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    #[serde(rename = "type")]
    pub column_type: ColumnType,
    pub comment: Option<String>,
    /// Its name in a managed table's files, if that is another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stored_as: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Content {
    Managed {
        files: Vec<TableFile>,
    },
    External {
        location: PathBuf,
        format: FileFormat,
    },
    /// `selected` names the query's column behind each of the view's, so `*` cannot shift them later.
    View {
        query: String,
        written_in: SqlSetting,
        selected: Vec<String>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DataFile {
    /// From the warehouse's root.
    pub path: String,
    pub size: u64,
    pub rows: u64,
    /// A cuboid's inverted indexes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub index: Option<Box<DataFile>>,
}

impl DataFile {
    pub fn with_index(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(self.index.as_deref())
    }
}

/// Rows that one write gave to a managed table. Cubes know them by `written`, wherever they are now.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TableFile {
    pub written: DataFile,
    /// The values of the table's partition columns, as text.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub partition: Vec<Option<String>>,
    /// The file that now holds them, and the number of their first row there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub moved_to: Option<(DataFile, u64)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FileFormat {
    Parquet,
    Csv(CsvOptions),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CsvOptions {
    pub header: bool,
    /// None takes it from each file's first row.
    pub delimiter: Option<u8>,
    pub skip_lines: usize,
    /// Besides the empty field.
    pub null_text: Option<String>,
}

/// What gives SQL text its meaning. Stored SQL keeps the one that it was written in.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SqlSetting {
    pub database: String,
    pub double_quoted_strings: bool,
    pub time_zone: String,
    #[serde(default)]
    pub dialect: SqlDialect,
    #[serde(default)]
    pub postgres_strings: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SqlDialect {
    #[default]
    Hive,
    Mysql,
}

impl Table {
    pub fn schema(&self) -> SchemaRef {
        schema_of(&self.columns)
    }

    pub fn object(&self) -> Object {
        Object::Table(self.name.clone())
    }

    pub fn is_view(&self) -> bool {
        matches!(self.content, Content::View { .. })
    }

    /// Empty unless it is managed.
    pub fn files(&self) -> &[TableFile] {
        if let Content::Managed { files } = &self.content { files } else { &[] }
    }

    pub fn partition_columns(&self) -> impl Iterator<Item = &Column> {
        self.partitioned_by.iter().map(|place| &self.columns[*place])
    }

    /// With the names that its files have for them.
    pub fn stored_columns(&self) -> Vec<Column> {
        let stored =
            |it: &Column| Column::new(it.stored_as.as_ref().unwrap_or(&it.name), it.column_type.clone());
        self.columns.iter().map(stored).collect()
    }
}

impl Column {
    pub fn new(name: impl Into<String>, column_type: ColumnType) -> Self {
        Self { name: name.into(), column_type, comment: None, stored_as: None }
    }
}

impl TableFile {
    pub fn holder(&self) -> &DataFile {
        self.moved_to.as_ref().map_or(&self.written, |(file, _)| file)
    }
}

pub fn schema_of(columns: &[Column]) -> SchemaRef {
    let fields = columns.iter().map(|column| Field::new(&column.name, column.column_type.to_arrow(), true));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}
