//! Defines [`Builtin`], which describes a function that analysts bring from other products. Each is one row of a table:
//! its names, the kinds of its arguments, and a body that is ours or a library's.

mod argument;
mod kind;
pub mod returns;
mod row;

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use cubegate_base::dialect::SqlDialect;
use cubegate_base::error::{Result, bail};
use cubegate_protocol::text::type_name;
use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::DFSchema;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, Volatility,
};
use datafusion::scalar::ScalarValue;

pub use argument::{CONVERSIONS, adapt};
pub use kind::{Kind, array_of, entry_types, item_type};
pub use returns::TEXT;
pub use row::{Row, Value};

use self::argument::{adapted, depends_on_dialect};
use self::kind::shared_type;
use self::row::evaluate;
use crate::cast::convert;
use crate::property::{Declares, Properties};

#[derive(Clone, Copy, Debug)]
pub enum Body {
    /// A function of one row. The result is NULL if any argument is.
    Rows(Returns, fn(&Row) -> Result<Value>),
    Columns(Returns, Kernel),
    Library(fn() -> Arc<ScalarUDF>),
}

/// A body that gets whole columns, with their NULLs, and the type to which its result will be cast.
type Kernel = fn(&[ArrayRef], &DataType) -> Result<ArrayRef>;

/// Computes the result type from the arguments' types, and the first argument's text if that is a literal. For a kernel
/// it gets the converted types, except for arguments of the kinds `Double` and `BigInt`.
pub type Returns = fn(&[DataType], Option<&str>) -> DataType;

#[derive(Debug)]
pub struct Builtin {
    /// The names by which SQL calls the function. Plans show the first.
    pub names: &'static [&'static str],
    kinds: &'static [Kind],
    body: Body,
    shortcut: Option<Shortcut>,
    only_in: Option<SqlDialect>,
    optional: usize,
    repeats_last: bool,
    uses_zone: bool,
    pub is_listed: bool,
    properties: Properties,
    exceptions: [Option<Exception>; 3],
}

/// Computes whole columns for the usual arguments, as they are given. For others it returns `None`, and the body runs.
type Shortcut = fn(&[ColumnarValue]) -> Option<ArrayRef>;

type Test = fn(&DataType) -> bool;

#[derive(Clone, Copy, Debug)]
struct Exception {
    test: Test,
    /// How many of the first arguments must pass the test.
    tested: usize,
    other: &'static Builtin,
}

