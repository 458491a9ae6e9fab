//! Provides a step for physical plans that passes its input's rows on, and can watch or account for them meanwhile.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};

use crate::error::Result;

type Plan = Arc<dyn ExecutionPlan>;

/// The job that a [`PassThroughExec`] does while it passes rows on.
pub trait Role: fmt::Debug + Send + Sync + Sized + 'static {
    const NAME: &'static str;

    /// Returns a copy of the role, to stand above another input or to serve another run.
    fn again(&self) -> Self;

    fn properties(&self, input: &Plan) -> Arc<PlanProperties> {
        input.properties().clone()
    }

    fn execute(
        &self,
        input: &Plan,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        input.execute(partition, task)
    }

    fn above(self, input: Plan) -> Plan {
        Arc::new(PassThroughExec { properties: self.properties(&input), input, role: self })
    }
}

/// A step that passes its input's rows on for a [`Role`]. No rule moves anything through it.
#[derive(Debug)]
pub struct PassThroughExec<R> {
    pub role: R,
    pub input: Plan,
    properties: Arc<PlanProperties>,
}

impl<R: Role> DisplayAs for PassThroughExec<R> {
    fn fmt_as(&self, _: DisplayFormatType, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(R::NAME)
    }
}

impl<R: Role> ExecutionPlan for PassThroughExec<R> {
    fn name(&self) -> &str {
        R::NAME
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(self.role.again().above(children.swap_remove(0)))
    }

    fn execute(&self, partition: usize, task: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        self.role.execute(&self.input, partition, task)
    }
}
