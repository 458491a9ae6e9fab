//! Looks the probe side's rows up in a join's table, and makes the output from the pairs that match.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};

use cubegate_base::error::Result;
use cubegate_base::steps::batch_of;
use cubegate_base::work::checkpoint;
use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, RecordBatch, UInt32Array, make_comparator, new_null_array,
};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::kernels::cmp::not_distinct;
use datafusion::arrow::compute::{FilterBuilder, take};
use datafusion::arrow::datatypes::SchemaRef;
use futures::{StreamExt, TryStreamExt, stream};

use parking_lot::Mutex;

use super::build::{Index, Table};
use super::keys::Candidates;
use super::spec::{Join, Side};
use crate::operators::step::{Batches, evaluate};

/// For each probe batch, which rows have found a partner in the earlier chunks of the build side.
pub type Earlier = Arc<Mutex<HashMap<usize, Vec<bool>>>>;

/// Returns one partition's part of the join. The partition that ends last also gives the build rows that stand alone.
/// There is `earlier` if the table is only a chunk.
pub fn probe(table: Arc<Table>, rows: Batches, earlier: Option<Earlier>) -> Batches {
    let alone = Join::gives_alone(table.join.kind, Side::Probe);
    if table.rows.num_rows() == 0 && (alone.is_none() || alone == Some(true) && earlier.is_none()) {
        return stream::empty().boxed();
    }
    let own = table.clone();
    let pairs = rows.enumerate().map(move |(number, batch)| {
        let mut probing =
            Probing::new(own.clone(), batch?, earlier.clone().map(|earlier| (earlier, number)))?;
        Result::<_>::Ok(stream::iter(std::iter::from_fn(move || probing.next_batch().transpose())))
    });
    let alone = stream::once(async move { stream::iter(build_rows_alone(table)) });
    pairs.try_flatten().chain(alone.flatten()).boxed()
}

fn build_rows_alone(table: Arc<Table>) -> impl Iterator<Item = Result<RecordBatch>> {
    let is_last = table.probing.fetch_sub(1, AcqRel) == 1;
    let wanted = Join::gives_alone(table.join.kind, Side::Build).filter(|_| is_last);
    let mut rows = 0..wanted.map_or(0, |_| table.matched.len() as u32);
    std::iter::from_fn(move || {
        let chosen = rows.by_ref().filter(|row| Some(table.matched[*row as usize].load(Relaxed)) == wanted);
        let chosen = UInt32Array::from(Vec::from_iter(chosen.take(table.batch_rows)));
        (!chosen.is_empty()).then(|| alone(&table, Side::Build, &table.rows, &chosen))
    })
}

/// Makes output rows of one side, with NULL in the columns of the other.
fn alone(table: &Table, side: Side, rows: &RecordBatch, chosen: &UInt32Array) -> Result<RecordBatch> {
    let columns =
        table.join.output.iter().zip(table.output.fields()).map(|((own, place), field)| match *own == side {
            true => take(rows.column(*place), chosen, None),
            false => Ok(new_null_array(field.data_type(), chosen.len())),
        });
    batch_of(&table.output, columns.collect::<Result<_, _>>()?, chosen.len())
}

/// Returns the first place from `start` whose build row has no partner yet, or one at or beyond `end`.
fn first_unmatched(table: &Table, start: u32, end: u32) -> u32 {
    let row = |place: u32| table.order.as_ref().map_or(place, |order| order[place as usize]) as usize;
    let mut place = start;
    while place < end && table.matched[row(place)].load(Relaxed) {
        place = table.skips[place as usize].load(Relaxed).max(place + 1);
    }
    if place > start + 1 {
        table.skips[start as usize].store(place, Relaxed);
    }
    place
}

struct Pairs {
    build: UInt32Array,
    probe: UInt32Array,
    /// Whether the probe rows are all those of their batch, each once.
    has_whole_batch: bool,
}

