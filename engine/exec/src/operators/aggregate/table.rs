//! Holds the groups of an aggregation, with each call's state for each.

use cubegate_base::error::Result;
use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};

use super::grouper::Grouper;
use super::spec::Call;

const EARLIER_GROUPS: usize = 30_000;
/// A shorter batch could miss all earlier groups by chance.
const TELLING_ROWS: usize = 1000;

/// Some groups, with their keys and then their states or results.
#[derive(Clone)]
pub struct Groups {
    pub count: usize,
    pub keys: Vec<ArrayRef>,
    pub values: Vec<ArrayRef>,
}

pub struct GroupTable {
    pub grouper: Grouper,
    accumulators: Vec<Box<dyn GroupsAccumulator>>,
    /// The group of each row of the current batch.
    groups: Vec<usize>,
    /// The rows that have been added.
    pub rows: usize,
}

impl GroupTable {
    pub fn new<'a>(keys: impl Iterator<Item = &'a DataType>, calls: &[Call]) -> Result<Self> {
        let accumulators =
            calls.iter().map(|call| call.function.create_groups_accumulator()).collect::<Result<_>>()?;
        Ok(Self { grouper: Grouper::new(keys)?, accumulators, groups: Vec::new(), rows: 0 })
    }

    pub fn bytes(&self) -> usize {
        self.grouper.bytes() + self.accumulators.iter().map(|it| it.size()).sum::<usize>()
    }

    /// Whether the last batch had rows of none but the latest of many groups, as it has if rows come sorted by their
    /// keys. Keeping the earlier groups then only makes the table slower.
    pub fn has_moved_on(&self) -> bool {
        let recent = self.grouper.len().saturating_sub(2 * self.groups.len());
        recent > EARLIER_GROUPS
            && self.groups.len() > TELLING_ROWS
            && self.groups.iter().all(|group| *group >= recent)
    }

    pub fn add_rows(&mut self, keys: &[ArrayRef], batch: &RecordBatch, calls: &[Call]) -> Result<()> {
        self.rows += batch.num_rows();
        self.grouper.group(keys, batch.num_rows(), &mut self.groups)?;
        for (call, accumulator) in calls.iter().zip(&mut self.accumulators) {
            let (arguments, filter) = call.inputs(batch)?;
            accumulator.update_batch(&arguments, &self.groups, filter.as_ref(), self.grouper.len())?;
        }
        Ok(())
    }

    pub fn add_states(
        &mut self,
        keys: &[ArrayRef],
        states: &[ArrayRef],
        rows: usize,
        calls: &[Call],
    ) -> Result<()> {
        self.grouper.group(keys, rows, &mut self.groups)?;
        for (call, accumulator) in calls.iter().zip(&mut self.accumulators) {
            accumulator.merge_batch(&states[call.states.clone()], &self.groups, self.grouper.len())?;
        }
        Ok(())
    }

    /// Returns the states that each row would have as a group of its own.
    pub fn states_of_rows(&self, batch: &RecordBatch, calls: &[Call]) -> Result<Vec<ArrayRef>> {
        let mut states = Vec::new();
        for (call, accumulator) in calls.iter().zip(&self.accumulators) {
            let (arguments, filter) = call.inputs(batch)?;
            states.extend(accumulator.convert_to_state(&arguments, filter.as_ref())?);
        }
        Ok(states)
    }

    /// Returns `None` if there are no groups.
    pub fn finish(self, gives_states: bool) -> Result<Option<Groups>> {
        let (count, mut values) = (self.grouper.len(), Vec::new());
        if count == 0 {
            return Ok(None);
        }
        let keys = self.grouper.finish()?;
        for mut accumulator in self.accumulators {
            match gives_states {
                true => values.extend(accumulator.state(EmitTo::All)?),
                false => values.push(accumulator.evaluate(EmitTo::All)?),
            }
        }
        Ok(Some(Groups { count, keys, values }))
    }
}
