//! Computes aggregates without keys, which give one row.

use std::sync::Arc;

use cubegate_base::error::Result;
use cubegate_base::steps::batch_of;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::filter;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::execution::memory_pool::MemoryReservation;
use futures::TryStreamExt;

use super::spec::{Aggregate, Phase};
use crate::operators::step::Batches;

pub async fn totals(
    aggregate: Arc<Aggregate>,
    mut input: Batches,
    output: SchemaRef,
    memory: MemoryReservation,
) -> Result<RecordBatch> {
    let mut accumulators =
        aggregate.calls.iter().map(|it| it.function.create_accumulator()).collect::<Result<Vec<_>>>()?;
    while let Some(batch) = input.try_next().await? {
        for (call, accumulator) in aggregate.calls.iter().zip(&mut accumulators) {
            if aggregate.phase == Phase::Final {
                accumulator.merge_batch(&batch.columns()[call.states.clone()])?;
                continue;
            }
            let (mut arguments, truths) = call.inputs(&batch)?;
            if let Some(truths) = truths {
                arguments =
                    arguments.iter().map(|values| filter(values, &truths)).collect::<Result<_, _>>()?;
            }
            accumulator.update_batch(&arguments)?;
        }
        memory.try_resize(accumulators.iter().map(|it| it.size()).sum())?;
    }
    let mut values = Vec::new();
    for mut accumulator in accumulators {
        match aggregate.phase {
            Phase::Partial => values.extend(accumulator.state()?),
            Phase::Whole | Phase::Final => values.push(accumulator.evaluate()?),
        }
    }
    batch_of(&output, values.iter().map(|value| value.to_array()).collect::<Result<_>>()?, 1)
}
