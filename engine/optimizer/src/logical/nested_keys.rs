//! Sorts arrays and structs by their bytes, so that a NULL within one is the least whatever `NULLS FIRST` says.
//!
//! ```sql
//! SELECT * FROM t ORDER BY tags NULLS LAST
//! -- becomes, if tags is an array
//! SELECT * FROM t ORDER BY sort_bytes(tags) NULLS LAST
//! ```

use cubegate_base::error::Result;
use cubegate_functions::markers::sort_bytes;
use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::{ExprSchemable, LogicalPlan};

pub fn sort_nested_by_bytes(mut node: LogicalPlan) -> Result<LogicalPlan> {
    if let LogicalPlan::Sort(sort) = &mut node {
        for key in sort.expr.iter_mut().filter(|key| key.asc != key.nulls_first) {
            if matches!(key.expr.get_type(sort.input.schema())?, DataType::List(_) | DataType::Struct(_)) {
                key.expr = sort_bytes(std::mem::take(&mut key.expr));
            }
        }
    }
    Ok(node)
}
