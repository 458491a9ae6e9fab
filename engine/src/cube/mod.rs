//! What a cube is: its model over the source tables, and the manifest of what was built.

pub mod block;
mod cuboid_table;
mod definition;
pub mod expressions;
mod freshness;
mod grain;
mod groups;
mod items;
mod manifest;
mod model;
mod reach;

use std::sync::Arc;

use dashmap::DashMap;
use uuid::Uuid;

pub use cuboid_table::{CuboidTable, dimension_column};
pub use definition::{define, show_create};
pub use freshness::Freshness;
pub use items::SEGMENT;
pub use manifest::{BuiltCuboid, FileRange, JoinProof, Manifest};
pub use model::{Dimension, Join, JoinKind, Model, Ranking, StoredState};
pub use reach::Reach;

use crate::catalog::{Catalog, Cube, Segment};
use crate::context::Context;
use crate::error::Result;

/// Models and manifests by id. Neither ever changes.
#[derive(Default)]
pub struct CubeCache {
    models: DashMap<Uuid, Arc<Model>>,
    manifests: DashMap<Uuid, Arc<Manifest>>,
}

impl CubeCache {
    pub fn model(&self, context: &Context, cube: &Cube) -> Result<Arc<Model>> {
        self.cached(&self.models, &context.catalog, cube.origin.id, || Model::bind(context, &cube.definition))
    }

    pub fn manifest(&self, context: &Context, segment: &Segment) -> Result<Arc<Manifest>> {
        self.cached(&self.manifests, &context.catalog, segment.id, || {
            Manifest::read(&context.engine.warehouse, segment)
        })
    }

    fn cached<T>(
        &self,
        cache: &DashMap<Uuid, Arc<T>>,
        catalog: &Catalog,
        id: Uuid,
        load: impl FnOnce() -> Result<T>,
    ) -> Result<Arc<T>> {
        if let Some(found) = cache.get(&id) {
            return Ok(found.clone());
        }
        let loaded = Arc::new(load()?);
        if cache.len() > 2 * catalog.cubes().count() {
            // Most of it belongs to dropped cubes and replaced segments.
            cache.clear();
        }
        cache.insert(id, loaded.clone());
        Ok(loaded)
    }
}
