//! Runs the plans of one statement, in the engine or on a cluster.

use std::sync::Arc;

use cubegate_base::error::{Result, about, for_client, wrap};
use cubegate_base::notes::Notes;
use cubegate_base::panics::contain_panic;
use cubegate_base::plans::provider_of;
use cubegate_base::rows::Row;
use cubegate_base::work::Cancellation;
use cubegate_connectors::format::{FileSplit, verify};
use cubegate_connectors::source::Source;
use cubegate_protocol::ErrorKind;
use cubegate_storage::store::CHANGED;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::utils::get_row_at_idx;
use datafusion::error::DataFusionError;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::TryStreamExt;

use crate::compute::{Compute, Executor, Running};
use crate::mode::RunMode;

#[derive(Clone)]
pub struct Runner {
    pub compute: Arc<Compute>,
    /// The cluster that runs the plans, or `None` if they run in the engine.
    pub cluster: Option<Arc<dyn Executor>>,
    pub cancellation: Cancellation,
    pub notes: Arc<Notes>,
}

impl Runner {
    pub fn is_on_cluster(&self) -> bool {
        self.cluster.is_some()
    }

    fn executor(&self) -> &dyn Executor {
        self.cluster.as_deref().unwrap_or(&*self.compute)
    }

    /// Returns the physical plan that would run.
    pub async fn steps(&self, plan: LogicalPlan, mode: RunMode) -> Result<Arc<dyn ExecutionPlan>> {
        self.executor().steps(plan, mode).await
    }

    /// Starts a plan. DataFusion's rules can combine into steps that do not fit together, so after an internal error
    /// the plan starts once more without most of them.
    pub async fn start(&self, plan: &LogicalPlan, mode: RunMode) -> Result<Running> {
        let first = contain_panic(async { Ok(self.executor().run(plan.clone(), mode).await) }).await;
        match first.unwrap_or_else(|panic| Err(wrap(panic))) {
            Err(error)
                if matches!(mode, RunMode::Parallel | RunMode::Serial)
                    && for_client(&error).kind == ErrorKind::Internal =>
            {
                let warning = "the query was planned again with fewer rules, after an internal error";
                tracing::error!("{warning}: {error}");
                self.notes.warn(ErrorKind::Warning.error(warning));
                self.executor().run(plan.clone(), RunMode::FewRules).await
            }
            outcome => outcome,
        }
    }

    /// Runs an analyzed plan. If a Parquet file turns out to be damaged, the error names it.
    pub async fn run(&self, plan: LogicalPlan, mode: RunMode) -> Result<SendableRecordBatchStream> {
        let (batches, _) = match self.start(&plan, mode).await {
            Ok(running) => running,
            Err(error) => return Err(name_damaged_file(plan, error).await),
        };
        let schema = batches.schema();
        let batches = batches.or_else(move |error| {
            let plan = plan.clone();
            async move { Err(name_damaged_file(plan, error).await) }
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema, batches)))
    }

    /// Runs a plan that has few rows, and returns them all.
    pub async fn all_rows(&self, plan: LogicalPlan, mode: RunMode) -> Result<Vec<Row>> {
        let batches: Vec<_> = self.run(plan, mode).await?.try_collect().await?;
        let rows = batches
            .iter()
            .flat_map(|batch| (0..batch.num_rows()).map(move |row| get_row_at_idx(batch.columns(), row)));
        rows.collect()
    }
}

async fn name_damaged_file(plan: LogicalPlan, error: DataFusionError) -> DataFusionError {
    if matches!(error.find_root(), DataFusionError::External(_))
        || for_client(&error).kind != ErrorKind::Storage
        || for_client(&error).message.contains(CHANGED)
    {
        return error;
    }
    let mut suspects: Vec<(String, Vec<FileSplit>)> = Vec::new();
    let _ = plan.apply_with_subqueries(|node| {
        let LogicalPlan::TableScan(scan) = node else { return Ok(TreeNodeRecursion::Continue) };
        if let Some(source) = provider_of::<Source>(scan).filter(|source| !source.table.is_view()) {
            suspects.push((format!("table {}", source.table.name), source.splits(&[])?));
        }
        Ok(TreeNodeRecursion::Continue)
    });
    for (subject, files) in suspects {
        for split in files.into_iter().filter(|it| it.format.is_none() && it.file.path.is_absolute()) {
            if let Err(damage) = verify(&split).await {
                return about(&subject, damage);
            }
        }
    }
    error
}
