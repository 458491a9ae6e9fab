//! Makes a canceled task stop. Ballista only stops waiting for it, while the task that writes its rows reads on.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use ballista_core::JobId;
use ballista_core::serde::protobuf::{ShuffleWritePartition, TaskColumnStats};
use ballista_executor::execution_engine::{DefaultExecutionEngine, ExecutionEngine, QueryStageExecutor};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::prelude::SessionConfig;
use futures::StreamExt;
use tokio_util::sync::CancellationToken;

use crate::error::{Result, failure};
use crate::relay::Role;

type Plan = Arc<dyn ExecutionPlan>;

pub struct LeashedTasks(pub DefaultExecutionEngine);

#[derive(Debug)]
struct Task(Arc<dyn QueryStageExecutor>, CancellationToken);

/// Passes rows on until nobody waits for its task.
#[derive(Debug)]
struct Leash(CancellationToken);

impl ExecutionEngine for LeashedTasks {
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
        let abandoned = CancellationToken::new();
        let leashed =
            plan.transform_up(|step| match step.children().is_empty() || step.is::<CooperativeExec>() {
                true => Ok(Transformed::yes(Leash(abandoned.clone()).above(step))),
                false => Ok(Transformed::no(step)),
            })?;
        let inner =
            self.0.create_query_stage_exec(job, stage, task, outputs, leashed.data, folder, config)?;
        Ok(Arc::new(Task(inner, abandoned)))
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
        let _until_dropped = self.1.drop_guard_ref();
        self.0.execute_query_stage(task, context).await
    }

    fn collect_plan_metrics(&self) -> Vec<MetricsSet> {
        self.0.collect_plan_metrics()
    }

    fn collect_column_stats(&self) -> Vec<TaskColumnStats> {
        self.0.collect_column_stats()
    }
}

impl Role for Leash {
    const NAME: &'static str = "Leash";

    fn again(&self) -> Self {
        Self(self.0.clone())
    }

    fn execute(
        &self,
        input: &Plan,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let abandoned = self.0.clone();
        let unless_abandoned = move |batch| {
            if abandoned.is_cancelled() { Err(failure!(Canceled, "the task was canceled")) } else { batch }
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            input.schema(),
            input.execute(partition, task)?.map(unless_abandoned),
        )))
    }
}
