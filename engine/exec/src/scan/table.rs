//! Presents a segment's files, such as a cuboid or a lookup's snapshot, as a table that plans can scan.

use std::sync::Arc;

use async_trait::async_trait;
use cubegate_base::error::Result;
use cubegate_base::expressions::{has_part, has_subquery, subquery_of};
use cubegate_connectors::format::{FileSplit, parquet};
use cubegate_functions::analysis::cannot_fail;
use cubegate_storage::warehouse::DataFile;
use datafusion::arrow::datatypes::{Fields, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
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

use super::cache::ScanCache;
use super::exec::CuboidScan;
use crate::mode::ForCluster;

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
    /// The name that a cuboid has in a plan.
    pub const NAME: &str = "cuboid";

    pub fn scan_of<'a>(
        name: TableReference,
        fields: Fields,
        files: impl IntoIterator<Item = &'a DataFile>,
        cache: &Arc<ScanCache>,
    ) -> Result<LogicalPlanBuilder> {
        let table = Self {
            schema: Arc::new(Schema::new(fields)),
            files: files.into_iter().cloned().collect(),
            cache: cache.clone(),
        };
        LogicalPlanBuilder::scan(name, provider_as_source(Arc::new(table)), None)
    }

    /// Scans the files with DataFusion's own reader, which needs nothing of this engine and so can run on a cluster.
    fn plain_scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        conditions: Vec<Arc<dyn PhysicalExpr>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let located = |file| FileSplit::from(self.cache.warehouse.locate(file));
        let splits = Vec::from_iter(self.files.iter().map(located));
        let with_rows = splits.iter().zip(self.files.iter().map(|file| file.rows as usize));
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
        // A later step corrects how floats compare, but not within a scan.
        let has_float = |filter: &Expr| {
            has_part(&unnormalize_col(filter.clone()), |part| {
                part.get_type(&schema).ok().is_none_or(|it| it.is_floating())
            })
        };
        let support = |filter: &&Expr| match is_exact(filter, &schema) {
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
        let schema = DFSchema::try_from(self.schema.clone())?;
        let mut safe = Vec::new();
        let mut risky = Vec::new();
        for filter in filters {
            let physical =
                create_physical_expr(filter, &schema, session.execution_props(), &Default::default())?;
            if is_exact(filter, &schema) { &mut safe } else { &mut risky }.push(physical);
        }
        if is_for_cluster(session) {
            return self.plain_scan(session, projection, safe);
        }
        let output = project_schema(&self.schema, projection)?;
        let threads = session.config().target_partitions();
        Ok(Arc::new(CuboidScan::new(
            &self.cache,
            &self.files,
            (&self.schema, output),
            (safe, risky),
            threads,
        )?))
    }
}

/// Whether the scan itself can test all rows against the condition, before any other condition has acted.
fn is_exact(condition: &Expr, schema: &DFSchema) -> bool {
    let condition = &unnormalize_col(condition.clone());
    let is_left_to_filters = |part: &Expr| {
        matches!(part, Expr::ScalarFunction(_) | Expr::Case(_))
            || subquery_of(part).is_some()
            || part.get_type(schema).ok().is_none_or(|it| it.is_floating() || it.is_nested())
    };
    !has_part(condition, is_left_to_filters) && cannot_fail(condition, schema, |_| false)
}
