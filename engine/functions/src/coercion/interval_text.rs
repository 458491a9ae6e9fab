//! Casts an interval to a text that starts with the field in which it was written, which its type does not tell.
//!
//! ```sql
//! -- before
//! CAST(interval_of('hour', 26) AS STRING)
//! -- after: INTERVAL '26' HOUR, and not INTERVAL '1 02' DAY TO HOUR
//! CAST(interval_text('HOUR', interval_of('hour', 26)) AS STRING)
//! ```

use std::sync::Arc;

use cubegate_base::error::Result;
use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::{
    ColumnarValue, Expr, Operator, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, lit,
};

use crate::cast::convert;
use crate::declared::HasProperties;
use crate::operator::{TWO_ARGUMENTS, units_named};
use crate::property::Property;
use crate::time::{IntervalField, Unit, lengths, texts};

/// Returns the first field in which the interval was written, if the expression shows it.
fn first_field(interval: &Expr) -> Option<IntervalField> {
    let Expr::ScalarFunction(call) = interval else { return None };
    let has = |property| call.func.has(property);
    match &call.args[..] {
        [name, _] if has(Property::MakesInterval) => {
            Some(IntervalField::counting(units_named(name.as_literal()?.try_as_str()??).ok()?.0))
        }
        [operand] if has(Property::KeepsMagnitude) => first_field(operand),
        [left, right] if has(Property::Infix(Operator::Plus)) || has(Property::Infix(Operator::Minus)) => {
            first_field(left).min(first_field(right))
        }
        _ => None,
    }
}

/// Returns an expression for the interval's text, if that text starts with a field which the type does not tell.
pub fn as_written(interval: &Expr) -> Option<Expr> {
    let first = first_field(interval).filter(|first| *first != first.largest())?;
    Some(ScalarUDF::from(IntervalText).call(vec![lit(first.name()), interval.clone()]))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct IntervalText;

impl ScalarUDFImpl for IntervalText {
    fn name(&self) -> &str {
        "interval_text"
    }

    fn signature(&self) -> &Signature {
        &TWO_ARGUMENTS
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Utf8View)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let name = convert(&call.args[0].to_array(1)?, &DataType::Utf8)?;
        let first = IntervalField::counting(Unit::named(name.as_string::<i32>().value(0))?);
        let intervals = call.args[1].to_array(call.number_rows)?;
        let last = IntervalField::require_last_of(intervals.data_type())?;
        Ok(ColumnarValue::Array(Arc::new(texts(&lengths(&intervals)?, first, last))))
    }
}
