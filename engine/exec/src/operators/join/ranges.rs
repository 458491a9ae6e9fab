//! Finds the build side's rows for a join without keys.
//!
//! For `low <= x AND x < high` the rows are sorted by `low`, so those that start early enough are a prefix. Of that, the
//! rows before the first whose `high` is great enough are left out too. The join still tests each pair that is found.
//!
//! One long range would keep all rows after it from being left out. So those that end later than their successors move to
//! a layer of their own.

use std::ops::Range;

use cubegate_base::error::Result;
use datafusion::arrow::array::{Array, ArrayRef, DynComparator, RecordBatch, UInt32Array, make_comparator};
use datafusion::arrow::compute::{SortOptions, sort_to_indices, take};

use super::keys::Candidates;
use super::spec::{Bound, Join};
use crate::operators::step::Expression;

const MOST_LAYERS: usize = 6;
/// A range is long if it ends after those that come so many places later.
const SUCCESSORS: [usize; 3] = [8, 16, 32];

const NULLS_FIRST: SortOptions = SortOptions { descending: false, nulls_first: true };

/// With no bounds, it finds all rows.
pub struct RangeIndex {
    /// The stretches of the order that are each sorted, and searched by themselves.
    layers: Vec<Range<u32>>,
    /// The lesser values, in the rows' order.
    lows: Option<ArrayRef>,
    /// For each place in the order, the greatest of the greater values up to it in its layer.
    highs: Option<ArrayRef>,
}

/// A value that fails here is left to fail where the join tests it, if it comes to that.
fn values_of(value: &Expression, rows: &RecordBatch) -> Option<ArrayRef> {
    value.evaluate(rows).ok()?.into_array(rows.num_rows()).ok()
}

/// Divides sorted rows into layers, each of which is sorted too.
fn layers_of(mut rows: Vec<u32>, compare_highs: &DynComparator) -> Vec<Vec<u32>> {
    let mut layers = Vec::new();
    while layers.len() + 1 < MOST_LAYERS {
        let outlasts = |place: usize, later: &usize| {
            rows.get(place + later)
                .is_some_and(|it| compare_highs(rows[place] as usize, *it as usize).is_gt())
        };
        let (long, short): (Vec<_>, Vec<_>) =
            (0..rows.len()).partition(|place| SUCCESSORS.iter().all(|it| outlasts(*place, it)));
        if long.is_empty() {
            break;
        }
        layers.push(short.into_iter().map(|place| rows[place]).collect());
        rows = long.into_iter().map(|place| rows[place]).collect();
    }
    layers.push(rows);
    layers
}

impl RangeIndex {
    /// Indexes the rows, and also returns their order, unless that is their own.
    pub fn of(join: &Join, rows: &RecordBatch) -> Result<(Self, Option<Vec<u32>>)> {
        let [lows, highs] = [&join.below, &join.above].map(|bound| values_of(&bound.as_ref()?.build, rows));
        let Some(sorted) = lows.as_ref().or(highs.as_ref()).filter(|_| rows.num_rows() > 1) else {
            let layers = Vec::from_iter(Some(0..rows.num_rows() as u32));
            return Ok((Self { layers, lows: None, highs: None }, None));
        };
        let order =
            sort_to_indices(sorted, Some(NULLS_FIRST), None)?.values()[sorted.null_count()..].to_vec();
        let (layers, highs) = match highs {
            Some(highs) => {
                let compare = make_comparator(&highs, &highs, NULLS_FIRST)?;
                let layers = layers_of(order, &compare);
                let greater = |best: &mut Option<u32>, row: &u32| {
                    Some(*best.insert(
                        best.filter(|best| compare(*best as usize, *row as usize).is_ge()).unwrap_or(*row),
                    ))
                };
                let greatest =
                    Vec::from_iter(layers.iter().flat_map(|layer| layer.iter().scan(None, greater)));
                (layers, Some(take(&highs, &UInt32Array::from(greatest), None)?))
            }
            None => (vec![order], None),
        };
        let order = layers.concat();
        let lows = lows.map(|it| take(&it, &UInt32Array::from(order.clone()), None)).transpose()?;
        let layers =
            layers.iter().scan(0, |end, layer| Some(std::mem::replace(end, *end + layer.len() as u32)..*end));
        Ok((Self { layers: layers.collect(), lows, highs }, Some(order)))
    }

    pub fn bytes(&self) -> usize {
        self.lows.iter().chain(&self.highs).map(|it| it.get_array_memory_size()).sum()
    }

    pub fn find(&self, join: &Join, probes: &RecordBatch) -> Result<Candidates> {
        let search = |sorted: &Option<ArrayRef>, bound: &Option<Bound>, is_low: bool| {
            let (sorted, bound) = sorted.as_ref().zip(bound.as_ref())?;
            let values = values_of(&bound.probe, probes)?;
            let (compare, counts_equal) =
                (make_comparator(sorted, &values, NULLS_FIRST).ok()?, bound.allows_equal == is_low);
            // This finds the end of the values that are less than the probe row's, or also equal to it.
            Some(move |row: usize, Range { mut start, mut end }: Range<u32>| {
                while start < end {
                    let middle = start.midpoint(end);
                    let order = compare(middle as usize, row);
                    if order.is_lt() || order.is_eq() && counts_equal {
                        start = middle + 1
                    } else {
                        end = middle
                    }
                }
                values.is_valid(row).then_some(start)
            })
        };
        let (by_low, by_high) =
            (search(&self.lows, &join.below, true), search(&self.highs, &join.above, false));
        let stretch = |row: usize, layer: &Range<u32>| {
            let end = by_low.as_ref().map_or(Some(layer.end), |search| search(row, layer.clone()))?;
            let start = by_high.as_ref().map_or(Some(layer.start), |search| search(row, layer.start..end))?;
            (start < end).then_some((row as u32, (start, end)))
        };
        let found =
            self.layers.iter().flat_map(|layer| (0..probes.num_rows()).filter_map(|row| stretch(row, layer)));
        let (rows, (starts, ends)): (_, (_, Vec<u32>)) = found.unzip();
        Ok(Candidates { rows, starts, ends: self.layers.iter().any(|it| it.end > 1).then_some(ends) })
    }
}