impl Builtin {
    pub const fn new(
        names: &'static [&'static str],
        kinds: &'static [Kind],
        returns: Returns,
        row: fn(&Row) -> Result<Value>,
    ) -> Self {
        Self::with_body(names, kinds, Body::Rows(returns, row))
    }

    pub const fn columns(
        names: &'static [&'static str],
        kinds: &'static [Kind],
        returns: Returns,
        kernel: Kernel,
    ) -> Self {
        Self::with_body(names, kinds, Body::Columns(returns, kernel))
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
            shortcut: None,
            only_in: None,
            optional: 0,
            repeats_last: false,
            uses_zone: false,
            is_listed: true,
            properties: &[],
            exceptions: [None; 3],
        }
    }

    pub const fn declaring(self, properties: Properties) -> Self {
        Self { properties, ..self }
    }

    pub const fn with_shortcut(self, shortcut: Shortcut) -> Self {
        Self { shortcut: Some(shortcut), ..self }
    }

    pub const fn hive(self) -> Self {
        Self { only_in: Some(SqlDialect::Hive), ..self }
    }

    pub const fn mysql(self) -> Self {
        Self { only_in: Some(SqlDialect::Mysql), ..self }
    }

    /// Lets a call leave out this many of the last arguments.
    pub const fn optional(self, optional: usize) -> Self {
        Self { optional, ..self }
    }

    pub const fn repeating(self) -> Self {
        Self { repeats_last: true, ..self }
    }

    /// Marks the function as using the session's time zone. Calls from different zones then differ, so a cube does not
    /// answer one with another.
    pub const fn zoned(self) -> Self {
        Self { uses_zone: true, ..self }
    }

    /// Marks the function as internal: only our own rewrites call it.
    pub const fn unlisted(self) -> Self {
        Self { is_listed: false, ..self }
    }

    /// Hands `other` the calls of its dialect whose first argument passes the test. The first exception that fits wins.
    pub const fn unless(self, test: Test, other: &'static Self) -> Self {
        self.with_exception(Exception { test, tested: 1, other })
    }

    /// Works like [`Self::unless`], but all arguments must pass the test.
    pub const fn unless_all(self, test: Test, other: &'static Self) -> Self {
        self.with_exception(Exception { test, tested: usize::MAX, other })
    }

    const fn with_exception(mut self, exception: Exception) -> Self {
        let mut place = 0;
        while self.exceptions[place].is_some() {
            place += 1;
        }
        self.exceptions[place] = Some(exception);
        self
    }

    pub fn is_in(&self, dialect: SqlDialect) -> bool {
        self.only_in.is_none_or(|only| only == dialect)
    }

    /// Returns the built-in that runs for these argument types, and the types to which the arguments are converted.
    fn fit(&self, given: &[DataType], dialect: SqlDialect) -> Result<(&Self, Vec<DataType>)> {
        let applies = |it: &&Exception| {
            it.other.is_in(dialect) && !given.is_empty() && given.iter().take(it.tested).all(it.test)
        };
        match self.exceptions.iter().flatten().find(applies) {
            Some(exception) => exception.other.fit(given, dialect),
            None => Ok((self, self.argument_types(given, dialect)?)),
        }
    }

    pub fn bind(&'static self, dialect: SqlDialect, time_zone: &str) -> Arc<ScalarUDF> {
        let zone = if self.uses_zone { time_zone } else { "UTC" }.to_owned();
        let signature = Signature::user_defined(Volatility::Immutable);
        Arc::new(Bound { builtin: self, dialect, zone, signature }.into())
    }

    /// Whether [`Self::share_between_dialects`] could change a call of the function.
    pub fn may_be_shared(function: &ScalarUDF) -> bool {
        Bound::in_both_dialects(function).is_some()
    }

    /// Makes a call in MySQL's dialect equal to the one in Hive's if they agree for its arguments' types, so that
    /// one cube answers both.
    pub fn share_between_dialects(call: &mut ScalarFunction, schema: &DFSchema) -> Result<()> {
        let Some(Bound { builtin, zone, .. }) = Bound::in_both_dialects(&call.func) else { return Ok(()) };
        let given = call.args.iter().map(|argument| argument.get_type(schema)).collect::<Result<Vec<_>>>()?;
        let (own, types) = builtin.fit(&given, SqlDialect::Mysql)?;
        if builtin.fit(&given, SqlDialect::Hive).is_ok_and(|(other, _)| std::ptr::eq(own, other))
            && !given.iter().zip(&types).any(|(from, to)| depends_on_dialect(from, to))
        {
            call.func = builtin.bind(SqlDialect::Hive, zone);
        }
        Ok(())
    }

    fn kind_at(&self, place: usize) -> Kind {
        self.kinds[place.min(self.kinds.len() - 1)]
    }

    fn argument_types(&self, given: &[DataType], dialect: SqlDialect) -> Result<Vec<DataType>> {
        let name = self.names[0];
        let unwritten = usize::from(self.kinds.first() == Some(&Kind::Names));
        let most = self.kinds.len() - unwritten;
        let written = given.len().saturating_sub(unwritten);
        if written < most - self.optional || written > most && !self.repeats_last {
            let count = match (most - self.optional, self.repeats_last) {
                (least, true) => format!("{least} or more"),
                (least, _) if least == most => least.to_string(),
                (least, _) => format!("{least} to {most}"),
            };
            bail!(Invalid, "the number of arguments of {name} is {count}, not {written}");
        }
        let mut shared = DataType::Null;
        for share in given.iter().enumerate().filter_map(|(place, given)| self.kind_at(place).share_of(given))
        {
            let Some(wider) = shared_type(&shared, &share) else {
                bail!(
                    Invalid,
                    "{name} needs values of one type, not {} and {}",
                    type_name(&shared),
                    type_name(&share)
                )
            };
            shared = wider;
        }
        let types = given.iter().enumerate().map(|(place, given)| {
            let kind = self.kind_at(place);
            match kind.type_for(given, &shared, dialect) {
                Some(wanted) => Ok(wanted),
                None => bail!(
                    Invalid,
                    "argument {} of {name} must be {}, not {}",
                    place + 1 - unwritten,
                    kind.in_words(),
                    type_name(given)
                ),
            }
        });
        types.collect()
    }
}

