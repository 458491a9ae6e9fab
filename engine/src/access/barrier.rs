//! Keeps a query's expressions away from the rows that its user may not see.
//!
//! An optimizer would test `CAST(salary AS DATE) > …` beside the row filter, and the error would quote a hidden
//! salary. So the permitted rows are planned by themselves, and pass for a table whose insides no rule can reach.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Statistics;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::TableType;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};

use crate::catalog::Table;
use crate::context::Shared;
use crate::error::Result;
use crate::source::{Source, provider_of};

/// A table under its row filters, or a view of more than the user may read.
pub struct Guarded {
    pub table: Arc<Table>,
    /// It is analyzed.
    pub plan: LogicalPlan,
    pub engine: Arc<Shared>,
}

/// Also behind views.
pub fn has_guard(plan: &LogicalPlan) -> Result<bool> {
    let found = plan.apply_with_subqueries(|node| {
        let LogicalPlan::TableScan(scan) = node else { return Ok(TreeNodeRecursion::Continue) };
        let view = provider_of::<Source>(scan).and_then(|source| source.view.as_ref());
        let is_guard = provider_of::<Guarded>(scan).is_some() || view.map_or(Ok(false), has_guard)?;
        Ok(if is_guard { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    })?;
    Ok(found == TreeNodeRecursion::Stop)
}

impl fmt::Debug for Guarded {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Guarded({})", self.table.name)
    }
}

#[async_trait]
impl TableProvider for Guarded {
    fn schema(&self) -> SchemaRef {
        self.plan.schema().inner().clone()
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _filters: &[Expr],
        _limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (compute, mut plan) = (&self.engine.compute, self.plan.clone());
        if let Some(places) = projection {
            plan = LogicalPlanBuilder::from(plan).select(places.iter().copied())?.build()?;
        }
        let inner = compute.physical_plan(plan, compute.lane_of(session)).await?;
        Ok(Arc::new(BarrierExec { rows: crate::estimate::rows_of(inner.as_ref()), inner }))
    }
}

#[derive(Debug)]
struct BarrierExec {
    inner: Arc<dyn ExecutionPlan>,
    rows: Precision<usize>,
}

impl DisplayAs for BarrierExec {
    fn fmt_as(&self, _: DisplayFormatType, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

impl ExecutionPlan for BarrierExec {
    fn name(&self) -> &str {
        "BarrierExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.inner.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn reset_state(self: Arc<Self>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self { inner: reset_plan_states(self.inner.clone())?, rows: self.rows }))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        self.inner.execute(partition, context)
    }

    fn partition_statistics(&self, _: Option<usize>) -> Result<Arc<Statistics>> {
        Ok(Statistics::new_unknown(&self.schema()).with_num_rows(self.rows).into())
    }
}
