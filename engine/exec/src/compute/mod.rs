//! Runs logical plans on DataFusion, within the engine's memory limit.

mod short_path;

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use cubegate_base::error::{Result, bail, on_file};
use cubegate_base::memory::{Pool, RowWidth};
use cubegate_connectors::format::ForCluster;
use cubegate_connectors::source::expand_views;
use cubegate_functions::measure;
use cubegate_functions::operator::DialectPlanner;
use cubegate_functions::registry::{aggregate_functions, scalar_functions};
use cubegate_optimizer::cost::Estimator;
use cubegate_optimizer::expression::executable;
use cubegate_optimizer::logical::prune_columns;
use cubegate_optimizer::physical::{estimates, physical_plan};
use cubegate_optimizer::rules::{Effort, choose_by_cost, finalize, optimize, physical_rules};
use cubegate_scan::ScanCache;
use cubegate_storage::store::ObjectStores;
use datafusion::catalog::Session;
use datafusion::common::DFSchema;
use datafusion::error::DataFusionError;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::execution::{
    SendableRecordBatchStream, SessionState, SessionStateBuilder, SessionStateDefaults, TaskContext,
};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::OptimizerContext;
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion::prelude::SessionConfig;
use futures::{StreamExt, stream};

use crate::checkpoints::with_checkpoints;
use crate::mode::RunMode;
use crate::physical::{PhysicalPlanner, StockPlanner, plan_tables};

const LEAST_MEMORY: u64 = 32_000_000;

/// Rows that are shared only to save work may take the memory divided by this.
const SHARED_ROWS_SHARE: usize = 8;
const SHARED_LOOKUP_ROWS: usize = 8 << 20;

/// A plan's rows, and the steps that make them.
pub type Running = (SendableRecordBatchStream, Arc<dyn ExecutionPlan>);

/// Runs analyzed plans, either in the engine or on a cluster.
#[async_trait]
pub trait Executor: Send + Sync {
    /// Starts the plan, and returns once its first batch is ready.
    async fn run(&self, plan: LogicalPlan, mode: RunMode) -> Result<Running>;

    /// Returns the physical plan that `run` would run.
    async fn steps(&self, plan: LogicalPlan, mode: RunMode) -> Result<Arc<dyn ExecutionPlan>>;
}

struct Configured {
    state: SessionState,
    task: Arc<TaskContext>,
}

pub struct Compute {
    runtime: Arc<RuntimeEnv>,
    pool: Arc<Pool>,
    pub cache: Arc<ScanCache>,
    pub threads: usize,
    pub scratch: PathBuf,
    pool_bytes: usize,
    cluster_partitions: usize,
    modes: [OnceLock<Configured>; 7],
}

impl Compute {
    /// `caches_tables` says whether the decoded columns of tables are kept.
    pub fn new(
        memory: u64,
        caches_tables: bool,
        threads: usize,
        (scratch, scratch_bytes): (&Path, u64),
    ) -> Result<Self> {
        if memory < LEAST_MEMORY {
            bail!(Invalid, "engine.memory is {memory} bytes, but must be at least 32MB");
        }
        let pool_bytes = usize::try_from(memory).unwrap_or(usize::MAX);
        let cache = Arc::new(ScanCache::new(pool_bytes, caches_tables));
        let pool = Arc::new(Pool::new(pool_bytes, cache.clone()));
        let disk = nix::sys::statvfs::statvfs(scratch).map_err(on_file("measure", scratch))?;
        let runtime = RuntimeEnvBuilder::new()
            .with_memory_pool(pool.clone())
            .with_object_store_registry(Arc::new(ObjectStores))
            .with_temp_file_path(scratch)
            .with_max_temp_directory_size(
                scratch_bytes.min(disk.blocks_available() * disk.fragment_size() / 2),
            )
            // A merge would otherwise open spilled files until no memory is left for anything else.
            .with_max_spill_merge_fan_in((pool_bytes / threads / (32 << 20)).max(4))
            .with_metadata_cache_limit(pool_bytes / 32)
            .build_arc()?;
        Ok(Self {
            runtime,
            pool,
            cache,
            threads,
            scratch: scratch.to_owned(),
            pool_bytes,
            cluster_partitions: threads,
            modes: Default::default(),
        })
    }

    pub fn with_cluster_partitions(self, cluster_partitions: usize) -> Self {
        Self { cluster_partitions, ..self }
    }

    fn mode(&self, mode: RunMode) -> &Configured {
        self.modes[mode as usize].get_or_init(|| {
            let mut planners = SessionStateDefaults::default_expr_planners();
            planners.insert(0, Arc::new(DialectPlanner));
            let mut builder = SessionStateBuilder::new_with_default_features()
                .with_config(self.config(mode))
                .with_runtime_env(self.runtime.clone())
                .with_query_planner(Arc::new(StockPlanner))
                .with_physical_optimizer_rules(physical_rules(mode.effort()))
                .with_expr_planners(planners)
                .with_statistics_registry(estimates());
            builder.scalar_functions().get_or_insert_default().extend(scalar_functions());
            builder.aggregate_functions().get_or_insert_default().extend(aggregate_functions());
            let (aggregates, scalars) = measure::functions();
            builder.aggregate_functions().get_or_insert_default().extend(aggregates);
            builder.scalar_functions().get_or_insert_default().extend(scalars);
            let state = builder.build();
            Configured { task: state.task_ctx(), state }
        })
    }

