//! Computes one window function for all of a window's sorted rows.

use std::sync::Arc;

use cubegate_base::error::Result;
use cubegate_base::work::checkpoint;
use cubegate_functions::markers::with_comparable_bits;
use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, PrimitiveArray, RecordBatch, UInt32Array, UInt64Array, make_comparator,
};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::{SortOptions, concat, take};
use datafusion::arrow::datatypes::{
    ArrowNativeTypeOp, ArrowPrimitiveType, DataType, Decimal128Type, Decimal256Type, Float64Type, Int64Type,
};
use datafusion::logical_expr::EmitTo;
use datafusion::physical_expr::window::WindowExpr;

use super::frames::Frame;
use super::layout::Layout;
use crate::operators::aggregate::Call;
use crate::operators::step::{Expression, evaluate};

/// The results of so many partitions are joined at a time, since each takes far more than its few values.
const PARTITIONS_AT_ONCE: usize = 1024;

pub enum Kernel {
    RowNumber,
    Rank {
        is_dense: bool,
    },
    /// An aggregate of the whole partition.
    Whole(Call),
    /// SUM, AVG or COUNT, whose states add up. The frame of a sum of floats only grows, since subtracting would round.
    Sum(Call, Frame),
    /// MIN or MAX of a frame that only grows.
    Extreme {
        value: Expression,
        is_max: bool,
        frame: Frame,
    },
    /// The value that is so many rows after the current one in its partition, as LEAD and LAG give it.
    Shifted(Expression, i64),
    /// FIRST_VALUE or LAST_VALUE.
    Edge {
        value: Expression,
        is_last: bool,
        skips_nulls: bool,
        frame: Frame,
    },
    /// DataFusion computes the call, one partition at a time.
    Stock(Arc<dyn WindowExpr>),
}

/// Sums the values in each frame as the difference of two running sums, where wrapping around cancels out.
fn sums<T: ArrowPrimitiveType>(
    values: &PrimitiveArray<T>,
    frame: Frame,
    layout: &Layout,
) -> PrimitiveArray<T> {
    let (mut sums, mut running) = (Vec::with_capacity(values.len()), Vec::new());
    for partition in layout.partitions() {
        running.clear();
        running.push(T::Native::ZERO);
        running.extend(partition.clone().scan(T::Native::ZERO, |sum, row| {
            *sum = if values.is_valid(row) { sum.add_wrapping(values.value(row)) } else { *sum };
            Some(*sum)
        }));
        frame.each(layout, partition, |rows| sums.push(running[rows.end].sub_wrapping(running[rows.start])));
    }
    PrimitiveArray::new(sums.into(), None).with_data_type(values.data_type().clone())
}

fn sum(call: &Call, frame: Frame, rows: &RecordBatch, layout: &Layout) -> Result<ArrayRef> {
    let (mut accumulator, (arguments, filter)) =
        (call.function.create_groups_accumulator()?, call.inputs(rows)?);
    let states = accumulator.convert_to_state(&arguments, filter.as_ref())?;
    // A row counts only if all of its states are there.
    let nulls = states.iter().fold(None, |all, state| NullBuffer::union(all.as_ref(), state.nulls()));
    let of_frames = states.iter().map(|state| {
        checkpoint()?;
        macro_rules! summed {
            ($arrow:ty) => {{
                let values = PrimitiveArray::<$arrow>::new(
                    state.as_primitive::<$arrow>().values().clone(),
                    nulls.clone(),
                );
                Ok(Arc::new(sums(&values.with_data_type(state.data_type().clone()), frame, layout))
                    as ArrayRef)
            }};
        }
        match state.data_type() {
            DataType::Int64 => summed!(Int64Type),
            DataType::Decimal128(..) => summed!(Decimal128Type),
            DataType::Decimal256(..) => summed!(Decimal256Type),
            _ => summed!(Float64Type),
        }
    });
    let count = rows.num_rows();
    accumulator.merge_batch(&of_frames.collect::<Result<Vec<_>>>()?, &Vec::from_iter(0..count), count)?;
    accumulator.evaluate(EmitTo::All)
}

