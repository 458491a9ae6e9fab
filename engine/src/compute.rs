//! Runs logical plans on DataFusion, within the engine's memory limit.

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, extensions_options};
use datafusion::config::ConfigExtension;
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
use futures::future::BoxFuture;
use futures::{StreamExt, stream};

use crate::eager_filters::EagerFilters;
use crate::error::{Result, bail, on_file};
use crate::estimate::estimates;
use crate::join_order::reorder_joins;
use crate::memory::{Pool, RowWidth};
use crate::optimize::{
    Effort, NEEDED_RULES, executable, optimize, physical_plan, physical_rules, prune_columns, settle,
};
use crate::scan::is_large_scan;
use crate::source::expand_views;
use crate::store::ObjectStores;
use crate::unnest::SharingPlanner;
use crate::work::leash;
use crate::{function, short_path};

const LEAST_MEMORY: u64 = 32_000_000;

const SHARED_LOOKUP_ROWS: usize = 8 << 20;

/// How a plan is run.
#[derive(Clone, Copy, PartialEq)]
pub enum Lane {
    Parallel,
    /// One thread, unless the plan turns out to read much of a cuboid.
    Serial,
    /// The same, for a plan that [`short_path::suits`].
    Short,
    /// One thread, even if memory runs short, so that a file's rows come in order.
    Ordered,
    /// Batches are small, and joins sort and merge. That is slower than hashing, but only it can spill.
    Frugal,
    /// One thread, and no rule that a plan can run without.
    Unoptimized,
    /// One thread, and only the rules that keep a plan from reading or comparing everything.
    Cautious,
    /// For Ballista's executors, whose tasks share nothing.
    Cluster,
}

extensions_options! {
    /// Only the options of [`Lane::Cluster`] have it.
    pub struct ForCluster {}
}

impl ConfigExtension for ForCluster {
    const PREFIX: &str = "cubegate";
}

/// A plan's rows, and the steps that make them.
pub type Running = (SendableRecordBatchStream, Arc<dyn ExecutionPlan>);

/// Where analyzed plans run: in the engine, or on a cluster.
#[async_trait]
pub trait Runner: Send + Sync {
    /// Returns when the first batch is there.
    async fn run(&self, plan: LogicalPlan, lane: Lane) -> Result<Running>;

    /// The steps that it would run.
    async fn steps(&self, plan: LogicalPlan, lane: Lane) -> Result<Arc<dyn ExecutionPlan>>;
}

struct Configured {
    state: SessionState,
    task: Arc<TaskContext>,
}

pub struct Compute {
    runtime: Arc<RuntimeEnv>,
    pool: Arc<Pool>,
    pub threads: usize,
    pub scratch: PathBuf,
    pool_bytes: usize,
    cluster_partitions: usize,
    lanes: [OnceLock<Configured>; 8],
}

