//! Caches what an engine knows of its cubes between statements: models, surveys, manifests and validities.

use std::sync::Arc;

use cubegate_base::cache::{Weighed, WeighedCache, weighed_cache};
use cubegate_base::digest::digest;
use cubegate_base::error::Result;
use cubegate_planner::view::StatementView;
use cubegate_storage::catalog::{Catalog, Cube, CubeDefinition, Segment};
use cubegate_storage::ids::{CubeId, SegmentId};
use cubegate_storage::warehouse::Warehouse;
use dashmap::DashMap;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;

use crate::model::Model;
use crate::segment::{Manifest, Survey, read_stored};
use crate::validity::Validity;

/// A model, after the definition and the tables' schemas that it was bound to.
type Bound = (Arc<CubeDefinition>, Vec<SchemaRef>, Arc<Model>);

pub struct CubeCache {
    models: DashMap<CubeId, Bound>,
    surveys: DashMap<CubeId, (String, Arc<Survey>)>,
    manifests: WeighedCache<SegmentId, Arc<Manifest>>,
    pub(crate) validities: DashMap<CubeId, Arc<Validity>>,
    /// The version and the rows of the lookup that is joined by the partition column. The rows are `None` if it has too
    /// many.
    pub calendars: DashMap<CubeId, (String, Option<RecordBatch>)>,
    /// The answers of [`CubeCache::finding`], by the digests of their questions.
    findings: WeighedCache<String, Finding>,
}

#[derive(Clone)]
struct Finding(bool);

impl Weighed for Finding {
    fn bytes(&self) -> usize {
        // This counts the entry's key, which is a digest.
        64
    }
}

impl Weighed for Manifest {
    fn bytes(&self) -> usize {
        256 * (self.covers.len() + self.files().count() + self.lookups.len() + 1)
    }
}

impl CubeCache {
    /// `memory` is `engine.memory`, which bounds the manifests and findings. The others have one entry for each cube.
    pub fn new(memory: usize) -> Self {
        Self {
            models: DashMap::new(),
            surveys: DashMap::new(),
            manifests: weighed_cache(memory / 32),
            validities: DashMap::new(),
            calendars: DashMap::new(),
            findings: weighed_cache(memory / 128),
        }
    }

    pub fn model(&self, view: &StatementView, cube: &Cube) -> Result<Arc<Model>> {
        let schemas = cube.definition.tables.iter().map(|name| Ok(view.source(name)?.schema()));
        let schemas = schemas.collect::<Result<Vec<_>>>()?;
        if let Some(known) = self.models.get(&cube.id())
            && Arc::ptr_eq(&known.0, &cube.definition)
            && known.1 == schemas
        {
            return Ok(known.2.clone());
        }
        let model = Arc::new(Model::bind(view, &cube.definition)?);
        self.models.insert(cube.id(), (cube.definition.clone(), schemas, model.clone()));
        Ok(model)
    }

    pub fn survey(&self, warehouse: &Warehouse, cube: CubeId, path: &str) -> Result<Arc<Survey>> {
        if let Some(known) = self.surveys.get(&cube).filter(|known| known.0 == path) {
            return Ok(known.1.clone());
        }
        let survey = Arc::<Survey>::new(read_stored(warehouse, path)?);
        self.surveys.insert(cube, (path.to_owned(), survey.clone()));
        Ok(survey)
    }

    pub fn manifest(&self, warehouse: &Warehouse, segment: &Segment) -> Result<Arc<Manifest>> {
        let read = || read_stored(warehouse, &segment.manifest).map(Arc::new);
        self.manifests.get_or_insert_with(&segment.id, read)
    }

    /// Returns the manifests of the cube's segments, without those that cannot be read.
    pub fn manifests(&self, warehouse: &Warehouse, cube: &Cube) -> Vec<Arc<Manifest>> {
        cube.built.segments.iter().filter_map(|segment| self.manifest(warehouse, segment).ok()).collect()
    }

    /// Answers a question about data that never changes, and calls `find` only if the answer is not cached.
    pub fn finding(&self, question: String, find: impl FnOnce() -> Result<bool>) -> Result<bool> {
        // Finding one answer may need others, so no entry is held meanwhile.
        let key = digest(question);
        let answer = self.findings.get(&key).map_or_else(find, |known| Ok(known.0))?;
        self.findings.insert(key, Finding(answer));
        Ok(answer)
    }

    pub fn is_empty(&self) -> bool {
        self.models.is_empty()
    }

    /// Forgets the cubes that are gone.
    pub fn trim(&self, catalog: &Catalog) {
        let ids = std::collections::HashSet::<_>::from_iter(catalog.cubes().map(|cube| cube.id()));
        self.models.retain(|id, _| ids.contains(id));
        self.surveys.retain(|id, _| ids.contains(id));

        self.validities.retain(|id, _| ids.contains(id));
        self.calendars.retain(|id, _| ids.contains(id));
    }
}
