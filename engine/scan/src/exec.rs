//! Implements the scan as a physical operator, whose partitions take morsels from one list until none is left.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use cubegate_base::error::Result;
use cubegate_base::steps::{Runs, batch_of, unordered};
use cubegate_base::work::pause;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::Statistics;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::metrics::{Count, ExecutionPlanMetricsSet, MetricBuilder, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::stream;
use roaring::RoaringBitmap;

use crate::cache::Sample;
use crate::condition::{Condition, Expression, Predicate, Test};
use crate::key_filter::{Inbox, KeyTarget};
use crate::morsel::{Morsel, MorselReader};
use crate::sample::samples;
use crate::selection::{Rows, Selection};
use crate::sieve::Sieve;
use crate::skipping::WantedValues;
use crate::table::{Origin, ScanFile, ScanTable};

/// Up to this many rows and bytes, one thread reads about as fast as several can be set to work.
const SMALL_ROWS: usize = 90_000;
const SMALL_BYTES: usize = 16 << 20;
/// Row groups are cut up only if the threads would otherwise have fewer morsels each, since every morsel decodes its
/// group's dictionaries again.
const MORSELS_PER_THREAD: usize = 2;

#[derive(Clone)]
pub struct BlockScan {
    table: Arc<ScanTable>,
    /// For each file, the blocks that may have matching rows.
    candidates: Arc<[RoaringBitmap]>,
    conditions: Vec<Condition>,
    /// The positions in the table of the columns that the scan gives.
    output: Vec<usize>,
    threads: usize,
    /// The table's rows in the candidates, and about the bytes of the columns that are read there.
    rows: usize,
    bytes: usize,
    properties: Arc<PlanProperties>,
    inbox: Arc<Inbox>,
    runs: Arc<Runs<Result<Arc<Run>, Arc<datafusion::error::DataFusionError>>>>,
    metrics: ExecutionPlanMetricsSet,
}

/// What the partitions share while the scan runs.
struct Run {
    conditions: Vec<Condition>,
    morsels: Vec<Morsel>,
    next: AtomicUsize,
}

fn narrowed(
    table: &ScanTable,
    candidates: &[RoaringBitmap],
    conditions: &[Condition],
) -> Result<Vec<RoaringBitmap>> {
    let wanted =
        conditions.iter().map(|it| WantedValues::new(it, &table.schema)).collect::<Result<Vec<_>>>()?;
    // Testing the rows of a lone block is as quick as asking its bounds.
    let is_lone = candidates.iter().map(RoaringBitmap::len).sum::<u64>() == 1 && table.subject.is_none();
    let narrow = |(file, blocks): (&ScanFile, &RoaringBitmap)| {
        wanted.iter().filter(|_| !is_lone).fold(blocks.clone(), |blocks, wanted| wanted.narrow(file, blocks))
    };
    Ok(table.files.iter().zip(candidates).map(narrow).collect())
}

fn rows_in(scanned: &ScanFile, blocks: &RoaringBitmap) -> usize {
    match &scanned.rows {
        None if blocks.len() == u64::from(scanned.file.blocks()) => scanned.file.rows(),
        None => blocks.iter().map(|block| scanned.file.rows_of(block).len()).sum(),
        Some(_) => {
            blocks.iter().flat_map(|block| scanned.live(scanned.file.rows_of(block))).map(|it| it.len()).sum()
        }
    }
}

/// Estimates the bytes that a row of these columns takes once it is decoded, from the first row group.
fn row_bytes(scanned: &ScanFile, columns: &[usize]) -> f64 {
    let stored = columns.iter().filter_map(|column| match scanned.columns[*column] {
        Origin::Stored(stored, _) if scanned.file.rows() > 0 => Some(stored),
        _ => None,
    });
    let group = if scanned.file.rows() > 0 { scanned.file.group_of(0) } else { return 0.0 };
    let bytes = stored.flat_map(|it| scanned.file.chunks(group, it)).map(|it| it.uncompressed_size() as f64);
    bytes.sum::<f64>() / scanned.file.rows_of_group(group).len() as f64 + columns.len() as f64 / 2.0
}

impl BlockScan {
    /// Makes a scan of all of the table's rows and columns, on up to `threads` threads.
    pub fn new(table: ScanTable, threads: usize) -> Self {
        let live = |scanned: &ScanFile| {
            let mut blocks = RoaringBitmap::new();
            for rows in scanned.live(0..scanned.file.rows()) {
                blocks.insert_range(scanned.file.blocks_over(rows));
            }
            blocks
        };
        let scan = Self {
            candidates: table.files.iter().map(live).collect(),
            conditions: Vec::new(),
            output: (0..table.schema.fields().len()).collect(),
            threads,
            rows: 0,
            bytes: 0,
            properties: unordered(table.schema.clone(), 1),
            inbox: Arc::default(),
            runs: Arc::default(),
            metrics: ExecutionPlanMetricsSet::new(),
            table: table.into(),
        };
        scan.measured(None)
    }

    /// Works out anew what follows from the columns and the candidates.
    fn measured(mut self, schema: Option<SchemaRef>) -> Self {
        let mut columns = [self.tested(), self.output.clone()].concat();
        columns.sort_unstable();
        columns.dedup();
        (self.rows, self.bytes) = (0, 0);
        for (file, blocks) in self.table.files.iter().zip(&*self.candidates).filter(|(_, it)| !it.is_empty())
        {
            let rows = rows_in(file, blocks);
            self.rows += rows;
            self.bytes = self.bytes.saturating_add((rows as f64 * row_bytes(file, &columns)) as usize);
        }
        let is_large = self.rows > SMALL_ROWS || self.bytes > SMALL_BYTES || self.count_files() > 16;
        self.properties = unordered(schema.unwrap_or(self.schema()), if is_large { self.threads } else { 1 });
        Self { inbox: Arc::default(), runs: Arc::default(), metrics: ExecutionPlanMetricsSet::new(), ..self }
    }

    fn count_files(&self) -> usize {
        self.candidates.iter().filter(|blocks| !blocks.is_empty()).count()
    }

    fn tested(&self) -> Vec<usize> {
        self.conditions.iter().flat_map(|it| it.columns.iter().copied()).collect()
    }

    /// Returns a scan that gives only the columns at these positions of this one's, under these names.
    pub fn select<'a>(&self, columns: impl Iterator<Item = (usize, &'a str)>) -> Self {
        let schema = self.schema();
        let field = |place: usize, name| Field::new(name, schema.field(place).data_type().clone(), true);
        let (output, fields): (_, Vec<_>) =
            columns.map(|(place, name)| (self.output[place], field(place, name))).unzip();
        Self { output, ..self.clone() }.measured(Some(Schema::new(fields).into()))
    }

    /// Returns a scan that gives only the rows in which all predicates hold. None of them may be volatile.
    pub fn filter(&self, predicates: Vec<Predicate>) -> Result<Self> {
        let mut conditions = self.conditions.clone();
        for Predicate { expression, is_safe } in predicates {
            let condition = Condition::new(expression, is_safe, &self.output, &self.table.schema)?;
            if !conditions.iter_mut().any(|known| known.absorb(&condition)) {
                conditions.push(condition);
            }
        }
        let candidates = narrowed(&self.table, &self.candidates, &conditions)?.into();
        Ok(Self { conditions, candidates, ..self.clone() }.measured(None))
    }

    /// Returns the place to which a join posts a filter on one of the scan's columns.
    pub fn key_target(&self, column: usize) -> KeyTarget {
        KeyTarget { inbox: self.inbox.clone(), column: self.output[column], rows: self.rows }
    }

    /// The most rows that the scan gives. It gives just that many unless it [`BlockScan::has_conditions`].
    pub fn most_rows(&self) -> usize {
        self.rows
    }

    pub fn table_rows(&self) -> usize {
        self.table.files.iter().flat_map(|it| it.live(0..it.file.rows())).map(|rows| rows.len()).sum()
    }

    pub fn has_conditions(&self) -> bool {
        !self.conditions.is_empty()
    }

    /// Samples the same rows of some of the scan's columns, from the blocks that it will read and before any condition.
    pub async fn samples(&self, columns: &[usize]) -> Result<Vec<Arc<Sample>>> {
        let columns = Vec::from_iter(columns.iter().map(|column| self.output[*column]));
        samples(&self.table, &self.candidates, self.rows, &columns).await
    }

    /// Estimates the share of [`BlockScan::most_rows`] that passes each condition, and that which passes all. Each
    /// condition comes with its column, if it reads only one that the scan gives.
    pub async fn shares(&self) -> Result<(Vec<(Option<usize>, f64)>, f64)> {
        let samples = samples(&self.table, &self.candidates, self.rows, &self.tested()).await?;
        let rows = samples.first().map_or(0, |it| it.values.len());
        let (mut samples, mut each, mut all, mut guessed) = (samples.iter(), Vec::new(), None, 1.0);
        for condition in &self.conditions {
            let values = samples.by_ref().take(condition.columns.len()).map(|it| it.values.clone()).collect();
            let Ok(passing) = condition.passing(values, rows) else {
                guessed /= 2.0;
                continue;
            };
            let column = self.output.iter().position(|it| condition.columns == [*it]);
            each.push((column, (passing.count_set_bits() as f64 + 0.5) / (rows as f64 + 0.5)));
            all = Some(all.map_or(passing.clone(), |all| &all & &passing));
        }
        let hits = all.map_or(rows, |all| all.count_set_bits());
        let seen = (hits as f64 + 0.5) / (rows as f64 + 0.5);
        // A few hits tell little, and the conditions are then taken for independent if that gives fewer rows.
        let independent: f64 = each.iter().map(|(_, share)| share).product();
        let share = if hits < 4 && rows < self.rows { independent.clamp(seen / 8.0, seen) } else { seen };
        Ok((each, share * guessed))
    }

    fn begin(&self) -> Result<Run> {
        let posted = std::mem::take(&mut *self.inbox.lock());
        let posted =
            Vec::from_iter(posted.into_iter().map(|(column, filter)| Condition::of_keys(column, filter)));
        let candidates = narrowed(&self.table, &self.candidates, &posted)?;
        let blocks = candidates.iter().map(RoaringBitmap::len).sum::<u64>() as usize;
        let longest = match self.properties.partitioning.partition_count() {
            1 => usize::MAX,
            threads => blocks.div_ceil(threads * MORSELS_PER_THREAD).max(1),
        };
        let mut morsels = Vec::new();
        for (file, blocks) in candidates.iter().enumerate() {
            let group_of = |block: &u32| self.table.files[file].file.group_of(*block);
            for group in Vec::from_iter(blocks).chunk_by(|one, next| group_of(one) == group_of(next)) {
                morsels.extend(group.chunks(longest).map(|blocks| Morsel { file, blocks: blocks.to_vec() }));
            }
        }
        MetricBuilder::new(&self.metrics).global_counter("blocks_read").add(blocks);
        MetricBuilder::new(&self.metrics).global_counter("join_filters").add(posted.len());
        Ok(Run { conditions: [self.conditions.clone(), posted].concat(), morsels, next: 0.into() })
    }
}

