//! Implements the scan of a cuboid as a physical operator, which shares out the blocks to read among its partitions.

use std::fmt;
use std::sync::Arc;

use cubegate_base::error::Result;
use cubegate_storage::warehouse::DataFile;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::Statistics;
use datafusion::common::config::ConfigOptions;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, Partitioning, PhysicalExpr};
use datafusion::physical_expr_common::physical_expr::snapshot_physical_expr;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::filter_pushdown::{
    ChildPushdownResult, FilterPushdownPhase, FilterPushdownPropagation,
};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::{StreamExt, TryStreamExt, stream};
use roaring::RoaringBitmap;

use super::BLOCK_ROWS;
use super::cache::ScanCache;
use super::file::OpenFile;
use super::morsel::{Morsel, Wanted};
use super::skipping::{Condition, WantedValues};

/// Up to this many rows and bytes, one thread reads about as fast as several can be set to work.
const SMALL_ROWS: usize = 200_000;
const SMALL_BYTES: u64 = 16 << 20;
/// A scan of more blocks than this caches none, since it would only push the hot blocks out of the cache.
const MOST_KEPT_BLOCKS: u64 = 256;
const MORSEL_BYTES: u64 = 2 << 20;
const MORSEL_BLOCKS: u64 = 32;

type Expression = Arc<dyn PhysicalExpr>;
/// Each file of a scan, with those of its blocks that may have matching rows.
type Candidates = Vec<(Arc<OpenFile>, RoaringBitmap)>;

#[derive(Clone)]
pub struct CuboidScan {
    candidates: Arc<Candidates>,
    wanted: Arc<Wanted>,
    /// The dynamic filters that joins above have filled in by the time that the scan starts. They only skip blocks.
    late_hints: Vec<Expression>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

fn narrowed(
    mut candidates: Candidates,
    hints: impl Iterator<Item = Result<Condition>>,
) -> Result<Candidates> {
    for hint in hints {
        let probe = WantedValues::new(hint?)?;
        candidates.iter_mut().for_each(|(file, blocks)| *blocks = probe.narrow(file, std::mem::take(blocks)));
    }
    Ok(candidates)
}

fn count_blocks(candidates: &Candidates) -> u64 {
    candidates.iter().map(|(_, blocks)| blocks.len()).sum()
}

fn count_rows(candidates: &Candidates) -> usize {
    candidates.iter().map(|(file, blocks)| file.rows.min(blocks.len() as usize * BLOCK_ROWS)).sum()
}

fn block_bytes(file: &OpenFile) -> u64 {
    file.size.div_ceil(file.blocks().max(1).into()).max(1)
}

fn is_large(candidates: &Candidates) -> bool {
    count_rows(candidates) > SMALL_ROWS
        || candidates.iter().map(|(file, blocks)| blocks.len() * block_bytes(file)).sum::<u64>() > SMALL_BYTES
}

/// Whether the plan reads so much of a cuboid that it is worth several threads.
pub fn is_large_scan(plan: &dyn ExecutionPlan) -> bool {
    plan.downcast_ref::<CuboidScan>().is_some_and(|scan| is_large(&scan.candidates))
        || plan.children().iter().any(|child| is_large_scan(child.as_ref()))
}

impl CuboidScan {
    /// Makes a scan that gives the columns of `output` in the rows where all conditions hold. The conditions are over
    /// `table`. A `risky` one is ignored in a block where it fails: the caller tests it again, on the rows that the
    /// others leave.
    pub fn new(
        cache: &Arc<ScanCache>,
        files: &[DataFile],
        (table, output): (&Schema, SchemaRef),
        (safe, risky): (Vec<Expression>, Vec<Expression>),
        threads: usize,
    ) -> Result<Self> {
        let first_risky = safe.len();
        let conditions =
            safe.into_iter().chain(risky).map(|it| Condition::new(it, table)).collect::<Result<Vec<_>>>()?;
        let whole = |file: Arc<OpenFile>| {
            let mut blocks = RoaringBitmap::new();
            blocks.insert_range(0..file.blocks());
            (file, blocks)
        };
        let all = files.iter().map(|file| cache.open(file).map(whole)).collect::<Result<_>>()?;
        let candidates = narrowed(all, conditions.iter().cloned().map(Ok))?;
        let properties = PlanProperties::new(
            EquivalenceProperties::new(output.clone()),
            Partitioning::UnknownPartitioning(if is_large(&candidates) { threads } else { 1 }),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        let is_kept = count_blocks(&candidates) <= MOST_KEPT_BLOCKS;
        Ok(Self {
            wanted: Wanted { schema: output, conditions, first_risky, cache: cache.clone(), is_kept }.into(),
            candidates: candidates.into(),
            late_hints: Vec::new(),
            properties: properties.into(),
            metrics: ExecutionPlanMetricsSet::new(),
        })
    }

    /// Returns the morsels that one partition reads. They are cut before the late hints apply, since those may differ
    /// from one partition's start to the next.
    fn morsels(&self, partition: usize) -> Result<Vec<Morsel>> {
        let hints = self
            .late_hints
            .iter()
            .map(|it| Condition::new(snapshot_physical_expr(it.clone())?, &self.schema()));
        let left = narrowed(Candidates::clone(&self.candidates), hints)?;
        let mut morsels = Vec::new();
        let mut turns = (0..self.properties.partitioning.partition_count()).cycle();
        for ((file, blocks), (_, left)) in self.candidates.iter().zip(left) {
            let length = (MORSEL_BYTES / block_bytes(file)).clamp(1, MORSEL_BLOCKS) as usize;
            for blocks in Vec::from_iter(blocks).chunks(length).filter(|_| turns.next() == Some(partition)) {
                let blocks = Vec::from_iter(blocks.iter().copied().filter(|block| left.contains(*block)));
                morsels.extend((!blocks.is_empty()).then(|| Morsel { file: file.clone(), blocks }));
            }
        }
        let read = morsels.iter().map(|morsel| morsel.blocks.len()).sum();
        MetricBuilder::new(&self.metrics).counter("blocks_read", partition).add(read);
        Ok(morsels)
    }
}

impl fmt::Debug for CuboidScan {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, formatter)
    }
}

