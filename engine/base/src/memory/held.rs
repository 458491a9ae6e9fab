//! Reserves memory on behalf of a step that keeps all of its input without reserving it.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::ArrayData;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::StreamExt;

use crate::error::Result;
use crate::passthrough::Role;

const RESULT_BYTES: usize = 16;

/// Reserves the input of a window whose frames reach the end of the partition. Such a window joins all batches into one
/// and then adds its result columns, whose number is the field.
#[derive(Debug)]
pub struct Held(pub usize);

/// Returns the bytes of the buffers that are not yet in `seen`, since batches often share the buffers of their strings.
fn new_bytes(values: &ArrayData, seen: &mut HashSet<usize>) -> usize {
    let unseen = values.buffers().iter().filter(|buffer| seen.insert(buffer.data_ptr().addr().get()));
    let own: usize = unseen.map(|buffer| buffer.capacity()).sum();
    own + values.child_data().iter().map(|child| new_bytes(child, seen)).sum::<usize>()
}

impl Role for Held {
    const NAME: &'static str = "Held";

    fn again(&self) -> Self {
        Self(self.0)
    }

    fn execute(
        &self,
        input: &Arc<dyn ExecutionPlan>,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let memory = MemoryConsumer::new("a window").register(task.memory_pool());
        let mut seen = HashSet::new();
        let row_bytes = self.0 * RESULT_BYTES;
        let batches = input.execute(partition, task)?.map(move |batch| {
            let batch = batch?;
            let bytes: usize =
                batch.columns().iter().map(|column| new_bytes(&column.to_data(), &mut seen)).sum();
            memory.try_grow(bytes + row_bytes * batch.num_rows()).map(|()| batch)
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(input.schema(), batches)))
    }
}
