//! Lists all functions that are ours, or that replace one of DataFusion's.

use std::sync::Arc;

use cubegate_base::dialect::SqlDialect;
use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::{AggregateUDF, ColumnarValue, ScalarUDF, Volatility, create_udf};
use datafusion_spark::function::aggregate::collect_set;
use datafusion_spark::function::collection::size;

use crate::aggregate::{Extreme, Total, TotalKind};
use crate::builtin::Builtin;
use crate::operator::{Coalesce, IntervalOf, date_number, negative};
use crate::scalar::{TABLES, growing_functions};

pub fn aggregate_functions() -> Vec<Arc<AggregateUDF>> {
    vec![
        Total::function(TotalKind::Sum),
        Total::function(TotalKind::Average),
        Extreme::min(),
        Extreme::max(),
        collect_set(),
    ]
}

pub fn scalar_functions() -> Vec<Arc<ScalarUDF>> {
    let mut functions = vec![size(), negative(), Arc::new(Coalesce::default().into())];
    // `debug_panic()` lets tests show that a panic fails one operation and no more.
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
    functions.extend([Arc::new(IntervalOf.into()), date_number()]);
    functions.extend(growing_functions());
    functions
}

fn builtins(dialect: SqlDialect) -> impl Iterator<Item = &'static Builtin> {
    TABLES.iter().copied().flatten().filter(move |builtin| builtin.is_in(dialect))
}

/// The functions that users can call in a dialect.
pub fn listed_builtins(dialect: SqlDialect) -> impl Iterator<Item = &'static Builtin> {
    builtins(dialect).filter(|builtin| builtin.is_listed)
}

pub fn find_builtin(name: &str, dialect: SqlDialect) -> Option<&'static Builtin> {
    builtins(dialect).find(|builtin| builtin.names.contains(&name))
}
