//! Implements the accumulators behind [`super::Total`], with and without DISTINCT.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use cubegate_base::error::{Result, failure};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, PrimitiveArray};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::{ArrowNativeTypeOp, ArrowPrimitiveType, DataType, Int64Type, i256};
use datafusion::arrow::util::bit_iterator::BitIndexIterator;
use datafusion::error::DataFusionError;
use datafusion::logical_expr::{Accumulator, EmitTo, GroupsAccumulator};
use datafusion::scalar::ScalarValue;
use datafusion_functions_aggregate_common::aggregate::groups_accumulator::nulls::filtered_null_mask;

use super::few_groups::sums_of_few_groups;
use super::{Finish, TotalKind, single_total};

const LOOKAHEAD: usize = 128;
/// The totals of this many groups stay in the processor's cache.
const CACHED_GROUPS: usize = 16_384;

/// A number that sums are kept in.
pub trait Summand: Copy {
    /// Adds the value, and returns whether that overflowed. The caller checks once for a batch.
    fn add_to(&mut self, value: Self) -> bool;
}

macro_rules! summand {
    ($($native:ty),+) => {$(
        impl Summand for $native {
            #[inline]
            fn add_to(&mut self, value: Self) -> bool {
                let (sum, has_overflowed) = self.overflowing_add(value);
                *self = sum;
                has_overflowed
            }
        }
    )+};
}
summand!(i64, i128, i256);

impl Summand for f64 {
    #[inline]
    fn add_to(&mut self, value: Self) -> bool {
        *self += value;
        false
    }
}

fn overflow() -> DataFusionError {
    failure!(OutOfRange, "overflow in SUM; CAST its argument to a wider type")
}

#[derive(Clone, Debug)]
pub struct Widths {
    pub kind: TotalKind,
    pub wide: DataType,
    pub result: DataType,
}

/// The sum and the number of values of each group. As a plain accumulator it has one group.
pub struct Totals<T: ArrowPrimitiveType> {
    widths: Widths,
    groups: Vec<(T::Native, i64)>,
}

impl<T: ArrowPrimitiveType> fmt::Debug for Totals<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.widths.fmt(formatter)
    }
}

impl<T: ArrowPrimitiveType<Native: Summand>> Totals<T> {
    pub fn new(widths: Widths) -> Self {
        Self { widths, groups: Vec::new() }
    }

    /// Converts the values to the wide type, with NULL where the filter does not hold.
    fn widen(&self, values: &ArrayRef, filter: Option<&BooleanArray>) -> Result<PrimitiveArray<T>> {
        let wide = Finish::Wide(self.widths.wide.clone()).apply(std::slice::from_ref(values))?;
        let values = wide.as_primitive::<T>().values().clone();
        let nulls = filtered_null_mask(filter, &wide);
        Ok(PrimitiveArray::new(values, nulls).with_data_type(self.widths.wide.clone()))
    }

    fn add(
        &mut self,
        sums: &PrimitiveArray<T>,
        count_at: impl Fn(usize) -> i64,
        groups: &[usize],
        total: usize,
    ) -> Result<()> {
        if total > self.groups.capacity() {
            // Doubling the capacity would charge memory, and cause spills, long before that memory was used.
            self.groups.reserve_exact(total + total / 4 - self.groups.len());
        }
        self.groups.resize(total, Default::default());
        let (values, totals) = (&sums.values()[..groups.len()], &mut self.groups[..]);
        let mut has_overflowed = false;
        for (groups, first) in groups.chunks(LOOKAHEAD).zip((0..).step_by(LOOKAHEAD)) {
            if total > CACHED_GROUPS {
                // Reading without a branch lets the processor fetch all these groups at once.
                std::hint::black_box(groups.iter().fold(0, |seen, group| seen ^ totals[*group].1));
            }
            let mut add = |row: usize| {
                let (sum, count) = &mut totals[groups[row]];
                has_overflowed |= sum.add_to(values[first + row]);
                *count += count_at(first + row);
            };
            match sums.nulls().filter(|it| it.null_count() > 0) {
                Some(nulls) => BitIndexIterator::new(nulls.validity(), nulls.offset() + first, groups.len())
                    .for_each(add),
                None => (0..groups.len()).for_each(&mut add),
            }
        }
        if has_overflowed { Err(overflow()) } else { Ok(()) }
    }

    fn states(&self, groups: &[(T::Native, i64)]) -> Vec<ArrayRef> {
        let nulls: NullBuffer = groups.iter().map(|(_, count)| *count > 0).collect();
        let sums = PrimitiveArray::<T>::new(groups.iter().map(|(sum, _)| *sum).collect(), Some(nulls));
        let counts = Int64Array::from_iter_values(groups.iter().map(|(_, count)| *count));
        vec![Arc::new(sums.with_data_type(self.widths.wide.clone())), Arc::new(counts)]
    }

