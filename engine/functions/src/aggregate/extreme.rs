//! Implements MIN and MAX. DataFusion's grouped ones lose infinities, and keep or lose NaN by the order of the rows.
//! DataFusion's also pass over a NULL within a struct, and take one within an array for the greatest value.

use std::sync::Arc;

use cubegate_base::error::{Result, bail};
use datafusion::arrow::array::{Array, ArrayRef, make_comparator, new_null_array};
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::{
    ArrowNativeTypeOp, ArrowPrimitiveType, DataType, Float32Type, Float64Type,
};
use datafusion::functions_aggregate::min_max::{max_udaf, min_udaf};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, GroupsAccumulator, ReversedUDAF, Signature,
};
use datafusion::scalar::ScalarValue;
use datafusion_functions_aggregate_common::aggregate::groups_accumulator::prim_op::PrimitiveGroupsAccumulator;

use crate::markers::{holds_floats, with_comparable_bits};
use crate::property::{Declares, Properties, Property};

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Extreme {
    pub is_max: bool,
    stock: Arc<AggregateUDF>,
}

impl Extreme {
    pub fn min() -> Arc<AggregateUDF> {
        Arc::new(Self { is_max: false, stock: min_udaf() }.into())
    }

    pub fn max() -> Arc<AggregateUDF> {
        Arc::new(Self { is_max: true, stock: max_udaf() }.into())
    }

    fn in_total_order<T: ArrowPrimitiveType + Send>(&self, nan: T::Native) -> Box<dyn GroupsAccumulator> {
        let (start, better) = match self.is_max {
            true => (T::Native::MIN_TOTAL_ORDER, std::cmp::Ordering::Greater),
            false => (T::Native::MAX_TOTAL_ORDER, std::cmp::Ordering::Less),
        };
        let keep_better = move |best: &mut T::Native, value: T::Native| {
            // A computed NaN has its sign set, which would put it below all numbers.
            let value = if value.partial_cmp(&value).is_none() { nan } else { value };
            if value.compare(*best) == better {
                *best = value;
            }
        };
        Box::new(
            PrimitiveGroupsAccumulator::<T, _>::new(&T::DATA_TYPE, keep_better).with_starting_value(start),
        )
    }
}

impl AggregateUDFImpl for Extreme {
    fn name(&self) -> &str {
        self.stock.name()
    }

    fn signature(&self) -> &Signature {
        self.stock.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        if let [DataType::Map(..)] = types {
            bail!(Invalid, "{} does not take a map, since maps have no order", self.name().to_uppercase());
        }
        self.stock.coerce_types(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.stock.return_type(types)
    }

    fn accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let result = arguments.return_type();
        let is_float = holds_floats(result);
        let plain = match result.is_nested() {
            true => Box::new(OfNested { is_max: self.is_max, best: new_null_array(result, 1) }),
            false => self.stock.accumulator(arguments)?,
        };
        Ok(if is_float { Box::new(OfFloats(plain)) } else { plain })
    }

    fn groups_accumulator_supported(&self, arguments: AccumulatorArgs) -> bool {
        !arguments.return_type().is_nested() && self.stock.groups_accumulator_supported(arguments)
    }

    fn create_groups_accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        match arguments.return_type() {
            DataType::Float32 => Ok(self.in_total_order::<Float32Type>(f32::NAN)),
            DataType::Float64 => Ok(self.in_total_order::<Float64Type>(f64::NAN)),
            _ => self.stock.create_groups_accumulator(arguments),
        }
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::Identical
    }
}

#[derive(Debug)]
struct OfNested {
    is_max: bool,
    /// The least or greatest value so far, as an array of length one.
    best: ArrayRef,
}

impl Accumulator for OfNested {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let (values, order) =
            (&values[0], SortOptions { descending: self.is_max, nulls_first: !self.is_max });
        let compare = make_comparator(values, values, order)?;
        let rows = (0..values.len()).filter(|row| values.is_valid(*row));
        if let Some(row) = rows.min_by(|one, other| compare(*one, *other))
            && (self.best.is_null(0) || make_comparator(values, &self.best, order)?(row, 0).is_lt())
        {
            self.best = ScalarValue::try_from_array(values, row)?.compacted().to_array()?;
        }
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.update_batch(states)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.evaluate()?])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        ScalarValue::try_from_array(&self.best, 0)
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.best.get_array_memory_size()
    }
}

#[derive(Debug)]
struct OfFloats(Box<dyn Accumulator>);

impl Accumulator for OfFloats {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.0.update_batch(&[with_comparable_bits(&values[0])])
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.update_batch(states)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.0.state()
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.0.evaluate()
    }

    fn size(&self) -> usize {
        self.0.size()
    }
}

impl Declares for Extreme {
    fn properties(&self) -> Properties {
        &[Property::HandlesDistinct, Property::NullForNoRows]
    }
}