impl Pairs {
    fn retain(self, truths: &BooleanArray) -> Result<Self> {
        if truths.true_count() == truths.len() {
            return Ok(self);
        }
        let filter = FilterBuilder::new(truths).optimize().build();
        let kept = |rows: &UInt32Array| filter.filter(rows).map(|it| it.as_primitive().clone());
        Ok(Self { build: kept(&self.build)?, probe: kept(&self.probe)?, has_whole_batch: false })
    }

    fn values(&self, side: Side, values: &ArrayRef) -> Result<ArrayRef> {
        Ok(match side {
            Side::Probe if self.has_whole_batch => values.clone(),
            Side::Probe => take(values, &self.probe, None)?,
            Side::Build => take(values, &self.build, None)?,
        })
    }
}

/// The join of one probe batch, which may give many batches.
struct Probing {
    table: Arc<Table>,
    batch: RecordBatch,
    keys: Vec<ArrayRef>,
    candidates: Candidates,
    /// The candidate to go on with. Its start has moved past the pairs that are done.
    next: usize,
    /// Whether each row has found a partner. This is empty unless the kind of join asks for it.
    matched: Vec<bool>,
    /// Where to keep those flags for the next chunk, with the batch's number.
    earlier: Option<(Earlier, usize)>,
    /// The most pairs to take of one candidate in this round through them.
    stride: u32,
}

impl Probing {
    fn new(table: Arc<Table>, batch: RecordBatch, earlier: Option<(Earlier, usize)>) -> Result<Self> {
        let keys = evaluate(&table.join.probe_keys, &batch)?;
        let candidates = match &table.index {
            Index::Keys(index) => index.find(&keys)?,
            Index::Ranges(index) => index.find(&table.join, &batch)?,
        };
        let alone = Join::gives_alone(table.join.kind, Side::Probe);
        let known = earlier.as_ref().and_then(|(earlier, number)| earlier.lock().remove(number));
        let matched = known.unwrap_or_else(|| vec![false; alone.map_or(0, |_| batch.num_rows())]);
        // A row of a semi or anti join is settled by its first partner, so few are tried at first.
        let stride = if alone.is_some() && !table.join.gives_pairs() { 1 } else { u32::MAX };
        Ok(Self { table, batch, keys, candidates, next: 0, matched, earlier, stride })
    }

    /// Keeps the candidates that have pairs left and still need a partner, and returns whether there are any.
    fn begin_next_round(&mut self) -> bool {
        let Candidates { rows, starts, ends: Some(ends) } = &mut self.candidates else { return false };
        let all = (0..rows.len())
            .filter(|_| self.stride < u32::MAX)
            .map(|place| (rows[place], (starts[place], ends[place])));
        (*rows, (*starts, *ends)) =
            all.filter(|(row, (start, end))| start < end && !self.matched[*row as usize]).unzip();
        (self.next, self.stride) = (0, self.stride.saturating_mul(4).min(u32::MAX - 1));
        !rows.is_empty()
    }

