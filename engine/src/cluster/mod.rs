//! Runs plans on Apache DataFusion Ballista. The engine makes the physical plan; Ballista cuts it into stages,
//! schedules and shuffles them, and runs again what a dead executor has lost.

mod checkpoints;
mod codec;
mod fitness;
mod portable;
mod servers;
mod shipment;
mod submit;

use std::sync::Arc;

use async_trait::async_trait;
use bytesize::ByteSize;
use cubegate_base::error::{Result, bail, for_client};
use cubegate_conf::{Settings, keys};
use cubegate_cubes::journal::Journal;
use cubegate_exec::compute::{Compute, Executor, Running, after_first_batch};
use cubegate_exec::mode::RunMode;
use cubegate_protocol::ErrorKind;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;

pub use servers::{serve_executor, serve_scheduler};

use self::shipment::Shipment;
use self::submit::{Ending, Scheduler};
use crate::operation::Operation;

/// How often a plan is tried if its result is lost with an executor.
const ATTEMPTS: usize = 3;

/// The cluster as one statement, or one step of a job, uses it.
struct Cluster {
    compute: Arc<Compute>,
    /// The engine's settings.
    settings: Settings,
    /// `cluster.minimum.size`, as the session has it.
    least_bytes: ByteSize,
    operation: Arc<Operation>,
    /// The job's journal, if the plans are a job's steps.
    journal: Option<Journal>,
}

pub(crate) fn executor(
    compute: &Arc<Compute>,
    of_engine: &Settings,
    of_session: &Settings,
    operation: &Arc<Operation>,
    journal: Option<Journal>,
) -> Arc<dyn Executor> {
    Arc::new(Cluster {
        compute: compute.clone(),
        settings: of_engine.clone(),
        least_bytes: of_session.get(&keys::CLUSTER_MINIMUM),
        operation: operation.clone(),
        journal,
    })
}

impl Cluster {
    fn tell(&self, line: String) {
        match &self.journal {
            Some(journal) => journal.log(&format!("  {line}")),
            None => self.operation.notes.log(line.clone()),
        }
        *self.operation.placement.lock() = Some(line);
    }

    fn stay(&self, reason: &str) {
        self.tell(format!("In the engine, not on the cluster: {reason}"));
    }

    async fn ship(&self, plan: &LogicalPlan, mode: RunMode) -> Result<Option<Shipment>> {
        if self.settings.get(&keys::SCHEDULER).is_empty() {
            bail!(Invalid, "computing on a cluster needs the setting cluster.scheduler");
        }
        match Shipment::of(self, plan, mode).await {
            Ok(shipment) => {
                self.tell(format!("On the cluster at {}", self.settings.get(&keys::SCHEDULER)));
                Ok(Some(shipment))
            }
            Err(reason) => {
                self.stay(&reason);
                Ok(None)
            }
        }
    }
}

#[async_trait]
impl Executor for Cluster {
    async fn run(&self, plan: LogicalPlan, mode: RunMode) -> Result<Running> {
        let Some(Shipment { steps, message }) = self.ship(&plan, mode).await? else {
            return self.compute.run(plan, mode).await;
        };
        let scheduler = Scheduler::of(&self.settings);
        let mut attempts = 1..ATTEMPTS;
        let cause = loop {
            match scheduler.run(message.clone(), steps.schema()).await? {
                Ending::Failed(cause) => break cause,
                Ending::Rows(batches) => match after_first_batch(batches).await {
                    Ok(batches) => return Ok((batches, steps)),
                    Err(lost) if attempts.next().is_some() => {
                        self.tell(format!("Again: {}", for_client(&lost)))
                    }
                    Err(lost) => return Err(lost),
                },
            }
        };
        // Ballista passes on only a printout of the error. If the data is at fault, the engine meets the same.
        let warning = format!("it failed on the cluster: {cause}");
        self.stay(&warning);
        self.operation
            .notes
            .warn(ErrorKind::Warning.error(format!("the plan ran again in the engine, since {warning}")));
        self.compute.run(plan, mode).await
    }

    async fn steps(&self, plan: LogicalPlan, mode: RunMode) -> Result<Arc<dyn ExecutionPlan>> {
        match self.ship(&plan, mode).await? {
            Some(shipment) => Ok(shipment.steps),
            None => self.compute.steps(plan, mode).await,
        }
    }
}
