//! Extends DataFusion's COALESCE to take all the types that a CASE does, such as a date beside a text.

use cubegate_base::error::{Result, bail};
use cubegate_protocol::text::type_name;
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::functions::core::coalesce::CoalesceFunc;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::type_coercion::other::get_coerce_type_for_case_expression;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDFImpl, Signature,
};

use crate::property::{COALESCE, Declares, Properties};

#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct Coalesce(CoalesceFunc);

impl ScalarUDFImpl for Coalesce {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn coerce_types(&self, given: &[DataType]) -> Result<Vec<DataType>> {
        self.0.coerce_types(given).or_else(|_| match get_coerce_type_for_case_expression(given, None) {
            Some(common) => Ok(vec![common; given.len()]),
            None => {
                let types = Vec::from_iter(given.iter().map(type_name)).join(", ");
                bail!(Invalid, "coalesce needs arguments with a common type, not ({types})")
            }
        })
    }

    fn return_type(&self, given: &[DataType]) -> Result<DataType> {
        self.0.return_type(given)
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        self.0.return_field_from_args(call)
    }

    fn simplify(&self, arguments: Vec<Expr>, context: &SimplifyContext) -> Result<ExprSimplifyResult> {
        self.0.simplify(arguments, context)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        self.0.invoke_with_args(call)
    }

    fn short_circuits(&self) -> bool {
        true
    }

    fn conditional_arguments<'a>(&self, arguments: &'a [Expr]) -> Option<(Vec<&'a Expr>, Vec<&'a Expr>)> {
        self.0.conditional_arguments(arguments)
    }
}

impl Declares for Coalesce {
    fn properties(&self) -> Properties {
        COALESCE
    }
}
