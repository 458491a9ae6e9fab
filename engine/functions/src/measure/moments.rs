//! Computes variance, standard deviation, covariance and correlation from means and sums of squared deviations. Those
//! merge without the cancellation that sums of squares suffer.

use std::sync::Arc;

use cubegate_base::error::Result;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, Float64Array};
use datafusion::arrow::datatypes::{DataType, FieldRef, Float64Type};
use datafusion::functions::core::expr_fn::r#struct;
use datafusion::functions_aggregate::correlation::Correlation;
use datafusion::functions_aggregate::covariance::{CovariancePopulation, CovarianceSample};
use datafusion::functions_aggregate::stddev::{Stddev, StddevPop};
use datafusion::functions_aggregate::variance::{VariancePopulation, VarianceSample};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, ScalarUDF, Signature};

use super::summary::{Summary, damaged, each_decoded, scalar_function, state_kind};
use super::{Call, Measure, Recipe, StateKind};
use crate::cast::convert;

static MOMENTS: StateKind = state_kind::<Moments>("moments");

pub struct Spread;

macro_rules! recipes {
    ($call:ident: $($function:ident => $result:expr),+ $(,)?) => {
        $(if $call.function.is::<$function>() {
            let body = |moments: &[ArrayRef]| read_each(moments, $result);
            return Recipe::new(vec![MOMENTS.of(input($call)?)], move |merged, _| {
                scalar_function(concat!("finish_", stringify!($function)), DataType::Float64, body).call(merged)
            });
        })+
    };
}

impl Measure for Spread {
    fn states(&self) -> Vec<&'static StateKind> {
        vec![&MOMENTS]
    }

    fn recipe(&self, call: &Call) -> Option<Recipe> {
        recipes! { call:
            VariancePopulation => |it| it.per_row(it.xy, 0.0),
            VarianceSample => |it| it.per_row(it.xy, 1.0),
            StddevPop => |it| it.per_row(it.xy, 0.0).map(f64::sqrt),
            Stddev => |it| it.per_row(it.xy, 1.0).map(f64::sqrt),
            CovariancePopulation => |it| it.per_row(it.xy, 0.0),
            CovarianceSample => |it| it.per_row(it.xy, 1.0),
            SteadyCorrelation => Moments::correlation,
        }
        None
    }

    fn functions(&self) -> (Vec<Arc<AggregateUDF>>, Vec<Arc<ScalarUDF>>) {
        (vec![Arc::new(SteadyCorrelation(Correlation::new()).into())], Vec::new())
    }
}

/// DataFusion's `CORR` without its accumulator for groups, which sums squares and so is far off for large values.
#[derive(Debug, PartialEq, Eq, Hash)]
struct SteadyCorrelation(Correlation);

impl AggregateUDFImpl for SteadyCorrelation {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.0.return_type(arguments)
    }

    fn state_fields(&self, arguments: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        self.0.state_fields(arguments)
    }

    fn accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.0.accumulator(arguments)
    }
}

fn input(call: &Call) -> Option<datafusion::logical_expr::Expr> {
    match call.arguments {
        _ if call.is_distinct => None,
        [only] => Some(only.clone()),
        pair => Some(r#struct(pair.to_vec())),
    }
}

fn read_each(moments: &[ArrayRef], read: fn(&Moments) -> Option<f64>) -> Result<ArrayRef> {
    Ok(Arc::new(each_decoded(&moments[0], |it, _| Ok(read(&it))).collect::<Result<Float64Array>>()?))
}

/// The count, means and sums of deviation products of pairs `(x, y)`. A single value is paired with itself.
#[derive(Default)]
struct Moments {
    count: f64,
    mean_x: f64,
    mean_y: f64,
    xx: f64,
    yy: f64,
    xy: f64,
}

impl Moments {
    fn per_row(&self, sum: f64, spent_rows: f64) -> Option<f64> {
        (self.count > spent_rows).then(|| sum / (self.count - spent_rows))
    }

    /// Returns the correlation, with the answers that DataFusion gives for NaN.
    fn correlation(&self) -> Option<f64> {
        match (self.mean_x.is_nan(), self.mean_y.is_nan()) {
            (true, true) => Some(f64::NAN),
            (false, false) if self.xx != 0.0 && self.yy != 0.0 => {
                Some(self.xy / self.xx.sqrt() / self.yy.sqrt())
            }
            _ => None,
        }
    }
}

impl Summary for Moments {
    const NAME: &str = "moments";
    type Input = [Float64Array; 2];

    fn new() -> Self {
        Self::default()
    }

    fn prepare(arguments: &[ArrayRef]) -> Result<Self::Input> {
        let doubles = |values| {
            convert(values, &DataType::Float64).map(|doubles| doubles.as_primitive::<Float64Type>().clone())
        };
        Ok(match arguments[0].as_struct_opt() {
            Some(pairs) => [doubles(pairs.column(0))?, doubles(pairs.column(1))?],
            None => [doubles(&arguments[0])?, doubles(&arguments[0])?],
        })
    }

    fn add(&mut self, [xs, ys]: &Self::Input, row: usize) -> Result<()> {
        match xs.is_valid(row) && ys.is_valid(row) {
            true => self.merge(Self {
                count: 1.0,
                mean_x: xs.value(row),
                mean_y: ys.value(row),
                // An infinite value deviates from itself by NaN.
                xy: 0.0 * xs.value(row) * ys.value(row),
                ..Self::default()
            }),
            false => Ok(()),
        }
    }

    fn merge(&mut self, other: Self) -> Result<()> {
        if self.count == 0.0 {
            *self = other;
        } else if other.count > 0.0 {
            let dx = other.mean_x - self.mean_x;
            let dy = other.mean_y - self.mean_y;
            let share = other.count / (self.count + other.count);
            let weight = self.count * share;
            *self = Self {
                count: self.count + other.count,
                mean_x: self.mean_x + dx * share,
                mean_y: self.mean_y + dy * share,
                xx: self.xx + other.xx + dx * dx * weight,
                yy: self.yy + other.yy + dy * dy * weight,
                xy: self.xy + other.xy + dx * dy * weight,
            };
        }
        Ok(())
    }

    fn encode(self) -> Vec<u8> {
        [self.count, self.mean_x, self.mean_y, self.xx, self.yy, self.xy].map(f64::to_le_bytes).concat()
    }

    fn decode(bytes: &[u8]) -> Result<Self> {
        let numbers = <[[u8; 8]; 6]>::try_from(bytes.as_chunks().0).map_err(damaged)?;
        let [count, mean_x, mean_y, xx, yy, xy] = numbers.map(f64::from_le_bytes);
        Ok(Self { count, mean_x, mean_y, xx, yy, xy })
    }

    fn heap_bytes(&self) -> usize {
        0
    }
}
