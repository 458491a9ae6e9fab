//! Implements SUM and AVG so that they never wrap around.
//!
//! Values add up in a type so wide that the order of the rows cannot matter, and only the final result
//! is checked against its type. Cuboids store that wide sum, so they give the source's results and errors.

mod accumulator;
mod few_groups;

use std::sync::Arc;

use cubegate_base::error::{Result, bail, failure};
use cubegate_base::expressions::digits;
use cubegate_base::integers::integers;
use cubegate_protocol::text::type_name;
use datafusion::arrow::array::{ArrayRef, AsArray, Int64Array};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{
    DataType, Decimal128Type, Decimal256Type, Field, FieldRef, Float64Type, Int64Type, i256,
};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::{AggregateOrderSensitivity, format_state_name};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, ColumnarValue, Expr, GroupsAccumulator, ReversedUDAF,
    ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use self::accumulator::{DistinctTotal, Totals, Widths};
use crate::operator::{decimals, divide};
use crate::property::{Declares, Properties, Property};
use crate::time::{IntervalField, LENGTH, Lengths, is_interval, lengths};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TotalKind {
    Sum,
    Average,
    /// The wide sum of source values.
    Partial,
    /// The sum of wide sums, or of counts.
    Merge,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Total {
    pub kind: TotalKind,
    signature: Signature,
    aliases: Vec<String>,
}

impl Total {
    pub fn function(kind: TotalKind) -> Arc<AggregateUDF> {
        let aliases = match kind {
            TotalKind::Sum => vec!["sum".to_owned()],
            TotalKind::Average => vec!["mean".to_owned()],
            TotalKind::Partial | TotalKind::Merge => Vec::new(),
        };
        Arc::new(Self { kind, signature: Signature::user_defined(Volatility::Immutable), aliases }.into())
    }

    /// Returns the type in which values add up. It is wide enough for the sum of at least four billion of them.
    fn wide_type(&self, input: &DataType) -> DataType {
        match digits(input) {
            _ if self.kind == TotalKind::Merge => input.clone(),
            None if is_interval(input) => LENGTH,
            None => DataType::Float64,
            Some((..=10, _)) if input.is_integer() => DataType::Int64,
            Some((..=28, scale)) => DataType::Decimal128(38, scale),
            Some((_, scale)) => DataType::Decimal256(76, scale),
        }
    }

    fn widths(&self, arguments: &AccumulatorArgs) -> Widths {
        let wide = self.wide_type(arguments.expr_fields[0].data_type());
        Widths { kind: self.kind, wide, result: arguments.return_type().clone() }
    }
}

/// Makes a `Totals` of the right native type, as the boxed trait that the caller returns.
macro_rules! totals {
    ($widths:expr) => {{
        let widths = $widths;
        match widths.wide {
            DataType::Int64 => Box::new(Totals::<Int64Type>::new(widths)),
            DataType::Decimal128(..) => Box::new(Totals::<Decimal128Type>::new(widths)),
            DataType::Decimal256(..) => Box::new(Totals::<Decimal256Type>::new(widths)),
            _ => Box::new(Totals::<Float64Type>::new(widths)),
        }
    }};
}

pub(super) fn single_total(widths: Widths) -> Box<dyn Accumulator> {
    totals!(widths)
}

impl AggregateUDFImpl for Total {
    fn name(&self) -> &str {
        match self.kind {
            // The name is not "sum", because DataFusion splits a function of that name into a sum of narrowed sums.
            TotalKind::Sum => "SUM",
            TotalKind::Average => "avg",
            TotalKind::Partial => "wide_sum",
            TotalKind::Merge => "merge_sums",
        }
    }

    fn aliases(&self) -> &[String] {
        &self.aliases
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        match types {
            [only] if only.is_numeric() || is_interval(only) => Ok(vec![only.clone()]),
            [DataType::Boolean] => Ok(vec![DataType::Int8]),
            [DataType::Null] => Ok(vec![DataType::Float64]),
            [other] => {
                bail!(Invalid, "{} takes a number, not {}", self.name().to_uppercase(), type_name(other))
            }
            _ => bail!(Invalid, "{} takes one argument", self.name().to_uppercase()),
        }
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        let input = &types[0];
        Ok(match (self.kind, digits(input).filter(|_| input.is_decimal())) {
            (TotalKind::Partial | TotalKind::Merge, _) => self.wide_type(input),
            (TotalKind::Sum, _) if is_interval(input) => input.clone(),
            (TotalKind::Average, _) if let Some(last) = IntervalField::last_of(input) => {
                last.finest().data_type()
            }
            (TotalKind::Sum, Some((precision, scale))) => {
                DataType::Decimal128((precision + 10).min(38), scale)
            }
            (TotalKind::Sum, None) if input.is_integer() => DataType::Int64,
            (TotalKind::Average, Some((precision, scale))) => {
                DataType::Decimal128((precision + 4).min(38), (scale + 4).min(38))
            }
            _ => DataType::Float64,
        })
    }

    fn state_fields(&self, arguments: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let input = arguments.input_fields[0].data_type();
        let field =
            |part, data_type| Arc::new(Field::new(format_state_name(arguments.name, part), data_type, true));
        Ok(match arguments.is_distinct {
            true => vec![field("values", DataType::new_list(input.clone(), true))],
            false => vec![field("sum", self.wide_type(input)), field("count", DataType::Int64)],
        })
    }

    fn accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(match arguments.is_distinct {
            true => Box::new(DistinctTotal::new(
                arguments.expr_fields[0].data_type().clone(),
                self.widths(&arguments),
            )),
            false => single_total(self.widths(&arguments)),
        })
    }

    fn groups_accumulator_supported(&self, arguments: AccumulatorArgs) -> bool {
        !arguments.is_distinct
    }

    fn create_groups_accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(totals!(self.widths(&arguments)))
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::Identical
    }
}

