//! A built cuboid as a table that plans can scan.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::project_schema;
use datafusion::datasource::{TableType, provider_as_source};
use datafusion::logical_expr::{Expr, LogicalPlanBuilder};
use datafusion::physical_plan::ExecutionPlan;

use super::{BuiltCuboid, Model};
use crate::catalog::ItemId;
use crate::error::Result;
use crate::source::FileVersion;
use crate::source::parquet::scan_files;
use crate::storage::Warehouse;

pub fn dimension_column(id: ItemId) -> String {
    format!("d{}", id.0)
}

#[derive(Debug)]
pub struct CuboidTable {
    schema: SchemaRef,
    pub files: Vec<FileVersion>,
    rows: u64,
}

impl CuboidTable {
    pub fn plan(warehouse: &Warehouse, model: &Model, cuboid: &BuiltCuboid) -> Result<LogicalPlanBuilder> {
        let table = Self {
            schema: Arc::new(Schema::new(model.fields_of(&cuboid.dimensions))),
            files: cuboid.files.iter().map(|file| FileVersion::from(file).located_in(warehouse)).collect(),
            rows: cuboid.rows(),
        };
        LogicalPlanBuilder::scan("cuboid", provider_as_source(Arc::new(table)), None)
    }
}

#[async_trait]
impl TableProvider for CuboidTable {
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
        scan_files(session, project_schema(&self.schema, projection)?, &self.files, self.rows as usize)
    }
}