/// A [`Builtin`] bound to a dialect and a time zone, as DataFusion calls it.
#[derive(Debug)]
pub struct Bound {
    builtin: &'static Builtin,
    dialect: SqlDialect,
    zone: String,
    signature: Signature,
}

impl Bound {
    pub fn identity(&self) -> (&str, SqlDialect, &str) {
        (self.name(), self.dialect, &self.zone)
    }

    /// Returns the function as a `Bound`, if it is in MySQL's dialect and Hive's has it too.
    fn in_both_dialects(function: &ScalarUDF) -> Option<&Self> {
        let bound = (function.inner().as_ref() as &dyn std::any::Any).downcast_ref::<Self>()?;
        (bound.dialect == SqlDialect::Mysql && bound.builtin.only_in.is_none()).then_some(bound)
    }

    fn fit(&self, given: &[DataType]) -> Result<(Body, Vec<DataType>)> {
        self.builtin.fit(given, self.dialect).map(|(fitting, types)| (fitting.body, types))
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
        self.fit(given).map(|_| given.to_vec())
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        bail!(Internal, "the type of {} depends on its arguments' values", self.name())
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        let field = |data_type: &DataType| Arc::new(Field::new(self.name(), data_type.clone(), true));
        let given = Vec::from_iter(call.arg_fields.iter().map(|given| given.data_type().clone()));
        let (fitting, types) = self.builtin.fit(&given, self.dialect)?;
        let first =
            call.scalar_arguments.first().copied().flatten().and_then(ScalarValue::try_as_str).flatten();
        match fitting.body {
            Body::Rows(returns, _) => Ok(field(&returns(&given, first))),
            Body::Columns(returns, _) => {
                let seen = given.into_iter().zip(types).enumerate().map(|(place, (given, converted))| {
                    if matches!(fitting.kind_at(place), Kind::Double | Kind::BigInt) {
                        given
                    } else {
                        converted
                    }
                });
                Ok(field(&returns(&Vec::from_iter(seen), first)))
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
        let (Body::Library(function), types) = self.fit(&given)? else {
            return Ok(ExprSimplifyResult::Original(arguments));
        };
        let types = given.iter().zip(types);
        let arguments = arguments
            .into_iter()
            .zip(types)
            .map(|(argument, (from, to))| adapted(argument, from, &to, self.dialect));
        let (function, arguments) = (function(), arguments.collect());
        Ok(ExprSimplifyResult::Simplified(match function.simplify(arguments, context)? {
            ExprSimplifyResult::Simplified(simpler) => simpler,
            ExprSimplifyResult::Original(arguments) => function.call(arguments),
        }))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        if let Some(values) = self.builtin.shortcut.and_then(|shortcut| shortcut(&call.args)) {
            return Ok(ColumnarValue::Array(values));
        }
        let given = Vec::from_iter(call.args.iter().map(ColumnarValue::data_type));
        match self.fit(&given)? {
            (Body::Rows(_, row), types) => {
                evaluate(&call, &types, self.dialect, &self.zone, row).map(ColumnarValue::Array)
            }
            (Body::Columns(_, kernel), types) => {
                let column = |(given, to): (&ColumnarValue, &DataType)| {
                    adapt(&given.to_array(call.number_rows)?, to, self.dialect)
                };
                let columns = call.args.iter().zip(&types).map(column).collect::<Result<Vec<_>>>()?;
                convert(&kernel(&columns, call.return_type())?, call.return_type()).map(ColumnarValue::Array)
            }
            _ => bail!(Internal, "{} was not replaced by its library's function", self.name()),
        }
    }
}

impl Declares for Bound {
    fn properties(&self) -> Properties {
        self.builtin.properties
    }
}
