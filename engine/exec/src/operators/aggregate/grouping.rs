//! Runs one partition of an aggregation within its memory.
//!
//! A partial one that runs short hands on what it has. Any other spills its states by key, and merges each file later.

use std::sync::Arc;

use cubegate_base::error::Result;
use cubegate_base::steps::{batch_of, slices};
use cubegate_base::work::pause;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::SpillMetrics;
use futures::{StreamExt, TryStreamExt, stream};

use super::sets::states_of_sets;
use super::spec::{Aggregate, Phase};
use super::table::{GroupTable, Groups};
use super::totals::totals;
use crate::operators::spill::{DEEPEST_SPILL, Spill};
use crate::operators::step::{Batches, Operator, Step, evaluate};

/// Partial grouping is given up for a while if it has made this many groups, and nearly one for each row.
const TRIAL_GROUPS: usize = 100_000;
const FUTILE_SHARE: f64 = 0.9;
const PASSED_ROWS: usize = 2_000_000;

type Output = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

impl Operator for Aggregate {
    const NAME: &'static str = "Aggregate";
    type Shared = ();

    fn run(step: &Step<Self>, partition: usize, task: Arc<TaskContext>) -> Result<Batches> {
        let (aggregate, output) = (step.operator.clone(), step.schema());
        let input = step.inputs[0].execute(partition, task.clone())?.boxed();
        let memory = MemoryConsumer::new("a grouping")
            .with_can_spill(!aggregate.keys.is_empty())
            .register(task.memory_pool());
        if aggregate.keys.is_empty() {
            return Ok(stream::once(totals(aggregate, input, output, memory)).boxed());
        }
        let grouping = Grouping {
            table: new_table(&aggregate)?,
            inputs: vec![(input, 0)],
            metrics: SpillMetrics::new(&step.metrics, partition),
            spill: None,
            passing: 0,
            aggregate,
            output,
            memory,
            task,
        };
        let rounds = stream::try_unfold(grouping, async |mut it| {
            Result::<_>::Ok(it.next_output().await?.map(|batches| (stream::iter(batches), it)))
        });
        Ok(rounds.try_flatten().boxed())
    }
}

fn new_table(aggregate: &Aggregate) -> Result<GroupTable> {
    let keys = aggregate.state_schema.fields()[..aggregate.keys.len()].iter();
    GroupTable::new(keys.map(|it| it.data_type()), &aggregate.calls)
}

fn batches(
    groups: Option<Groups>,
    schema: &SchemaRef,
    batch_rows: usize,
) -> Result<impl Iterator<Item = RecordBatch> + use<>> {
    let whole = groups.map(|it| batch_of(schema, [it.keys, it.values].concat(), it.count)).transpose()?;
    Ok(whole.into_iter().flat_map(move |whole| slices(whole, batch_rows)))
}

struct Grouping {
    aggregate: Arc<Aggregate>,
    output: SchemaRef,
    task: Arc<TaskContext>,
    metrics: SpillMetrics,
    /// What is left to read, from last to first: the step's input, or spilled states with how often they were spilled.
    inputs: Vec<(Batches, u32)>,
    table: GroupTable,
    memory: MemoryReservation,
    spill: Option<Spill>,
    /// How many more rows are handed on without being grouped.
    passing: usize,
}

impl Grouping {
    fn batch_rows(&self) -> usize {
        self.task.session_config().batch_size()
    }

    fn take_groups(&mut self, as_states: bool) -> Result<Option<Groups>> {
        std::mem::replace(&mut self.table, new_table(&self.aggregate)?).finish(as_states)
    }

    /// Empties the table into the output. Its memory stays reserved until that has been read.
    fn emit(&mut self) -> Result<Output> {
        let groups = self.take_groups(self.aggregate.phase == Phase::Partial)?;
        Ok(match self.aggregate.sets {
            Some(_) => Box::new(states_of_sets(self.aggregate.clone(), groups, self.batch_rows())),
            None => Box::new(batches(groups, &self.output, self.batch_rows())?.map(Ok)),
        })
    }

    async fn spill(&mut self, depth: u32) -> Result<()> {
        let (groups, batch_rows) = (self.take_groups(true)?, self.batch_rows());
        let schema = &self.aggregate.state_schema;
        let spill =
            self.spill.get_or_insert_with(|| Spill::new(schema.clone(), depth, &self.task, &self.metrics));
        for batch in batches(groups, schema, batch_rows)? {
            pause().await?;
            spill.write(&batch, &batch.columns()[..self.aggregate.keys.len()])?;
        }
        self.memory.free();
        Ok(())
    }

    async fn next_output(&mut self) -> Result<Option<Output>> {
        self.memory.free();
        let aggregate = self.aggregate.clone();
        while let Some((input, depth)) = self.inputs.last_mut() {
            let depth = *depth;
            let Some(batch) = input.try_next().await? else {
                self.inputs.pop();
                if self.spill.is_none() {
                    return self.emit().map(Some);
                }
                self.spill(depth).await?;
                let files = self.spill.take().expect("it has begun").finish()?;
                self.inputs.extend(files.into_iter().map(|file| (file(), depth + 1)));
                continue;
            };
            let rows = batch.num_rows();
            if rows == 0 {
                continue;
            } else if depth > 0 || aggregate.phase == Phase::Final {
                pause().await?;
                let (keys, states) = batch.columns().split_at(aggregate.keys.len());
                self.table.add_states(keys, states, rows, &aggregate.calls)?;
            } else if self.passing > 0 {
                self.passing = self.passing.saturating_sub(rows);
                let columns = [
                    evaluate(&aggregate.keys, &batch)?,
                    self.table.states_of_rows(&batch, &aggregate.calls)?,
                ];
                return Ok(Some(Box::new(std::iter::once(batch_of(&self.output, columns.concat(), rows)))));
            } else {
                self.table.add_rows(&evaluate(&aggregate.keys, &batch)?, &batch, &aggregate.calls)?;
            }
            // Making the output takes about half as much again.
            match (self.memory.try_resize(self.table.bytes() / 2 * 3), aggregate.phase) {
                (Err(_), Phase::Partial) => return self.emit().map(Some),
                (Err(refusal), _) if depth == DEEPEST_SPILL => return Err(refusal),
                (Err(_), _) => self.spill(depth).await?,
                (Ok(()), Phase::Partial) if self.is_futile() => {
                    self.passing = PASSED_ROWS;
                    return self.emit().map(Some);
                }
                (Ok(()), Phase::Partial) if self.table.has_moved_on() => return self.emit().map(Some),
                (Ok(()), _) => {}
            }
        }
        Ok(None)
    }

    fn is_futile(&self) -> bool {
        let GroupTable { grouper, rows, .. } = &self.table;
        grouper.len() > TRIAL_GROUPS
            && grouper.len() as f64 > FUTILE_SHARE * *rows as f64
            && !grouper.is_direct()
            && self.aggregate.sets.is_none()
    }
}
