//! Fits the number of rows in a batch to their width.
//!
//! No reservation covers a batch while it is made, and a constant or a joined value is copied for each of its rows. So
//! `array_contains((SELECT collect_list(id) FROM small), id)` would take the list's size 8,192 times. What the plan
//! shows of the width counts from the start. If the first rows turn out much wider, the plan is run again.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use datafusion::common::resources_err;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, GroupingSet, LogicalPlan};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec, SortMergeJoinExec};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::unnest::UnnestExec;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::require_room;
use crate::error::Result;
use crate::passthrough::Role;

type Plan = Arc<dyn ExecutionPlan>;

const CELL_BYTES: usize = 16;
const LEAST_BATCH_BYTES: usize = 32_000_000;

/// The estimated bytes of a row in one run of a plan, from which the length of its batches follows.
#[derive(Debug)]
pub struct RowWidth {
    batch_bytes: usize,
    estimate: Mutex<Estimate>,
}

#[derive(Debug, Default)]
struct Estimate {
    bytes: usize,
    is_exceeded: bool,
    /// Once a batch has been handed on, the plan cannot be run again.
    is_final: bool,
}

impl RowWidth {
    /// `memory` is `engine.memory`, in bytes.
    pub fn new(memory: usize, row_bytes: usize) -> Arc<Self> {
        let estimate = Mutex::new(Estimate { bytes: row_bytes, ..Estimate::default() });
        Arc::new(Self { batch_bytes: LEAST_BATCH_BYTES.max(memory / 8), estimate })
    }

    pub fn batch_rows(&self) -> usize {
        (self.batch_bytes / self.estimate.lock().bytes.max(1)).max(1)
    }

    pub fn expect(&self, plan: &LogicalPlan) -> Result<()> {
        let widest = &mut self.estimate.lock().bytes;
        let each = plan.apply(|node| {
            *widest = (*widest).max(node.schema().fields().len() * CELL_BYTES);
            node.apply_expressions(|expression| {
                expression.apply(|part| {
                    *widest = (*widest).max(bytes_for_each_row(part));
                    Ok(TreeNodeRecursion::Continue)
                })
            })
        });
        each.map(drop)
    }

    /// Ends the measuring. If this run was failed because its rows were too wide, returns the width for the next run.
    pub fn finish(&self) -> Option<usize> {
        let mut estimate = self.estimate.lock();
        estimate.is_final = true;
        estimate.is_exceeded.then_some(estimate.bytes)
    }

    fn measure(&self, batch: &RecordBatch, batch_rows: usize) -> Result<()> {
        let bytes = row_bytes(batch.columns().iter())?;
        let mut estimate = self.estimate.lock();
        if !estimate.is_final && batch_rows > 1 && bytes.saturating_mul(batch_rows) > 2 * self.batch_bytes {
            estimate.bytes = estimate.bytes.max(bytes);
            estimate.is_exceeded = true;
            return resources_err!("a batch would have {batch_rows} rows of {bytes} bytes");
        }
        Ok(())
    }

    pub fn gauge(self: &Arc<Self>, input: Plan) -> Plan {
        Gauge { width: self.clone(), exploded: Vec::new() }.above(input)
    }

    /// Puts a [`Gauge`] above each source, and below each join and explode, since those copy their input's values.
    pub fn gauged(self: &Arc<Self>, plan: Plan) -> Result<Plan> {
        let gauged = plan.transform_up(|step| {
            let exploded = step.downcast_ref::<UnnestExec>().map(UnnestExec::list_column_indices);
            let exploded = Vec::from_iter(exploded.into_iter().flatten().map(|it| it.index_in_input_schema));
            let gauge = Gauge { width: self.clone(), exploded };
            if step.children().is_empty() {
                Ok(Transformed::yes(gauge.above(step)))
            } else if !gauge.exploded.is_empty() || is_join(&step) {
                step.map_children(|input| Ok(Transformed::yes(gauge.again().above(input))))
            } else {
                Ok(Transformed::no(step))
            }
        });
        Ok(gauged?.data)
    }
}

