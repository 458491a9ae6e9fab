//! Implements the operators that treat each batch by itself.

use std::fmt;
use std::sync::Arc;

use cubegate_base::error::Result;
use cubegate_base::passthrough::Role;
use cubegate_base::steps::batch_of;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::compute::{concat, filter_record_batch};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::{StreamExt, TryStreamExt, stream};

use super::step::{Batches, Expression, Operator, Plan, Step, evaluate, listed};

pub struct Project(pub Vec<Expression>);

impl fmt::Display for Project {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, ": {}", listed(&self.0))
    }
}

impl Operator for Project {
    const NAME: &'static str = "Project";
    type Shared = ();

    fn run(step: &Step<Self>, partition: usize, task: Arc<TaskContext>) -> Result<Batches> {
        let (own, schema) = (step.operator.clone(), step.schema());
        let project =
            move |batch: RecordBatch| batch_of(&schema, evaluate(&own.0, &batch)?, batch.num_rows());
        Ok(step.inputs[0].execute(partition, task)?.map(move |batch| project(batch?)).boxed())
    }
}

pub struct Filter {
    pub condition: Expression,
    /// The positions of the columns that are handed on.
    pub output: Vec<usize>,
}

impl fmt::Display for Filter {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, ": {}", self.condition)
    }
}

impl Operator for Filter {
    const NAME: &'static str = "Filter";
    type Shared = ();

    fn run(step: &Step<Self>, partition: usize, task: Arc<TaskContext>) -> Result<Batches> {
        let (own, schema) = (step.operator.clone(), step.schema());
        let filter = move |batch: RecordBatch| {
            let truths = own.condition.evaluate(&batch)?.into_array(batch.num_rows())?;
            let columns = own.output.iter().map(|place| batch.column(*place).clone());
            let all = batch_of(&schema, columns.collect(), batch.num_rows())?;
            Ok(truths
                .as_boolean_opt()
                .map_or(Ok(all.slice(0, 0)), |truths| filter_record_batch(&all, truths))?)
        };
        Ok(step.inputs[0].execute(partition, task)?.map(move |batch| filter(batch?)).boxed())
    }
}

/// Carries out UNION ALL. Each partition reads its share of one input after another, so that no more inputs hold memory
/// at a time than there are threads.
pub struct Concatenate;

impl fmt::Display for Concatenate {
    fn fmt(&self, _: &mut fmt::Formatter) -> fmt::Result {
        Ok(())
    }
}

impl Operator for Concatenate {
    const NAME: &'static str = "Concatenate";
    type Shared = ();

    fn run(step: &Step<Self>, partition: usize, task: Arc<TaskContext>) -> Result<Batches> {
        let all = step.inputs.iter().flat_map(|input| {
            (0..input.output_partitioning().partition_count()).map(|it| (input.clone(), it))
        });
        let (own, schema) = (Vec::from_iter(all.skip(partition).step_by(step.partitions())), step.schema());
        let batches = stream::iter(own)
            .map(move |(input, partition)| input.execute(partition, task.clone()))
            .try_flatten();
        Ok(batches
            .map(move |batch| batch.and_then(|it| batch_of(&schema, it.columns().to_vec(), it.num_rows())))
            .boxed())
    }
}

/// Copies the columns that are small parts of large buffers, for a step that holds its input. That step would otherwise
/// keep those buffers alive, and be charged for them with each batch.
#[derive(Debug)]
pub struct Compact;

const NEGLIGIBLE_BYTES: usize = 1024;

pub fn compact(batch: RecordBatch) -> Result<RecordBatch> {
    let column = |values: &ArrayRef| -> Result<ArrayRef> {
        let is_sparse = |used: usize| values.get_buffer_memory_size() > 2 * used + NEGLIGIBLE_BYTES;
        let of_views = |texts: usize| is_sparse(texts + size_of::<u128>() * values.len());
        Ok(match (values.as_string_view_opt(), values.as_binary_view_opt()) {
            (Some(it), _) if of_views(it.total_buffer_bytes_used()) => Arc::new(it.gc()),
            (_, Some(it)) if of_views(it.total_buffer_bytes_used()) => Arc::new(it.gc()),
            (None, None) if is_sparse(values.to_data().get_slice_memory_size()?) => {
                concat(&[values, &values.slice(0, 0)])?
            }
            _ => values.clone(),
        })
    };
    batch_of(batch.schema_ref(), batch.columns().iter().map(column).collect::<Result<_>>()?, batch.num_rows())
}

impl Role for Compact {
    const NAME: &'static str = "Compact";

    fn again(&self) -> Self {
        Self
    }

    fn execute(
        &self,
        input: &Plan,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let batches = input.execute(partition, task)?.map(|batch| compact(batch?));
        Ok(Box::pin(RecordBatchStreamAdapter::new(input.schema(), batches)))
    }
}
