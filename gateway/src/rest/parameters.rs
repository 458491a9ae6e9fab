//! Converts the JSON values for a statement's `?` parameters to Arrow.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, Decimal128Array, Float64Array, Int64Array, NullArray, RecordBatch, StringArray,
};
use cubegate_protocol::Error;
use serde::Deserialize;
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::failure::{Answer, Failure};

/// The most digits that a decimal can have.
const MOST_DIGITS: usize = 38;

#[derive(Deserialize, ToSchema)]
#[serde(untagged)]
pub enum Parameter {
    Boolean(bool),
    Integer(i64),
    Number(f64),
    Text(String),
}

/// Makes one row of the parameters. They come as raw JSON, since a JSON reader rounds a long integer to a double.
pub fn one_row(parameters: &[Box<RawValue>]) -> Answer<Option<RecordBatch>> {
    let columns = parameters.iter().map(|json| Ok(("?", column(json.get())?))).collect::<Answer<Vec<_>>>()?;
    Ok((!columns.is_empty()).then(|| RecordBatch::try_from_iter(columns)).transpose().map_err(Error::from)?)
}

fn column(json: &str) -> Answer<ArrayRef> {
    let digits = json.trim_start_matches('-');
    if digits.bytes().all(|it| it.is_ascii_digit()) && json.parse::<i64>().is_err() {
        let number = json.parse::<i128>().ok().filter(|_| digits.len() <= MOST_DIGITS);
        let number =
            number.ok_or_else(|| Failure::bad_request("an integer parameter has at most 38 digits"))?;
        let exact = Decimal128Array::from(vec![number]).with_precision_and_scale(digits.len() as u8, 0);
        return Ok(Arc::new(exact.map_err(Error::from)?));
    }
    Ok(match serde_json::from_str(json) {
        Ok(None) => Arc::new(NullArray::new(1)),
        Ok(Some(Parameter::Boolean(value))) => Arc::new(BooleanArray::from(vec![value])),
        Ok(Some(Parameter::Integer(value))) => Arc::new(Int64Array::from(vec![value])),
        Ok(Some(Parameter::Number(value))) => Arc::new(Float64Array::from(vec![value])),
        Ok(Some(Parameter::Text(value))) => Arc::new(StringArray::from(vec![value])),
        Err(_) => return Err(Failure::bad_request("a parameter is a number, a string, a boolean or null")),
    })
}
