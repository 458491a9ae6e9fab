//! Cubes that design themselves: what queries have needed, and the cuboids that serve it best within a budget.

mod choose;
mod optimize;
mod recommend;

use cubegate_base::error::Result;

pub use optimize::{CHANGES, first_design, is_owed_a_design, optimized};
pub use recommend::{RECOMMENDATIONS, recommend};

use crate::context::CubeContext;
use crate::model::Model;

/// So that a small or well compressed table can have cuboids too.
const LEAST_BUDGET: f64 = 64e6;

/// `share` is of the size of the fact table's files.
fn budget_for(context: &CubeContext, model: &Model, share: f64) -> Result<f64> {
    let bytes: u64 = context.view.source(&model.fact)?.listing()?.iter().map(|file| file.size).sum();
    Ok((bytes as f64 * share).max(LEAST_BUDGET))
}
