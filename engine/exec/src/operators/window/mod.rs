//! Computes window functions that have the same keys.
//!
//! It holds all of its input, sorts that within each partition, and computes each call for all rows at once. If the rows
//! do not fit, they are dealt out to files by their partitions, so only a single partition has to.

mod frames;
mod kernels;
mod layout;

use std::fmt;
use std::sync::Arc;

use cubegate_base::error::Result;
use cubegate_base::steps::{batch_of, slices};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::SpillMetrics;
use futures::{StreamExt, TryFutureExt, stream};

pub use frames::Frame;
pub use kernels::Kernel;

use self::layout::Layout;
use super::holder::{Held, Holding};
use super::spill::File;
use super::step::{Batches, Expression, Operator, Step, listed};

/// About what sorting takes for each row, and what each call takes.
const SORT_BYTES_PER_ROW: usize = 48;
const CALL_BYTES_PER_ROW: usize = 32;

pub struct Window {
    pub partition: Vec<Expression>,
    pub order: Vec<(Expression, SortOptions)>,
    pub calls: Vec<Kernel>,
}

impl fmt::Display for Window {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let order = listed(self.order.iter().map(|(key, options)| format!("{key} {options}")));
        write!(
            formatter,
            ": {} calls, partition={}, order={order}",
            self.calls.len(),
            listed(&self.partition)
        )
    }
}

impl Operator for Window {
    const NAME: &'static str = "Window";
    type Shared = ();

    fn run(step: &Step<Self>, partition: usize, task: Arc<TaskContext>) -> Result<Batches> {
        let (window, input) = (step.operator.clone(), step.inputs[0].execute(partition, task.clone())?);
        let holding = Holding {
            purpose: "a window",
            schema: input.schema(),
            keys: window.partition.clone(),
            can_spill: !window.partition.is_empty(),
            row_bytes: SORT_BYTES_PER_ROW + CALL_BYTES_PER_ROW * window.calls.len(),
            metrics: SpillMetrics::new(&step.metrics, partition),
            task,
        };
        Ok(windows(window, holding, step.schema(), input.boxed(), 0))
    }
}

fn windows(window: Arc<Window>, holding: Holding, output: SchemaRef, input: Batches, depth: u32) -> Batches {
    let batches = async move {
        Ok(match holding.hold(vec![input], depth).await? {
            Held::Whole(rows, _) if rows.num_rows() == 0 => stream::empty().boxed(),
            Held::Whole(rows, memory) => {
                let pieces =
                    slices(window.compute(rows, &output)?, holding.task.session_config().batch_size());
                // The memory stays reserved for as long as the pieces are read.
                stream::iter(pieces).map(move |piece| Ok((piece, &memory).0)).boxed()
            }
            Held::Files(files) => {
                let each = move |file: File| {
                    windows(window.clone(), holding.clone(), output.clone(), file(), depth + 1)
                };
                stream::iter(files).flat_map(each).boxed()
            }
        })
    };
    batches.try_flatten_stream().boxed()
}

impl Window {
    fn compute(&self, rows: RecordBatch, output: &SchemaRef) -> Result<RecordBatch> {
        let (layout, rows) = Layout::sort(self, rows)?;
        let results = self.calls.iter().map(|call| call.compute(&rows, &layout));
        batch_of(
            output,
            rows.columns().iter().cloned().map(Ok).chain(results).collect::<Result<_>>()?,
            rows.num_rows(),
        )
    }
}