impl DisplayAs for CuboidScan {
    fn fmt_as(&self, _: DisplayFormatType, formatter: &mut fmt::Formatter) -> fmt::Result {
        let all: u32 = self.candidates.iter().map(|(file, _)| file.blocks()).sum();
        let kept = count_blocks(&self.candidates);
        let files = self.candidates.len();
        write!(formatter, "CuboidScan: {kept} of {all} blocks in {files} files")?;
        self.wanted.conditions.iter().try_for_each(|it| write!(formatter, ", filter={}", it.expression))
    }
}

impl ExecutionPlan for CuboidScan {
    fn name(&self) -> &str {
        "CuboidScan"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Expression) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        datafusion::common::tree_node::TreeNodeIterator::apply_until_stop(self.late_hints.iter(), visit)
    }

    fn handle_child_pushdown_result(
        &self,
        phase: FilterPushdownPhase,
        pushed: ChildPushdownResult,
        _: &ConfigOptions,
    ) -> Result<FilterPushdownPropagation<Arc<dyn ExecutionPlan>>> {
        let mut scan = self.clone();
        scan.late_hints.extend(pushed.parent_filters.iter().map(|it| it.filter.clone()));
        let unapplied = FilterPushdownPropagation::all_unsupported(pushed);
        Ok(if phase == FilterPushdownPhase::Post {
            unapplied.with_updated_node(Arc::new(scan) as _)
        } else {
            unapplied
        })
    }

    fn execute(&self, partition: usize, task: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (scan, wanted, most) = (self.clone(), self.wanted.clone(), task.session_config().batch_size());
        let output_rows = MetricBuilder::new(&self.metrics).output_rows(partition);
        let morsels = stream::once(async move { scan.morsels(partition) });
        let read =
            morsels.map_ok(|morsels| stream::iter(morsels).map(Ok)).try_flatten().and_then(move |morsel| {
                let wanted = wanted.clone();
                async move {
                    tokio::task::consume_budget().await;
                    morsel.read(&wanted)
                }
            });
        let slices = move |batch: RecordBatch| {
            output_rows.add(batch.num_rows());
            (0..batch.num_rows())
                .step_by(most)
                .map(move |at| Ok(batch.slice(at, most.min(batch.num_rows() - at))))
        };
        let batches = read.map_ok(move |batches| stream::iter(batches.into_iter().flat_map(slices.clone())));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches.try_flatten())))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn partition_statistics(&self, _: Option<usize>) -> Result<Arc<Statistics>> {
        let rows =
            count_rows(&self.candidates).div_ceil(if self.wanted.conditions.is_empty() { 1 } else { 5 });
        Ok(Statistics::new_unknown(&self.schema()).with_num_rows(Precision::Inexact(rows)).into())
    }
}
