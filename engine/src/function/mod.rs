//! Functions that replace or add to DataFusion's, mostly because its own would answer wrongly without an error.

mod adapted;
mod argument;
mod arithmetic;
mod arrays;
mod builtin;
mod bytes;
mod calendar;
mod coalesce;
mod coercion;
mod convert;
mod date_numbers;
mod date_pattern;
mod date_text;
mod dates;
mod distinct_texts;
mod division;
mod extreme;
mod growing;
mod interval;
mod interval_casts;
mod interval_functions;
mod interval_text;
mod iso_text;
mod items;
mod json;
mod kind;
mod library;
mod markers;
mod matching;
mod math;
mod meaning;
mod numbers;
mod of_session;
mod patterns;
mod planner;
#[cfg(feature = "cluster")]
pub mod portable;
mod printf;
mod regex_syntax;
mod rounding;
mod row;
mod stoppable_window;
mod structs;
mod text;
mod time_arithmetic;
mod total;
mod total_accumulator;
mod url;
mod zone;

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::{AggregateUDF, ColumnarValue, ScalarUDF, Volatility, create_udf};
use datafusion_spark::function::aggregate::collect_set;
use datafusion_spark::function::collection::size;

pub use adapted::{for_windows, honouring_distinct, result_for_no_rows};
pub use arithmetic::NEGATIVE;
pub use builtin::Builtin;
pub use calendar::{Unit, span_units};
pub use coercion::{coerce, decides_common_type};
pub use convert::{convert, converted_type, opaque_cast};
pub use date_numbers::{DATE_NUMBER, mysql_planners};
pub use date_pattern::DatePattern;
pub use distinct_texts::count_distinct_texts;
pub use division::digits;
pub use extreme::Extreme;
pub use interval::IntervalField;
pub use interval_functions::{INTERVAL_OF, as_step};
pub use interval_text::Written as WrittenInterval;
pub use markers::{
    ONE_ROW, comparable, drawn_by, holds_floats, one_draw, require_one_row, sort_bytes, unbounded,
};
pub use meaning::{MEANING, has_unchanged_rows, is_unchanged};
pub use of_session::{is_session_constant, session_function, session_function_names};
pub use planner::DialectPlanner;
pub use stoppable_window::stoppable_window;
pub use total::{Finish, Total, TotalKind};
pub use zone::{STORED_ZONE, Zone, seen_from, ticks_per_second};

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
    let mut functions = vec![size(), arithmetic::negative(), Arc::new(coalesce::Coalesce::default().into())];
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
    functions.extend([Arc::new(interval_functions::IntervalOf.into()), date_numbers::date_number()]);
    functions.extend(growing::all());
    functions
}