    fn needs_comparing(&self) -> bool {
        matches!(&self.table.index, Index::Keys(index) if !index.is_exact())
    }

    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let table = self.table.clone();
        while self.next < self.candidates.rows.len() || self.begin_next_round() {
            let pairs = self.next_pairs();
            let pairs = self.matching(pairs)?;
            if !self.matched.is_empty() {
                pairs.probe.values().iter().for_each(|row| self.matched[*row as usize] = true);
            }
            if !table.matched.is_empty() {
                // Only reading a flag that is set keeps it in the caches of all threads.
                let flags = pairs.build.values().iter().map(|row| &table.matched[*row as usize]);
                flags.filter(|flag| !flag.load(Relaxed)).for_each(|flag| flag.store(true, Relaxed));
            }
            if table.join.gives_pairs() && !pairs.build.is_empty() {
                return self.gather(&pairs, &table.join.output, &table.output).map(Some);
            }
            checkpoint()?;
        }
        if let Some((earlier, number)) = self.earlier.as_ref().filter(|_| table.rows.num_rows() > 0) {
            earlier.lock().insert(*number, std::mem::take(&mut self.matched));
            return Ok(None);
        }
        let (matched, wanted) =
            (std::mem::take(&mut self.matched), Join::gives_alone(table.join.kind, Side::Probe));
        let chosen = BooleanBuffer::collect_bool(matched.len(), |row| Some(matched[row]) == wanted);
        let chosen = UInt32Array::from(Vec::from_iter(chosen.set_indices_u32()));
        (!chosen.is_empty()).then(|| alone(&table, Side::Probe, &self.batch, &chosen)).transpose()
    }

    /// Takes up to a batch of pairs from the candidates.
    fn next_pairs(&mut self) -> Pairs {
        let table = &*self.table;

        let Candidates { rows, starts, ends } = &mut self.candidates;
        let in_order = |place: u32| table.order.as_ref().map_or(place, |order| order[place as usize]);
        let Some(ends) = ends else {
            let (probe, mut build) = (std::mem::take(rows), std::mem::take(starts));
            build.iter_mut().filter(|_| table.order.is_some()).for_each(|place| *place = in_order(*place));
            return Pairs {
                has_whole_batch: probe.len() == self.batch.num_rows(),
                build: build.into(),
                probe: probe.into(),
            };
        };
        let (mut build, mut probe) =
            (Vec::with_capacity(table.batch_rows), Vec::with_capacity(table.batch_rows));
        while self.next < rows.len() && build.len() < table.batch_rows {
            let (row, mut place) = (rows[self.next], starts[self.next]);
            let (end, room) =
                (ends[self.next].min(place.saturating_add(self.stride)), table.batch_rows - build.len());
            if table.skips.is_empty() {
                let stop = end.min(place.saturating_add(room as u32));
                build.extend((place..stop).map(in_order));
                place = stop;
            } else {
                place = first_unmatched(table, place, end);
                while place < end && build.len() < table.batch_rows {
                    build.push(in_order(place));
                    place = first_unmatched(table, place + 1, end);
                }
            }
            probe.resize(build.len(), row);
            starts[self.next] = place;
            self.next += usize::from(place >= end);
        }
        Pairs { build: build.into(), probe: probe.into(), has_whole_batch: false }
    }

    /// Keeps the pairs whose keys are indeed equal, and of those the ones that meet the residual condition.
    fn matching(&self, mut pairs: Pairs) -> Result<Pairs> {
        for (build, probe) in self.table.keys.iter().zip(&self.keys).filter(|_| self.needs_comparing()) {
            let (build, probe) = (pairs.values(Side::Build, build)?, pairs.values(Side::Probe, probe)?);
            pairs = pairs.retain(&if build.data_type().is_nested() {
                let compare = make_comparator(&build, &probe, Default::default())?;
                BooleanBuffer::collect_bool(build.len(), |row| compare(row, row).is_eq()).into()
            } else {
                not_distinct(&build, &probe)?
            })?;
        }
        let Some(residual) = self.table.join.residual.as_ref().filter(|_| !pairs.build.is_empty()) else {
            return Ok(pairs);
        };
        let rows = self.gather(&pairs, &residual.columns, &residual.schema)?;
        let truths = residual.condition.evaluate(&rows)?.into_array(rows.num_rows())?;
        pairs
            .retain(&truths.as_boolean_opt().cloned().unwrap_or_else(|| BooleanArray::new_null(truths.len())))
    }

    fn gather(&self, pairs: &Pairs, columns: &[(Side, usize)], schema: &SchemaRef) -> Result<RecordBatch> {
        let rows_of = |side| if side == Side::Build { &self.table.rows } else { &self.batch };
        let columns = columns.iter().map(|(side, place)| pairs.values(*side, rows_of(*side).column(*place)));
        batch_of(schema, columns.collect::<Result<_>>()?, pairs.build.len())
    }
}
