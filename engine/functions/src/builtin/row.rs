//! Runs a function's body for each row of its arguments.

use std::any::Any;
use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use chrono::{DateTime, FixedOffset, NaiveDate, NaiveDateTime};
use cubegate_base::dialect::SqlDialect;
use cubegate_base::error::{Result, failure};
use cubegate_base::memory::require_room;
use cubegate_base::work::checkpoint;
use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Date32Array, Decimal128Array, Float64Array, Int64Array,
    ListBuilder, StringViewArray, StringViewBuilder,
};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::{DataType, Date32Type, Float64Type, TimeUnit};
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs};

use super::argument::adapt;
use super::returns::pairs_builder;
use crate::cast::convert;
use crate::time::{Zone, instant_at, out_of_range};

const ROWS_BETWEEN_CHECKS: usize = 64;
const LONG_ROW_BYTES: usize = 1 << 10;

pub enum Value {
    Null,
    Boolean(bool),
    Integer(i64),
    Double(f64),
    Text(String),
    Texts(Vec<String>),
    Pairs(Vec<(String, Option<String>)>),
    Moment(NaiveDateTime),
}

macro_rules! value_from {
    ($($type:ty => $make:expr),+ $(,)?) => { $(impl From<$type> for Value {
        fn from(value: $type) -> Self { $make(value) }
    })+ };
}

value_from! {
    bool => Self::Boolean,
    i64 => Self::Integer,
    i32 => |number: i32| Self::Integer(number.into()),
    u32 => |number: u32| Self::Integer(number.into()),
    f64 => Self::Double,
    String => Self::Text,
    &str => |text: &str| Self::Text(text.to_owned()),
    NaiveDateTime => Self::Moment,
    NaiveDate => |date: NaiveDate| Self::Moment(date.into()),
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, T::into)
    }
}

enum Values {
    Text(StringViewArray),
    Integer(Int64Array),
    Number(Decimal128Array),
    Date(Date32Array),
    Moment(Int64Array, TimeUnit, Option<Zone>),
    Other(ArrayRef),
}

struct Argument {
    values: Values,
    is_constant: bool,
    /// The last text that [`Row::compiled`] compiled for this argument, with the result.
    compiled: RefCell<Option<(String, Rc<dyn Any>)>>,
}

pub struct Row {
    arguments: Vec<Argument>,
    index: usize,
    pub zone: Zone,
}

impl Values {
    fn new(array: ArrayRef) -> Result<Self> {
        let integers = || convert(&array, &DataType::Int64).map(|integers| integers.as_primitive().clone());
        Ok(match array.data_type() {
            text if text.is_string() => {
                Self::Text(convert(&array, &DataType::Utf8View)?.as_string_view().clone())
            }
            DataType::Int32 | DataType::Int64 => Self::Integer(integers()?),
            DataType::Decimal128(..) => Self::Number(array.as_primitive().clone()),
            DataType::Date32 => Self::Date(array.as_primitive().clone()),
            DataType::Timestamp(unit, zone) => {
                let ticks = datafusion::arrow::compute::cast(&array, &DataType::Int64)?;
                Self::Moment(
                    ticks.as_primitive().clone(),
                    *unit,
                    zone.as_deref().map(Zone::named).transpose()?,
                )
            }
            _ => Self::Other(array),
        })
    }
}

/// Each accessor is for one kind of argument, which the function's line in its table guarantees.
impl Row {
    pub fn has(&self, place: usize) -> bool {
        place < self.arguments.len()
    }

    fn at(&self, place: usize) -> (&Values, usize) {
        let argument = &self.arguments[place];
        (&argument.values, if argument.is_constant { 0 } else { self.index })
    }

    pub fn text(&self, place: usize) -> &str {
        let (Values::Text(values), index) = self.at(place) else { unreachable!("not text") };
        values.value(index)
    }

    pub fn integer(&self, place: usize) -> i64 {
        let (Values::Integer(values), index) = self.at(place) else { unreachable!("not an integer") };
        values.value(index)
    }

    pub fn integer_or(&self, place: usize, default: i64) -> i64 {
        if self.has(place) { self.integer(place) } else { default }
    }

    /// Returns a decimal's digits, and how many of them follow the point.
    pub fn number(&self, place: usize) -> (i128, u32) {
        let (Values::Number(values), index) = self.at(place) else { unreachable!("not a number") };
        (values.value(index), values.scale().unsigned_abs().into())
    }

    /// Returns the number times ten to the power of `scale`, rounded half away from zero.
    pub fn scaled(&self, place: usize, scale: u32) -> Result<i128> {
        let (digits, own_scale) = self.number(place);
        let factor = 10_i128.checked_pow(scale.abs_diff(own_scale));
        let scaled = factor.and_then(|factor| match scale >= own_scale {
            true => digits.checked_mul(factor),
            false => Some((digits + digits.signum() * (factor / 2)) / factor),
        });
        scaled.ok_or_else(|| failure!(OutOfRange, "a number has too many digits"))
    }

    pub fn date(&self, place: usize) -> Result<NaiveDate> {
        let (Values::Date(values), index) = self.at(place) else { unreachable!("not a date") };
        Ok(instant_at(i64::from(values.value(index)) * 86_400, TimeUnit::Second)?.date_naive())
    }

