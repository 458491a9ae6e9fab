//! Puts an engine together, and takes it apart.

mod backend;
mod health;
mod open_sessions;
mod startup;

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use chrono::Utc;
use cubegate_base::error::{for_client, on_file, wrap};
use cubegate_base::memory::watch_memory;
use cubegate_conf::{EngineMode, Settings, ShareLevel, keys};
use cubegate_connectors::registry::Connectors;
use cubegate_cubes::context::{CubeCache, CubeStore};
use cubegate_cubes::workload::Workload;
use cubegate_exec::compute::Compute;
use cubegate_ha::Registry;
use cubegate_planner::plan::PlanCache;
use cubegate_planner::results::ResultCache;
use cubegate_planner::view::PlannerServices;
use cubegate_protocol::audit::Audit;
use cubegate_protocol::{Directory, EngineTag, Result, Secret, User};
use cubegate_storage::catalog::CatalogLog;
use cubegate_storage::store::Stores;
use cubegate_storage::warehouse::{Pins, Warehouse};
use futures::FutureExt;
use tokio_util::task::AbortOnDropHandle;

pub use health::check_storage;
pub use open_sessions::Sessions;

use self::startup::prepare_engine;
use crate::background::{do_chores, keep_watch};
use crate::context::{EngineState, Jobs};
use crate::foreign::ForeignServer;
use crate::identity::Identity;
use crate::kafka::Streams;
use crate::session::{Session, Workers};
use crate::system;

const EXPIRY_CHECK: Duration = Duration::from_millis(500);

pub struct EngineSetup {
    pub identity: Identity,
    pub secret: Secret,
    /// The settings, with the owner's values on top. Each session has its own user's values instead.
    pub settings: Settings,
    pub warehouse: PathBuf,
    /// The storage tiers' locations, by name.
    pub tiers: BTreeMap<String, PathBuf>,
    /// The registry that holds the leases of jobs.
    pub registry: Arc<dyn Registry>,
    /// The folder for spilling. It is locked while the engine runs, and removed when it stops.
    pub scratch: PathBuf,
    pub directory: Arc<Directory>,
    pub audit: Audit,
    /// The paths that only administrators may name.
    pub private_paths: Vec<PathBuf>,
    /// The files that nobody may name.
    pub secret_files: Vec<PathBuf>,
    /// The other server that is to run the engine's statements, if there is one.
    pub foreign: Option<ForeignServer>,
}

pub struct Engine {
    pub sessions: Arc<Sessions>,
    pub(crate) shared: Arc<EngineState>,
    pub(crate) tag: EngineTag,
    pub(crate) secret: Secret,
    pub(crate) settings: Settings,
    pub(crate) workers: Workers,
    watch: AbortOnDropHandle<()>,
    _scratch_lock: File,
}

/// Returns the id that tells a warehouse from all others. Asking creates the warehouse if it is missing, and fails if
/// its store is not fit for one.
pub fn warehouse_id(root: &Path) -> Result<String> {
    Warehouse::open(root, Stores::default())
        .and_then(|warehouse| warehouse.require_conditional_writes().and_then(|()| warehouse.id()))
        .map(|id| id.to_string())
        .map_err(|error| for_client(&error))
}

impl Engine {
    /// Starts the engine, and returns without waiting for the initial SQL.
    pub fn open(setup: EngineSetup) -> Result<Self> {
        Self::assemble(setup).map_err(|error| for_client(&error))
    }

