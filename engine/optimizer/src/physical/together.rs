//! Starts all partitions of a hash join as soon as one of them is read.
//!
//! ```sql
//! SELECT * FROM stores JOIN sales ON id = store
//! -- before: HashJoin, with a dynamic filter and several partitions
//! -- after:  Together <- HashJoin
//! ```
//!
//! The partitions wait for each other to make the join's dynamic filter. A reader that leaves one unread, as a join
//! with an empty side does, would keep the others waiting for good.

use std::sync::{Arc, Mutex, OnceLock};

use cubegate_base::error::{Result, failure};
use cubegate_base::passthrough::Role;
use datafusion::arrow::array::RecordBatch;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::DataFusionError;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryFutureExt};

type Plan = Arc<dyn ExecutionPlan>;
type Start = SpawnedTask<Result<BoxStream<'static, Result<RecordBatch>>>>;

pub fn start_together(plan: Plan) -> Result<Plan> {
    let covered = plan.transform_up(|node| {
        let waits = node.is::<HashJoinExec>() && !node.dynamic_expressions_produced().is_empty();
        Ok(match waits && node.output_partitioning().partition_count() > 1 {
            true => Transformed::yes(Together::default().above(node)),
            false => Transformed::no(node),
        })
    });
    Ok(covered?.data)
}

/// Holds each started partition until its reader takes it.
#[derive(Debug, Default)]
struct Together(Arc<Starts>);

#[derive(Default)]
struct Starts(OnceLock<Mutex<Vec<Option<Start>>>>);

impl std::fmt::Debug for Starts {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("Starts")
    }
}

/// Starts a task that reads the partition ahead to its first batch.
fn start(input: Plan, partition: usize, task: Arc<TaskContext>) -> Start {
    SpawnedTask::spawn(async move {
        let mut rows = input.execute(partition, task)?.fuse();
        Ok(stream::iter(rows.next().await).chain(rows).boxed())
    })
}

impl Role for Together {
    const NAME: &'static str = "Together";

    fn again(&self) -> Self {
        Self::default()
    }

    fn execute(
        &self,
        input: &Plan,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let (starts, schema, input) = (self.0.clone(), input.schema(), input.clone());
        let rows = async move {
            let partitions = 0..input.output_partitioning().partition_count();
            let all =
                || Mutex::new(partitions.map(|it| Some(start(input.clone(), it, task.clone()))).collect());
            let own = starts.0.get_or_init(all).lock().expect("taking cannot panic")[partition].take();
            let own = own.ok_or_else(|| failure!(Internal, "a join is read twice"))?;
            own.join_unwind().await.map_err(|error| DataFusionError::ExecutionJoin(error.into()))?
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema, rows.try_flatten_stream())))
    }
}
