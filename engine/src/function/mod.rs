//! Functions that replace or add to DataFusion's, mostly because its own would answer wrongly without an error.

mod arithmetic;
mod coercion;
mod division;
mod extreme;
mod planner;
mod total;
mod total_accumulator;

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::{AggregateUDF, ColumnarValue, ScalarUDF, Volatility, create_udf};
use datafusion::scalar::ScalarValue;

pub use arithmetic::NEGATIVE;
pub use coercion::FloatsAbsorbDecimals;
pub use extreme::Extreme;
pub use planner::DialectPlanner;
pub use total::{Finish, Total, TotalKind};

pub fn aggregate_functions() -> Vec<Arc<AggregateUDF>> {
    vec![Total::function(TotalKind::Sum), Total::function(TotalKind::Average), Extreme::min(), Extreme::max()]
}

pub fn scalar_functions() -> Vec<Arc<ScalarUDF>> {
    let version = format!("{} {}", cubegate_protocol::PRODUCT, cubegate_protocol::VERSION);
    let mut functions = vec![arithmetic::negative(), constant("version", &version)];
    // It lets tests show that a panic fails one operation and no more.
    if cfg!(debug_assertions) {
        let panics = Arc::new(|_: &[ColumnarValue]| panic!("debug_panic() was called"));
        functions.push(Arc::new(create_udf(
            "debug_panic",
            Vec::new(),
            DataType::Int64,
            Volatility::Volatile,
            panics,
        )));
    }
    functions
}

/// A function without arguments whose value holds for one statement.
pub fn constant(name: &str, value: &str) -> Arc<ScalarUDF> {
    let value = ColumnarValue::Scalar(ScalarValue::from(value));
    Arc::new(create_udf(
        name,
        Vec::new(),
        DataType::Utf8,
        Volatility::Stable,
        Arc::new(move |_| Ok(value.clone())),
    ))
}
