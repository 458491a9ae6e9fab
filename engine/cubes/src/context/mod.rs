//! Holds what the code for cubes works with: a statement's view, a runner for its plans, and the engine's cube store.

mod cache;

use std::sync::Arc;

use cubegate_base::error::Result;
use cubegate_conf::{Optimizer, Routing};
use cubegate_exec::cuboid::CuboidTable;
use cubegate_exec::runner::Runner;
use cubegate_planner::view::StatementView;
use cubegate_storage::catalog::{CatalogLog, Cube};
use cubegate_storage::ids::JobId;
use cubegate_storage::warehouse::{Area, DataFile, Draft, Warehouse};
use datafusion::arrow::datatypes::Fields;
use datafusion::logical_expr::LogicalPlanBuilder;

pub use cache::CubeCache;

use crate::model::{Model, Options, table_alias};
use crate::segment::BuiltCuboid;
use crate::workload::Workload;

/// The files of an engine's cubes, and what it keeps of them between statements.
pub struct CubeStore {
    pub warehouse: Warehouse,
    pub log: Arc<CatalogLog>,
    pub cache: CubeCache,
    pub workload: Workload,
}

#[derive(Clone)]
pub struct CubeContext {
    pub view: Arc<StatementView>,
    pub runner: Runner,
    pub store: Arc<CubeStore>,
    /// The job whose step is running, if there is one.
    pub job: Option<JobId>,
    pub routing: Routing,
    pub optimizer: Optimizer,
    /// Whether stale rows would do harm: a write would make them last, and a transaction must see its own.
    pub needs_exact_rows: bool,
}

impl CubeContext {
    /// Whether the cube may answer with rows that are stale. A row filter must judge the rows as they are now.
    pub fn takes_as_built(&self, cube: &Cube) -> bool {
        Options::serves_as_built(&cube.options) && !self.needs_exact_rows && !self.view.notes.is_concealed()
    }

    /// Returns a copy of the context in which each table is listed anew.
    pub fn reopened(&self) -> Self {
        Self { view: self.view.with_catalog(self.view.catalog.clone()).into(), ..self.clone() }
    }

    pub fn draft(&self, area: Area) -> Result<Draft> {
        self.store.warehouse.draft(area, self.view.catalog.version)
    }
}

impl CubeStore {
    pub fn scan_cuboid(&self, model: &Model, cuboid: &BuiltCuboid) -> Result<LogicalPlanBuilder> {
        CuboidTable::scan_of(
            CuboidTable::NAME.into(),
            model.fields_of(&cuboid.dimensions),
            &cuboid.files,
            &self.warehouse,
        )
    }

    /// Scans a snapshot of the lookup at a position, under that position's alias.
    pub fn scan_snapshot(
        &self,
        model: &Model,
        position: usize,
        file: &DataFile,
    ) -> Result<LogicalPlanBuilder> {
        let alias = table_alias(position);
        let fields =
            model.schema.iter().filter(|(table, _)| *table == Some(&alias)).map(|(_, field)| field.clone());
        CuboidTable::scan_of(alias.clone(), fields.collect::<Fields>(), [file], &self.warehouse)
    }
}
