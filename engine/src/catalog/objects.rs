//! What the catalog stores. These types are a stored format: see docs/storage.md before changing one.

use std::collections::{BTreeSet, HashSet};
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::ColumnType;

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
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    #[serde(rename = "type")]
    pub column_type: ColumnType,
    pub comment: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Content {
    Managed {
        files: Vec<DataFile>,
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
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FileFormat {
    Parquet,
    Csv(CsvOptions),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CsvOptions {
    pub header: bool,
    /// None takes it from each file's first row.
    pub delimiter: Option<u8>,
    pub skip_lines: usize,
    /// Besides the empty field.
    pub null_text: Option<String>,
}

/// What gives SQL text its meaning. Stored SQL keeps the one that it was written in.
#[derive(Clone, Debug, Serialize, Deserialize)]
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

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cube {
    pub name: Name,
    pub origin: Origin,
    pub definition: CubeDefinition,
    pub segments: Vec<Segment>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CubeDefinition {
    pub written_in: SqlSetting,
    /// The joins and the filter: all that follows FROM.
    pub from: String,
    /// The tables in `from`, the fact table first.
    pub tables: Vec<Name>,
    pub dimensions: Vec<CubeItem>,
    pub measures: Vec<CubeItem>,
    /// The dimension ids of each cuboid, in sort order. None leaves the choice to us.
    pub cuboids: Option<Vec<Vec<ItemId>>>,
    /// Each stands for further cuboids.
    #[serde(default)]
    pub groups: Vec<AggregationGroup<ItemId>>,
    #[serde(default)]
    pub partitioning: Option<Partitioning>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AggregationGroup<T> {
    pub include: Vec<T>,
    pub mandatory: Vec<T>,
    pub hierarchies: Vec<Vec<T>>,
    pub joints: Vec<Vec<T>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Partitioning {
    pub column: String,
    /// A pattern of Java's, if the column is text or a number.
    pub format: Option<String>,
    /// `HOUR`, `DAY`, `MONTH` or `YEAR`.
    pub every: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ItemId(pub u32);

/// A dimension or a measure.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CubeItem {
    pub id: ItemId,
    pub name: String,
    pub sql: String,
}

/// The result of one build. Its manifest, in `folder`, is read when it is first needed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Segment {
    pub id: Uuid,
    pub folder: String,
    pub built: DateTime<Utc>,
}

impl Table {
    pub fn schema(&self) -> SchemaRef {
        schema_of(&self.columns)
    }

    pub fn is_view(&self) -> bool {
        matches!(self.content, Content::View { .. })
    }
}

pub fn schema_of(columns: &[Column]) -> SchemaRef {
    let fields = columns.iter().map(|column| Field::new(&column.name, column.column_type.to_arrow(), true));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

impl CubeDefinition {
    /// Such as `(d_year, c_region)`.
    pub fn cuboid_name(&self, dimensions: &[ItemId]) -> String {
        let names =
            dimensions.iter().filter_map(|id| self.dimensions.iter().find(|dimension| dimension.id == *id));
        format!("({})", names.map(|dimension| dimension.name.as_str()).collect::<Vec<_>>().join(", "))
    }

    /// Each set of dimensions once.
    pub fn cuboids_to_build(&self) -> Vec<Vec<ItemId>> {
        if self.cuboids.is_none() && self.groups.is_empty() {
            return vec![self.dimensions.iter().map(|dimension| dimension.id).collect()];
        }
        let mut seen = HashSet::new();
        let all = self
            .cuboids
            .iter()
            .flatten()
            .cloned()
            .chain(self.groups.iter().flat_map(AggregationGroup::cuboids));
        all.filter(|cuboid| seen.insert(BTreeSet::from_iter(cuboid.clone()))).collect()
    }
}
