//! A built cuboid, or a lookup's snapshot, as a table that plans can scan.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Fields, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{TableReference, project_schema};
use datafusion::datasource::{TableType, provider_as_source};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::physical_plan::ExecutionPlan;

use super::block::table_alias;
use super::{BuiltCuboid, Model};
use crate::catalog::{DataFile, ItemId};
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
        Self::scan_of("cuboid".into(), model.fields_of(&cuboid.dimensions), &cuboid.files, warehouse)
    }

    /// Of the lookup at a position, under that position's alias.
    pub fn snapshot_plan(
        warehouse: &Warehouse,
        model: &Model,
        position: usize,
        file: Option<&DataFile>,
    ) -> Result<LogicalPlan> {
        let alias = table_alias(position);
        let fields =
            model.schema.iter().filter(|(table, _)| *table == Some(&alias)).map(|(_, field)| field.clone());
        Self::scan_of(alias.clone(), fields.collect(), file.map_or(&[], std::slice::from_ref), warehouse)?
            .build()
    }

    fn scan_of(
        name: TableReference,
        fields: Fields,
        files: &[DataFile],
        warehouse: &Warehouse,
    ) -> Result<LogicalPlanBuilder> {
        let table = Self {
            schema: Arc::new(Schema::new(fields)),
            files: files.iter().map(|file| FileVersion::from(file).located_in(warehouse)).collect(),
            rows: files.iter().map(|file| file.rows).sum(),
        };
        LogicalPlanBuilder::scan(name, provider_as_source(Arc::new(table)), None)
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
