//! Makes a step of a physical plan out of an [`Operator`], which has only to say how it runs.

use std::fmt;
use std::sync::Arc;

use cubegate_base::error::Result;
use cubegate_base::steps::unordered;
use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::TryStreamExt;
use futures::stream::BoxStream;

pub type Plan = Arc<dyn ExecutionPlan>;
pub type Expression = Arc<dyn PhysicalExpr>;
pub type Batches = BoxStream<'static, Result<RecordBatch>>;

/// What a step does. It displays its details for EXPLAIN.
pub trait Operator: fmt::Display + Send + Sync + Sized + 'static {
    const NAME: &'static str;

    /// What the partitions of one step share.
    type Shared: Default + Send + Sync;

    fn run(step: &Step<Self>, partition: usize, task: Arc<TaskContext>) -> Result<Batches>;

    fn into_step(self, inputs: Vec<Plan>, schema: SchemaRef, partitions: usize) -> Plan {
        Step::plan(self.into(), inputs, unordered(schema, partitions))
    }
}

pub struct Step<O: Operator> {
    pub operator: Arc<O>,
    pub inputs: Vec<Plan>,
    pub shared: O::Shared,
    pub metrics: ExecutionPlanMetricsSet,
    properties: Arc<PlanProperties>,
}

pub fn evaluate(values: &[Expression], batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
    values.iter().map(|value| value.evaluate(batch)?.into_array(batch.num_rows())).collect()
}

/// Writes a list for EXPLAIN.
pub fn listed(items: impl IntoIterator<Item = impl ToString>) -> String {
    format!("[{}]", Vec::from_iter(items.into_iter().map(|it| it.to_string())).join(", "))
}

impl<O: Operator> Step<O> {
    fn plan(operator: Arc<O>, inputs: Vec<Plan>, properties: Arc<PlanProperties>) -> Plan {
        Arc::new(Self {
            operator,
            inputs,
            shared: Default::default(),
            metrics: ExecutionPlanMetricsSet::new(),
            properties,
        })
    }

    pub fn partitions(&self) -> usize {
        self.properties.partitioning.partition_count()
    }
}

impl<O: Operator> fmt::Debug for Step<O> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}{}", O::NAME, self.operator)
    }
}

impl<O: Operator> DisplayAs for Step<O> {
    fn fmt_as(&self, _: DisplayFormatType, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{self:?}")
    }
}

impl<O: Operator> ExecutionPlan for Step<O> {
    fn name(&self) -> &str {
        O::NAME
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        self.inputs.iter().collect()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Expression) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, inputs: Vec<Plan>) -> Result<Plan> {
        Ok(Self::plan(self.operator.clone(), inputs, self.properties.clone()))
    }

    fn execute(&self, partition: usize, task: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let rows = MetricBuilder::new(&self.metrics).output_rows(partition);
        let batches = O::run(self, partition, task)?.try_filter(move |batch| {
            rows.add(batch.num_rows());
            std::future::ready(batch.num_rows() > 0)
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}