/// One partition of a running scan.
struct Partition {
    scan: BlockScan,
    run: Arc<Run>,
    sieves: Vec<Sieve>,
    tested: Vec<usize>,
    batch_rows: usize,
    /// The reader of the current morsel, and the blocks that it has yet to read.
    morsel: Option<(MorselReader, std::vec::IntoIter<u32>)>,
    /// The rows of the current block that have passed, and how many of them have been handed on.
    selection: Selection,
    handed_on: usize,
    output_rows: Count,
}

impl Partition {
    async fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            let first = self.handed_on;
            let rows = match self.selection.rows() {
                Rows::Run(all) => Rows::Run(first..all.end.min(first + self.batch_rows)),
                Rows::Listed(all) => Rows::Listed(&all[first..all.len().min(first + self.batch_rows)]),
            };
            if let Some((reader, _)) = self.morsel.as_ref().filter(|_| rows.len() > 0) {
                self.handed_on += rows.len();
                self.output_rows.add(rows.len());
                return batch_of(&self.scan.schema(), reader.values(&self.scan.output, &rows)?, rows.len())
                    .map(Some);
            }
            pause().await?;
            if let Some((reader, blocks)) = &mut self.morsel
                && let Some(block) = blocks.next()
            {
                (self.selection, self.handed_on) = (reader.enter(block), 0);
                if reader.sift(&mut self.sieves, &self.tested, &mut self.selection).await? > 0 {
                    reader.load(&self.scan.output, &[]).await?;
                }
            } else if let Some(morsel) = self.run.morsels.get(self.run.next.fetch_add(1, Ordering::Relaxed)) {
                let reader = MorselReader::new(self.scan.table.clone(), morsel.file, self.scan.bytes);
                self.morsel = Some((reader, morsel.blocks.clone().into_iter()));
            } else {
                return Ok(None);
            }
        }
    }
}

