//! Declares what the catalog stores of databases, tables and views. These types are a stored format: see
//! docs/storage.md before changing one.

use std::path::PathBuf;
use std::sync::Arc;

use cubegate_base::dialect::SqlSetting;
use cubegate_base::error::{Result, failure};
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use serde::{Deserialize, Serialize};

use super::access::Object;
use super::column_type::ColumnType;
use super::connections::{Remote, Stream, WindowPart};
use super::names::{Name, Origin};
use crate::ids::TableId;
use crate::warehouse::DataFile;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Database {
    pub name: String,
    pub origin: Origin,
    /// The remote database that this one mirrors, with a table for each of the remote tables.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mirrors: Option<Remote>,
}

/// A table or a view.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Table {
    pub name: Name,
    pub origin: Origin,
    pub columns: Vec<Column>,
    pub comment: Option<String>,
    pub content: Content,
    /// The positions of the partition columns. An external table has these columns last, and their values in its
    /// folders' names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub partitioned_by: Vec<usize>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    #[serde(rename = "type")]
    pub column_type: ColumnType,
    pub comment: Option<String>,
    /// The column's name in a managed table's files, if that differs from `name`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stored_as: Option<String>,
    /// The length `n`, if the column was declared as `CHAR(n)`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub char_length: Option<u64>,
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
    /// A table on a connection's server, where its name is `table`.
    Connected {
        remote: Remote,
        table: String,
    },
    Stream {
        files: Vec<TableFile>,
        stream: Box<Stream>,
    },
    /// `selected` names the query's column behind each of the view's, so `*` cannot shift them later.
    View {
        query: String,
        written_in: SqlSetting,
        selected: Vec<String>,
    },
}

/// Rows that one write gave to a managed table. Cubes know them by `written`, wherever they are now.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TableFile {
    pub written: DataFile,
    /// The values of the table's partition columns, as text.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub partition: Vec<Option<String>>,
    /// The file that the rows have moved to, if any, and the number of their first row there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub moved_to: Option<(DataFile, u64)>,
    /// The part of a window that the file holds, if the table is a stream.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub window: Option<WindowPart>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FileFormat {
    Parquet,
    Csv(TextOptions),
    Orc,
    Json(TextOptions),
    HiveText(TextOptions),
    Delta,
}

/// The options of a text format. Where one is missing, the format's default holds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TextOptions {
    pub header: bool,
    pub delimiter: Option<u8>,
    pub skip_lines: usize,
    pub null_text: Option<String>,
    pub skip_footer_lines: usize,
    pub quote: Option<u8>,
    pub escape: Option<u8>,
    pub item_delimiter: Option<u8>,
    pub key_delimiter: Option<u8>,
    pub encoding: Option<String>,
    pub decimal_comma: bool,
    pub date_format: Option<String>,
    pub timestamp_format: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub thousands_comma: bool,
    /// The columns that stay text, and whose type is not to be guessed. This matters only while a table is created.
    #[serde(skip)]
    pub text_columns: Vec<String>,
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

    pub fn is_managed(&self) -> bool {
        matches!(self.content, Content::Managed { .. })
    }

    /// Returns the length of a `CHAR(n)` column that other systems write, since they may pad its values with spaces.
    pub fn padding_of(&self, column: &Column) -> Option<u64> {
        column
            .char_length
            .filter(|_| matches!(self.content, Content::External { .. } | Content::Connected { .. }))
    }

    /// Returns the table's files in the warehouse. Only managed tables and streams have any.
    pub fn files(&self) -> &[TableFile] {
        if let Content::Managed { files } | Content::Stream { files, .. } = &self.content {
            files
        } else {
            &[]
        }
    }

    pub fn stream(&self) -> Option<&Stream> {
        if let Content::Stream { stream, .. } = &self.content { Some(stream) } else { None }
    }

    pub fn require_stream(&self) -> Result<&Stream> {
        self.stream().ok_or_else(|| failure!(Invalid, "{} is not a stream", self.name))
    }

    /// Returns the table's database and name on a connection's server.
    pub fn remote(&self) -> Option<(&Remote, &str)> {
        if let Content::Connected { remote, table } = &self.content { Some((remote, table)) } else { None }
    }

    pub fn connection(&self) -> Option<String> {
        let of_stream = || Some(self.stream()?.options.get("connection")?.to_lowercase());
        self.remote().map(|(remote, _)| remote.connection.clone()).or_else(of_stream)
    }

    /// Whether `columns` differ from the table's own only by some added at the end, before the partition columns. The
    /// last `partition_count` of them are partition columns.
    pub fn has_grown_to(&self, columns: &[Column], partition_count: usize) -> bool {
        let shape = |columns: &[Column]| {
            Vec::from_iter(columns.iter().map(|it| (it.name.clone(), it.column_type.clone(), it.char_length)))
        };
        let (own, own_partitions) = self.columns.split_at(self.columns.len() - self.partitioned_by.len());
        let (new, new_partitions) = columns.split_at(columns.len() - partition_count);
        shape(new).starts_with(&shape(own)) && shape(new_partitions) == shape(own_partitions)
    }

    pub fn partition_columns(&self) -> impl Iterator<Item = &Column> {
        self.partitioned_by.iter().map(|place| &self.columns[*place])
    }

    /// Returns the columns under the names that the table's files have for them.
    pub fn stored_columns(&self) -> Vec<Column> {
        let stored =
            |it: &Column| Column::new(it.stored_as.as_ref().unwrap_or(&it.name), it.column_type.clone());
        self.columns.iter().map(stored).collect()
    }
}

impl Column {
    pub fn new(name: impl Into<String>, column_type: ColumnType) -> Self {
        Self { name: name.into(), column_type, comment: None, stored_as: None, char_length: None }
    }
}

impl TableFile {
    pub fn is_fragment(&self) -> bool {
        self.window.is_some_and(|part| part.is_fragment)
    }

    pub fn holder(&self) -> &DataFile {
        self.moved_to.as_ref().map_or(&self.written, |(file, _)| file)
    }
}

pub fn schema_of(columns: &[Column]) -> SchemaRef {
    let fields = columns.iter().map(|column| Field::new(&column.name, column.column_type.to_arrow(), true));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

impl Table {
    pub fn id(&self) -> TableId {
        TableId(self.origin.id.0)
    }
}
