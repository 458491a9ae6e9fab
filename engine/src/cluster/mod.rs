//! Runs plans on Apache DataFusion Ballista. The engine makes the physical plan; Ballista cuts it into stages, schedules
//! and shuffles them, and runs again what a dead executor has lost.

mod codec;
mod fitness;
mod leash;
mod servers;
mod shipment;
mod submit;

use std::sync::Arc;

use async_trait::async_trait;
use cubegate_conf::keys;
use cubegate_protocol::ErrorKind;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;

pub use servers::{serve_executor, serve_scheduler};

use self::shipment::Shipment;
use self::submit::{Ending, Scheduler};
use crate::compute::{Compute, Lane, Runner, Running, after_first_batch};
use crate::context::Context;
use crate::error::{Result, bail, for_client};
use crate::job::Journal;

/// Of a plan whose result is lost with an executor.
const ATTEMPTS: usize = 3;

/// As one statement, or one step of a job, uses it.
struct Cluster<'a>(&'a Context);

pub(crate) fn runner(context: &Context) -> Result<Box<dyn Runner + '_>> {
    if context.engine.settings.get(&keys::SCHEDULER).is_empty() {
        bail!(Invalid, "computing on a cluster needs the setting cluster.scheduler");
    }
    Ok(Box::new(Cluster(context)))
}

impl Cluster<'_> {
    fn tell(&self, line: String) {
        match self.0.job {
            Some(job) => Journal::of(&self.0.engine.warehouse, job).log(&format!("  {line}")),
            None => self.0.operation.log(line.clone()),
        }
        *self.0.whereabouts.lock() = Some(line);
    }

    fn local(&self) -> &Compute {
        &self.0.engine.compute
    }

    fn stay(&self, reason: &str) {
        self.tell(format!("In the engine, not on the cluster: {reason}"));
    }

    async fn ship(&self, plan: &LogicalPlan, lane: Lane) -> Option<Shipment> {
        match Shipment::of(self.0, plan, lane).await {
            Ok(shipment) => {
                self.tell(format!("On the cluster at {}", self.0.engine.settings.get(&keys::SCHEDULER)));
                Some(shipment)
            }
            Err(reason) => {
                self.stay(&reason);
                None
            }
        }
    }
}

#[async_trait]
impl Runner for Cluster<'_> {
    async fn run(&self, plan: LogicalPlan, lane: Lane) -> Result<Running> {
        let Some(Shipment { steps, message }) = self.ship(&plan, lane).await else {
            return self.local().run(plan, lane).await;
        };
        let (scheduler, mut attempts) = (Scheduler::of(&self.0.engine.settings), 1..ATTEMPTS);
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
        self.0
            .operation
            .warn(ErrorKind::Warning.error(format!("the plan ran again in the engine, since {warning}")));
        self.local().run(plan, lane).await
    }

    async fn steps(&self, plan: LogicalPlan, lane: Lane) -> Result<Arc<dyn ExecutionPlan>> {
        match self.ship(&plan, lane).await {
            Some(shipment) => Ok(shipment.steps),
            None => self.local().steps(plan, lane).await,
        }
    }
}
