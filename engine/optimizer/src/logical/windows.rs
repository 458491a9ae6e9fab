//! Computes only once the window functions that simplifying has made equal.
//!
//! ```sql
//! SELECT SUM(x + 2) OVER w AS a, SUM(x + 2) OVER w AS b FROM t
//! -- becomes
//! SELECT a, a AS b FROM (SELECT SUM(x + 2) OVER w AS a FROM t)
//! ```
//!
//! DataFusion would take the equal calls for a common expression, and move that out of its window.

use cubegate_base::error::Result;
use cubegate_base::plans::{columns_of, named, project, without_alias};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{Expr, LogicalPlan, Window};

pub fn merge_equal_calls(plan: LogicalPlan) -> Result<LogicalPlan> {
    let merged = plan.transform_up(|node| {
        let LogicalPlan::Window(window) = &node else { return Ok(Transformed::no(node)) };
        let calls = &window.window_expr;
        let first_like =
            |call| calls.iter().take_while(|it| without_alias(it) != without_alias(call)).count();
        let distinct = calls.iter().enumerate().filter(|(place, call)| first_like(call) == *place);
        let distinct = Vec::from_iter(distinct.map(|(_, call)| call.clone()));
        if distinct.len() == calls.len() {
            return Ok(Transformed::no(node));
        }
        let passed = columns_of(&window.input);
        let columns = window.schema.columns().split_off(passed.len());
        let results = calls
            .iter()
            .zip(&columns)
            .map(|(call, it)| named(Expr::Column(columns[first_like(call)].clone()), it));
        let rows = LogicalPlan::Window(Window::try_new(distinct, window.input.clone())?);
        project(rows, passed.into_iter().chain(results)).map(Transformed::yes)
    });
    Ok(merged?.data)
}