impl fmt::Debug for BlockScan {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, formatter)
    }
}

impl DisplayAs for BlockScan {
    fn fmt_as(&self, _: DisplayFormatType, formatter: &mut fmt::Formatter) -> fmt::Result {
        let all: u64 = self.table.files.iter().map(|it| u64::from(it.file.blocks())).sum();
        let kept: u64 = self.candidates.iter().map(RoaringBitmap::len).sum();
        write!(formatter, "{}: {kept} of {all} blocks in {} files", self.name(), self.candidates.len())?;
        self.table.subject.iter().try_for_each(|subject| write!(formatter, " of {subject}"))?;
        self.conditions.iter().try_for_each(|it| match &it.test {
            Test::Expression(expression, _) => write!(formatter, ", filter={expression}"),
            Test::Keys(_) => Ok(()),
        })
    }
}

impl ExecutionPlan for BlockScan {
    fn name(&self) -> &str {
        if self.table.subject.is_some() { "ParquetScan" } else { "CuboidScan" }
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

    fn reset_state(self: Arc<Self>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self { runs: Arc::default(), ..Self::clone(&self) }))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Expression) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(&self, partition: usize, task: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let partitions = self.properties.partitioning.partition_count();
        let run = self
            .runs
            .enter(partition, partitions, || self.begin().map(Arc::new).map_err(Arc::new))
            .map_err(datafusion::error::DataFusionError::Shared)?;
        let own = Partition {
            scan: self.clone(),
            sieves: run.conditions.iter().cloned().map(Sieve::new).collect(),
            tested: run.conditions.iter().flat_map(|it| it.columns.iter().copied()).collect(),
            run,
            batch_rows: task.session_config().batch_size(),
            morsel: None,
            selection: Selection::All(0),
            handed_on: 0,
            output_rows: MetricBuilder::new(&self.metrics).output_rows(partition),
        };
        let batches =
            stream::try_unfold(own, async |mut own| Ok(own.next_batch().await?.map(|batch| (batch, own))));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn partition_statistics(&self, _: Option<usize>) -> Result<Arc<Statistics>> {
        let rows = self.rows.div_ceil(if self.has_conditions() { 5 } else { 1 });
        Ok(Statistics::new_unknown(&self.schema()).with_num_rows(Precision::Inexact(rows)).into())
    }
}
