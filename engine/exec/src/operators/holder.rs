//! Holds all the rows of an input: in memory until that is refused, and from then on in files by their keys.

use std::sync::Arc;

use cubegate_base::error::Result;
use cubegate_base::steps::batch_of;
use cubegate_base::work::checkpoint;
use datafusion::arrow::array::{AsArray, RecordBatch, new_empty_array};
use datafusion::arrow::compute::concat;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::resources_err;
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::DataFusionError;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::physical_plan::metrics::SpillMetrics;
use futures::TryStreamExt;
use futures::future::{try_join, try_join_all};
use parking_lot::Mutex;

use super::rows::compact;
use super::spill::{DEEPEST_SPILL, File, Spill};
use super::step::{Batches, Expression, evaluate};

/// Each batch that is taken from a column of texts lists all of its buffers, so many are merged into one.
const MOST_TEXT_BUFFERS: usize = 32;

/// What is to be held, and how.
#[derive(Clone)]
pub struct Holding {
    /// What an error calls the step.
    pub purpose: &'static str,
    pub schema: SchemaRef,
    /// Without keys, all rows go into one file.
    pub keys: Vec<Expression>,
    pub can_spill: bool,
    /// What the step will take for each row, besides the row itself.
    pub row_bytes: usize,
    pub metrics: SpillMetrics,
    pub task: Arc<TaskContext>,
}

pub enum Held {
    Whole(RecordBatch, MemoryReservation),
    /// Rows with equal keys are in one file.
    Files(Vec<File>),
}

struct Holder {
    holding: Holding,
    depth: u32,
    memory: MemoryReservation,
    batches: Vec<RecordBatch>,
    rows: usize,
    spill: Option<Spill>,
}

impl Holding {
    /// Reads all partitions side by side. `depth` is how often their rows have been spilled before.
    pub async fn hold(&self, partitions: Vec<Batches>, depth: u32) -> Result<Held> {
        let Holder { spill, batches, rows, memory, .. } = self.holder(depth).drain(partitions).await?;
        match spill {
            Some(spill) => spill.finish().map(Held::Files),
            None => Ok(Held::Whole(joined(&self.schema, batches, rows)?, memory)),
        }
    }

    /// Puts the rows into files even if they would fit.
    pub async fn spill(&self, partitions: Vec<Batches>, depth: u32) -> Result<Vec<File>> {
        let holder = Holder { spill: Some(self.new_spill(depth)), ..self.holder(depth) };
        holder.drain(partitions).await?.spill.expect("it has begun").finish()
    }

    /// Holds as many of the next rows as fit, and at least a batch. At the end of the rows it gives none.
    pub async fn hold_some(&self, batches: &mut Batches) -> Result<(RecordBatch, MemoryReservation)> {
        let Holder { memory, batches: mut held, mut rows, .. } = self.holder(DEEPEST_SPILL);
        while rows < i32::MAX as usize
            && let Some(batch) = batches.try_next().await?
        {
            let batch = compact(batch)?;
            let bytes = self.bytes_for(&batch);
            rows += batch.num_rows();
            held.push(batch);
            if memory.try_grow(bytes).is_err() {
                memory.grow(bytes);
                break;
            }
        }
        Ok((joined(&self.schema, held, rows)?, memory))
    }

    /// Joining the batches copies one column at a time.
    fn bytes_for(&self, batch: &RecordBatch) -> usize {
        batch.get_array_memory_size() / 2 * 3 + self.row_bytes * batch.num_rows()
    }

    fn new_spill(&self, depth: u32) -> Spill {
        Spill::new(self.schema.clone(), depth, &self.task, &self.metrics)
    }

    fn holder(&self, depth: u32) -> Holder {
        // Rows that are held cannot be given back when others run short. Those of a file are held only briefly, and
        // must find room beside the tables of other steps.
        let memory = MemoryConsumer::new(self.purpose).with_can_spill(depth > 0);
        let memory = memory.register(self.task.memory_pool());
        Holder { holding: self.clone(), depth, memory, batches: Vec::new(), rows: 0, spill: None }
    }
}

impl Holder {
    fn push(&mut self, batch: RecordBatch) -> Result<()> {
        let Holding { purpose, keys, .. } = &self.holding;
        self.rows += batch.num_rows();
        if self.spill.is_none() {
            let bytes = self.holding.bytes_for(&batch);
            let room = match self.rows < u32::MAX as usize {
                true => self.memory.try_grow(bytes),
                false => resources_err!("{purpose} cannot hold {} rows", self.rows),
            };
            match room {
                Ok(()) => {
                    self.batches.push(batch);
                    return Ok(());
                }
                Err(refusal) if !self.holding.can_spill || self.depth == DEEPEST_SPILL => {
                    return Err(refusal);
                }
                Err(_) => self.spill = Some(self.holding.new_spill(self.depth)),
            }
        }
        for batch in self.batches.drain(..).chain([batch]) {
            checkpoint()?;
            self.spill.as_mut().expect("it has begun").write(&batch, &evaluate(keys, &batch)?)?;
        }
        self.memory.free();
        Ok(())
    }

    async fn drain(self, mut partitions: Vec<Batches>) -> Result<Self> {
        let holder = Arc::new(Mutex::new(self));
        let read = |mut batches: Batches| {
            let holder = holder.clone();
            async move {
                while let Some(batch) = batches.try_next().await? {
                    let batch = compact(batch)?;
                    holder.lock().push(batch)?;
                }
                Result::<_>::Ok(())
            }
        };
        let others =
            partitions.split_off(partitions.len().min(1)).into_iter().map(|it| SpawnedTask::spawn(read(it)));
        let others = Vec::from_iter(others);
        let has_others = !others.is_empty();
        let others = others.into_iter().map(|task| async {
            task.join_unwind().await.map_err(|error| DataFusionError::ExecutionJoin(error.into()))?
        });
        let own = async {
            // No other thread can take the task that was spawned last, so this one must let it start first.
            if has_others {
                tokio::task::yield_now().await;
            }
            try_join_all(partitions.into_iter().map(read)).await
        };
        try_join(try_join_all(others), own).await?;
        Ok(Arc::into_inner(holder).expect("all readers have ended").into_inner())
    }
}

/// Joins the batches into one, and lets go of each column's pieces as soon as it is whole.
fn joined(schema: &SchemaRef, batches: Vec<RecordBatch>, rows: usize) -> Result<RecordBatch> {
    let pieces = Vec::from_iter(
        (0..schema.fields().len())
            .map(|place| Vec::from_iter(batches.iter().map(|it| it.column(place).clone()))),
    );
    drop(batches);
    let columns = pieces.into_iter().zip(schema.fields()).map(|(pieces, field)| {
        checkpoint()?;
        let whole = match pieces.is_empty() {
            true => new_empty_array(field.data_type()),
            false => concat(&Vec::from_iter(pieces.iter().map(AsRef::as_ref)))?,
        };
        drop(pieces);
        Ok(match whole.as_string_view_opt().filter(|it| it.data_buffers().len() > MOST_TEXT_BUFFERS) {
            Some(texts) => Arc::new(texts.gc()),
            None => whole,
        })
    });
    batch_of(schema, columns.collect::<Result<_>>()?, rows)
}