impl Compute {
    pub fn new(memory: u64, threads: usize, (scratch, scratch_bytes): (&Path, u64)) -> Result<Self> {
        if memory < LEAST_MEMORY {
            bail!(Invalid, "engine.memory is {memory} bytes, but must be at least 32MB");
        }
        let pool_bytes = usize::try_from(memory).unwrap_or(usize::MAX);
        let pool = Arc::new(Pool::new(pool_bytes));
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
            threads,
            scratch: scratch.to_owned(),
            pool_bytes,
            cluster_partitions: threads,
            lanes: Default::default(),
        })
    }

    pub fn with_cluster_partitions(self, cluster_partitions: usize) -> Self {
        Self { cluster_partitions, ..self }
    }

    fn lane(&self, lane: Lane) -> &Configured {
        self.lanes[lane as usize].get_or_init(|| {
            let mut planners = SessionStateDefaults::default_expr_planners();
            planners.insert(0, Arc::new(function::DialectPlanner));
            let mut physical = physical_rules(lane == Lane::Cluster);
            if lane == Lane::Short {
                physical.retain(|rule| short_path::PHYSICAL_RULES.contains(&rule.name()));
            } else if matches!(lane, Lane::Unoptimized | Lane::Cautious) {
                physical.retain(|rule| NEEDED_RULES.contains(&rule.name()));
            } else if lane != Lane::Cluster
                && let Some(pushing) = physical.iter().position(|rule| rule.name() == "FilterPushdown")
            {
                physical.insert(pushing + 1, Arc::new(EagerFilters));
            }
            let mut builder = SessionStateBuilder::new_with_default_features()
                .with_config(self.config(lane))
                .with_runtime_env(self.runtime.clone())
                .with_query_planner(Arc::new(SharingPlanner))
                .with_physical_optimizer_rules(physical)
                .with_expr_planners(planners)
                .with_statistics_registry(estimates());
            builder.scalar_functions().get_or_insert_default().extend(function::scalar_functions());
            builder.aggregate_functions().get_or_insert_default().extend(function::aggregate_functions());
            let (aggregates, scalars) = crate::measure::functions();
            builder.aggregate_functions().get_or_insert_default().extend(aggregates);
            builder.scalar_functions().get_or_insert_default().extend(scalars);
            let state = builder.build();
            Configured { task: state.task_ctx(), state }
        })
    }

    fn config(&self, lane: Lane) -> SessionConfig {
        // A merge holds a batch of each input, but sorting many small ones takes quadratic time.
        let batch_rows = if lane == Lane::Frugal { (self.pool_bytes >> 16).min(8192) } else { 8192 };
        let mut config = SessionConfig::new().with_batch_size(batch_rows);
        let options = config.options_mut();
        options.execution.target_partitions = match lane {
            Lane::Parallel => self.threads,
            Lane::Cluster => self.cluster_partitions,
            Lane::Serial | Lane::Short | Lane::Ordered | Lane::Unoptimized | Lane::Cautious => 1,
            // With one partition DataFusion hashes whatever it is told.
            Lane::Frugal => self.threads.max(2),
        };
        if lane == Lane::Frugal {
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
        // It would skip the files that one MIN or MAX has no use for, even if another aggregate has.
        options.optimizer.enable_aggregate_dynamic_filter_pushdown = false;
        options.execution.parquet.coerce_int96 = Some("us".to_owned());
        // Cuboid columns are nullable even where the expression that they stand for is not.
        options.execution.skip_physical_aggregate_schema_check = true;
        if lane == Lane::Cluster {
            options.optimizer.enable_round_robin_repartition = false;
            config = config.set_bool("datafusion.optimizer.enable_dynamic_filter_pushdown", false);
            config.options_mut().extensions.insert(ForCluster::default());
        }
        config
    }

    /// For a plan that is made while another is.
    pub fn lane_of(&self, session: &dyn Session) -> Lane {
        match (session.config_options().optimizer.prefer_hash_join, session.config().target_partitions()) {
            (false, _) => Lane::Frugal,
            (_, 1) => Lane::Serial,
            _ => Lane::Parallel,
        }
    }

    /// `engine.memory`, in bytes.
    pub fn memory(&self) -> usize {
        self.pool_bytes
    }

    pub fn memory_in_use(&self) -> usize {
        self.runtime.memory_pool.reserved()
    }

    pub fn reserve(&self, purpose: &str, can_spill: bool) -> MemoryReservation {
        MemoryConsumer::new(purpose).with_can_spill(can_spill).register(&self.runtime.memory_pool)
    }

    /// Functions, options and the runtime, for planning.
    pub fn state(&self) -> &SessionState {
        &self.lane(Lane::Parallel).state
    }

    /// Of an analyzed expression.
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
        settle(optimize(plan, Effort::Light, &config)?)
    }

    /// Optimizes an analyzed plan.
    pub async fn physical_plan(&self, plan: LogicalPlan, lane: Lane) -> Result<Arc<dyn ExecutionPlan>> {
        self.plan_for(plan, lane, None).await
    }

    async fn plan_for(
        &self,
        plan: LogicalPlan,
        lane: Lane,
        width: Option<&Arc<RowWidth>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        if lane != Lane::Serial {
            return self.plan_in(lane, plan, width).await;
        }
        let serial_lane = if short_path::suits(&plan) { Lane::Short } else { lane };
        let serial = self.plan_in(serial_lane, plan.clone(), width).await?;
        if is_large_scan(serial.as_ref()) {
            self.plan_in(Lane::Parallel, plan, width).await
        } else {
            Ok(serial)
        }
    }

    async fn plan_in(
        &self,
        lane: Lane,
        plan: LogicalPlan,
        width: Option<&Arc<RowWidth>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let state = &self.lane(lane).state;
        let as_of_now = OptimizerContext::new_with_config_options(state.config_options().clone());
        let effort = match lane {
            Lane::Unoptimized => Effort::None,
            Lane::Short | Lane::Cautious => Effort::Light,
            _ => Effort::Full,
        };
        let mut plan = optimize(expand_views(plan)?, effort, &as_of_now)?;
        if matches!(lane, Lane::Parallel | Lane::Cluster) {
            let reordered = self.reorder_joins(plan).await?;
            plan = reordered.data;
            if reordered.transformed {
                plan = prune_columns(plan, &as_of_now)?;
            }
        }
        let plan = settle(plan)?;
        // A short plan ends at once, and executors leash their own tasks.
        if matches!(lane, Lane::Short | Lane::Cluster) {
            return physical_plan(&plan, state).await;
        }
        let Some(width) = width else { return leash(physical_plan(&plan, state).await?) };
        width.expect(&plan)?;
        leash(width.gauged(physical_plan(&plan, &fitted(state, width)).await?)?)
    }

    /// It runs plans of its own, and so is boxed.
    fn reorder_joins(&self, plan: LogicalPlan) -> BoxFuture<'_, Result<Transformed<LogicalPlan>>> {
        Box::pin(reorder_joins(self, plan))
    }

    /// Setting a lane up takes time and memory, and these differ only in how they plan.
    fn task(&self, lane: Lane, width: &RowWidth) -> Arc<TaskContext> {
        let Configured { state, task } = self.lane(if lane == Lane::Frugal { lane } else { Lane::Parallel });
        match fitted(state, width) {
            Cow::Borrowed(_) => task.clone(),
            Cow::Owned(state) => state.task_ctx(),
        }
    }
}