    fn assemble(setup: EngineSetup) -> datafusion::error::Result<Self> {
        let EngineSetup {
            identity,
            secret,
            settings,
            warehouse,
            tiers,
            registry,
            scratch,
            directory,
            audit,
            private_paths,
            secret_files,
            foreign,
        } = setup;
        let threads = match settings.get(&keys::ENGINE_THREADS) {
            0 => std::thread::available_parallelism().map_or(1, usize::from),
            threads => threads.into(),
        };
        let warehouse = Warehouse::open(&warehouse, Stores::default())?.with_tiers(tiers)?;
        let log = Arc::new(CatalogLog::open(&warehouse)?);
        warehouse.create_folder("catalog")?;
        // Queries must work on a full disk.
        let _ = log.vouch().inspect_err(|error| tracing::warn!("{}", for_client(error)));
        let folder = std::fs::create_dir_all(&scratch).and_then(|()| File::open(&scratch));
        let _scratch_lock =
            folder.and_then(|folder| folder.lock().map(|()| folder)).map_err(on_file("create", &scratch))?;
        let memory = settings.get(&keys::ENGINE_MEMORY);
        let scratch_size = settings.get(&keys::SCRATCH_SIZE);
        let compute = Compute::new(
            memory.as_u64(),
            settings.get(&keys::COLUMN_CACHE),
            threads,
            (&scratch, scratch_size.as_u64()),
        )?
        .with_cluster_partitions(settings.get(&keys::CLUSTER_PARTITIONS).get().into());
        let compute = Arc::new(compute);
        watch_memory(compute.memory(), compute.cache.clone())?;
        // A user who has the name of a group, or is called server, must not get what such an engine creates.
        let is_personal = [ShareLevel::Connection, ShareLevel::User]
            .iter()
            .any(|level| level.name() == identity.share_level);
        let owner = match is_personal || !directory.enforces_rights {
            true => User::new(&identity.owner).map_err(wrap)?,
            false => User::operator(),
        };
        let own_session = Session::of_engine(owner, settings.clone());
        let workers = Workers::new(threads, !is_personal)?;
        let runtime = workers.common.handle.clone();

        let tag = EngineTag::of(&identity.id);
        let planning = PlannerServices {
            compute: compute.clone(),
            connectors: Connectors::new(warehouse.clone(), settings.clone(), private_paths),
            directory: directory.clone(),
        };
        let cubes = CubeStore {
            warehouse: warehouse.clone(),
            log: log.clone(),
            cache: CubeCache::new(compute.memory()),
            workload: Workload::new(&warehouse, settings.get(&keys::WORKLOAD_RETENTION).0),
        };
        let shared = Arc::new(EngineState {
            identity,
            started: Utc::now(),
            settings: settings.clone(),
            plans: PlanCache::new(compute.memory()),
            results: ResultCache::new(compute.memory()),
            pins: Pins::new(&warehouse),
            streams: Streams::new(warehouse.clone(), compute.memory()).into(),
            jobs: Jobs::new(registry, runtime.clone()),
            warehouse,
            log,
            compute,
            cubes: cubes.into(),
            planning: planning.into(),
            system_table: |context, name| Some(system::find(name)?.read(context)),

            history: Default::default(),
            initialization: Default::default(),
            directory,
            audit,
            secret_files,
            foreign,
            admission: Default::default(),
        });
        let initialization = prepare_engine(shared.clone(), Arc::new(own_session));
        if settings.get(&keys::ENGINE_SQL).is_empty() && shared.foreign.is_none() {
            // This initialization has nothing to wait for, and the first login then finds the engine ready.
            initialization.now_or_never();
        } else {
            runtime.spawn(initialization);
        }
        let sessions = Arc::new(Sessions::new());
        runtime.spawn(close_idle(sessions.clone()));
        if settings.get(&keys::ENGINE_MODE) == EngineMode::Job {
            runtime.spawn(do_chores(shared.clone()));
        }
        let watch = AbortOnDropHandle::new(tokio::spawn(keep_watch(shared.clone())));
        Ok(Self { sessions, shared, tag, secret, settings, workers, watch, _scratch_lock })
    }

    /// Waits for the initial SQL.
    pub async fn started(&self) -> Result<()> {
        self.shared.initialization.follow(|_| ()).await
    }

    /// Completes if the foreign server that the engine has started ends.
    pub async fn orphaned(&self) {
        match (self.started().await, &self.shared.foreign) {
            (Ok(()), Some(server)) => server.ended().await,
            _ => std::future::pending().await,
        }
    }

    pub fn has_jobs(&self) -> bool {
        !self.shared.jobs.is_idle()
    }

    /// Abandons all statements and jobs, and removes the scratch folder.
    pub async fn stop(&self) {
        self.shared.jobs.is_stopping.store(true, Ordering::Relaxed);
        self.watch.abort();
        self.workers.stop().await;
        if let Some(server) = &self.shared.foreign {
            server.stop().await;
        }
        let _ = self.shared.cubes.workload.save();
        let _ = std::fs::remove_dir_all(&self.shared.compute.scratch);
    }
}

async fn close_idle(sessions: Arc<Sessions>) {
    loop {
        tokio::time::sleep(EXPIRY_CHECK).await;
        sessions.close_idle();
    }
}
