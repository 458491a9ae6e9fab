//! Keeps a query's expressions away from the rows that its user may not see.
//!
//! An optimizer would test `CAST(salary AS DATE) > …` beside the row filter, and the error would quote a hidden
//! salary. So the permitted rows are planned by themselves, and pass for a table whose insides no rule can reach.

mod leaks;

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use cubegate_base::error::Result;
use cubegate_base::plans::{has_node, provider_of, scanned};
use cubegate_connectors::source::Source;
use cubegate_exec::compute::Compute;
use cubegate_exec::operators::Sealed;
use cubegate_storage::access::Rights;
use cubegate_storage::catalog::Table;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::TableType;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::physical_plan::ExecutionPlan;

pub use leaks::lift_needless_barriers;

/// A table under its row filters, or a view of more than the user may read.
pub struct SecurityBarrier {
    pub table: Arc<Table>,
    /// The analyzed plan of the permitted rows.
    pub plan: LogicalPlan,
    pub compute: Arc<Compute>,
}

/// Whether the plan has a security barrier, also behind views.
pub fn has_barrier(plan: &LogicalPlan) -> bool {
    has_node(plan, |node| {
        let view = scanned::<Source>(node).and_then(|source| source.view.as_ref());
        scanned::<SecurityBarrier>(node).is_some() || view.is_some_and(has_barrier)
    })
}

impl fmt::Debug for SecurityBarrier {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "SecurityBarrier({})", self.table.name)
    }
}

#[async_trait]
impl TableProvider for SecurityBarrier {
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
        let compute = &self.compute;
        let mut plan = self.plan.clone();
        if let Some(places) = projection {
            plan = LogicalPlanBuilder::from(plan).select(places.iter().copied())?.build()?;
        }
        let (inner, rows) = compute.estimated_plan(plan, compute.mode_of(session)).await?;
        Ok(Sealed::plan(inner, rows, true))
    }
}

/// Returns the tables in a plan, also behind its views, of which the user may not read all.
pub fn partly_hidden(rights: &Rights, plan: &LogicalPlan) -> Result<Vec<Arc<Table>>> {
    let mut tables = Vec::new();
    plan.apply_with_subqueries(|node| {
        let LogicalPlan::TableScan(scan) = node else { return Ok(TreeNodeRecursion::Continue) };
        if let Some(barrier) = provider_of::<SecurityBarrier>(scan) {
            tables.push(barrier.table.clone());
            tables.extend(partly_hidden(rights, &barrier.plan)?);
        } else if let Some(source) = provider_of::<Source>(scan) {
            tables.extend((!rights.reads_whole(&source.table)).then(|| source.table.clone()));
            tables.extend(
                source.view.as_ref().map(|view| partly_hidden(rights, view)).transpose()?.unwrap_or_default(),
            );
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(tables)
}
