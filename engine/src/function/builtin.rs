//! The functions that analysts bring from other products. Each is one line of a table: its names, the kinds of
//! its arguments, and a body that is ours or a library's.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use cubegate_protocol::text::type_name;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::scalar::ScalarValue;

use super::convert::converted;
use super::row::{Row, Value, evaluate};
use super::{dates, json, library, numbers, patterns, text};
use crate::catalog::SqlDialect;
use crate::error::{Result, bail};
use crate::rows::TIMESTAMP;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// Any simple value, as text.
    Text,
    Int,
    BigInt,
    /// With all its digits, if it is exact.
    Number,
    /// In its own type.
    Numeric,
    Date,
    /// A date or a timestamp, on the session's clock.
    Clock,
    /// The same, but one that has a zone keeps it.
    Moment,
    /// As it is. A library checks it.
    Any,
}

#[derive(Clone, Copy, Debug)]
pub enum Body {
    /// NULL if any argument is.
    Rows(Returns, fn(&Row) -> Result<Value>),
    Library(fn() -> Arc<ScalarUDF>),
}

/// From the arguments' types, and the first one's text if it is a literal.
pub type Returns = fn(&[DataType], Option<&str>) -> DataType;

#[derive(Debug)]
pub struct Builtin {
    /// The first is the one in plans.
    pub names: &'static [&'static str],
    kinds: &'static [Kind],
    body: Body,
    only_in: Option<SqlDialect>,
    optional: usize,
    repeats_last: bool,
    uses_zone: bool,
    exception: Option<(Test, &'static Self)>,
}

type Test = fn(&DataType) -> bool;

impl Builtin {
    pub const fn new(
        names: &'static [&'static str],
        kinds: &'static [Kind],
        returns: Returns,
        row: fn(&Row) -> Result<Value>,
    ) -> Self {
        Self::with_body(names, kinds, Body::Rows(returns, row))
    }

    pub const fn library(
        names: &'static [&'static str],
        kinds: &'static [Kind],
        function: fn() -> Arc<ScalarUDF>,
    ) -> Self {
        Self::with_body(names, kinds, Body::Library(function))
    }

    const fn with_body(names: &'static [&'static str], kinds: &'static [Kind], body: Body) -> Self {
        Self {
            names,
            kinds,
            body,
            only_in: None,
            optional: 0,
            repeats_last: false,
            uses_zone: false,
            exception: None,
        }
    }

    pub const fn hive(self) -> Self {
        Self { only_in: Some(SqlDialect::Hive), ..self }
    }

    pub const fn mysql(self) -> Self {
        Self { only_in: Some(SqlDialect::Mysql), ..self }
    }

    /// That many of the last arguments may be left out.
    pub const fn optional(self, optional: usize) -> Self {
        Self { optional, ..self }
    }

    pub const fn repeating(self) -> Self {
        Self { repeats_last: true, ..self }
    }

    /// Calls from different zones are then different, so a cube does not answer one with another.
    pub const fn zoned(self) -> Self {
        Self { uses_zone: true, ..self }
    }

    /// `other` takes the calls whose first argument passes the test.
    pub const fn unless(self, test: Test, other: &'static Self) -> Self {
        Self { exception: Some((test, other)), ..self }
    }

    /// What runs for these arguments, and the types to which they are converted for it.
    fn fit(&self, given: &[DataType]) -> Result<(Body, Vec<DataType>)> {
        match self.exception.filter(|(test, _)| given.first().is_some_and(test)) {
            Some((_, other)) => other.fit(given),
            None => Ok((self.body, self.argument_types(given)?)),
        }
    }

    pub fn all(dialect: SqlDialect) -> impl Iterator<Item = &'static Self> {
        let tables = [
            dates::FUNCTIONS,
            patterns::FUNCTIONS,
            numbers::FUNCTIONS,
            text::FUNCTIONS,
            json::FUNCTIONS,
            library::FUNCTIONS,
        ];
        tables.into_iter().flatten().filter(move |builtin| builtin.only_in.is_none_or(|only| only == dialect))
    }

    pub fn find(name: &str, dialect: SqlDialect) -> Option<&'static Self> {
        Self::all(dialect).find(|builtin| builtin.names.contains(&name))
    }

    pub fn bind(&'static self, time_zone: &str) -> Arc<ScalarUDF> {
        let zone = if self.uses_zone { time_zone } else { "UTC" }.to_owned();
        Arc::new(
            Bound { builtin: self, zone, signature: Signature::user_defined(Volatility::Immutable) }.into(),
        )
    }

    fn argument_types(&self, given: &[DataType]) -> Result<Vec<DataType>> {
        let (name, most) = (self.names[0], self.kinds.len());
        if given.len() < most - self.optional || given.len() > most && !self.repeats_last {
            let count = match (most - self.optional, self.repeats_last) {
                (least, true) => format!("{least} or more"),
                (least, _) if least == most => least.to_string(),
                (least, _) => format!("{least} to {most}"),
            };
            bail!(Invalid, "the number of arguments of {name} is {count}, not {}", given.len());
        }
        let types = given.iter().enumerate().map(|(place, given)| {
            let kind = self.kinds[place.min(most - 1)];
            match kind.type_for(given) {
                Some(wanted) => Ok(wanted),
                None => bail!(
                    Invalid,
                    "argument {} of {name} must be {}, not {}",
                    place + 1,
                    kind.in_words(),
                    type_name(given)
                ),
            }
        });
        types.collect()
    }
}

