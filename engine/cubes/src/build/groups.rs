//! Holds one cuboid's groups and their states, and spills them to disk in sorted runs when memory is short.
//!
//! Batches come and go in one shape: a column of ids for each dimension, then a column for each state.

use std::fs::File;
use std::io::{BufReader, Seek};
use std::path::PathBuf;
use std::sync::Arc;

use cubegate_base::error::{Result, on_file};
use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{SchemaRef, UInt32Type};
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::GroupsAccumulatorAdapter;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;

use super::keys::{GroupNumbers, group_numbers, pack};

const BATCH_ROWS: usize = 8192;
/// A group's number has 32 bits.
const MOST_GROUPS: usize = 1 << 31;

pub type Batches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;
pub type Aggregates = Vec<Arc<AggregateFunctionExpr>>;

pub struct Shape {
    /// The width in bits of each dimension's ids.
    pub bits: Vec<u32>,
    pub schema: SchemaRef,
    /// The aggregates that make the states from the rows that are added.
    pub accumulate: Aggregates,
    /// The aggregates that make the states from other states.
    pub merge: Aggregates,
    pub scratch: PathBuf,
}

pub struct Groups {
    shape: Arc<Shape>,
    resident: Resident,
    memory: MemoryReservation,
    runs: Vec<File>,
}

struct Resident {
    numbers: Box<dyn GroupNumbers>,
    states: Vec<Box<dyn GroupsAccumulator>>,
}

fn id_columns<'a>(shape: &Shape, columns: &'a [ArrayRef]) -> Vec<&'a [u32]> {
    columns[..shape.bits.len()].iter().map(|ids| &ids.as_primitive::<UInt32Type>().values()[..]).collect()
}

impl Resident {
    fn new(shape: &Shape, aggregates: &Aggregates) -> Result<Self> {
        let states =
            aggregates.iter().cloned().map(|aggregate| match aggregate.groups_accumulator_supported() {
                true => aggregate.create_groups_accumulator(),
                false => {
                    Ok(Box::new(GroupsAccumulatorAdapter::new(move || aggregate.create_accumulator())) as _)
                }
            });
        Ok(Self { numbers: group_numbers(&shape.bits), states: states.collect::<Result<_>>()? })
    }

    fn add(&mut self, shape: &Shape, batch: &RecordBatch) -> Result<()> {
        let numbers = self.numbers.number(&id_columns(shape, batch.columns()), batch.num_rows());
        for (state, input) in self.states.iter_mut().zip(&batch.columns()[shape.bits.len()..]) {
            state.update_batch(std::slice::from_ref(input), &numbers, None, self.numbers.count())?;
        }
        Ok(())
    }

    fn bytes(&self) -> usize {
        self.numbers.bytes() + self.states.iter().map(|state| state.size()).sum::<usize>()
    }

    fn into_sorted(self, schema: SchemaRef) -> Result<Batches> {
        if self.numbers.count() == 0 {
            return Ok(Box::new(std::iter::empty()));
        }
        let states = self
            .states
            .into_iter()
            .map(|mut state| state.evaluate(EmitTo::All))
            .collect::<Result<Vec<_>>>()?;
        Ok(Box::new(self.numbers.into_sorted(BATCH_ROWS).map(move |groups| {
            let ids = groups.ids.into_iter().map(|ids| Ok(Arc::new(ids) as ArrayRef));
            let states = states.iter().map(|state| Ok(compact(take(state, &groups.numbers, None)?)));
            Ok(RecordBatch::try_new(schema.clone(), ids.chain(states).collect::<Result<_>>()?)?)
        })))
    }
}

/// Drops the strings that the column does not use. Each batch of a run would otherwise be written with those of all.
fn compact(column: ArrayRef) -> ArrayRef {
    column.as_string_view_opt().map_or(column.clone(), |texts| Arc::new(texts.gc()))
}

impl Groups {
    pub fn new(shape: Shape, memory: MemoryReservation) -> Result<Self> {
        Ok(Self {
            resident: Resident::new(&shape, &shape.accumulate)?,
            shape: Arc::new(shape),
            memory,
            runs: Vec::new(),
        })
    }

    pub fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        self.resident.add(&self.shape, batch)?;
        if self.memory.try_resize(self.resident.bytes()).is_err()
            || self.resident.numbers.count() > MOST_GROUPS
        {
            self.spill()?;
        }
        Ok(())
    }

    pub fn spills(&self) -> usize {
        self.runs.len()
    }

    fn spill(&mut self) -> Result<()> {
        let Shape { schema, accumulate, scratch, .. } = self.shape.as_ref();
        let full = std::mem::replace(&mut self.resident, Resident::new(&self.shape, accumulate)?);
        let mut run = tempfile::tempfile_in(scratch).map_err(on_file("spill to", scratch))?;
        let mut writer =
            StreamWriter::try_new_buffered(&run, schema).map_err(on_file("spill to", scratch))?;
        for batch in full.into_sorted(schema.clone())? {
            writer.write(&batch?).map_err(on_file("spill to", scratch))?;
        }
        writer.finish().and_then(|()| writer.flush()).map_err(on_file("spill to", scratch))?;
        drop(writer);
        run.rewind()?;
        self.runs.push(run);
        self.memory.free();
        Ok(())
    }

    pub fn into_sorted(mut self) -> Result<Batches> {
        if self.runs.is_empty() {
            let (batches, memory) = (self.resident.into_sorted(self.shape.schema.clone())?, self.memory);
            return Ok(Box::new(batches.inspect(move |_| _ = memory.size())));
        }
        self.spill()?;
        let open = |file| Ok(Run { reader: StreamReader::try_new_buffered(file, None)?, head: None });
        let mut runs = self.runs.into_iter().map(open).collect::<Result<Vec<_>>>()?;
        let shape = self.shape;
        let stretches = std::iter::from_fn(move || merge_stretch(&shape, &mut runs).transpose());
        Ok(Box::new(
            stretches.flat_map(|stretch| stretch.unwrap_or_else(|error| Box::new([Err(error)].into_iter()))),
        ))
    }
}

struct Run {
    reader: StreamReader<BufReader<File>>,
    /// Rows that are read and not yet merged, with their keys.
    head: Option<(RecordBatch, Vec<u128>)>,
}

/// Merges all rows up to the key at which the first head ends. No run has a key twice, so those groups are complete.
fn merge_stretch(shape: &Shape, runs: &mut Vec<Run>) -> Result<Option<Batches>> {
    for run in runs.iter_mut().filter(|run| run.head.is_none()) {
        let with_keys = |batch: RecordBatch| {
            (batch.clone(), pack(&id_columns(shape, batch.columns()), &shape.bits, batch.num_rows()))
        };
        run.head = run
            .reader
            .next()
            .transpose()
            .map_err(on_file("read spilled rows in", &shape.scratch))?
            .map(with_keys);
    }
    runs.retain(|run| run.head.is_some());
    let Some(bound) = runs.iter().filter_map(|run| run.head.as_ref()?.1.last().copied()).min() else {
        return Ok(None);
    };
    let mut merged = Resident::new(shape, &shape.merge)?;
    for run in runs {
        let Some((batch, mut keys)) = run.head.take() else { continue };
        let taken = keys.partition_point(|key| *key <= bound);
        merged.add(shape, &batch.slice(0, taken))?;
        keys.drain(..taken);
        run.head = (!keys.is_empty()).then(|| (batch.slice(taken, keys.len()), keys));
    }
    merged.into_sorted(shape.schema.clone()).map(Some)
}