fn extreme(values: &ArrayRef, is_max: bool, frame: Frame, layout: &Layout) -> Result<ArrayRef> {
    let compare = make_comparator(values, values, SortOptions { descending: is_max, nulls_first: false })?;
    let (mut chosen, mut running) = (Vec::with_capacity(values.len()), Vec::new());
    for partition in layout.partitions() {
        running.clear();
        running.push(None);
        running.extend(partition.clone().scan(partition.start, |best, row| {
            *best = if compare(row, *best).is_lt() { row } else { *best };
            Some(Some(*best as u32))
        }));
        frame.each(layout, partition, |rows| chosen.push(running[rows.end]));
    }
    Ok(take(values, &UInt32Array::from(chosen), None)?)
}

fn edge(
    values: &ArrayRef,
    is_last: bool,
    skips_nulls: bool,
    frame: Frame,
    layout: &Layout,
) -> Result<ArrayRef> {
    let nulls = values.logical_nulls().filter(|_| skips_nulls);
    let (mut chosen, mut counted, mut before) = (Vec::with_capacity(values.len()), Vec::new(), Vec::new());
    for partition in layout.partitions() {
        // These are the rows that count, and for each row how many of those come before it.
        counted.clear();
        before.clear();
        for row in partition.clone() {
            before.push(counted.len());
            counted.extend(nulls.as_ref().is_none_or(|it| it.is_valid(row)).then_some(row as u32));
        }
        before.push(counted.len());
        frame.each(layout, partition, |rows| {
            let own = &counted[before[rows.start]..before[rows.end]];
            chosen.push(if is_last { own.last() } else { own.first() }.copied());
        });
    }
    Ok(take(values, &UInt32Array::from(chosen), None)?)
}

fn joined(pieces: &[ArrayRef]) -> Result<ArrayRef> {
    Ok(concat(&Vec::from_iter(pieces.iter().map(AsRef::as_ref)))?)
}

impl Kernel {
    pub(super) fn compute(&self, rows: &RecordBatch, layout: &Layout) -> Result<ArrayRef> {
        checkpoint()?;
        let values_of =
            |value: &Expression| Result::<_>::Ok(evaluate(std::slice::from_ref(value), rows)?.remove(0));
        let mut numbers = Vec::new();
        match self {
            Self::RowNumber => {
                layout.partitions().for_each(|partition| numbers.extend(1..=partition.len() as u64))
            }
            Self::Rank { is_dense } => {
                for partition in layout.partitions() {
                    for (peers, dense) in layout.peers(partition.clone()).zip(1..) {
                        numbers.resize(
                            peers.end,
                            if *is_dense { dense } else { (peers.start - partition.start + 1) as u64 },
                        );
                    }
                }
            }
            Self::Whole(call) => {
                let groups = layout
                    .partitions()
                    .enumerate()
                    .flat_map(|(group, rows)| std::iter::repeat_n(group, rows.len()));
                let (groups, (arguments, filter)) = (Vec::from_iter(groups), call.inputs(rows)?);
                let mut accumulator = call.function.create_groups_accumulator()?;
                accumulator.update_batch(&arguments, &groups, filter.as_ref(), layout.partitions().len())?;
                let places = UInt32Array::from(Vec::from_iter(groups.iter().map(|group| *group as u32)));
                return Ok(take(&accumulator.evaluate(EmitTo::All)?, &places, None)?);
            }
            Self::Sum(call, frame) => return sum(call, *frame, rows, layout),
            Self::Extreme { value, is_max, frame } => {
                return extreme(&with_comparable_bits(&values_of(value)?), *is_max, *frame, layout);
            }
            Self::Edge { value, is_last, skips_nulls, frame } => {
                return edge(&values_of(value)?, *is_last, *skips_nulls, *frame, layout);
            }
            Self::Shifted(value, after) => {
                let places = layout.partitions().flat_map(|partition| {
                    let shifted = partition.clone().map(|row| row.checked_add_signed(*after as isize));
                    shifted.map(move |row| row.filter(|row| partition.contains(row)).map(|row| row as u32))
                });
                return Ok(take(&values_of(value)?, &UInt32Array::from_iter(places), None)?);
            }
            Self::Stock(call) => {
                let partitions = Vec::from_iter(layout.partitions());
                let some = partitions.chunks(PARTITIONS_AT_ONCE).map(|partitions| {
                    checkpoint()?;
                    let each = partitions.iter().map(|it| call.evaluate(&rows.slice(it.start, it.len())));
                    joined(&each.collect::<Result<Vec<_>>>()?)
                });
                return joined(&some.collect::<Result<Vec<_>>>()?);
            }
        }
        Ok(Arc::new(UInt64Array::from(numbers)))
    }
}
