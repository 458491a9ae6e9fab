//! Computes `PERCENTILE_APPROX` with a UDDSketch. Unlike a t-digest it does not depend on the order of the rows, so a
//! cube gives the same estimate as the source.

use std::any::Any;
use std::sync::Arc;

use cubegate_base::error::{Result, bail, failure};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, Float64Array};
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::logical_expr::{AggregateUDF, ScalarUDF};
use datasketches::uddsketch::UddSketch;

use super::summary::{Summarize, Summary, damaged, each_decoded, scalar_function, state_kind};
use super::{Call, Measure, Recipe, StateKind};
use crate::cast::convert;
use crate::property::{Properties, Property};

const RELATIVE_ERROR: f64 = 0.001;
/// This many buckets hold values that span seven orders of magnitude. Beyond, the error doubles as often as needed.
const MOST_BUCKETS: u32 = 8192;

static SKETCH: StateKind = state_kind::<Sketch>("quantiles");

pub struct Percentile;

impl Measure for Percentile {
    fn states(&self) -> Vec<&'static StateKind> {
        vec![&SKETCH]
    }

    fn recipe(&self, call: &Call) -> Option<Recipe> {
        let ([input], true) = (call.arguments, call.function.is::<Summarize<Sketch>>() && !call.is_distinct)
        else {
            return None;
        };
        Recipe::kept(SKETCH.of(input.clone()))
    }

    fn properties(&self, aggregate: &dyn Any) -> Option<Properties> {
        aggregate
            .downcast_ref::<Summarize<Sketch>>()
            .filter(|it| !it.merges)
            .map(|_| &[Property::WrittenAs("PERCENTILE_APPROX({}, 0.5)")] as _)
    }

    fn functions(&self) -> (Vec<Arc<AggregateUDF>>, Vec<Arc<ScalarUDF>>) {
        (
            vec![Summarize::<Sketch>::of_values()],
            vec![scalar_function("percentile_in_sketch", DataType::Float64, percentiles)],
        )
    }
}

fn doubles(values: &ArrayRef) -> Result<Float64Array> {
    if !values.data_type().is_numeric() && !values.data_type().is_null() {
        bail!(Invalid, "PERCENTILE_APPROX takes a number, and one fraction such as 0.5");
    }
    Ok(convert(values, &DataType::Float64)?.as_primitive::<Float64Type>().clone())
}

fn percentiles(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let [sketches, fractions] = arguments else { bail!(Invalid, "expected a sketch and a fraction") };
    let fractions = doubles(fractions)?;
    let estimate = |Sketch { buckets, is_whole }, row| {
        let fraction = if fractions.is_valid(row) { fractions.value(row) } else { f64::NAN };
        let found = buckets
            .quantile(fraction)
            .map_err(|_| failure!(Invalid, "a percentile is a fraction from 0 to 1"))?;
        Ok(found.map(|found| if is_whole { found.round() } else { found }))
    };
    Ok(Arc::new(each_decoded(sketches, estimate).collect::<Result<Float64Array>>()?))
}

struct Sketch {
    buckets: UddSketch,
    /// Whether all values are whole numbers, as the estimate then is too.
    is_whole: bool,
}

impl Summary for Sketch {
    const NAME: &str = "percentile_sketch";
    type Input = Float64Array;

    fn new() -> Self {
        Self {
            buckets: UddSketch::new(MOST_BUCKETS, RELATIVE_ERROR).expect("the size is valid"),
            is_whole: true,
        }
    }

    fn prepare(arguments: &[ArrayRef]) -> Result<Float64Array> {
        doubles(&arguments[0])
    }

    fn add(&mut self, values: &Float64Array, row: usize) -> Result<()> {
        let value = values.value(row) + 0.0;
        if !value.is_finite() {
            bail!(Data, "PERCENTILE_APPROX takes only finite numbers, not {value}");
        }
        self.is_whole &= value.fract() == 0.0;
        self.buckets.update(value);
        Ok(())
    }

    fn merge(&mut self, other: Self) -> Result<()> {
        self.is_whole &= other.is_whole;
        self.buckets.merge(&other.buckets).map_err(damaged)
    }

    fn encode(self) -> Vec<u8> {
        [vec![self.is_whole.into()], self.buckets.serialize()].concat()
    }

    fn decode(bytes: &[u8]) -> Result<Self> {
        let (is_whole, buckets) = bytes.split_first().ok_or_else(|| damaged("it is empty"))?;
        Ok(Self { buckets: UddSketch::deserialize(buckets).map_err(damaged)?, is_whole: *is_whole == 1 })
    }

    fn heap_bytes(&self) -> usize {
        self.buckets.estimated_size()
    }
}