/// Turns merged states into a result. Accumulators and cube queries share it.
#[derive(Debug, PartialEq, Eq, Hash)]
pub enum Finish {
    /// Widens a value to this type, which is that of its wide sums.
    Wide(DataType),
    /// Narrows a wide sum to this result type.
    Sum(DataType),
    /// Divides a wide sum by a count, giving this result type.
    Average(DataType),
    /// Turns a sum of counts, which is NULL when no row qualifies, into a count.
    Count,
}

static ANY_ARGUMENTS: std::sync::LazyLock<Signature> =
    std::sync::LazyLock::new(|| Signature::variadic_any(Volatility::Immutable));

impl Finish {
    pub fn call(self, states: Vec<Expr>) -> Expr {
        ScalarUDF::from(self).call(states)
    }

    pub(super) fn apply(&self, states: &[ArrayRef]) -> Result<ArrayRef> {
        match self {
            Self::Wide(_) if is_interval(states[0].data_type()) => Ok(Arc::new(lengths(&states[0])?)),
            Self::Wide(wide) if let Some(widened) = decimals::widen(&states[0], wide) => Ok(widened),
            Self::Wide(wide @ DataType::Decimal256(_, scale))
                if let Some(own) =
                    states[0].as_primitive_opt::<Decimal128Type>().filter(|it| it.scale() == *scale) =>
            {
                Ok(Arc::new(own.unary::<_, Decimal256Type>(i256::from_i128).with_data_type(wide.clone())))
            }
            Self::Wide(DataType::Int64) if states[0].data_type().is_signed_integer() => {
                Ok(Arc::new(Int64Array::new(integers(&states[0]), states[0].nulls().cloned())))
            }
            Self::Wide(wide) => {
                Ok(cast_with_options(&states[0], wide, &CastOptions { safe: false, ..Default::default() })?)
            }
            Self::Sum(result) if let Some(last) = IntervalField::last_of(result) => {
                last.intervals(states[0].as_primitive(), false)
            }
            Self::Average(result) if let Some(last) = IntervalField::last_of(result) => {
                let pairs = states[0]
                    .as_primitive::<Decimal128Type>()
                    .iter()
                    .zip(states[1].as_primitive::<Int64Type>());
                let means = pairs.map(|(sum, count)| {
                    sum.zip(count).map(|(sum, count)| last.scaled(sum, 1, count.into())).transpose()
                });
                last.intervals(&means.collect::<Result<Lengths>>()?, false)
            }
            Self::Sum(result) => {
                cast_with_options(&states[0], result, &CastOptions { safe: false, ..Default::default() })
                    .map_err(|_| {
                        failure!(
                            OutOfRange,
                            "{} overflow in SUM; CAST its argument to a wider type",
                            type_name(result)
                        )
                    })
            }
            Self::Average(result) => divide(&states[0], &states[1], result),
            Self::Count => {
                let counts = states[0].as_primitive::<Int64Type>().iter().map(Option::unwrap_or_default);
                Ok(Arc::new(Int64Array::from_iter_values(counts)))
            }
        }
    }
}

impl ScalarUDFImpl for Finish {
    fn name(&self) -> &str {
        match self {
            Self::Wide(_) => "widen",
            Self::Sum(_) => "finish_sum",
            Self::Average(_) => "finish_avg",
            Self::Count => "finish_count",
        }
    }

    fn signature(&self) -> &Signature {
        &ANY_ARGUMENTS
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(match self {
            Self::Wide(result) | Self::Sum(result) | Self::Average(result) => result.clone(),
            Self::Count => DataType::Int64,
        })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        self.apply(&ColumnarValue::values_to_arrays(&call.args)?).map(ColumnarValue::Array)
    }
}

impl Declares for Finish {
    fn properties(&self) -> Properties {
        if matches!(self, Self::Wide(_)) { &[Property::IgnoresSignOfZero] } else { &[] }
    }
}

impl Declares for Total {
    fn properties(&self) -> Properties {
        &[Property::HandlesDistinct, Property::NullForNoRows]
    }
}
