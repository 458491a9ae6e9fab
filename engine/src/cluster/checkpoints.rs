//! Puts checkpoints into Ballista's tasks, so that a canceled task stops. Ballista only stops waiting for it, while the
//! task that writes its rows reads on.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use ballista_core::JobId;
use ballista_core::serde::protobuf::{ShuffleWritePartition, TaskColumnStats};
use ballista_executor::execution_engine::{DefaultExecutionEngine, ExecutionEngine, QueryStageExecutor};
use cubegate_base::error::Result;
use cubegate_base::passthrough::Role;
use cubegate_base::work::Work;
use cubegate_exec::checkpoints::with_checkpoints;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::prelude::SessionConfig;
use futures::StreamExt;

type Plan = Arc<dyn ExecutionPlan>;

pub struct CheckpointedTasks(pub DefaultExecutionEngine);

#[derive(Debug)]
struct Task(Arc<dyn QueryStageExecutor>, Arc<Work>);

/// Makes the steps below it count as this `Work`. Ballista spawns the tasks that read them, so those inherit none.
#[derive(Debug)]
struct Within(Arc<Work>);

impl ExecutionEngine for CheckpointedTasks {
    fn create_query_stage_exec(
        &self,
        job: JobId,
        stage: usize,
        task: usize,
        outputs: Vec<usize>,
        plan: Plan,
        folder: &str,
        config: &SessionConfig,
    ) -> Result<Arc<dyn QueryStageExecutor>> {
        let work = Work::new(None);
        // The last step must remain Ballista's own.
        let checkpointed = plan.map_children(|steps| {
            Ok(Transformed::yes(Within(work.clone()).above(with_checkpoints(steps)?)))
        })?;
        let inner =
            self.0.create_query_stage_exec(job, stage, task, outputs, checkpointed.data, folder, config)?;
        Ok(Arc::new(Task(inner, work)))
    }
}

impl fmt::Display for Task {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(&self.0, formatter)
    }
}

#[async_trait]
impl QueryStageExecutor for Task {
    async fn execute_query_stage(
        &self,
        task: usize,
        context: Arc<TaskContext>,
    ) -> Result<Vec<ShuffleWritePartition>> {
        let _until_dropped = self.1.stop_on_drop();
        self.0.execute_query_stage(task, context).await
    }

    fn collect_plan_metrics(&self) -> Vec<MetricsSet> {
        self.0.collect_plan_metrics()
    }

    fn collect_column_stats(&self) -> Vec<TaskColumnStats> {
        self.0.collect_column_stats()
    }
}

impl Role for Within {
    const NAME: &'static str = "Within";

    fn again(&self) -> Self {
        Self(self.0.clone())
    }

    fn execute(
        &self,
        input: &Plan,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let work = self.0.clone();
        let mut rows = self.0.enter(|| input.execute(partition, task))?;
        let rows = futures::stream::poll_fn(move |context| work.enter(|| rows.poll_next_unpin(context)));
        Ok(Box::pin(RecordBatchStreamAdapter::new(input.schema(), rows)))
    }
}
