//! The tables that queries and builds read, and how we know that one has changed.

mod csv;
mod csv_columns;
mod csv_rows;
mod files;
pub mod folders;
pub mod parquet;
mod view;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::project_schema;
use datafusion::datasource::{DefaultTableSource, TableType, provider_as_source};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableScan};
use datafusion::physical_expr::{PhysicalExpr, expressions};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::scalar::ScalarValue;

pub use files::{CLOCK_TICK, FileVersion, list_files};
pub use view::{expand_views, is_timeless};

use crate::access::Fence;
use crate::catalog::{Column, Content, FileFormat, Table};
use crate::error::{Result, about, bail};
use crate::storage::{Warehouse, digest};

/// A file to be read.
#[derive(Clone, Debug)]
pub struct Piece {
    /// With an absolute path.
    pub file: FileVersion,
    /// None for all.
    pub rows: Option<Vec<Range<usize>>>,
    /// For the columns that come from folders' names.
    pub constants: Vec<ScalarValue>,
}

impl From<FileVersion> for Piece {
    fn from(file: FileVersion) -> Self {
        Self { file, rows: None, constants: Vec::new() }
    }
}

/// What is read from files: the `columns` at `projection`, and then the `constants`.
pub struct Reading<'a> {
    pub pieces: &'a [Piece],
    pub columns: &'a [Column],
    pub projection: &'a [usize],
    pub constants: &'a [Column],
    /// Whether it is an error if no file has a column.
    pub is_strict: bool,
}

/// A kind of file that tables are kept in.
#[async_trait]
pub trait Format: Sync {
    /// The columns of a new table over `files`: those declared, once checked, or else those found.
    async fn columns(
        &self,
        session: &dyn Session,
        files: &[FileVersion],
        declared: Vec<Column>,
    ) -> Result<Vec<Column>>;

    /// Reads at least one file.
    async fn scan(&self, session: &dyn Session, reading: Reading<'_>) -> Result<Arc<dyn ExecutionPlan>>;
}

pub fn reader_of(format: &FileFormat) -> &dyn Format {
    match format {
        FileFormat::Parquet => &parquet::Parquet,
        FileFormat::Csv(options) => options,
    }
}

/// A table as one statement sees it. Its files are listed once, so routing and reading agree on them.
#[derive(Clone, Debug)]
pub struct Source {
    pub table: Arc<Table>,
    schema: SchemaRef,
    warehouse: Warehouse,
    listing: OnceLock<Arc<[FileVersion]>>,
    /// The places in the listing of the files that are read. None for all.
    chosen: Option<Vec<usize>>,
    pub view: Option<LogicalPlan>,
    fence: Option<Fence>,
}

impl Source {
    pub fn new(table: Arc<Table>, warehouse: Warehouse) -> Self {
        Self {
            schema: table.schema(),
            table,
            warehouse,
            listing: OnceLock::new(),
            chosen: None,
            view: None,
            fence: None,
        }
    }

    pub fn within(self, fence: Option<Fence>) -> Self {
        Self { fence, ..self }
    }

    /// `plan` is analyzed.
    pub fn of_view(table: Arc<Table>, warehouse: Warehouse, plan: LogicalPlan) -> Self {
        let fields =
            plan.schema().fields().iter().map(|it| Field::new(it.name(), it.data_type().clone(), true));
        Self {
            schema: Schema::new(Vec::from_iter(fields)).into(),
            view: Some(plan),
            ..Self::new(table, warehouse)
        }
    }

    /// Exactly which data the table holds: an equal entry means equal rows.
    pub fn listing(&self) -> Result<&Arc<[FileVersion]>> {
        if let Some(listing) = self.listing.get() {
            return Ok(listing);
        }
        let files = match &self.table.content {
            Content::Managed { files } => files.iter().map(|file| FileVersion::from(&file.written)).collect(),
            Content::External { location, .. } => {
                list_files(location, self.fence.as_ref()).map_err(|error| self.blame(error))?
            }
            Content::View { .. } => bail!(Invalid, "{} is a view", self.table.name),
        };
        Ok(self.listing.get_or_init(|| files.into()))
    }

    /// It stays the same for as long as the table's columns and rows do.
    pub fn version(&self) -> Result<String> {
        let mut parts = match &self.view {
            Some(plan) => view::versions_behind(plan).map_err(|error| self.blame(error))?,
            None => {
                Vec::from_iter(self.listing()?.iter().map(|FileVersion { path, size, changed, inode }| {
                    format!("{size} {changed} {inode} {}", path.display())
                }))
            }
        };
        parts.sort();
        parts.push(self.table.origin.id.to_string());
        parts.extend(self.table.columns.iter().map(|column| column.name.clone()));
        Ok(digest(parts.join("\0")))
    }

