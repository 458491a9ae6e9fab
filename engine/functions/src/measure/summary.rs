//! Builds aggregates from a [`Summary`]: a small structure for each group, such as a bitmap or a sketch, that is stored
//! as bytes.

use std::hash::{Hash, Hasher};
use std::marker::PhantomData;
use std::sync::Arc;

use cubegate_base::error::{Result, failure};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, LargeBinaryArray};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::error::DataFusionError;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::{AggregateOrderSensitivity, format_state_name};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, ColumnarValue, EmitTo, GroupsAccumulator,
    ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::scalar::ScalarValue;

use super::StateKind;
use crate::property::{Declares, Properties};

pub const ENCODED: DataType = DataType::LargeBinary;
/// The bytes that a row is assumed to add to a summary, until all summaries are next measured.
const BYTES_PER_ROW: usize = 16;

pub trait Summary: Send + Sync + Sized + 'static {
    /// The name of the aggregate that makes the summary from values.
    const NAME: &str;
    /// An optional function that reads a number from the summary. The aggregate then gives that instead of the bytes.
    const RESULT: Option<fn(&Self) -> i64> = None;
    /// A batch of arguments, ready to be added.
    type Input;

    fn new() -> Self;
    fn prepare(arguments: &[ArrayRef]) -> Result<Self::Input>;
    /// Adds one row. It is called only for rows whose first argument is not NULL.
    fn add(&mut self, input: &Self::Input, row: usize) -> Result<()>;
    fn merge(&mut self, other: Self) -> Result<()>;
    fn encode(self) -> Vec<u8>;
    fn decode(bytes: &[u8]) -> Result<Self>;
    fn heap_bytes(&self) -> usize;
}

pub fn damaged(cause: impl std::fmt::Display) -> DataFusionError {
    failure!(Data, "a stored measure is damaged: {cause}")
}

pub const fn state_kind<S: Summary>(name: &'static str) -> StateKind {
    StateKind::new(name, Summarize::<S>::of_values, Summarize::<S>::of_summaries)
}

/// Decodes each row's summary, and applies `read` to it. NULL stands for an empty summary.
pub fn each_decoded<S: Summary, T>(
    encoded: &ArrayRef,
    read: impl Fn(S, usize) -> Result<T>,
) -> impl Iterator<Item = Result<T>> {
    let encoded = encoded.as_binary_opt::<i64>();
    let summaries = encoded.into_iter().flatten().map(|bytes| bytes.map_or_else(|| Ok(S::new()), S::decode));
    summaries.enumerate().map(move |(row, summary)| read(summary?, row))
}

pub struct Summarize<S> {
    pub merges: bool,
    name: String,
    signature: Signature,
    summary: PhantomData<S>,
}

impl<S: Summary> Summarize<S> {
    fn function(merges: bool, name: String) -> Arc<AggregateUDF> {
        Arc::new(
            Self {
                merges,
                name,
                signature: Signature::variadic_any(Volatility::Immutable),
                summary: PhantomData,
            }
            .into(),
        )
    }

    pub fn of_values() -> Arc<AggregateUDF> {
        Self::function(false, S::NAME.to_owned())
    }

    fn of_summaries() -> Arc<AggregateUDF> {
        Self::function(true, format!("merge_{}", S::NAME))
    }

    fn groups(&self, arguments: &AccumulatorArgs) -> Result<Summaries<S>> {
        match arguments.is_distinct {
            true => Err(failure!(Unsupported, "this aggregate does not take DISTINCT")),
            false => Ok(Summaries { merges: self.merges, groups: Vec::new(), bytes: 0, unmeasured_rows: 0 }),
        }
    }
}

impl<S> std::fmt::Debug for Summarize<S> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.name)
    }
}

impl<S> PartialEq for Summarize<S> {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl<S> Eq for Summarize<S> {}

impl<S> Hash for Summarize<S> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.name.hash(hasher);
    }
}

impl<S: Summary> AggregateUDFImpl for Summarize<S> {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(S::RESULT.map_or(ENCODED, |_| DataType::Int64))
    }

    fn default_value(&self, result: &DataType) -> Result<ScalarValue> {
        S::RESULT.map_or_else(|| result.try_into(), |read| Ok(read(&S::new()).into()))
    }

    fn state_fields(&self, arguments: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        Ok(vec![Arc::new(Field::new(format_state_name(arguments.name, "summary"), ENCODED, true))])
    }

    fn accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let mut groups = self.groups(&arguments)?;
        groups.groups.push(None);
        Ok(Box::new(OneGroup(groups)))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(self.groups(&arguments)?))
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }
}

struct Summaries<S> {
    merges: bool,
    /// The summary of each group, which is `None` until the group has a value.
    groups: Vec<Option<S>>,
    bytes: usize,
    unmeasured_rows: usize,
}

