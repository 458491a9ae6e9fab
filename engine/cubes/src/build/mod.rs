//! Makes segments. Each function here is one step of a job: it writes files, and leaves the commit to its caller.

mod compact;
mod dictionary;
mod flat;
mod groups;
mod input;
mod keys;
mod layer;
mod merge;
mod pass;
pub mod plan;
mod proofs;
mod sample;
mod scan;
mod strategy;
mod survey;

use chrono::Utc;
use cubegate_base::error::Result;
use cubegate_storage::catalog::{Built, Segment};
use cubegate_storage::ids::{JobId, SegmentId};
use cubegate_storage::warehouse::Draft;

pub use compact::{compact, first_to_compact};
pub use merge::merge;
pub use pass::build;
pub use plan::{expired, merges, passes};
pub use sample::{Sample, Sizes};
pub use survey::survey;

use crate::context::CubeContext;
use crate::segment::Manifest;

#[derive(Default)]
pub struct StepOutput {
    pub draft: Option<Draft>,
    /// The segments that the step replaces.
    pub removed: Vec<SegmentId>,
    pub added: Built,
}

pub fn write_manifest(
    context: &CubeContext,
    draft: &Draft,
    manifest: &Manifest,
    job: JobId,
) -> Result<Segment> {
    let id = SegmentId::random();
    let path = draft.file(format!("manifest-{id}.json"));
    context.store.warehouse.stores.create_in_place(&context.store.warehouse.path(&path), manifest)?;
    Ok(Segment { id, manifest: path, built: Utc::now(), job })
}
