//! [`EngineState`] holds the parts of an engine that all of its statements share.

use std::path::PathBuf;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use cubegate_base::error::Result;
use cubegate_conf::Settings;
use cubegate_cubes::context::CubeStore;
use cubegate_exec::compute::Compute;
use cubegate_planner::plan::PlanCache;
use cubegate_planner::results::ResultCache;
use cubegate_planner::view::PlannerServices;
use cubegate_protocol::Directory;
use cubegate_protocol::audit::Audit;
use cubegate_storage::catalog::{CatalogLog, Name};
use cubegate_storage::warehouse::{Pins, Warehouse};
use datafusion::arrow::array::RecordBatch;

use super::StatementContext;
use super::jobs::Jobs;
use crate::foreign::ForeignServer;
use crate::identity::Identity;
use crate::kafka::Streams;
use crate::operation::{Admission, History};
use crate::session::Initialization;

pub struct EngineState {
    pub identity: Identity,
    pub started: DateTime<Utc>,
    /// The settings, with the values of the engine's owner on top.
    pub settings: Settings,
    pub warehouse: Warehouse,
    pub log: Arc<CatalogLog>,
    pub compute: Arc<Compute>,
    pub planning: Arc<PlannerServices>,
    pub cubes: Arc<CubeStore>,
    pub streams: Arc<Streams>,
    /// Reads a system table. It is passed in, since those tables are about all the layers.
    pub system_table: fn(&StatementContext, &Name) -> Option<Result<RecordBatch>>,
    pub plans: PlanCache,
    pub results: ResultCache,

    pub pins: Pins,
    pub jobs: Jobs,
    pub history: History,
    pub initialization: Initialization,
    pub directory: Arc<Directory>,
    pub audit: Audit,

    pub secret_files: Vec<PathBuf>,
    pub admission: Admission,
    /// The other server that runs this engine's statements, if there is one.
    pub foreign: Option<ForeignServer>,
}
