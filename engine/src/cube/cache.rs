//! What an engine keeps of its cubes between statements.

use std::sync::Arc;

use dashmap::DashMap;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use super::{Manifest, Model, Standing, Survey};
use crate::catalog::{Catalog, Cube, CubeDefinition, Segment};
use crate::context::Context;
use crate::error::{Result, failure};
use crate::warehouse::{Warehouse, read_json};

const MOST_FINDINGS: usize = 100_000;

/// With what it was bound to.
type Bound = (Arc<CubeDefinition>, Vec<SchemaRef>, Arc<Model>);

/// By the id of the cube, or of the segment.
#[derive(Default)]
pub struct CubeCache {
    models: DashMap<Uuid, Bound>,
    surveys: DashMap<Uuid, (String, Arc<Survey>)>,
    manifests: DashMap<Uuid, Arc<Manifest>>,
    pub(super) standings: DashMap<Uuid, Arc<Standing>>,
    /// The rows of the lookup that is joined by the partition column, with its version. None if it has many.
    pub calendars: DashMap<Uuid, (String, Option<RecordBatch>)>,
    findings: DashMap<String, bool>,
}

/// `path` is from the warehouse's root.
pub fn read_stored<T: DeserializeOwned>(warehouse: &Warehouse, path: &str) -> Result<T> {
    let path = warehouse.path(path);
    read_json(&path)?.ok_or_else(|| failure!(Storage, "its file {} is missing", path.display()))
}

impl CubeCache {
    pub fn model(&self, context: &Context, cube: &Cube) -> Result<Arc<Model>> {
        let schemas = cube.definition.tables.iter().map(|name| Ok(context.source(name)?.schema()));
        let schemas = schemas.collect::<Result<Vec<_>>>()?;
        if let Some(known) = self.models.get(&cube.origin.id)
            && Arc::ptr_eq(&known.0, &cube.definition)
            && known.1 == schemas
        {
            return Ok(known.2.clone());
        }
        let model = Arc::new(Model::bind(context, &cube.definition)?);
        self.models.insert(cube.origin.id, (cube.definition.clone(), schemas, model.clone()));
        Ok(model)
    }

    pub fn survey(&self, context: &Context, cube: Uuid, path: &str) -> Result<Arc<Survey>> {
        if let Some(known) = self.surveys.get(&cube).filter(|known| known.0 == path) {
            return Ok(known.1.clone());
        }
        let survey = Arc::<Survey>::new(read_stored(&context.engine.warehouse, path)?);
        self.surveys.insert(cube, (path.to_owned(), survey.clone()));
        Ok(survey)
    }

    pub fn manifest(&self, context: &Context, segment: &Segment) -> Result<Arc<Manifest>> {
        let read = || read_stored(&context.engine.warehouse, &segment.manifest).map(Arc::new);
        Ok(self.manifests.entry(segment.id).or_try_insert_with(read)?.clone())
    }

    /// Those that can be read.
    pub fn manifests(&self, context: &Context, cube: &Cube) -> Vec<Arc<Manifest>> {
        cube.built.segments.iter().filter_map(|segment| self.manifest(context, segment).ok()).collect()
    }

    /// The answer to a question about data that never changes.
    pub fn finding(&self, question: String, find: impl FnOnce() -> Result<bool>) -> Result<bool> {
        let known = self.findings.get(&question).map(|answer| *answer);
        let answer = known.map_or_else(find, Ok)?;
        if self.findings.len() >= MOST_FINDINGS {
            self.findings.clear();
        }
        self.findings.insert(question, answer);
        Ok(answer)
    }

    pub fn is_empty(&self) -> bool {
        self.models.is_empty()
    }

    /// Forgets the cubes and segments that are gone.
    pub fn trim(&self, catalog: &Catalog) {
        let of_cube = |cube: &Arc<Cube>| {
            Vec::from_iter(cube.built.segments.iter().map(|it| it.id).chain([cube.origin.id]))
        };
        let ids = std::collections::HashSet::<_>::from_iter(catalog.cubes().flat_map(of_cube));
        self.models.retain(|id, _| ids.contains(id));
        self.surveys.retain(|id, _| ids.contains(id));
        self.manifests.retain(|id, _| ids.contains(id));
        self.standings.retain(|id, _| ids.contains(id));
        self.calendars.retain(|id, _| ids.contains(id));
    }
}
