//! A segment's files, such as a cuboid or a lookup's snapshot, as a table that plans can scan.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Fields, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{TableReference, project_schema};
use datafusion::datasource::{TableType, provider_as_source};
use datafusion::logical_expr::{Expr, LogicalPlanBuilder};
use datafusion::physical_plan::ExecutionPlan;

use super::block::table_alias;
use super::{BuiltCuboid, Model};
use crate::catalog::{DataFile, ItemId};
use crate::error::Result;
use crate::source::parquet::scan_files;
use crate::source::{FileVersion, Piece};
use crate::storage::Warehouse;

pub fn dimension_column(id: ItemId) -> String {
    format!("d{}", id.0)
}

#[derive(Debug)]
pub struct CuboidTable {
    schema: SchemaRef,
    /// Each with its number of rows.
    pub files: Vec<(Piece, usize)>,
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
        file: &DataFile,
    ) -> Result<LogicalPlanBuilder> {
        let alias = table_alias(position);
        let fields =
            model.schema.iter().filter(|(table, _)| *table == Some(&alias)).map(|(_, field)| field.clone());
        Self::scan_of(alias.clone(), fields.collect(), [file], warehouse)
    }

    pub fn scan_of<'a>(
        name: TableReference,
        fields: Fields,
        files: impl IntoIterator<Item = &'a DataFile>,
        warehouse: &Warehouse,
    ) -> Result<LogicalPlanBuilder> {
        let table = Self {
            schema: Arc::new(Schema::new(fields)),
            files: files
                .into_iter()
                .map(|file| (FileVersion::from(file).located_in(warehouse).into(), file.rows as usize))
                .collect(),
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
        scan_files(
            session,
            project_schema(&self.schema, projection)?.into(),
            self.files.iter().map(|(piece, rows)| (piece, *rows)),
        )
    }
}