    fn config(&self, mode: RunMode) -> SessionConfig {
        // A merge holds a batch of each input, but sorting many small ones takes quadratic time.
        let batch_rows = if mode == RunMode::LowMemory { (self.pool_bytes >> 16).min(8192) } else { 8192 };
        let mut config = SessionConfig::new().with_batch_size(batch_rows).with_extension(self.cache.clone());
        let options = config.options_mut();
        options.execution.target_partitions = match mode {
            RunMode::Parallel | RunMode::Serial => self.threads,
            RunMode::Cluster => self.cluster_partitions,
            RunMode::Ordered | RunMode::Unoptimized | RunMode::FewRules => 1,
            // With one partition DataFusion uses hash joins, whatever `prefer_hash_join` says.
            RunMode::LowMemory => self.threads.max(2),
        };
        if mode == RunMode::LowMemory {
            options.optimizer.prefer_hash_join = false;
            // Batches that are joined and cut again are each charged for all their strings.
            options.execution.sort_in_place_threshold_bytes = 0;
        }
        let for_merging = &mut options.execution.sort_spill_reservation_bytes;
        *for_merging = (*for_merging).min(self.pool_bytes / 16 / self.threads);
        options.optimizer.use_statistics_registry = true;
        // Sharing one table of a lookup is far quicker than dealing all the facts out by key.
        options.optimizer.hash_join_single_partition_threshold_rows = SHARED_LOOKUP_ROWS;
        // Keys within this range are found by their place in an array, however few of them a filter has left.
        options.execution.perfect_hash_join_small_build_threshold = (self.pool_bytes >> 12).min(1 << 20);
        // This pushdown would skip the files that one MIN or MAX has no use for, even if another aggregate needs them.
        options.optimizer.enable_aggregate_dynamic_filter_pushdown = false;
        options.execution.parquet.coerce_int96 = Some("us".to_owned());
        // Cuboid columns are nullable even where the expression that they stand for is not.
        options.execution.skip_physical_aggregate_schema_check = true;
        if mode == RunMode::Cluster {
            options.optimizer.enable_round_robin_repartition = false;
            config = config.set_bool("datafusion.optimizer.enable_dynamic_filter_pushdown", false);
            config.options_mut().extensions.insert(ForCluster::default());
        }
        config
    }

    /// Returns the run mode for a plan that is made while `session` is planning another.
    pub fn mode_of(&self, session: &dyn Session) -> RunMode {
        match (session.config_options().optimizer.prefer_hash_join, session.config().target_partitions()) {
            (false, _) => RunMode::LowMemory,
            (_, 1) => RunMode::Ordered,
            _ => RunMode::Parallel,
        }
    }

    /// Returns `engine.memory`, in bytes.
    pub fn memory(&self) -> usize {
        self.pool_bytes
    }

    pub fn memory_in_use(&self) -> usize {
        self.runtime.memory_pool.reserved()
    }

    pub fn reserve(&self, purpose: &str, can_spill: bool) -> MemoryReservation {
        MemoryConsumer::new(purpose).with_can_spill(can_spill).register(&self.runtime.memory_pool)
    }

    /// Returns the functions, options and runtime that planning needs.
    pub fn state(&self) -> &SessionState {
        &self.mode(RunMode::Parallel).state
    }

    /// Makes the physical expression for an analyzed expression.
    pub fn physical(&self, expression: &Expr, schema: &DFSchema) -> Result<Arc<dyn PhysicalExpr>> {
        create_physical_expr(
            &executable(expression.clone(), schema)?,
            schema,
            self.state().execution_props(),
            &Default::default(),
        )
    }

    /// Moves the filters of an analyzed plan down to its scans.
    pub fn with_filters_at_scans(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let config = OptimizerContext::new_with_config_options(self.state().config_options().clone());
        finalize(optimize(plan, Effort::Light, &config)?)
    }

    /// Optimizes an analyzed plan. It also returns the estimate of the plan's rows.
    pub async fn estimated_plan(
        &self,
        plan: LogicalPlan,
        mode: RunMode,
    ) -> Result<(Arc<dyn ExecutionPlan>, f64)> {
        let plan = self.logical_plan(plan, mode).await?;
        Ok((self.steps_of(&plan, mode, None).await?, Estimator::default().of(&plan).rows))
    }

    /// Optimizes an analyzed plan.
    pub async fn physical_plan(&self, plan: LogicalPlan, mode: RunMode) -> Result<Arc<dyn ExecutionPlan>> {
        self.steps_of(&self.logical_plan(plan, mode).await?, mode, None).await
    }

