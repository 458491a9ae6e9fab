//! Implements `+`, `-`, `*` and negation so that they fail on overflow. DataFusion wraps integers around, and lets
//! decimals outgrow their precision.

use std::sync::Arc;

use cubegate_base::error::{Result, bail, failure};
use cubegate_protocol::text::type_name;
use datafusion::arrow::array::{AsArray, Datum};
use datafusion::arrow::compute::kernels::numeric;
use datafusion::arrow::datatypes::{DataType, Decimal128Type};
use datafusion::arrow::error::ArrowError;
use datafusion::error::DataFusionError;
use datafusion::logical_expr::binary::BinaryTypeCoercer;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Expr, Operator, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
    binary_expr,
};
use datafusion::physical_expr_common::datum::apply;

use super::decimals;
use super::time_arithmetic::TimeOperation;
use crate::property::{Arguments, Declares, Properties, Property};

/// The name of the function that a unary minus becomes.
pub const NEGATIVE: &str = "negative";

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Checked {
    operator: Operator,
    signature: Signature,
}

impl Checked {
    pub fn operator_of(function: &ScalarUDF) -> Option<Operator> {
        (function.inner().as_ref() as &dyn std::any::Any).downcast_ref::<Self>().map(|it| it.operator)
    }

    pub fn call(left: Expr, operator: Operator, right: Expr) -> Expr {
        ScalarUDF::from(Self { operator, signature: Signature::user_defined(Volatility::Immutable) })
            .call(vec![left, right])
    }
}

fn overflow(data_type: &DataType, cause: &DataFusionError) -> DataFusionError {
    let cause = cause.to_string();
    let operation = cause.rsplit_once("on: ").map_or(cause.as_str(), |(_, operation)| operation);
    failure!(OutOfRange, "{} overflow in {operation}; CAST to a wider type", type_name(data_type))
}

impl ScalarUDFImpl for Checked {
    fn name(&self) -> &str {
        match self.operator {
            Operator::Plus => "add",
            Operator::Minus => "subtract",
            _ => "multiply",
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        if TimeOperation::of(self.operator, types)?.is_some() {
            return Ok(types.to_vec());
        }
        BinaryTypeCoercer::new(&types[0], &self.operator, &types[1])
            .get_input_types()
            .map(|pair| vec![pair.0, pair.1])
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        match TimeOperation::of(self.operator, types)? {
            Some(operation) => Ok(operation.result),
            None => BinaryTypeCoercer::new(&types[0], &self.operator, &types[1]).get_result_type(),
        }
    }

    fn is_strict(&self) -> bool {
        true
    }

    /// Becomes the plain operator where the types, known only now, leave nothing to check.
    fn simplify(&self, arguments: Vec<Expr>, context: &SimplifyContext) -> Result<ExprSimplifyResult> {
        let types =
            arguments.iter().map(|argument| context.get_data_type(argument)).collect::<Result<Vec<_>>>()?;
        Ok(match self.return_type(&types)? {
            DataType::Decimal128(38, _) => ExprSimplifyResult::Original(arguments),
            _ if types.iter().all(DataType::is_integer) || types.iter().any(DataType::is_temporal) => {
                ExprSimplifyResult::Original(arguments)
            }
            _ => ExprSimplifyResult::Simplified(binary_expr(
                arguments[0].clone(),
                self.operator,
                arguments[1].clone(),
            )),
        })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        if let Some(operation) = TimeOperation::of_call(self.operator, &call)? {
            return operation.run(&call);
        }
        let kernel = match self.operator {
            Operator::Plus => numeric::add,
            Operator::Minus => numeric::sub,
            _ => numeric::mul,
        };
        let within_precision = |left: &dyn Datum, right: &dyn Datum| {
            if let Some(result) = decimals::calculate(left, self.operator, right, call.return_type()) {
                return Ok(result);
            }
            let result = kernel(left, right)?;
            match result.as_primitive_opt::<Decimal128Type>() {
                Some(decimals) if decimals.validate_decimal_precision(decimals.precision()).is_err() => {
                    Err(ArrowError::ArithmeticOverflow(format!("on: {}", self.operator)))
                }
                _ => Ok(result),
            }
        };
        apply(&call.args[0], &call.args[1], within_precision)
            .map_err(|cause| overflow(call.return_type(), &cause))
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Negative(Signature);

pub fn negative() -> Arc<ScalarUDF> {
    Arc::new(Negative(Signature::user_defined(Volatility::Immutable)).into())
}

impl ScalarUDFImpl for Negative {
    fn name(&self) -> &str {
        NEGATIVE
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        Ok(vec![match types {
            [only] if only.is_unsigned_integer() || only.is_null() => DataType::Int64,
            [only @ (DataType::Interval(_) | DataType::Duration(_))] => only.clone(),
            [only] if only.is_numeric() => only.clone(),
            _ => bail!(Invalid, "only a number or an interval can be negated"),
        }])
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(types[0].clone())
    }

    fn is_strict(&self) -> bool {
        true
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let negated = numeric::neg(&call.args[0].to_array(call.number_rows)?);
        negated.map(ColumnarValue::Array).map_err(|cause| overflow(call.return_type(), &cause.into()))
    }
}

impl Declares for Checked {
    fn properties(&self) -> Properties {
        match self.operator {
            Operator::Plus => &[
                Property::Infix(Operator::Plus),
                Property::Commutative,
                Property::NeedsAllArguments,
                Property::IgnoresSignOfZero,
                Property::Unchanged(Arguments::Numbers),
            ],
            Operator::Minus => &[
                Property::Infix(Operator::Minus),
                Property::NeedsAllArguments,
                Property::IgnoresSignOfZero,
                Property::Unchanged(Arguments::Numbers),
            ],
            _ => &[
                Property::Infix(Operator::Multiply),
                Property::Commutative,
                Property::NeedsAllArguments,
                Property::IgnoresSignOfZero,
                Property::Unchanged(Arguments::Numbers),
            ],
        }
    }
}

impl Declares for Negative {
    fn properties(&self) -> Properties {
        &[Property::KeepsMagnitude, Property::IgnoresSignOfZero, Property::Unchanged(Arguments::Numbers)]
    }
}