    pub fn clock(&self, place: usize) -> Result<NaiveDateTime> {
        let (Values::Moment(ticks, unit, None), index) = self.at(place) else {
            unreachable!("not a clock time")
        };
        Ok(instant_at(ticks.value(index), *unit)?.naive_utc())
    }

    /// Returns a timestamp with its offset. A timestamp without a zone is read in the session's zone.
    pub fn moment(&self, place: usize) -> Result<DateTime<FixedOffset>> {
        match self.at(place) {
            (Values::Moment(ticks, unit, Some(zone)), index) => {
                Ok(zone.show(instant_at(ticks.value(index), *unit)?))
            }
            _ => Ok(self.zone.read(self.clock(place)?)),
        }
    }

    pub fn double(&self, place: usize) -> f64 {
        let (Values::Other(values), index) = self.at(place) else { unreachable!("not a double") };
        values.as_primitive::<Float64Type>().value(index)
    }

    /// Returns what `compile` makes of a text argument. `compile` runs again only when the text changes.
    pub fn compiled<T: 'static>(
        &self,
        place: usize,
        compile: impl FnOnce(&str) -> Result<T>,
    ) -> Result<Rc<T>> {
        let text = self.text(place);
        let mut last = self.arguments[place].compiled.borrow_mut();
        if let Some((_, compiled)) = last.as_ref().filter(|(source, _)| source == text)
            && let Ok(compiled) = compiled.clone().downcast()
        {
            return Ok(compiled);
        }
        checkpoint()?;
        let compiled = Rc::new(compile(text)?);
        *last = Some((text.to_owned(), compiled.clone()));
        Ok(compiled)
    }
}

pub fn evaluate(
    call: &ScalarFunctionArgs,
    types: &[DataType],
    dialect: SqlDialect,
    zone: &str,
    body: fn(&Row) -> Result<Value>,
) -> Result<ArrayRef> {
    let mut arguments = Vec::new();
    let mut nulls = None;
    let mut row_bytes = 0;
    for (given, wanted) in call.args.iter().zip(types) {
        let is_constant = matches!(given, ColumnarValue::Scalar(_));
        let array = adapt(&given.to_array(1)?, wanted, dialect)?;
        row_bytes += array.get_buffer_memory_size() / array.len().max(1);
        let own_nulls = match is_constant {
            true => array.is_null(0).then(|| NullBuffer::new_null(call.number_rows)),
            false => array.logical_nulls(),
        };
        nulls = NullBuffer::union(nulls.as_ref(), own_nulls.as_ref());
        arguments.push(Argument { values: Values::new(array)?, is_constant, compiled: None.into() });
    }
    let mut row = Row { arguments, index: 0, zone: Zone::named(zone)? };
    let given_bytes = row_bytes * call.number_rows;
    let mut made_bytes = 0;
    let values = (0..call.number_rows).map(|index| {
        row.index = index;
        if row_bytes > LONG_ROW_BYTES || (index + 1) % ROWS_BETWEEN_CHECKS == 0 {
            checkpoint()?;
        }
        if nulls.as_ref().is_some_and(|nulls| nulls.is_null(index)) {
            return Ok(Value::Null);
        }
        let value = body(&row)?;
        if let Value::Text(text) = &value {
            made_bytes += text.len();
            require_room("a text function", made_bytes.saturating_sub(given_bytes))?;
        }
        Ok(value)
    });
    collect(values, call.return_type())
}

fn collect(values: impl Iterator<Item = Result<Value>>, result: &DataType) -> Result<ArrayRef> {
    macro_rules! array {
        ($array:ty, $variant:ident($value:ident) => $item:expr) => {{
            let items =
                values.map(|value| Ok(if let Value::$variant($value) = value? { Some($item) } else { None }));
            Arc::new(items.collect::<Result<$array>>()?)
        }};
    }
    let array: ArrayRef = match result {
        DataType::Boolean => array!(BooleanArray, Boolean(value) => value),
        DataType::Float64 => array!(Float64Array, Double(value) => value),
        DataType::Utf8View => array!(StringViewArray, Text(value) => value),
        DataType::Date32 => array!(Date32Array, Moment(value) => Date32Type::from_naive_date(value.date())),
        DataType::Timestamp(TimeUnit::Nanosecond, _) => {
            array!(Int64Array, Moment(value) => value.and_utc().timestamp_nanos_opt().ok_or_else(out_of_range)?)
        }
        DataType::Timestamp(..) => array!(Int64Array, Moment(value) => value.and_utc().timestamp_micros()),
        DataType::List(_) => {
            let mut lists = ListBuilder::new(StringViewBuilder::new());
            for value in values {
                lists.append_option(if let Value::Texts(texts) = value? {
                    Some(texts.into_iter().map(Some))
                } else {
                    None
                });
            }
            Arc::new(lists.finish())
        }
        DataType::Map(..) => {
            let mut maps = pairs_builder();
            for value in values {
                let pairs = if let Value::Pairs(pairs) = value? { Some(pairs) } else { None };
                for (key, value) in pairs.iter().flatten() {
                    maps.keys().append_value(key);
                    maps.values().append_option(value.as_ref());
                }
                maps.append(pairs.is_some())?;
            }
            Arc::new(maps.finish())
        }
        _ => array!(Int64Array, Integer(value) => value),
    };
    let strict = datafusion::arrow::compute::CastOptions { safe: false, ..Default::default() };
    Ok(datafusion::arrow::compute::cast_with_options(&array, result, &strict)?)
}
