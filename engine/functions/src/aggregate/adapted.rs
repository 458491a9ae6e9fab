//! Wraps aggregates to add what DataFusion's lack: DISTINCT for any of them, and sliding window frames in which a row
//! that has left no longer affects the result.

use std::collections::{HashSet, VecDeque};
use std::sync::{Arc, LazyLock};

use cubegate_base::error::{Result, bail};
use cubegate_base::memory::require_room;
use cubegate_base::work::checkpoint;
use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::utils::get_row_at_idx;
use datafusion::functions_aggregate::count::Count;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::{AggregateOrderSensitivity, format_state_name};
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Signature, Volatility};
use datafusion::physical_expr::PhysicalSortExpr;
use datafusion::physical_expr::aggregate::{AggregateExprBuilder, AggregateFunctionExpr};
use datafusion::scalar::ScalarValue;

use super::total::Total;

const BATCH_ROWS: usize = 8192;
const LARGE_RESULT_BYTES: usize = 1 << 10;

pub fn is<T: 'static>(function: &AggregateUDF) -> bool {
    (function.inner().as_ref() as &dyn std::any::Any).is::<T>()
}

/// Adapts an aggregate for use over a window. DataFusion cannot run the adapted one backwards, which would reverse a
/// list. The sort keys that `order` describes follow the aggregate's own arguments.
pub fn for_windows(function: Arc<AggregateUDF>, order: Vec<SortOptions>) -> Arc<AggregateUDF> {
    Arc::new(Adapted { inner: function, deduplicates: false, order }.into())
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Adapted {
    pub inner: Arc<AggregateUDF>,
    deduplicates: bool,
    /// The direction of each sort key, as in `array_agg(x ORDER BY y) OVER w`. The keys are passed as the last
    /// arguments, since DataFusion's windows have no other place for them.
    order: Vec<SortOptions>,
}

impl Adapted {
    /// Splits a call's arguments into the aggregate's own and the sort keys.
    fn split<'a, T>(&self, all: &'a [T]) -> (&'a [T], &'a [T]) {
        all.split_at(all.len() - self.order.len())
    }

    /// Builds the physical aggregate that makes more accumulators like the one that is asked for.
    fn recipe(&self, asked: &AccumulatorArgs, is_distinct: bool) -> Result<AggregateFunctionExpr> {
        let (arguments, keys) = self.split(asked.exprs);
        let order = keys.iter().zip(&self.order).map(|(key, it)| PhysicalSortExpr::new(key.clone(), *it));
        AggregateExprBuilder::new(self.inner.clone(), arguments.to_vec())
            .order_by(order.collect())
            .schema(asked.schema.clone().into())
            .alias(asked.name)
            .with_ignore_nulls(asked.ignore_nulls)
            .with_distinct(is_distinct)
            .build()
    }
}

impl AggregateUDFImpl for Adapted {
    fn name(&self) -> &str {
        self.inner.name()
    }

