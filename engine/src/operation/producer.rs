//! Does an operation's work, and queues its rows for the client.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cubegate_base::error::for_client;
use cubegate_base::panics::contain_panic;
use cubegate_base::rows::Outcome;
use cubegate_base::work::{canceled, timed_out};
use cubegate_protocol::{ErrorKind, Result, State, Status};
use cubegate_storage::catalog::{CatalogLog, outlived_grace};
use datafusion::arrow::array::RecordBatch;
use futures::TryStreamExt;
use tokio::sync::mpsc;

use super::Operation;
use super::admission::Admission;

pub struct Producer {
    pub(super) operation: Arc<Operation>,
    pub(super) batches: mpsc::Sender<RecordBatch>,
    /// The time that counts towards the timeout. Waiting for the client to fetch does not count.
    pub(super) computed_for: Duration,
    pub max_rows: u64,
}

impl Producer {
    /// Does the work and streams its rows. `record` hears the outcome before any client can.
    pub async fn run(
        mut self,
        (admission, log): (&Admission, &CatalogLog),
        work: impl Future<Output = datafusion::error::Result<Outcome>>,
        record: impl FnOnce(Result<u64>),
    ) {
        let operation = self.operation.clone();
        let outcome = tokio::select! {
            biased;
            () = operation.cancellation.token.cancelled() => Err(canceled()),
            () = operation.work.evicted.cancelled() => Err(ErrorKind::Exhausted.error(
                "the rest of this result was not fetched while other statements needed its memory; run it again",
            )),
            outcome = operation.work.clone().run(contain_panic(self.produce(admission, work))) => outcome,
        };
        match outcome {
            // Beyond a LIMIT other threads may still be at work.
            Ok(_) => operation.work.stop(),
            Err(_) => operation.work.end().await,
        }
        if let Err(error) = &outcome
            && error.kind == ErrorKind::Internal
        {
            tracing::error!("{error}");
        }
        let pin = operation.pin.lock().take();
        operation.stand_aside();
        let was_swept =
            || pin.is_some_and(|pin| log.current().is_ok_and(|catalog| pin.version() < catalog.swept));
        let outcome = outcome.map_err(|error| {
            if error.kind == ErrorKind::Storage && was_swept() { outlived_grace() } else { error }
        });
        record(outcome.clone());
        let outcome = outcome.map_err(|error| operation.notes.redact(error));
        operation.status.send_modify(|status| {
            status.state = outcome.map_or_else(State::Failed, |_| State::Finished);
            // The stream ends within this change of the status, so whoever sees it end also sees why.
            drop(self.batches);
        });
        operation.stopped.cancel();
    }

    async fn produce(
        &mut self,
        admission: &Admission,
        work: impl Future<Output = datafusion::error::Result<Outcome>>,
    ) -> Result<u64> {
        let session = self.operation.session.clone();
        let permit = self.compute(admission.take(&session, false)).await?;
        *self.operation.permit.lock() = Some(permit);
        let mut stream = match self.compute(work).await? {
            Outcome::Rows(stream) => stream,
            Outcome::Done { affected_rows } => {
                self.operation.status.send_modify(|status| status.affected_rows = affected_rows);
                return Ok(affected_rows.unwrap_or(0));
            }
        };
        self.operation.schema.get_or_init(|| stream.schema());
        self.operation.status.send_if_modified(|status| {
            status.has_result = true;
            false
        });
        let mut rows = 0;
        while let Some(batch) = self.compute(stream.try_next()).await? {
            if batch.num_rows() == 0 {
                continue;
            }
            let batch = batch.slice(0, (self.max_rows - rows).min(batch.num_rows() as u64) as usize);
            rows += batch.num_rows() as u64;
            let waits_for_client = self.batches.capacity() == 0;
            if waits_for_client {
                self.operation.permit.lock().take();
                let finish = |status: &mut Status| {
                    std::mem::replace(&mut status.state, State::Finished) == State::Running
                };
                self.operation.status.send_if_modified(finish);
            }
            *self.operation.work.parked.lock() = waits_for_client.then(Instant::now);
            // The receiver is in the operation, which we hold.
            let _ = self.batches.send(batch).await;
            *self.operation.work.parked.lock() = None;
            if rows == self.max_rows {
                break;
            } else if waits_for_client {
                let permit = self.compute(admission.take(&session, true)).await?;
                *self.operation.permit.lock() = Some(permit);
            }
        }
        Ok(rows)
    }

    async fn compute<T>(&mut self, step: impl Future<Output = datafusion::error::Result<T>>) -> Result<T> {
        let Some(timeout) = self.operation.cancellation.timeout else {
            return step.await.map_err(|error| for_client(&error));
        };
        let left = timeout.checked_sub(self.computed_for).ok_or_else(|| timed_out(timeout))?;
        let started = Instant::now();
        self.operation.work.set_deadline(started.checked_add(left).map(|deadline| (deadline, timeout)));
        let outcome = tokio::time::timeout(left, step).await;
        self.operation.work.set_deadline(None);
        self.computed_for += started.elapsed();
        outcome.map_err(|_| timed_out(timeout))?.map_err(|error| for_client(&error))
    }
}