impl Kind {
    fn type_for(self, given: &DataType) -> Option<DataType> {
        use DataType::*;
        let is_loose = given.is_null() || given.is_string();
        let is_number = is_loose || given.is_numeric() || *given == Boolean;
        match (self, given) {
            (Self::Any, Null) => Some(Utf8),
            (Self::Any, _) => Some(given.clone()),
            (Self::Text, _) if given.is_string() => Some(given.clone()),
            (Self::Text, _) => (!given.is_nested()).then_some(Utf8),
            (Self::Int, _) => is_number.then_some(Int32),
            (Self::BigInt, _) => is_number.then_some(Int64),
            (Self::Numeric, _) if given.is_numeric() => Some(given.clone()),
            (Self::Numeric, _) => is_number.then_some(Float64),
            (Self::Number, Decimal128(_, 0..)) => Some(given.clone()),
            (Self::Number, _) if given.is_integer() || *given == Boolean => Some(Decimal128(38, 0)),
            (Self::Number, _) => is_number.then_some(Decimal128(38, 15)),
            (Self::Date, Date32 | Date64 | Timestamp(..)) => Some(Date32),
            (Self::Date, _) => (is_loose || given.is_integer()).then_some(Date32),
            (Self::Moment, Timestamp(..)) => Some(given.clone()),
            (Self::Clock | Self::Moment, Timestamp(TimeUnit::Nanosecond, _) | Time64(_)) => {
                Some(Timestamp(TimeUnit::Nanosecond, None))
            }
            (Self::Clock | Self::Moment, Date32 | Date64 | Timestamp(..)) => Some(TIMESTAMP),
            (Self::Clock | Self::Moment, _) => is_loose.then_some(TIMESTAMP),
        }
    }

    fn in_words(self) -> &'static str {
        match self {
            Self::Text | Self::Any => "text",
            Self::Int | Self::BigInt | Self::Number | Self::Numeric => "a number",
            Self::Date | Self::Clock | Self::Moment => "a date or a timestamp",
        }
    }
}

#[derive(Debug)]
pub(super) struct Bound {
    builtin: &'static Builtin,
    zone: String,
    signature: Signature,
}

impl Bound {
    pub fn identity(&self) -> (&str, Option<SqlDialect>, &str) {
        (self.name(), self.builtin.only_in, &self.zone)
    }
}

impl PartialEq for Bound {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Bound {}

impl Hash for Bound {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.identity().hash(hasher);
    }
}

impl ScalarUDFImpl for Bound {
    fn name(&self) -> &str {
        self.builtin.names[0]
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    /// Arguments are converted later, by our casts.
    fn coerce_types(&self, given: &[DataType]) -> Result<Vec<DataType>> {
        self.builtin.fit(given).map(|_| given.to_vec())
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        bail!(Internal, "the type of {} depends on its arguments' values", self.name())
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        let field = |data_type: &DataType| Arc::new(Field::new(self.name(), data_type.clone(), true));
        let given = Vec::from_iter(call.arg_fields.iter().map(|given| given.data_type().clone()));
        let (body, types) = self.builtin.fit(&given)?;
        match body {
            Body::Rows(returns, _) => {
                let first = call
                    .scalar_arguments
                    .first()
                    .copied()
                    .flatten()
                    .and_then(ScalarValue::try_as_str)
                    .flatten();
                Ok(field(&returns(&given, first)))
            }
            Body::Library(function) => {
                let arg_fields = Vec::from_iter(types.iter().map(field));
                let result =
                    function().return_field_from_args(ReturnFieldArgs { arg_fields: &arg_fields, ..call })?;
                Ok(field(result.data_type()))
            }
        }
    }

    fn simplify(&self, arguments: Vec<Expr>, context: &SimplifyContext) -> Result<ExprSimplifyResult> {
        let given =
            arguments.iter().map(|argument| context.get_data_type(argument)).collect::<Result<Vec<_>>>()?;
        let (Body::Library(function), types) = self.builtin.fit(&given)? else {
            return Ok(ExprSimplifyResult::Original(arguments));
        };
        let types = given.iter().zip(types);
        let arguments =
            arguments.into_iter().zip(types).map(|(argument, (from, to))| converted(argument, from, &to));
        let (function, arguments) = (function(), arguments.collect());
        Ok(ExprSimplifyResult::Simplified(match function.simplify(arguments, context)? {
            ExprSimplifyResult::Simplified(simpler) => simpler,
            ExprSimplifyResult::Original(arguments) => function.call(arguments),
        }))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let given = Vec::from_iter(call.args.iter().map(ColumnarValue::data_type));
        match self.builtin.fit(&given)? {
            (Body::Rows(_, row), types) => evaluate(&call, &types, &self.zone, row).map(ColumnarValue::Array),
            _ => bail!(Internal, "{} was not replaced by its library's function", self.name()),
        }
    }
}