    pub fn plan(self: Arc<Self>) -> Result<LogicalPlanBuilder> {
        LogicalPlanBuilder::scan("source", provider_as_source(self), None)
    }

    /// The table, as if it had only the files at these places in its listing.
    pub fn only(&self, chosen: Vec<usize>) -> Result<Arc<Self>> {
        self.listing().map(|_| Arc::new(Self { chosen: Some(chosen), ..self.clone() }))
    }

    /// `constants` are the wanted columns among those in folders' names.
    pub fn pieces(&self, constants: &[Column]) -> Result<Vec<Piece>> {
        let listing = self.listing()?;
        let chosen = self.chosen.clone().unwrap_or_else(|| (0..listing.len()).collect());
        if let Content::External { location, .. } = &self.table.content {
            let piece = |file: &FileVersion| {
                Ok(Piece {
                    constants: folders::values_of(location, &file.path, constants)?,
                    ..file.clone().into()
                })
            };
            return chosen.into_iter().map(|place| piece(&listing[place])).collect();
        }
        let (mut pieces, mut places) = (Vec::<Piece>::new(), HashMap::new());
        for file in chosen.into_iter().map(|place| &self.table.files()[place]) {
            let place = *places.entry(&file.holder().path).or_insert_with(|| {
                pieces.push(FileVersion::from(file.holder()).located_in(&self.warehouse).into());
                pieces.len() - 1
            });
            if let Some((_, first)) = file.moved_to {
                pieces[place]
                    .rows
                    .get_or_insert_default()
                    .push(first as usize..(first + file.written.rows) as usize);
            }
        }
        Ok(pieces)
    }

    pub fn format(&self) -> &FileFormat {
        match &self.table.content {
            Content::External { format, .. } => format,
            _ => &FileFormat::Parquet,
        }
    }

    pub fn blame(&self, error: datafusion::error::DataFusionError) -> datafusion::error::DataFusionError {
        about(&format!("{} {}", if self.table.is_view() { "view" } else { "table" }, self.table.name), error)
    }
}

/// The provider behind a scan, if it is a `T`.
pub fn provider_of<T: TableProvider>(scan: &TableScan) -> Option<&T> {
    let source: &dyn std::any::Any = scan.source.as_ref();
    let provider: &dyn std::any::Any = source.downcast_ref::<DefaultTableSource>()?.table_provider.as_ref();
    provider.downcast_ref()
}

#[async_trait]
impl TableProvider for Source {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _filters: &[Expr],
        _limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (columns, is_external) =
            (self.table.stored_columns(), matches!(self.table.content, Content::External { .. }));
        let in_files = columns.len() - if is_external { self.table.partitioned_by.len() } else { 0 };
        let wanted = projection.cloned().unwrap_or_else(|| (0..columns.len()).collect());
        let (read, constant): (Vec<usize>, Vec<usize>) = wanted.iter().partition(|place| **place < in_files);
        let constants = Vec::from_iter(constant.iter().map(|place| columns[*place].clone()));
        let pieces = self.pieces(&constants).map_err(|error| self.blame(error))?;
        if pieces.is_empty() {
            return Ok(Arc::new(EmptyExec::new(project_schema(&self.schema, projection)?)));
        }
        let is_strict = is_external && pieces.len() == self.listing()?.len();
        let reading = Reading {
            pieces: &pieces,
            columns: &columns[..in_files],
            projection: &read,
            constants: &constants,
            is_strict,
        };
        let scan =
            reader_of(self.format()).scan(session, reading).await.map_err(|error| self.blame(error))?;
        let scanned = [read, constant].concat();
        let place_of = |column: &usize| scanned.iter().take_while(|other| *other != column).count();
        rearrange(
            scan,
            wanted.iter().map(|column| (place_of(column), self.table.columns[*column].name.as_str())),
        )
    }
}

/// The columns at these places, under these names.
fn rearrange<'a>(
    scan: Arc<dyn ExecutionPlan>,
    columns: impl Iterator<Item = (usize, &'a str)> + Clone,
) -> Result<Arc<dyn ExecutionPlan>> {
    let schema = scan.schema();
    let is_as_scanned =
        |(new, (old, name)): (usize, (usize, &str))| new == old && schema.field(old).name() == name;
    if columns.clone().enumerate().all(is_as_scanned) {
        return Ok(scan);
    }
    let columns = columns.map(|(place, name)| {
        (
            Arc::new(expressions::Column::new(schema.field(place).name(), place)) as Arc<dyn PhysicalExpr>,
            name.to_owned(),
        )
    });
    Ok(Arc::new(ProjectionExec::try_new(Vec::from_iter(columns), scan)?))
}

/// A column's name as SQL finds it.
fn column_name(in_file: &str) -> String {
    in_file.trim().to_lowercase()
}
