//! Holds what our own physical operators share.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::physical_expr::{EquivalenceProperties, Partitioning};
use datafusion::physical_plan::PlanProperties;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use parking_lot::Mutex;

use crate::error::Result;

/// Makes a batch, which may have no columns.
pub fn batch_of(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
}

/// Cuts a batch into pieces of at most `most` rows. An empty batch gives none.
pub fn slices(batch: RecordBatch, most: usize) -> impl Iterator<Item = RecordBatch> {
    (0..batch.num_rows())
        .step_by(most)
        .map(move |first| batch.slice(first, most.min(batch.num_rows() - first)))
}

/// Returns the properties of a step that promises nothing of its rows' order or their partitions.
pub fn unordered(schema: SchemaRef, partitions: usize) -> Arc<PlanProperties> {
    let (known, partitions) =
        (EquivalenceProperties::new(schema), Partitioning::UnknownPartitioning(partitions));
    PlanProperties::new(known, partitions, EmissionType::Incremental, Boundedness::Bounded).into()
}

/// Hands each partition of a step the state that they all share in one run. It lets go of the state once all have it,
/// so that the state's memory is freed when they end, and not with the plan.
pub struct Runs<T>(Mutex<Vec<Option<T>>>);

impl<T> Default for Runs<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone> Runs<T> {
    /// Returns the state of the current run. A partition that is started a second time begins a new run.
    pub fn enter(&self, partition: usize, partitions: usize, begin: impl FnOnce() -> T) -> T {
        let mut waiting = self.0.lock();
        waiting.get_mut(partition).and_then(Option::take).unwrap_or_else(|| {
            let state = begin();
            *waiting = (0..partitions).map(|other| (other != partition).then(|| state.clone())).collect();
            state
        })
    }
}
