//! A segment's files, such as a cuboid or a lookup's snapshot, as a table that plans can scan.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Fields, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, TableReference, project_schema};
use datafusion::datasource::{TableType, provider_as_source};
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlanBuilder, TableProviderFilterPushDown};
use datafusion::physical_expr::create_physical_expr;
use datafusion::physical_plan::ExecutionPlan;

use super::block::table_alias;
use super::expressions::{cannot_fail, has_subquery};
use super::{BuiltCuboid, Model};
use crate::catalog::{DataFile, ItemId};
use crate::context::Shared;
use crate::error::Result;
use crate::scan::{CuboidScan, ScanCache};

pub fn dimension_column(id: ItemId) -> String {
    format!("d{}", id.0)
}

#[derive(Debug)]
pub struct CuboidTable {
    schema: SchemaRef,
    files: Vec<DataFile>,
    cache: Arc<ScanCache>,
}

impl CuboidTable {
    pub fn plan(engine: &Shared, model: &Model, cuboid: &BuiltCuboid) -> Result<LogicalPlanBuilder> {
        Self::scan_of("cuboid".into(), model.fields_of(&cuboid.dimensions), &cuboid.files, engine)
    }

    /// Of the lookup at a position, under that position's alias.
    pub fn snapshot_plan(
        engine: &Shared,
        model: &Model,
        position: usize,
        file: &DataFile,
    ) -> Result<LogicalPlanBuilder> {
        let alias = table_alias(position);
        let fields =
            model.schema.iter().filter(|(table, _)| *table == Some(&alias)).map(|(_, field)| field.clone());
        Self::scan_of(alias.clone(), fields.collect(), [file], engine)
    }

    pub fn scan_of<'a>(
        name: TableReference,
        fields: Fields,
        files: impl IntoIterator<Item = &'a DataFile>,
        engine: &Shared,
    ) -> Result<LogicalPlanBuilder> {
        let table = Self {
            schema: Arc::new(Schema::new(fields)),
            files: files.into_iter().cloned().collect(),
            cache: engine.scans.clone(),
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

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        let schema = DFSchema::try_from(self.schema.clone())?;
        // A later step mends how floats compare, but not within a scan.
        let has_float = |filter: &Expr| {
            let is_float = |part: &Expr| Ok(part.get_type(&schema)?.is_floating());
            unnormalize_col(filter.clone()).exists(is_float).unwrap_or(true)
        };
        let support = |filter: &&Expr| match cannot_fail(filter, &self.schema) {
            true => TableProviderFilterPushDown::Exact,
            false if has_subquery(filter) || filter.is_volatile() || has_float(filter) => {
                TableProviderFilterPushDown::Unsupported
            }
            false => TableProviderFilterPushDown::Inexact,
        };
        Ok(filters.iter().map(support).collect())
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (schema, mut safe, mut risky) =
            (DFSchema::try_from(self.schema.clone())?, Vec::new(), Vec::new());
        for filter in filters {
            let physical =
                create_physical_expr(filter, &schema, session.execution_props(), &Default::default())?;
            if cannot_fail(filter, &self.schema) { &mut safe } else { &mut risky }.push(physical);
        }
        let (output, threads) =
            (project_schema(&self.schema, projection)?, session.config().target_partitions());
        Ok(Arc::new(CuboidScan::new(
            &self.cache,
            &self.files,
            (&self.schema, output),
            (safe, risky),
            threads,
        )?))
    }
}
