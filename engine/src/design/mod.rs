//! Cubes that design themselves: what queries have needed, and the cuboids that serve it best within a budget.

mod choose;
mod needs;
mod optimize;
mod recommend;
mod workload;

pub use needs::{Need, Outline, Usage};
pub use optimize::{CHANGES, first_design, is_owed_a_design, optimized};
pub use recommend::{RECOMMENDATIONS, recommend};
pub use workload::Workload;

use crate::context::Context;
use crate::cube::Model;
use crate::error::Result;

/// So that a small or well compressed table can have cuboids too.
const LEAST_BUDGET: f64 = 64e6;

/// `share` is of the size of the fact table's files.
fn budget_for(context: &Context, model: &Model, share: f64) -> Result<f64> {
    let bytes: u64 = context.source(&model.fact)?.listing()?.iter().map(|file| file.size).sum();
    Ok((bytes as f64 * share).max(LEAST_BUDGET))
}