    fn signature(&self) -> &Signature {
        static ANY: LazyLock<Signature> = LazyLock::new(|| Signature::variadic_any(Volatility::Immutable));
        if self.order.is_empty() { self.inner.signature() } else { &ANY }
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.inner.coerce_types(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.inner.return_type(self.split(types).0)
    }

    fn return_field(&self, arguments: &[FieldRef]) -> Result<FieldRef> {
        Ok(Field::clone(&*self.inner.return_field(self.split(arguments).0)?).with_nullable(true).into())
    }

    fn default_value(&self, result: &DataType) -> Result<ScalarValue> {
        self.inner.default_value(result)
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn state_fields(&self, asked: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        if !self.deduplicates {
            return self.inner.state_fields(asked);
        }
        let lists = asked.input_fields.iter().enumerate().map(|(place, input)| {
            let name = format_state_name(asked.name, &place.to_string());
            Field::new(name, DataType::new_list(input.data_type().clone(), true), true).into()
        });
        Ok(lists.collect())
    }

    fn accumulator(&self, asked: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        if !self.order.is_empty() {
            return self.recipe(&asked, asked.is_distinct)?.create_accumulator().map(InWindow::boxed);
        } else if !self.deduplicates {
            return self.inner.accumulator(asked).map(InWindow::boxed);
        }
        let types = asked.expr_fields.iter().map(|it| it.data_type().clone()).collect();
        let recipe = self.recipe(&asked, false)?;
        Ok(Box::new(DistinctRows { recipe, types, rows: Vec::new(), seen: HashSet::new(), bytes: 0 }))
    }

    fn create_sliding_accumulator(&self, asked: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let is_exact = is::<Count>(&self.inner)
            || is::<Total>(&self.inner) && !asked.expr_fields[0].data_type().is_floating();
        if is_exact && !asked.is_distinct && self.order.is_empty() {
            return self.inner.create_sliding_accumulator(asked);
        }
        let recipe = self.recipe(&asked, asked.is_distinct)?;
        Ok(InWindow::boxed(Box::new(Queue {
            recipe,
            older: Vec::new(),
            newer: VecDeque::new(),
            newer_state: None,
        })))
    }
}

/// Adds checkpoints and a memory check to an accumulator. A window evaluates the accumulator for each row of a
/// partition before it makes a batch, and each time may read the whole frame.
#[derive(Debug)]
struct InWindow {
    inner: Box<dyn Accumulator>,
    /// The number of rows added since the last result. Each of them may get a copy of the next result.
    new_rows: usize,
    /// `rows` and `bytes` measure the large results of about one batch, which are held together and then copied.
    rows: usize,
    bytes: usize,
}

impl InWindow {
    fn boxed(inner: Box<dyn Accumulator>) -> Box<dyn Accumulator> {
        Box::new(Self { inner, new_rows: 0, rows: 0, bytes: 0 })
    }
}

impl Accumulator for InWindow {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.new_rows += values.first().map_or(0, |it| it.len());
        self.inner.update_batch(values)
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.inner.retract_batch(values)
    }

    fn supports_retract_batch(&self) -> bool {
        self.inner.supports_retract_batch()
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        checkpoint()?;
        let (result, copies) = (self.inner.evaluate()?, std::mem::take(&mut self.new_rows).max(1));
        let bytes = match &result {
            ScalarValue::List(list) => list.values().to_data().get_slice_memory_size()?,
            other => other.try_as_str().flatten().map_or(0, str::len),
        };
        if bytes > LARGE_RESULT_BYTES {
            let (rows, held) = if self.rows < BATCH_ROWS { (self.rows, self.bytes) } else { (0, 0) };
            (self.rows, self.bytes) = (rows + copies, held.saturating_add(bytes.saturating_mul(copies)));
            require_room("a window", self.bytes)?;
        }
        Ok(result)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.inner.merge_batch(states)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.inner.state()
    }

    fn size(&self) -> usize {
        self.inner.size()
    }
}

/// Collects the distinct rows of arguments, and aggregates them at the end.
#[derive(Debug)]
struct DistinctRows {
    recipe: AggregateFunctionExpr,
    types: Vec<DataType>,
    rows: Vec<Vec<ScalarValue>>,
    seen: HashSet<Vec<ScalarValue>>,
    bytes: usize,
}

impl DistinctRows {
    fn column(&self, place: usize) -> Vec<ScalarValue> {
        self.rows.iter().map(|row| row[place].clone()).collect()
    }
}

impl Accumulator for DistinctRows {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for row in 0..values[0].len() {
            let row = get_row_at_idx(values, row)?;
            if self.seen.insert(row.clone()) {
                self.bytes += 2 * ScalarValue::size_of_vec(&row);
                self.rows.push(row);
            }
        }
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        (0..states[0].len()).try_for_each(|row| {
            self.update_batch(&Vec::from_iter(states.iter().map(|lists| lists.as_list::<i32>().value(row))))
        })
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let list =
            |(place, item)| ScalarValue::List(ScalarValue::new_list_nullable(&self.column(place), item));
        Ok(self.types.iter().enumerate().map(list).collect())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let mut accumulator = self.recipe.create_accumulator()?;
        if !self.rows.is_empty() {
            let columns = (0..self.types.len()).map(|place| ScalarValue::iter_to_array(self.column(place)));
            accumulator.update_batch(&columns.collect::<Result<Vec<_>>>()?)?;
        }
        accumulator.evaluate()
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.bytes
    }
}

type State = Vec<ArrayRef>;

/// A sliding frame kept as two stacks, so that a row that leaves is forgotten and never subtracted. Each row is merged
/// a fixed number of times, however long the frame is.
#[derive(Debug)]
struct Queue {
    recipe: AggregateFunctionExpr,
    /// A stack of states. The last covers all of the older rows, the one before it lacks the oldest row, and so on.
    older: Vec<State>,
    newer: VecDeque<Vec<ArrayRef>>,
    newer_state: Option<State>,
}

fn state_of(mut accumulator: Box<dyn Accumulator>) -> Result<State> {
    accumulator.state()?.iter().map(ScalarValue::to_array).collect()
}

impl Accumulator for Queue {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let mut all = self.recipe.create_accumulator()?;
        self.newer_state.iter().try_for_each(|state| all.merge_batch(state))?;
        all.update_batch(values)?;
        self.newer_state = Some(state_of(all)?);
        self.newer.extend((0..values[0].len()).map(|row| values.iter().map(|it| it.slice(row, 1)).collect()));
        Ok(())
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for _ in 0..values[0].len() {
            if self.older.is_empty() {
                self.newer_state = None;
                while let Some(row) = self.newer.pop_back() {
                    checkpoint()?;
                    let mut from_here = self.recipe.create_accumulator()?;
                    from_here.update_batch(&row)?;
                    self.older.last().map_or(Ok(()), |later| from_here.merge_batch(later))?;
                    self.older.push(state_of(from_here)?);
                }
            }
            self.older.pop();
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let mut all = self.recipe.create_accumulator()?;
        self.older
            .last()
            .into_iter()
            .chain(&self.newer_state)
            .try_for_each(|state| all.merge_batch(state))?;
        all.evaluate()
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        bail!(Internal, "frames are not merged")
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        bail!(Internal, "frames are not merged")
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.older.iter().flatten().map(|it| it.get_array_memory_size()).sum::<usize>()
    }
}

pub fn deduplicating(function: Arc<AggregateUDF>) -> Arc<AggregateUDF> {
    Arc::new(Adapted { inner: function, deduplicates: true, order: Vec::new() }.into())
}
