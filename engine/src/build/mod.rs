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
use uuid::Uuid;

pub use compact::{compact, first_to_compact};
pub use merge::merge;
pub use pass::build;
pub use sample::{Sample, Sizes};
pub use survey::survey;

use crate::catalog::{Built, Segment};
use crate::context::Context;
use crate::cube::Manifest;
use crate::error::Result;
use crate::warehouse::{Draft, create_in_place};

#[derive(Default)]
pub struct Written {
    pub draft: Option<Draft>,
    /// The segments that it replaces.
    pub removed: Vec<Uuid>,
    pub added: Built,
}

pub fn write_manifest(context: &Context, draft: &Draft, manifest: &Manifest, job: Uuid) -> Result<Segment> {
    let id = Uuid::new_v4();
    let path = draft.file(format!("manifest-{id}.json"));
    create_in_place(manifest.format(), &context.engine.warehouse.path(&path), manifest)?;
    Ok(Segment { id, manifest: path, built: Utc::now(), job })
}
