//! Defines the basic measures: SUM, COUNT, AVG, MIN and MAX.

use std::sync::Arc;

use cubegate_base::error::Result;
use datafusion::arrow::array::{ArrayRef, ArrowNativeTypeOp, AsArray, Int64Array, PrimitiveArray};
use datafusion::arrow::compute::try_binary;
use datafusion::arrow::datatypes::{
    ArrowPrimitiveType, DataType, Decimal128Type, Decimal256Type, Float64Type, Int64Type, i256,
};
use datafusion::functions_aggregate::bool_and_or::{BoolAnd, BoolOr};
use datafusion::functions_aggregate::count::{Count, count_udaf};
use datafusion::logical_expr::{Expr, cast};

use super::summary::scalar_function_with;
use super::{Call, Measure, Recipe, State, StateKind, only_where};
use crate::aggregate::{Extreme, Finish, Total, TotalKind};
use crate::property::Property;

pub static SUM: StateKind = StateKind {
    repeated: Some(|value, rows, wide| {
        scalar_function_with(
            &[Property::IgnoresSignOfZero],
            &format!("times_rows_as_{wide}"),
            wide.clone(),
            times_rows,
        )
        .call(vec![Finish::Wide(wide.clone()).call(vec![value]), rows])
    }),
    survives_widening: true,
    ..StateKind::new("sum", || Total::function(TotalKind::Partial), || Total::function(TotalKind::Merge))
};

pub static COUNT: StateKind = StateKind {
    repeated: Some(|value, rows, _| only_where(value.is_not_null(), rows)),
    survives_widening: true,
    ..StateKind::new("count", count_udaf, || Total::function(TotalKind::Merge))
};

static MIN: StateKind = StateKind {
    repeated: Some(|value, _, wanted| cast(value, wanted.clone())),
    survives_widening: true,
    ..StateKind::new("min", Extreme::min, Extreme::min)
};

static MAX: StateKind = StateKind { name: "max", accumulate: Extreme::max, merge: Extreme::max, ..MIN };

pub struct Basic;

impl Measure for Basic {
    fn states(&self) -> Vec<&'static StateKind> {
        vec![&SUM, &COUNT, &MIN, &MAX]
    }

    fn recipe(&self, call: &Call) -> Option<Recipe> {
        let [input] = call.arguments else { return None };
        let count = || match input {
            Expr::Literal(value, _) if !value.is_null() => State::row_count(),
            _ => COUNT.of(input.clone()),
        };
        match (
            call.function.downcast_ref::<Extreme>(),
            call.function.downcast_ref::<Total>().map(|total| total.kind),
        ) {
            (Some(extreme), _) => Recipe::kept(if extreme.is_max { &MAX } else { &MIN }.of(input.clone())),
            _ if call.is_distinct => None,
            (_, Some(TotalKind::Sum)) => Recipe::new(vec![SUM.of(input.clone())], |merged, result| {
                Finish::Sum(result.clone()).call(merged)
            }),
            (_, Some(TotalKind::Average)) => {
                Recipe::new(vec![SUM.of(input.clone()), count()], |merged, result| {
                    Finish::Average(result.clone()).call(merged)
                })
            }
            _ if call.function.is::<Count>() => {
                Recipe::new(vec![count()], |merged, _| Finish::Count.call(merged))
            }
            _ => None,
        }
    }

    fn ignores_duplicates(&self, Call { function, is_distinct, .. }: &Call) -> bool {
        function.is::<Extreme>()
            || function.is::<BoolAnd>()
            || function.is::<BoolOr>()
            || *is_distinct && (function.is::<Count>() || function.is::<Total>())
    }
}

/// Multiplies each wide value by its number of rows. Arrow's `*` would change a decimal's type.
fn times_rows(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    fn multiply<T: ArrowPrimitiveType>(
        values: &ArrayRef,
        rows: &Int64Array,
        widen: fn(i64) -> T::Native,
    ) -> Result<ArrayRef> {
        let products: PrimitiveArray<T> =
            try_binary(values.as_primitive::<T>(), rows, |value, rows| value.mul_checked(widen(rows)))?;
        Ok(Arc::new(products.with_data_type(values.data_type().clone())))
    }
    let (values, rows) = (&arguments[0], arguments[1].as_primitive::<Int64Type>());
    match values.data_type() {
        DataType::Int64 => multiply::<Int64Type>(values, rows, |rows| rows),
        DataType::Decimal128(..) => multiply::<Decimal128Type>(values, rows, i128::from),
        DataType::Decimal256(..) => multiply::<Decimal256Type>(values, rows, i256::from),
        _ => multiply::<Float64Type>(values, rows, |rows| rows as f64),
    }
}
