//! Lets all scans of one statement see one moment of a server.
//!
//! With PostgreSQL each scan has a login of its own, which imports a snapshot. MySQL cannot export one, so there the
//! scans take turns in one transaction, and [`Spooled`] keeps a scan whose reader pauses from holding up the next.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use cubegate_base::error::{Result, wrap};
use cubegate_base::network;
use cubegate_base::passthrough::Role;
use cubegate_base::work::canceled;
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::DataFusionError;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, SpillMetrics};
use datafusion::physical_plan::spill::spill_pool::spsc_channel;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, SpillManager};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use tokio::sync::{Mutex, OnceCell, oneshot};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::link::{Scan, Server, SharedTransaction, Texts, received};

/// A spool file is deleted once it has been read, so a reader that keeps up needs little more scratch than this.
const SPOOL_FILE_BYTES: usize = 16 << 20;

#[derive(Default)]
pub struct DatabaseSnapshot {
    scans: AtomicUsize,
    /// PostgreSQL's name for the snapshot, and the task that keeps the exporting transaction open.
    exported: OnceCell<(String, AbortOnDropHandle<()>)>,
    transaction: Arc<Mutex<SharedTransaction>>,
    ended: CancellationToken,
}

impl Drop for DatabaseSnapshot {
    fn drop(&mut self) {
        self.ended.cancel();
    }
}

impl DatabaseSnapshot {
    /// Counts a scan while the statement is planned.
    pub fn expect_scan(&self) {
        self.scans.fetch_add(1, Ordering::Relaxed);
    }

    /// Whether the statement has several scans. A single scan sees one moment by itself.
    fn is_needed(&self) -> bool {
        self.scans.load(Ordering::Relaxed) > 1
    }

    pub fn read(self: Arc<Self>, server: Server, scan: Scan) -> BoxStream<'static, Result<Texts>> {
        let is_needed = self.is_needed();
        let start = async move {
            let texts = match (is_needed, server.is_postgres()) {
                (false, _) => server.read(scan),
                (true, true) => server.read(Scan { snapshot: Some(self.export(&server).await?), ..scan }),
                (true, false) => self.read_in_turn(server, scan),
            };
            // The snapshot must last until the server has taken it over.
            Result::<_>::Ok(texts.map(move |texts| (&self, texts).1))
        };
        stream::once(start).try_flatten().boxed()
    }

    async fn export(&self, server: &Server) -> Result<String> {
        let export = async || {
            let own = server.clone();
            let (sender, name) = oneshot::channel();
            let holder = AbortOnDropHandle::new(network::runtime().spawn(async move {
                let (name, _link) = match own.export_snapshot().await {
                    Ok((name, link)) => (Ok(name), Some(link)),
                    Err(error) => (Err(error), None),
                };
                let _ = sender.send(name);
                std::future::pending().await
            }));
            Result::<_>::Ok((name.await.map_err(|cause| server.endpoint.failure(cause))??, holder))
        };
        Ok(self.exported.get_or_try_init(export).await?.0.clone())
    }

    /// Runs a scan in the shared transaction. The read goes on when its stream is dropped, since breaking it off would
    /// end the transaction for all scans.
    fn read_in_turn(&self, server: Server, scan: Scan) -> BoxStream<'static, Result<Texts>> {
        let (transaction, ended) = (self.transaction.clone(), self.ended.clone());
        received(|batches| {
            network::runtime().spawn(async move {
                let read = async { transaction.lock().await.send(&server, &scan, batches).await };
                ended.run_until_cancelled(read).await.unwrap_or_else(|| Err(wrap(canceled())))
            })
        })
    }
}

/// Takes the rows of a scan of MySQL as fast as they come, and keeps them in scratch files until they are read.
pub struct Spooled(pub Arc<DatabaseSnapshot>);

impl fmt::Debug for Spooled {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(Self::NAME)
    }
}

async fn joined<T: 'static>(task: SpawnedTask<Result<T>>) -> Result<T> {
    task.join().await.map_err(|cause| DataFusionError::ExecutionJoin(cause.into()))?
}

impl Role for Spooled {
    const NAME: &'static str = "Spooled";

    fn again(&self) -> Self {
        Self(self.0.clone())
    }

    fn execute(
        &self,
        input: &Arc<dyn ExecutionPlan>,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let mut batches = input.execute(partition, task.clone())?;
        if !self.0.is_needed() {
            return Ok(batches);
        }
        // Arrow cannot read a batch without columns from a file that is still open. Such batches take no memory.
        if input.schema().fields().is_empty() {
            let counts =
                async { joined(SpawnedTask::spawn(batches.try_collect::<Vec<_>>())).await.map(stream::iter) };
            let counts = stream::once(counts).map_ok(|counts| counts.map(Ok)).try_flatten();
            return Ok(Box::pin(RecordBatchStreamAdapter::new(input.schema(), counts)));
        }
        let metrics = SpillMetrics::new(&ExecutionPlanMetricsSet::new(), partition);
        let files = SpillManager::new(task.runtime_env(), metrics, input.schema());
        let start = async move {
            let (sink, spooled) = spsc_channel(SPOOL_FILE_BYTES, files.into());
            let writer = SpawnedTask::spawn(async move {
                while let Some(batch) = batches.try_next().await? {
                    sink.push_batch(&batch)?;
                }
                Ok(())
            });
            spooled.chain(stream::once(joined(writer)).filter_map(async |outcome| outcome.err().map(Err)))
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(input.schema(), stream::once(start).flatten())))
    }
}

/// The snapshots of one statement, by the names of their connections.
#[derive(Default)]
pub struct DatabaseSnapshots(dashmap::DashMap<String, Arc<DatabaseSnapshot>>);

impl DatabaseSnapshots {
    pub fn of(&self, connection: &str) -> Arc<DatabaseSnapshot> {
        self.0.entry(connection.to_owned()).or_default().clone()
    }
}