/// With shorter batches, if the rows need them.
fn fitted<'a>(state: &'a SessionState, width: &RowWidth) -> Cow<'a, SessionState> {
    let mut state = Cow::Borrowed(state);
    if width.batch_rows() < state.config().batch_size() {
        let config = state.to_mut().config_mut();
        *config = std::mem::take(config).with_batch_size(width.batch_rows());
    }
    state
}

#[async_trait]
impl Runner for &Compute {
    async fn run(&self, plan: LogicalPlan, mut lane: Lane) -> Result<Running> {
        let mut row_bytes = 0;
        loop {
            let width = RowWidth::new(self.pool_bytes, row_bytes);
            let physical = self.plan_for(plan.clone(), lane, Some(&width)).await?;
            let batches = after_first_batch(execute_stream(physical.clone(), self.task(lane, &width))?).await;
            if let Some(wider) = width.finish() {
                row_bytes = wider;
                continue;
            }
            match batches {
                Err(error) if matches!(lane, Lane::Parallel | Lane::Serial) && is_out_of_memory(&error) => {
                    lane = Lane::Frugal
                }
                Err(error) if is_out_of_memory(&error) && self.pool.evict().await => {}
                batches => return Ok((batches?, physical)),
            }
        }
    }

    async fn steps(&self, plan: LogicalPlan, lane: Lane) -> Result<Arc<dyn ExecutionPlan>> {
        self.physical_plan(plan, lane).await
    }
}

/// All of the batches. Until the first, a plan that fails can be run again.
pub async fn after_first_batch(mut batches: SendableRecordBatchStream) -> Result<SendableRecordBatchStream> {
    let (schema, first) = (batches.schema(), batches.next().await.transpose()?);
    let rest = first.is_some().then_some(batches);
    let batches = stream::iter(first.map(Ok)).chain(stream::iter(rest).flatten());
    Ok(Box::pin(RecordBatchStreamAdapter::new(schema, batches)))
}

fn is_out_of_memory(error: &DataFusionError) -> bool {
    matches!(error.find_root(), DataFusionError::ResourcesExhausted(_))
}
