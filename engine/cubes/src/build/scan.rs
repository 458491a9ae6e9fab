//! Reads an input once, and groups it for several cuboids at a time.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use cubegate_base::error::Result;
use cubegate_exec::mode::RunMode;
use cubegate_storage::catalog::ItemId;
use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::DataFusionError;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::AggregateUDF;
use datafusion::physical_expr::aggregate::AggregateExprBuilder;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::groups::{Aggregates, Groups, Shape};
use super::input::{Dictionaries, Input};
use super::keys::WIDEST_KEY;

pub fn can_pack(cuboid: &[ItemId], dictionaries: &Dictionaries) -> bool {
    let bits: Option<u32> =
        cuboid.iter().map(|id| dictionaries.get(id).map(|dictionary| dictionary.bits())).sum();
    bits.is_some_and(|bits| bits <= WIDEST_KEY)
}

/// Runs `work` on another thread. It is abandoned when the statement is.
pub async fn in_task<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
    SpawnedTask::spawn(work)
        .join_unwind()
        .await
        .map_err(|cause| DataFusionError::ExecutionJoin(Box::new(cause)))?
}

/// One cuboid's share of a scan.
struct Sink {
    /// The places of the cuboid's columns among the scan's.
    projection: Vec<usize>,
    groups: Mutex<Groups>,
}

pub struct Grouped {
    groups: Groups,
    values: Vec<ArrayRef>,
    schema: SchemaRef,
}

/// Groups the input for each of the cuboids. `on_rows` is called with the length of each batch.
pub async fn group(
    input: Input<'_>,
    cuboids: &[Vec<ItemId>],
    dictionaries: &Dictionaries,
    mut on_rows: impl FnMut(usize),
) -> Result<Vec<Grouped>> {
    let model = input.model;
    let compute = &input.context.runner.compute;
    let scanned = Vec::from_iter(BTreeSet::from_iter(cuboids.iter().flatten().copied()));
    let batches = input.context.runner.run(input.encoded(&scanned, dictionaries)?, RunMode::Parallel).await?;
    let arguments = batches.schema().fields()[scanned.len()..].to_vec();
    let accumulate = aggregates(model.states.iter().map(|stored| input.state_of(stored).0), arguments)?;
    let states = Vec::from_iter(model.states.iter().map(|stored| stored.field.clone()));
    let merge = aggregates(model.states.iter().map(|stored| (stored.state.kind.merge)()), states.clone())?;

    let sinks = cuboids.iter().map(|cuboid| {
        let ids = cuboid.iter().map(|id| Arc::new(Field::new(id.0.to_string(), DataType::UInt32, false)));
        let shape = Shape {
            bits: cuboid.iter().map(|id| dictionaries[id].bits()).collect(),
            schema: Arc::new(Schema::new(Vec::from_iter(ids.chain(states.clone())))),
            accumulate: accumulate.clone(),
            merge: merge.clone(),
            scratch: compute.scratch.clone(),
        };
        let places = cuboid.iter().filter_map(|id| scanned.binary_search(id).ok());
        let projection = places.chain(scanned.len()..scanned.len() + states.len()).collect();
        Ok(Sink { projection, groups: Groups::new(shape, compute.reserve("a cuboid", true))?.into() })
    });
    let sinks = Arc::new(sinks.collect::<Result<Vec<_>>>()?);
    let feed_all = |batch: RecordBatch| {
        on_rows(batch.num_rows());
        let sinks = sinks.clone();
        in_task(async move { feed(&sinks, &batch) })
    };
    batches.try_for_each_concurrent(2 * compute.threads, feed_all).await?;

    let sinks = Arc::into_inner(sinks).expect("every task has ended");
    let grouped = sinks.into_iter().zip(cuboids).map(|(sink, cuboid)| Grouped {
        groups: sink.groups.into_inner(),
        values: cuboid.iter().map(|id| dictionaries[id].values.clone()).collect(),
        schema: Arc::new(Schema::new(model.fields_of(cuboid))),
    });
    Ok(grouped.collect())
}

fn aggregates(
    functions: impl Iterator<Item = Arc<AggregateUDF>>,
    arguments: Vec<Arc<Field>>,
) -> Result<Aggregates> {
    let aggregates = functions.zip(arguments).map(|(function, argument)| {
        let builder = AggregateExprBuilder::new(function, vec![Arc::new(Column::new(argument.name(), 0))]);
        builder.alias("state").schema(Arc::new(Schema::new([argument]))).build().map(Arc::new)
    });
    aggregates.collect()
}

/// Adds a batch to each cuboid. It takes those that are not locked first, so that threads seldom wait for each other.
fn feed(sinks: &[Sink], batch: &RecordBatch) -> Result<()> {
    let mut left = VecDeque::from_iter(sinks);
    while let Some(first) = left.front() {
        let free = left.iter().enumerate().find_map(|(place, sink)| Some((place, sink.groups.try_lock()?)));
        let (place, mut groups) = free.unwrap_or_else(|| (0, first.groups.lock()));
        groups.add(&batch.project(&left[place].projection)?)?;
        left.remove(place);
    }
    Ok(())
}

impl Grouped {
    pub fn spills(&self) -> usize {
        self.groups.spills()
    }

    /// Returns the cuboid's rows, sorted and with the dimensions' values in place of their ids.
    pub fn into_rows(self) -> Result<SendableRecordBatchStream> {
        let Self { groups, values, schema } = self;
        let target = schema.clone();
        let decode = move |batch: Result<RecordBatch>| {
            let mut columns = batch?.columns().to_vec();
            for (column, values) in columns.iter_mut().zip(&values) {
                *column = take(values, column, None)?;
            }
            Ok(RecordBatch::try_new(target.clone(), columns)?)
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema, stream::iter(groups.into_sorted()?).map(decode))))
    }
}