    /// Returns the state in which a mode plans. Modes share one where they can, since each takes time and memory.
    fn state_of(&self, mode: RunMode) -> &SessionState {
        &self.mode(if mode == RunMode::Serial { RunMode::Parallel } else { mode }).state
    }

    async fn logical_plan(&self, plan: LogicalPlan, mode: RunMode) -> Result<LogicalPlan> {
        let state = self.state_of(mode);
        let as_of_now = OptimizerContext::new_with_config_options(state.config_options().clone());
        let effort =
            if mode == RunMode::Serial && short_path::suits(&plan) { Effort::Light } else { mode.effort() };
        let plan = finalize(optimize(expand_views(plan)?, effort, &as_of_now)?)?;
        if effort == Effort::None {
            return Ok(plan);
        }
        let plan = plan_tables(plan, state, matches!(mode, RunMode::Parallel | RunMode::LowMemory)).await?;
        match effort {
            Effort::Light => Ok(plan),
            _ if mode.has_our_operators() => choose_by_cost(plan, self.pool_bytes / SHARED_ROWS_SHARE),
            _ => prune_columns(choose_by_cost(plan, 0)?, &as_of_now),
        }
    }

    async fn steps_of(
        &self,
        plan: &LogicalPlan,
        mode: RunMode,
        width: Option<&Arc<RowWidth>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        width.map(|width| width.expect(plan)).transpose()?;
        let state = fitted(self.state_of(mode), width.map(AsRef::as_ref));
        if mode.has_our_operators() {
            let serial = || fitted(self.state_of(RunMode::Ordered), width.map(AsRef::as_ref));
            return PhysicalPlanner::new(&state, &serial, width).plan(plan);
        }
        match (physical_plan(plan, &state).await?, width) {
            // A cluster's executors add checkpoints to their own tasks.
            (steps, _) if mode == RunMode::Cluster => Ok(steps),
            (steps, Some(width)) => with_checkpoints(width.gauged(steps)?),
            (steps, None) => with_checkpoints(steps),
        }
    }

    /// Returns the context in which a plan runs. All run modes but the low-memory one share a context, since setting a
    /// mode up takes time and memory, and they differ only in how they plan.
    fn task(&self, mode: RunMode, width: &RowWidth) -> Arc<TaskContext> {
        let Configured { state, task } =
            self.mode(if mode == RunMode::LowMemory { mode } else { RunMode::Parallel });
        match fitted(state, Some(width)) {
            Cow::Borrowed(_) => task.clone(),
            Cow::Owned(state) => state.task_ctx(),
        }
    }
}

/// Returns the state with a smaller batch size, if the rows are so wide that they need it.
fn fitted<'a>(state: &'a SessionState, width: Option<&RowWidth>) -> Cow<'a, SessionState> {
    let mut state = Cow::Borrowed(state);
    if let Some(width) = width.filter(|it| it.batch_rows() < state.config().batch_size()) {
        let config = state.to_mut().config_mut();
        *config = std::mem::take(config).with_batch_size(width.batch_rows());
    }
    state
}

#[async_trait]
impl Executor for Compute {
    async fn run(&self, plan: LogicalPlan, mut mode: RunMode) -> Result<Running> {
        let mut row_bytes = 0;
        loop {
            let width = RowWidth::new(self.pool_bytes, row_bytes);
            let optimized = self.logical_plan(plan.clone(), mode).await?;
            let physical = self.steps_of(&optimized, mode, Some(&width)).await?;
            let batches = after_first_batch(execute_stream(physical.clone(), self.task(mode, &width))?).await;
            if let Some(wider) = width.finish() {
                row_bytes = wider;
                continue;
            }
            match batches {
                Err(error)
                    if matches!(mode, RunMode::Parallel | RunMode::Serial) && is_out_of_memory(&error) =>
                {
                    mode = RunMode::LowMemory
                }
                Err(error) if is_out_of_memory(&error) && self.pool.evict().await => {}
                batches => return Ok((batches?, physical)),
            }
        }
    }

    async fn steps(&self, plan: LogicalPlan, mode: RunMode) -> Result<Arc<dyn ExecutionPlan>> {
        self.physical_plan(plan, mode).await
    }
}

/// Waits for the first batch, and returns a stream of all batches. Until the first, a plan that fails can be run again.
pub async fn after_first_batch(mut batches: SendableRecordBatchStream) -> Result<SendableRecordBatchStream> {
    let schema = batches.schema();
    let first = batches.next().await.transpose()?;
    let rest = first.is_some().then_some(batches);
    let batches = stream::iter(first.map(Ok)).chain(stream::iter(rest).flatten());
    Ok(Box::pin(RecordBatchStreamAdapter::new(schema, batches)))
}

fn is_out_of_memory(error: &DataFusionError) -> bool {
    matches!(error.find_root(), DataFusionError::ResourcesExhausted(_))
}
