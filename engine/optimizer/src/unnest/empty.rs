//! Works out what an aggregate gives for no rows, which a subquery must still give once it is a join.
//!
//! ```sql
//! SELECT (SELECT COUNT(*) FROM sales WHERE shop = s.id) FROM shops s
//! -- becomes, with the 0 from this module
//! SELECT coalesce(n, 0) FROM shops s
//!   LEFT JOIN (SELECT shop, COUNT(*) AS n FROM sales WHERE shop IS NOT NULL GROUP BY shop) t ON s.id = t.shop
//! ```

use cubegate_base::error::{Result, bail};
use cubegate_base::plans::without_alias;
use cubegate_functions::aggregate::is;
use cubegate_functions::declared::HasProperties;
use cubegate_functions::property::Property;
use datafusion::arrow::datatypes::Schema;
use datafusion::common::DFSchema;
use datafusion::functions_aggregate::count::Count;
use datafusion::logical_expr::{Expr, ExprSchemable};
use datafusion::physical_expr::aggregate::AggregateExprBuilder;
use datafusion::physical_expr::expressions::lit;
use datafusion::scalar::ScalarValue;

use crate::expression::constant_of;

pub fn result_for_no_rows(call: &Expr, input: &DFSchema) -> Result<ScalarValue> {
    let Expr::AggregateFunction(function) = without_alias(call) else {
        bail!(Internal, "{call} is no aggregate")
    };
    let result = call.get_type(input)?;
    let name = function.func.name();
    if is::<Count>(&function.func) {
        return ScalarValue::new_zero(&result);
    } else if function.func.has(Property::NullForNoRows) {
        return ScalarValue::try_from(&result);
    }
    let arguments = function.params.args.iter().map(|it| match constant_of(it.clone()) {
        Ok(Some(constant)) => Ok(lit(constant)),
        _ => ScalarValue::try_from(it.get_type(input)?).map(lit),
    });
    let call = AggregateExprBuilder::new(function.func.clone(), arguments.collect::<Result<_>>()?);
    call.schema(Schema::empty().into())
        .alias(name)
        .build()?
        .create_accumulator()?
        .evaluate()?
        .cast_to(&result)
}
