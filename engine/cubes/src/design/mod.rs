//! Designs cubes: from what queries have needed, it chooses the cuboids that serve them best within a budget.

mod choose;
mod optimize;
mod recommend;

use cubegate_base::error::Result;

pub use optimize::{CHANGES, first_design, is_owed_a_design, optimized};
pub use recommend::{RECOMMENDATIONS, recommend};

use crate::context::CubeContext;
use crate::model::Model;

/// A budget has at least this many bytes, so that a small or well compressed table can have cuboids too.
const LEAST_BUDGET: f64 = 64e6;

/// Returns a budget in bytes, as a `share` of the size of the fact table's files.
fn budget_for(context: &CubeContext, model: &Model, share: f64) -> Result<f64> {
    let bytes: u64 = context.view.source(&model.fact)?.listing()?.iter().map(|file| file.size).sum();
    Ok((bytes as f64 * share).max(LEAST_BUDGET))
}
