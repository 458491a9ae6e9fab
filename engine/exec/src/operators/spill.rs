//! Deals rows out to files by the hash of their keys, so that a join or a grouping can work on one file at a time.

use std::sync::Arc;

use cubegate_base::error::Result;
use cubegate_base::integers::mix;
use cubegate_base::steps::batch_of;
use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use datafusion::arrow::compute::take_arrays;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::SpillManager;
use datafusion::physical_plan::metrics::SpillMetrics;
use futures::{StreamExt, TryStreamExt, stream};

use super::rows::compact;
use super::step::Batches;

const FILES: usize = 16;

/// Rows that still do not fit after being dealt out so many times have too many equal keys for that to help.
pub const DEEPEST_SPILL: u32 = 3;

/// Gives the rows of a file, as often as it is called. The file is deleted once this and those rows are dropped.
pub type File = Arc<dyn Fn() -> Batches + Send + Sync>;

/// Appends a batch to a file, or without one ends the file and returns it. The library's writer has no public
/// type, so a closure holds it.
type Writer = Box<dyn FnMut(Option<&RecordBatch>) -> Result<Option<File>> + Send>;

pub struct Spill {
    /// How often these rows have been dealt out before. Each time needs another hash.
    depth: u32,
    manager: SpillManager,
    writers: [Option<Writer>; FILES],
}

fn writer(manager: &SpillManager) -> Result<Writer> {
    let (mut file, manager) = (manager.create_in_progress_file("spilling")?, manager.clone());
    Ok(Box::new(move |batch| {
        let Some(batch) = batch else {
            let (manager, written) = (manager.clone(), file.finish()?);
            return Ok(Some(Arc::new(move || {
                let rows = written.clone().map(|file| manager.read_spill_as_stream_unbuffered(file, None));
                stream::iter(rows).try_flatten().boxed()
            }) as File));
        };
        file.append_batch(batch).map(|_| None)
    }))
}

impl Spill {
    pub fn new(schema: SchemaRef, depth: u32, task: &TaskContext, metrics: &SpillMetrics) -> Self {
        let manager = SpillManager::new(Arc::clone(&task.runtime_env()), metrics.clone(), schema);
        Self { depth, manager, writers: Default::default() }
    }

    pub fn write(&mut self, batch: &RecordBatch, keys: &[ArrayRef]) -> Result<()> {
        let mut hashes = vec![0; batch.num_rows()];
        create_hashes(keys, &RandomState::default(), &mut hashes)?;
        let mut shares: [Vec<u32>; FILES] = Default::default();
        for (hash, row) in hashes.into_iter().zip(0..) {
            shares[(mix(hash) >> (32 + FILES.ilog2() * self.depth)) as usize % FILES].push(row);
        }
        for (rows, own) in shares.into_iter().zip(&mut self.writers).filter(|(rows, _)| !rows.is_empty()) {
            let count = rows.len();
            let columns = take_arrays(batch.columns(), &UInt32Array::from(rows), None)?;
            let writer = own.take().map_or_else(|| writer(&self.manager), Ok)?;
            own.insert(writer)(Some(&compact(batch_of(self.manager.schema(), columns, count)?)?))?;
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Vec<File>> {
        let rows = |writer: Option<Writer>| {
            Ok(writer
                .map(|mut it| it(None))
                .transpose()?
                .flatten()
                .unwrap_or(Arc::new(|| stream::empty().boxed())))
        };
        self.writers.into_iter().map(rows).collect()
    }
}
