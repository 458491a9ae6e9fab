//! Joins by holding one side in memory, the build side, and looking up each row of the other, the probe side.
//!
//! Rows are found by equal keys, else by a range, else all pairs are compared. All partitions share one table. The probe
//! side starts only when that is ready, so that its scans get the table's keys as filters. If the build side does not
//! fit, both sides are dealt out to files, and joined a pair of files at a time.

mod build;
mod keys;
mod probe;
mod ranges;
mod spec;
mod spilled;

use std::sync::Arc;

use cubegate_base::error::Result;
use cubegate_base::steps::Runs;
use datafusion::error::DataFusionError;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::SpillMetrics;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, stream};

pub use spec::{Bound, Join, Residual, Side};

use self::build::{Builder, Built};
use self::spilled::join_pair;
use super::step::{Batches, Operator, Plan, Step};

type Building = Shared<BoxFuture<'static, Result<Built, Arc<DataFusionError>>>>;

/// Returns the rows of a partition, which starts only when they are first asked for.
fn lazily(input: &Plan, partition: usize, task: &Arc<TaskContext>) -> Batches {
    let (input, task) = (input.clone(), task.clone());
    stream::once(async move { input.execute(partition, task) }).try_flatten().boxed()
}

impl Operator for Join {
    const NAME: &'static str = "Join";
    type Shared = Runs<Building>;

    fn run(step: &Step<Self>, partition: usize, task: Arc<TaskContext>) -> Result<Batches> {
        let all = |input: &Plan| {
            Vec::from_iter(
                (0..input.output_partitioning().partition_count()).map(|it| lazily(input, it, &task)),
            )
        };
        let builder = Builder {
            join: step.operator.clone(),
            schemas: [step.inputs[0].schema(), step.inputs[1].schema(), step.schema()],
            metrics: SpillMetrics::new(&step.metrics, partition),
            task: task.clone(),
        };
        let building = step.shared.enter(partition, step.partitions(), || {
            builder
                .clone()
                .build(all(&step.inputs[0]), all(&step.inputs[1]), 0)
                .map_err(Arc::new)
                .boxed()
                .shared()
        });
        let own = lazily(&step.inputs[1], partition, &task);
        let rows = building.map_err(DataFusionError::Shared).map_ok(move |built| match built {
            Built::Table(table) => probe::probe(table, own, None),
            Built::Spilled(pairs) => {
                let next = stream::repeat_with(move || pairs.lock().pop())
                    .take_while(|it| std::future::ready(it.is_some()));
                next.flat_map(move |pair| {
                    stream::iter(pair.map(|it| join_pair(builder.clone(), it))).flatten()
                })
                .boxed()
            }
        });
        Ok(rows.try_flatten_stream().boxed())
    }
}