    fn finish(&self, states: &[ArrayRef]) -> Result<ArrayRef> {
        match self.widths.kind {
            TotalKind::Sum => Finish::Sum(self.widths.result.clone()).apply(states),
            TotalKind::Average => Finish::Average(self.widths.result.clone()).apply(states),
            TotalKind::Partial | TotalKind::Merge => Ok(states[0].clone()),
        }
    }

    fn only_group(&mut self) -> &mut (T::Native, i64) {
        self.groups.resize(1, Default::default());
        &mut self.groups[0]
    }

    fn only_state(&mut self) -> Vec<ArrayRef> {
        let group = *self.only_group();
        self.states(&[group])
    }

    fn batch_total(&self, values: &ArrayRef) -> Result<(T::Native, i64)> {
        let wide = self.widen(values, None)?;
        let (mut sum, mut has_overflowed) = (T::Native::default(), false);
        match wide.nulls().filter(|it| it.null_count() > 0) {
            Some(nulls) => {
                nulls.valid_indices().for_each(|row| has_overflowed |= sum.add_to(wide.value(row)))
            }
            None => wide.values().iter().for_each(|value| has_overflowed |= sum.add_to(*value)),
        }
        if has_overflowed { Err(overflow()) } else { Ok((sum, (values.len() - values.null_count()) as i64)) }
    }
}

impl<T: ArrowPrimitiveType<Native: Summand>> GroupsAccumulator for Totals<T> {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        total: usize,
    ) -> Result<()> {
        if let Some((sums, counts)) =
            filter.is_none().then(|| sums_of_few_groups(&values[0], groups, total)).flatten()
        {
            let sums = Finish::Wide(self.widths.wide.clone()).apply(&[sums])?;
            return self.add(sums.as_primitive(), |group| counts[group], &Vec::from_iter(0..total), total);
        }
        self.add(&self.widen(&values[0], filter)?, |_| 1, groups, total)
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], total: usize) -> Result<()> {
        let counts = states[1].as_primitive::<Int64Type>().values();
        self.add(states[0].as_primitive(), |row| counts[row], groups, total)
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        Ok(vec![
            Arc::new(self.widen(&values[0], filter)?),
            Arc::new(Int64Array::from_value(1, values[0].len())),
        ])
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        let groups = emit_to.take_needed(&mut self.groups);
        Ok(self.states(&groups))
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        let states = GroupsAccumulator::state(self, emit_to)?;
        self.finish(&states)
    }

    fn size(&self) -> usize {
        self.groups.capacity() * size_of::<(T::Native, i64)>()
    }
}

impl<T: ArrowPrimitiveType<Native: Summand>> Accumulator for Totals<T> {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let (added, number) = self.batch_total(&values[0])?;
        let (sum, count) = self.only_group();
        (*sum, *count) = (sum.add_checked(added)?, *count + number);
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let (removed, number) = self.batch_total(&values[0])?;
        let (sum, count) = self.only_group();
        (*sum, *count) = (sum.sub_checked(removed)?, *count - number);
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        GroupsAccumulator::merge_batch(self, states, &vec![0; states[0].len()], 1)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.only_state().iter().map(|state| ScalarValue::try_from_array(state, 0)).collect()
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let states = self.only_state();
        ScalarValue::try_from_array(&self.finish(&states)?, 0)
    }

    fn size(&self) -> usize {
        size_of_val(self) + GroupsAccumulator::size(self)
    }
}

/// Collects the distinct values, and totals them at the end.
#[derive(Debug)]
pub struct DistinctTotal {
    input: DataType,
    widths: Widths,
    values: HashSet<ScalarValue>,
}

impl DistinctTotal {
    pub fn new(input: DataType, widths: Widths) -> Self {
        Self { input, widths, values: HashSet::new() }
    }
}

impl Accumulator for DistinctTotal {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for row in (0..values[0].len()).filter(|row| values[0].is_valid(*row)) {
            self.values.insert(ScalarValue::try_from_array(&values[0], row)?);
        }
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        states[0].as_list::<i32>().iter().flatten().try_for_each(|values| self.update_batch(&[values]))
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let values: Vec<_> = self.values.iter().cloned().collect();
        Ok(vec![ScalarValue::List(ScalarValue::new_list_nullable(&values, &self.input))])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let mut total = single_total(self.widths.clone());
        if !self.values.is_empty() {
            total.update_batch(&[ScalarValue::iter_to_array(self.values.iter().cloned())?])?;
        }
        total.evaluate()
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.values.capacity() * size_of::<ScalarValue>()
    }
}
