//! Gives each reader a copy of shared rows again, where holding them would cost more than making them twice.
//!
//! ```sql
//! WITH pairs AS (SELECT * FROM sales JOIN stores ON store = id) SELECT … FROM pairs a, pairs b
//! -- becomes
//! SELECT … FROM (SELECT * FROM sales JOIN stores ON store = id) a, (SELECT * FROM sales JOIN stores ON store = id) b
//! ```
//!
//! A copy also gets the filters of the joins above it, which shared rows cannot.

use cubegate_base::error::Result;
use cubegate_base::plans::{columns_of, map_inputs, named, project};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::LogicalPlan;

use super::estimator::Estimator;
use crate::unnest::With;

/// Rows stay shared if each took at least this much work.
const LEAST_WORK_PER_ROW: f64 = 4.0;
const CELL_BYTES: f64 = 16.0;

/// Inlines the optional shares that are cheap, or that would take more than `room` bytes.
pub fn inline_cheap_shares(plan: LogicalPlan, room: usize, estimator: &mut Estimator) -> Result<LogicalPlan> {
    let Some(with) = With::of(&plan).filter(|with| with.is_optional) else { return Ok(plan) };
    let estimate = estimator.of(&with.rows);
    let bytes = estimate.rows * CELL_BYTES * (estimate.columns.len() + 1) as f64;
    if estimate.work >= LEAST_WORK_PER_ROW * estimate.rows && bytes <= room as f64 {
        estimator.share(&with.name, estimate);
        return map_inputs(plan, |input| inline_cheap_shares(input, room, estimator));
    }
    let held = columns_of(&with.rows);
    let inlined = with.body.clone().transform_up(|node| match &node {
        LogicalPlan::TableScan(scan) if scan.table_name.table() == with.name => {
            let places = scan.projection.clone().unwrap_or_else(|| (0..held.len()).collect());
            let columns = node.schema().columns();
            let values =
                places.iter().zip(&columns).map(|(place, column)| named(held[*place].clone(), column));
            project(with.rows.clone(), values).map(Transformed::yes)
        }
        _ => Ok(Transformed::no(node)),
    });
    inline_cheap_shares(inlined?.data, room, estimator)
}
