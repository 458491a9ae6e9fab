//! Defines the markers: internal functions that plans hold and users cannot call.

use std::sync::{Arc, LazyLock};

use cubegate_base::error::{Result, bail};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, make_array};
use datafusion::arrow::compute::{is_null, nullif};
use datafusion::arrow::datatypes::{DataType, Float32Type, Float64Type, Int64Type};
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, lit,
};
use datafusion::scalar::ScalarValue;

use crate::property::{Declares, Properties, Property};

pub const ONE_ROW: &str = "has_one_row";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MarkerKind {
    OneRow,
    Comparable,
    Draw,
    SortBytes,
    Unbounded,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Marker(MarkerKind, Signature);

pub static MARKERS: LazyLock<[Arc<ScalarUDF>; 5]> = LazyLock::new(|| {
    let marker = |kind| Arc::new(Marker(kind, Signature::variadic_any(Volatility::Immutable)).into());
    [
        MarkerKind::OneRow,
        MarkerKind::Comparable,
        MarkerKind::Draw,
        MarkerKind::SortBytes,
        MarkerKind::Unbounded,
    ]
    .map(marker)
});

/// Returns an expression that is TRUE, and fails if `count`, the number of a scalar subquery's rows, is more than one.
pub fn require_one_row(count: Expr) -> Expr {
    MARKERS[MarkerKind::OneRow as usize].call(vec![count])
}

/// Gives a float one form for 0 and one for NaN, so that equal values have equal bits.
pub fn comparable(float: Expr) -> Result<Expr> {
    match float {
        Expr::Literal(value, _) => {
            ScalarValue::try_from_array(&with_comparable_bits(&value.to_array()?), 0).map(lit)
        }
        other => Ok(MARKERS[MarkerKind::Comparable as usize].call(vec![other])),
    }
}

/// Encodes an array or a struct as bytes that sort as it does, with a NULL within it as the least value. DataFusion's
/// frames and `NULLS LAST` would each put that NULL elsewhere.
pub fn sort_bytes(nested: Expr) -> Expr {
    MARKERS[MarkerKind::SortBytes as usize].call(vec![nested])
}

/// Returns an identity function that no rule sees through, so that a column's bounds say nothing of its result.
pub fn unbounded() -> Arc<ScalarUDF> {
    MARKERS[MarkerKind::Unbounded as usize].clone()
}

/// Marks a volatile call with a name. Copies of the call keep the name, and so can be told from other calls.
pub fn one_draw(call: Expr, name: String) -> Expr {
    MARKERS[MarkerKind::Draw as usize].call(vec![call, lit(name)])
}

/// Returns the volatile call that [`one_draw`] has marked, if the expression is such a marker.
pub fn drawn_by(expression: &Expr) -> Option<&Expr> {
    let Expr::ScalarFunction(call) = expression else { return None };
    call.args.first().filter(|_| call.func == MARKERS[MarkerKind::Draw as usize])
}

/// Whether the type is a float, or has one nested within it.
pub fn holds_floats(data_type: &DataType) -> bool {
    match data_type {
        DataType::List(item)
        | DataType::LargeList(item)
        | DataType::FixedSizeList(item, _)
        | DataType::Map(item, _) => holds_floats(item.data_type()),
        DataType::Struct(fields) => fields.iter().any(|it| holds_floats(it.data_type())),
        other => other.is_floating(),
    }
}

/// Gives floats, nested ones too, one bit pattern for 0 and one for NaN. Values of other types stay as they are.
pub fn with_comparable_bits(values: &ArrayRef) -> ArrayRef {
    macro_rules! unified {
        ($arrow:ty, $native:ty) => {{
            let (floats, unify) =
                (
                    values.as_primitive::<$arrow>(),
                    |it: $native| if it.is_nan() { <$native>::NAN } else { it + 0.0 },
                );
            match floats
                .values()
                .iter()
                .fold(false, |found, it| found | (unify(*it).to_bits() != it.to_bits()))
            {
                true => Arc::new(floats.unary::<_, $arrow>(unify)),
                false => values.clone(),
            }
        }};
    }
    match values.data_type() {
        DataType::Float32 => unified!(Float32Type, f32),
        DataType::Float64 => unified!(Float64Type, f64),
        nested if holds_floats(nested) => {
            let whole = values.to_data();
            let parts =
                whole.child_data().iter().map(|it| with_comparable_bits(&make_array(it.clone())).to_data());
            let parts = parts.collect();
            make_array(whole.into_builder().child_data(parts).build().expect("only values have changed"))
        }
        _ => values.clone(),
    }
}

impl ScalarUDFImpl for Marker {
    fn name(&self) -> &str {
        match self.0 {
            MarkerKind::OneRow => ONE_ROW,
            MarkerKind::Comparable => "comparable",
            MarkerKind::Draw => "draw",
            MarkerKind::Unbounded => "unbounded",
            MarkerKind::SortBytes => "sort_bytes",
        }
    }

    fn signature(&self) -> &Signature {
        &self.1
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(match self.0 {
            MarkerKind::OneRow => DataType::Boolean,
            MarkerKind::SortBytes => DataType::Binary,
            MarkerKind::Comparable | MarkerKind::Draw | MarkerKind::Unbounded => types[0].clone(),
        })
    }

    fn simplify(&self, mut arguments: Vec<Expr>, _: &SimplifyContext) -> Result<ExprSimplifyResult> {
        Ok(match self.0 {
            MarkerKind::Draw => ExprSimplifyResult::Simplified(arguments.remove(0)),
            _ => ExprSimplifyResult::Original(arguments),
        })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let values = call.args[0].to_array(call.number_rows)?;
        Ok(ColumnarValue::Array(match self.0 {
            MarkerKind::OneRow if values.as_primitive::<Int64Type>().iter().any(|rows| rows > Some(1)) => {
                bail!(Data, "a subquery that is a value has given more than one row")
            }
            MarkerKind::OneRow => Arc::new(BooleanArray::from(vec![true; values.len()])),
            MarkerKind::Comparable => with_comparable_bits(&values),
            MarkerKind::Draw | MarkerKind::Unbounded => values,
            MarkerKind::SortBytes => {
                let converter = RowConverter::new(vec![SortField::new(values.data_type().clone())])?;
                let bytes = converter.convert_columns(&[with_comparable_bits(&values)])?.try_into_binary()?;
                nullif(&bytes, &is_null(&values)?)?
            }
        }))
    }
}

impl Declares for Marker {
    fn properties(&self) -> Properties {
        match self.0 {
            MarkerKind::OneRow => &[Property::Asserts],
            MarkerKind::Comparable => &[Property::Monotone],
            _ => &[],
        }
    }
}
