//! The tables that queries and builds read, and how we know that one has changed.

mod csv;
mod csv_columns;
mod csv_rows;
mod files;
pub mod parquet;

use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::project_schema;
use datafusion::datasource::{DefaultTableSource, TableType};
use datafusion::logical_expr::{Expr, TableScan};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;

pub use files::{Coverage, FileVersion, list_files};

use crate::catalog::{Column, Content, FileFormat, Table};
use crate::error::{Result, about, bail};
use crate::storage::Warehouse;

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

    /// Reads the columns at `projection` from at least one file.
    async fn scan(
        &self,
        session: &dyn Session,
        files: &[FileVersion],
        columns: &[Column],
        projection: &[usize],
    ) -> Result<Arc<dyn ExecutionPlan>>;
}

pub fn reader_of(format: &FileFormat) -> &dyn Format {
    match format {
        FileFormat::Parquet => &parquet::Parquet,
        FileFormat::Csv(options) => options,
    }
}

/// A table as one statement sees it. Its files are listed once, so routing and reading agree on them.
#[derive(Debug)]
pub struct Source {
    pub table: Arc<Table>,
    schema: SchemaRef,
    warehouse: Warehouse,
    coverage: OnceLock<Coverage>,
}

impl Source {
    pub fn new(table: Arc<Table>, warehouse: Warehouse) -> Self {
        Self { schema: table.schema(), table, warehouse, coverage: OnceLock::new() }
    }

    pub fn coverage(&self) -> Result<&Coverage> {
        if let Some(coverage) = self.coverage.get() {
            return Ok(coverage);
        }
        let files = match &self.table.content {
            Content::Managed { files } => files.iter().map(FileVersion::from).collect(),
            Content::External { location, .. } => list_files(location).map_err(|error| self.blame(error))?,
            Content::View { .. } => bail!(Invalid, "{} is a view", self.table.name),
        };
        Ok(self.coverage.get_or_init(|| Coverage::Files(files)))
    }

    /// The files, with absolute paths.
    pub fn files(&self) -> Result<Vec<FileVersion>> {
        let Coverage::Files(files) = self.coverage()?;
        Ok(files.iter().map(|file| file.located_in(&self.warehouse)).collect())
    }

    pub fn format(&self) -> &FileFormat {
        match &self.table.content {
            Content::External { format, .. } => format,
            _ => &FileFormat::Parquet,
        }
    }

    pub fn blame(&self, error: datafusion::error::DataFusionError) -> datafusion::error::DataFusionError {
        about(&format!("table {}", self.table.name), error)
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
        let files = self.files()?;
        if files.is_empty() {
            return Ok(Arc::new(EmptyExec::new(project_schema(&self.schema, projection)?)));
        }
        let columns = &self.table.columns;
        let projection = projection.cloned().unwrap_or_else(|| (0..columns.len()).collect());
        reader_of(self.format())
            .scan(session, &files, columns, &projection)
            .await
            .map_err(|error| self.blame(error))
    }
}

/// A column's name as SQL finds it.
fn column_name(in_file: &str) -> String {
    in_file.trim().to_lowercase()
}
