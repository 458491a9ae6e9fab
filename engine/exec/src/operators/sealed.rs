//! Hides planned steps from DataFusion's rules, which would move or drop those that gather and deal out rows.

use std::fmt;
use std::sync::Arc;

use cubegate_base::error::Result;
use cubegate_base::steps::unordered;
use datafusion::common::Statistics;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties,
};

use super::step::{Expression, Plan};

/// A step without children, which gives the rows of the steps within it.
#[derive(Clone, Debug)]
pub struct Sealed {
    pub inner: Plan,
    /// Whether the steps are kept from EXPLAIN too, as those behind a security barrier are.
    pub is_secret: bool,
    rows: Precision<usize>,
    properties: Arc<PlanProperties>,
}

impl Sealed {
    pub fn plan(inner: Plan, rows: f64, is_secret: bool) -> Plan {
        let properties = unordered(inner.schema(), inner.output_partitioning().partition_count());
        Arc::new(Self { inner, is_secret, rows: Precision::Inexact(rows as usize), properties })
    }
}

impl DisplayAs for Sealed {
    fn fmt_as(&self, _: DisplayFormatType, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

impl ExecutionPlan for Sealed {
    fn name(&self) -> &str {
        if self.is_secret { "Barrier" } else { "Sealed" }
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        Vec::new()
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> Result<Plan> {
        Ok(self)
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Expression) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn reset_state(self: Arc<Self>) -> Result<Plan> {
        Ok(Arc::new(Self { inner: reset_plan_states(self.inner.clone())?, ..Self::clone(&self) }))
    }

    fn execute(&self, partition: usize, task: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        self.inner.execute(partition, task)
    }

    fn partition_statistics(&self, _: Option<usize>) -> Result<Arc<Statistics>> {
        Ok(Statistics::new_unknown(&self.schema()).with_num_rows(self.rows).into())
    }
}
