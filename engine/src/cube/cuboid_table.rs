//! A segment's files, such as a cuboid or a lookup's snapshot, as a table that plans can scan.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Fields, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, TableReference, project_schema};
use datafusion::datasource::table_schema::TableSchema;
use datafusion::datasource::{TableType, provider_as_source};
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlanBuilder, TableProviderFilterPushDown};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{PhysicalExpr, conjunction_opt, create_physical_expr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;

use super::block::table_alias;
use super::expressions::{cannot_fail, has_subquery};
use super::{BuiltCuboid, Model};
use crate::catalog::{DataFile, ItemId};
use crate::compute::ForCluster;
use crate::context::Shared;
use crate::error::Result;
use crate::scan::{CuboidScan, ScanCache};
use crate::source::{Piece, parquet};

pub fn dimension_column(id: ItemId) -> String {
    format!("d{}", id.0)
}

#[derive(Debug)]
pub struct CuboidTable {
    schema: SchemaRef,
    files: Vec<DataFile>,
    cache: Arc<ScanCache>,
}

fn is_for_cluster(session: &dyn Session) -> bool {
    session.config_options().extensions.get::<ForCluster>().is_some()
}

impl CuboidTable {
    /// Of the scan in [`Self::plan`].
    pub const NAME: &str = "cuboid";

    pub fn plan(engine: &Shared, model: &Model, cuboid: &BuiltCuboid) -> Result<LogicalPlanBuilder> {
        Self::scan_of(Self::NAME.into(), model.fields_of(&cuboid.dimensions), &cuboid.files, engine)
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

    /// By DataFusion's reader, which needs nothing of this engine.
    fn plain_scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        conditions: Vec<Arc<dyn PhysicalExpr>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let located = |file| Piece::from(self.cache.warehouse.locate(file));
        let pieces = Vec::from_iter(self.files.iter().map(located));
        let with_rows = pieces.iter().zip(self.files.iter().map(|file| file.rows as usize));
        let mut scan = parquet::scan_files(
            session,
            TableSchema::builder(self.schema.clone()).build(),
            with_rows,
            &[],
            0,
        )?;
        if let Some(condition) = conjunction_opt(conditions) {
            scan = Arc::new(FilterExec::try_new(condition, scan)?);
        }
        let places = projection.cloned().unwrap_or_else(|| (0..self.schema.fields().len()).collect());
        let columns = places.into_iter().map(|place| {
            let name = self.schema.field(place).name();
            (Arc::new(Column::new(name, place)) as Arc<dyn PhysicalExpr>, name.clone())
        });
        Ok(Arc::new(ProjectionExec::try_new(Vec::from_iter(columns), scan)?))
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
        if is_for_cluster(session) {
            return self.plain_scan(session, projection, safe);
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
