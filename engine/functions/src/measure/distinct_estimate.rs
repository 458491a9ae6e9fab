//! Computes `APPROX_COUNT_DISTINCT` with a HyperLogLog sketch. Its estimate does not depend on the order of the rows,
//! so a cube gives the same estimate as the source.

use std::any::Any;
use std::sync::Arc;

use cubegate_base::error::{Result, bail};
use datafusion::arrow::array::{ArrayRef, AsArray, BinaryViewArray, Int64Array, UInt64Array};
use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::{AggregateUDF, ScalarUDF};
use datasketches::hash::value::raw_bytes;
use datasketches::hll::{HllSketch, HllType, HllUnion};

use super::ids::{is_own_id, own_ids};
use super::summary::{Summarize, Summary, damaged, each_decoded, scalar_function, state_kind};
use super::{Call, Measure, Recipe, StateKind};
use crate::cast::convert;
use crate::property::{Properties, Property};

/// 2¹⁴ registers give a standard error of 0.81%.
const REGISTER_BITS: u8 = 14;

static SKETCH: StateKind = state_kind::<Sketch>("hll");

pub struct DistinctEstimate;

impl Measure for DistinctEstimate {
    fn states(&self) -> Vec<&'static StateKind> {
        vec![&SKETCH]
    }

    fn recipe(&self, call: &Call) -> Option<Recipe> {
        let ([input], true) = (call.arguments, self.ignores_duplicates(call)) else { return None };
        Recipe::kept(SKETCH.of(input.clone()))
    }

    fn ignores_duplicates(&self, call: &Call) -> bool {
        call.function.is::<Summarize<Sketch>>() && !call.is_distinct
    }

    fn properties(&self, aggregate: &dyn Any) -> Option<Properties> {
        aggregate
            .downcast_ref::<Summarize<Sketch>>()
            .filter(|it| !it.merges)
            .map(|_| &[Property::HandlesDistinct, Property::WrittenAs("APPROX_COUNT_DISTINCT({})")] as _)
    }

    fn functions(&self) -> (Vec<Arc<AggregateUDF>>, Vec<Arc<ScalarUDF>>) {
        let estimate = |sketches: &[ArrayRef]| {
            let estimates =
                each_decoded(&sketches[0], |Sketch(union), _| Ok(union.composite_estimate().round() as i64));
            Ok(Arc::new(estimates.collect::<Result<Int64Array>>()?) as _)
        };
        (
            vec![Summarize::<Sketch>::of_values()],
            vec![scalar_function("distinct_in_sketch", DataType::Int64, estimate)],
        )
    }
}

struct Sketch(HllUnion);

/// The bytes that are hashed are a stored format: an id in little-endian order, or else the text.
enum Hashed {
    Ids(UInt64Array),
    Bytes(BinaryViewArray),
}

impl Summary for Sketch {
    const NAME: &str = "distinct_sketch";
    type Input = Hashed;

    fn new() -> Self {
        Self(HllUnion::new(REGISTER_BITS).expect("the size is valid"))
    }

    fn prepare(arguments: &[ArrayRef]) -> Result<Hashed> {
        let bytes = match arguments[0].data_type() {
            own if is_own_id(own) => return own_ids(&arguments[0]).map(Hashed::Ids),
            nested if nested.is_nested() => {
                bail!(Invalid, "APPROX_COUNT_DISTINCT takes no array, map or struct")
            }
            binary if binary.is_binary() => arguments[0].clone(),
            _ => convert(&arguments[0], &DataType::Utf8View)?,
        };
        Ok(Hashed::Bytes(convert(&bytes, &DataType::BinaryView)?.as_binary_view().clone()))
    }

    fn add(&mut self, values: &Hashed, row: usize) -> Result<()> {
        match values {
            Hashed::Ids(ids) => self.0.update_value(raw_bytes::from_slice(&ids.value(row).to_le_bytes())),
            Hashed::Bytes(bytes) => self.0.update_value(raw_bytes::from_slice(bytes.value(row))),
        }
        Ok(())
    }

    fn merge(&mut self, other: Self) -> Result<()> {
        self.0.update(&other.0.to_sketch(HllType::Hll8));
        Ok(())
    }

    fn encode(self) -> Vec<u8> {
        self.0.serialize(HllType::Hll8)
    }

    fn decode(bytes: &[u8]) -> Result<Self> {
        let mut sketch = Self::new();
        sketch.0.update(&HllSketch::deserialize(bytes).map_err(damaged)?);
        Ok(sketch)
    }

    fn heap_bytes(&self) -> usize {
        self.0.estimated_size()
    }
}