fn is_join(step: &Plan) -> bool {
    step.is::<HashJoinExec>()
        || step.is::<CrossJoinExec>()
        || step.is::<NestedLoopJoinExec>()
        || step.is::<SortMergeJoinExec>()
}

/// Returns the bytes that a literal or a grouping set adds to each row. An aggregation takes a batch in once for each
/// grouping set, before it checks its memory.
fn bytes_for_each_row(expression: &Expr) -> usize {
    let (sets, keys) = match expression {
        Expr::Literal(value, _) => return value.size(),
        Expr::GroupingSet(GroupingSet::Cube(keys)) => (2_usize.saturating_pow(keys.len() as u32), keys.len()),
        Expr::GroupingSet(GroupingSet::Rollup(keys)) => (keys.len() + 1, keys.len()),
        Expr::GroupingSet(all @ GroupingSet::GroupingSets(sets)) => (sets.len(), all.distinct_expr().len()),
        _ => return 0,
    };
    sets.saturating_mul(keys * CELL_BYTES)
}

/// Returns the mean bytes of a row in the columns that are not primitive. A shared string counts for each use.
fn row_bytes<'a>(columns: impl Iterator<Item = &'a ArrayRef>) -> Result<usize> {
    let of_column = |column: &ArrayRef| {
        let bytes = match (column.as_string_view_opt(), column.as_binary_view_opt()) {
            (Some(texts), _) => texts.total_buffer_bytes_used(),
            (_, Some(bytes)) => bytes.total_buffer_bytes_used(),
            _ => column.to_data().get_slice_memory_size()?,
        };
        Ok(bytes / column.len().max(1))
    };
    columns.filter(|column| !column.data_type().is_primitive()).map(of_column).sum()
}

/// Measures the first batch of its input, and slices the batches of sources that choose their own batch size.
#[derive(Debug)]
pub struct Gauge {
    width: Arc<RowWidth>,
    /// The positions of the array columns that the next step explodes into rows.
    exploded: Vec<usize>,
}

/// Checks the room for an explode, which makes all rows of an array at once, each with a copy of other nested values.
fn require_room_to_explode(batch: &RecordBatch, exploded: &[usize]) -> Result<()> {
    let others = batch.columns().iter().enumerate().filter(|(place, _)| !exploded.contains(place));
    let copied = row_bytes(others.map(|(_, column)| column).filter(|it| it.data_type().is_nested()))?;
    let lists = exploded.iter().filter_map(|place| batch.column(*place).as_list_opt::<i32>());
    let longest = lists.flat_map(|lists| lists.offsets().lengths()).max().unwrap_or(0);
    require_room("explode", copied.saturating_mul(longest))
}

impl Role for Gauge {
    const NAME: &'static str = "Gauge";

    fn again(&self) -> Self {
        Self { width: self.width.clone(), exploded: self.exploded.clone() }
    }

    fn execute(
        &self,
        input: &Plan,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let Self { width, exploded } = self.again();
        let batch_rows = task.session_config().batch_size();
        let most_rows = width.batch_rows();
        let mut is_measured = false;
        let pieces = input.execute(partition, task)?.map(move |batch| {
            let batch = batch?;
            let rows = batch.num_rows();
            if !exploded.is_empty() {
                require_room_to_explode(&batch, &exploded)?;
            } else if !is_measured && rows > 0 {
                is_measured = true;
                width.measure(&batch, batch_rows)?;
            }
            let piece = move |start: usize| match rows <= most_rows {
                true => Ok(batch.clone()),
                false => Ok(batch.slice(start, most_rows.min(rows - start))),
            };
            Result::<_>::Ok(stream::iter((0..rows).step_by(most_rows).map(piece)))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(input.schema(), pieces.try_flatten())))
    }
}