impl<S: Summary> Summaries<S> {
    fn take_in(
        &mut self,
        arguments: &[ArrayRef],
        numbers: &[usize],
        filter: Option<&BooleanArray>,
        are_encoded: bool,
    ) -> Result<()> {
        let nulls = arguments[0].logical_nulls();
        let counts = |row: &usize| {
            nulls.as_ref().is_none_or(|nulls| nulls.is_valid(*row))
                && filter.is_none_or(|filter| filter.is_valid(*row) && filter.value(*row))
        };
        let rows = (0..numbers.len()).filter(counts);
        if are_encoded {
            let encoded = arguments[0].as_binary::<i64>();
            for row in rows {
                let other = S::decode(encoded.value(row))?;
                let group = &mut self.groups[numbers[row]];
                self.bytes += other.heap_bytes();
                match group {
                    Some(summary) => summary.merge(other)?,
                    None => *group = Some(other),
                }
            }
        } else {
            let input = S::prepare(arguments)?;
            for row in rows {
                self.groups[numbers[row]].get_or_insert_with(S::new).add(&input, row)?;
            }
            self.bytes += numbers.len() * BYTES_PER_ROW;
        }
        // Measuring visits every group, so it waits until a row has come for every four groups.
        self.unmeasured_rows += numbers.len();
        if self.unmeasured_rows * 4 >= self.groups.len() {
            self.measure();
        }
        Ok(())
    }

    fn measure(&mut self) {
        (self.bytes, self.unmeasured_rows) = (self.groups.iter().flatten().map(S::heap_bytes).sum(), 0);
    }

    fn emit(&mut self, emit_to: EmitTo, result: Option<fn(&S) -> i64>) -> ArrayRef {
        let emitted = emit_to.take_needed(&mut self.groups).into_iter();
        self.measure();
        match result {
            Some(read) => Arc::new(Int64Array::from_iter_values(
                emitted.map(|summary| read(&summary.unwrap_or_else(S::new))),
            )),
            None => Arc::new(LargeBinaryArray::from_iter(emitted.map(|summary| summary.map(S::encode)))),
        }
    }
}

impl<S: Summary> GroupsAccumulator for Summaries<S> {
    fn update_batch(
        &mut self,
        arguments: &[ArrayRef],
        numbers: &[usize],
        filter: Option<&BooleanArray>,
        count: usize,
    ) -> Result<()> {
        self.groups.resize_with(count, || None);
        self.take_in(arguments, numbers, filter, self.merges)
    }

    fn merge_batch(&mut self, states: &[ArrayRef], numbers: &[usize], count: usize) -> Result<()> {
        self.groups.resize_with(count, || None);
        self.take_in(states, numbers, None, true)
    }

    fn convert_to_state(
        &self,
        arguments: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        let mut singly = Self { merges: self.merges, groups: Vec::new(), bytes: 0, unmeasured_rows: 0 };
        let count = arguments[0].len();
        singly.update_batch(arguments, &Vec::from_iter(0..count), filter, count)?;
        singly.state(EmitTo::All)
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        Ok(self.emit(emit_to, S::RESULT))
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![self.emit(emit_to, None)])
    }

    fn size(&self) -> usize {
        self.groups.capacity() * size_of::<Option<S>>() + self.bytes
    }
}

struct OneGroup<S>(Summaries<S>);

impl<S> std::fmt::Debug for OneGroup<S> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("OneGroup")
    }
}

impl<S: Summary> OneGroup<S> {
    /// Encodes the summary and puts it back, since a window goes on adding to it afterwards.
    fn encoded(&mut self) -> Result<ArrayRef> {
        let encoded = self.0.emit(EmitTo::All, None);
        self.0.merge_batch(std::slice::from_ref(&encoded), &[0], 1).map(|()| encoded)
    }
}

impl<S: Summary> Accumulator for OneGroup<S> {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        self.0.update_batch(arguments, &vec![0; arguments[0].len()], None, 1)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.0.merge_batch(states, &vec![0; states[0].len()], 1)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        match S::RESULT {
            Some(read) => Ok(read(self.0.groups[0].get_or_insert_with(S::new)).into()),
            None => ScalarValue::try_from_array(&self.encoded()?, 0),
        }
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![ScalarValue::try_from_array(&self.encoded()?, 0)?])
    }

    fn size(&self) -> usize {
        self.0.size()
    }
}

type Body = fn(&[ArrayRef]) -> Result<ArrayRef>;

/// Makes a scalar function that takes its arguments unconverted. Functions of the same name are equal.
pub fn scalar_function(name: &str, result: DataType, body: Body) -> Arc<ScalarUDF> {
    scalar_function_with(&[], name, result, body)
}

pub fn scalar_function_with(
    properties: Properties,
    name: &str,
    result: DataType,
    body: Body,
) -> Arc<ScalarUDF> {
    Arc::new(
        Plain {
            properties,
            name: name.to_owned(),
            result,
            body,
            signature: Signature::variadic_any(Volatility::Immutable),
        }
        .into(),
    )
}

#[derive(Debug, Eq)]
pub struct Plain {
    properties: Properties,
    name: String,
    result: DataType,
    body: Body,
    signature: Signature,
}

impl PartialEq for Plain {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Hash for Plain {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.name.hash(hasher);
    }
}

impl ScalarUDFImpl for Plain {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.result.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let arguments = call.args.iter().map(|argument| argument.to_array(call.number_rows));
        (self.body)(&arguments.collect::<Result<Vec<_>>>()?).map(ColumnarValue::Array)
    }
}

impl Declares for Plain {
    fn properties(&self) -> Properties {
        self.properties
    }
}
