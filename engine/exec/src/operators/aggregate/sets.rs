//! Derives the states of all grouping sets from those of the groups by all keys. A set builds on the one before it if
//! that has all of its keys, so each level of a ROLLUP reads only the next finer one.

use std::sync::Arc;

use cubegate_base::error::Result;
use cubegate_base::steps::{batch_of, slices};
use cubegate_base::work::checkpoint;
use datafusion::arrow::array::{ArrayRef, BooleanArray, RecordBatch, new_null_array};
use datafusion::logical_expr::EmitTo;
use datafusion::scalar::ScalarValue;

use super::spec::Aggregate;
use super::table::{GroupTable, Groups};

/// The groups of a set, with the positions of its keys.
type Level = (Vec<usize>, Groups);

fn coarser(
    aggregate: &Aggregate,
    (own, finer): &Level,
    set: &[usize],
    batch_rows: usize,
) -> Result<Option<Groups>> {
    if own.len() == set.len() {
        return Ok(Some(finer.clone()));
    }
    let keys = Vec::from_iter(
        own.iter().zip(&finer.keys).filter(|(key, _)| set.contains(key)).map(|(_, it)| it.clone()),
    );
    let mut table = GroupTable::new(keys.iter().map(|it| it.data_type()), &aggregate.calls)?;
    for first in (0..finer.count).step_by(batch_rows) {
        checkpoint()?;
        let rows = batch_rows.min(finer.count - first);
        let cut = |columns: &[ArrayRef]| Vec::from_iter(columns.iter().map(|it| it.slice(first, rows)));
        table.add_states(&cut(&keys), &cut(&finer.values), rows, &aggregate.calls)?;
    }
    table.finish(true)
}

/// The set without keys has a group even if there are no rows.
fn of_no_rows(aggregate: &Aggregate) -> Result<Groups> {
    let mut values = Vec::new();
    for call in &aggregate.calls {
        let (arguments, _) = call.inputs(&RecordBatch::new_empty(aggregate.input_schema.clone()))?;
        let arguments = Vec::from_iter(arguments.iter().map(|it| new_null_array(it.data_type(), 1)));
        let mut accumulator = call.function.create_groups_accumulator()?;
        accumulator.update_batch(&arguments, &[0], Some(&BooleanArray::from(vec![false])), 1)?;
        values.extend(accumulator.state(EmitTo::All)?);
    }
    Ok(Groups { count: 1, keys: Vec::new(), values })
}

fn as_batch(aggregate: &Aggregate, (set, groups): &Level, id: &ScalarValue) -> Result<RecordBatch> {
    let keys = (0..aggregate.keys.len()).map(|key| match set.iter().position(|it| *it == key) {
        Some(place) => groups.keys[place].clone(),
        None => new_null_array(aggregate.state_schema.field(key).data_type(), groups.count),
    });
    let columns = keys.chain([id.to_array_of_size(groups.count)?]).chain(groups.values.iter().cloned());
    batch_of(&aggregate.state_schema, columns.collect(), groups.count)
}

/// Returns the states of one set after another.
pub fn states_of_sets(
    aggregate: Arc<Aggregate>,
    finest: Option<Groups>,
    batch_rows: usize,
) -> impl Iterator<Item = Result<RecordBatch>> {
    let finest = finest.map(|groups| (Vec::from_iter(0..aggregate.keys.len()), groups));
    let mut last = None::<Level>;
    let sets = aggregate.sets.clone().into_iter().flatten();
    let levels = sets.map(move |(set, id)| {
        let finer =
            last.as_ref().filter(|(own, _)| set.iter().all(|key| own.contains(key))).or(finest.as_ref());
        let groups = match finer {
            Some(finer) => coarser(&aggregate, finer, &set, batch_rows)?,
            None => set.is_empty().then(|| of_no_rows(&aggregate)).transpose()?,
        };
        last = groups.map(|groups| (set, groups));
        last.as_ref().map(|level| as_batch(&aggregate, level, &id)).transpose()
    });
    levels.filter_map(Result::transpose).flat_map(move |level| -> Vec<Result<RecordBatch>> {
        level.map_or_else(|error| vec![Err(error)], |batch| slices(batch, batch_rows).map(Ok).collect())
    })
}
