//! Reads a join's build side into a table, or spills both sides if it does not fit.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

use cubegate_base::error::Result;
use cubegate_scan::KeyFilter;
use datafusion::arrow::array::{Array, ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::physical_plan::metrics::SpillMetrics;

use parking_lot::Mutex;

use super::keys::KeyIndex;
use super::ranges::RangeIndex;
use super::spec::{Join, Side};
use crate::operators::holder::{Held, Holding};
use crate::operators::spill::{DEEPEST_SPILL, File};
use crate::operators::step::{Batches, evaluate};

/// About what indexing takes for each row, at its peak.
const INDEX_BYTES_PER_ROW: usize = 40;
/// A scan is sent a filter only if it reads at least so many rows for each key.
const LEAST_ROWS_PER_FILTERED_KEY: usize = 2;

pub enum Index {
    Keys(KeyIndex),
    Ranges(RangeIndex),
}

pub struct Table {
    pub join: Arc<Join>,
    pub output: SchemaRef,
    pub batch_rows: usize,
    pub rows: RecordBatch,
    pub keys: Vec<ArrayRef>,
    pub index: Index,
    /// The rows in the index's order, or `None` if that is their own.
    pub order: Option<Vec<u32>>,
    /// Whether each row has found a partner. This is empty unless the kind of join asks for it.
    pub matched: Vec<AtomicBool>,
    /// For a semi or anti join that gives build rows, each place of the order has one at or before the next whose row has
    /// no partner yet, or 0.
    pub skips: Vec<AtomicU32>,
    /// The partitions that have not finished probing.
    pub probing: AtomicUsize,
    _memory: MemoryReservation,
}

/// The files of both sides that have the same keys, and how often their rows have been spilled.
pub struct Pair {
    pub build: File,
    pub probe: File,
    pub depth: u32,
}

#[derive(Clone)]
pub enum Built {
    Table(Arc<Table>),
    /// The pairs of files that no partition has taken yet.
    Spilled(Arc<Mutex<Vec<Pair>>>),
}

#[derive(Clone)]
pub struct Builder {
    pub join: Arc<Join>,
    /// The schemas of the build side, the probe side and the output.
    pub schemas: [SchemaRef; 3],
    pub metrics: SpillMetrics,
    pub task: Arc<TaskContext>,
}

impl Builder {
    pub fn holding(&self, side: Side) -> Holding {
        let (schema, keys) = match side {
            Side::Build => (&self.schemas[0], &self.join.build_keys),
            Side::Probe => (&self.schemas[1], &self.join.probe_keys),
        };
        let (metrics, task) = (self.metrics.clone(), self.task.clone());
        Holding {
            purpose: "a join",
            schema: schema.clone(),
            keys: keys.clone(),
            can_spill: true,
            row_bytes: INDEX_BYTES_PER_ROW,
            metrics,
            task,
        }
    }

    /// Reads the probe side only if it has to spill. `depth` is how often the rows have been spilled before.
    pub async fn build(self, build: Vec<Batches>, probe: Vec<Batches>, depth: u32) -> Result<Built> {
        let builds = match self.holding(Side::Build).hold(build, depth).await? {
            Held::Whole(rows, memory) => {
                return Ok(Built::Table(self.table(rows, memory, depth, probe.len())?.into()));
            }
            Held::Files(files) => files,
        };
        let probes = self.holding(Side::Probe).spill(probe, depth).await?;
        // Rows without keys cannot be dealt out any further.
        let depth = if self.join.build_keys.is_empty() { DEEPEST_SPILL } else { depth + 1 };
        let pairs = builds.into_iter().zip(probes).map(|(build, probe)| Pair { build, probe, depth });
        Ok(Built::Spilled(Arc::new(Mutex::new(pairs.collect()))))
    }

    pub fn table(
        &self,
        rows: RecordBatch,
        memory: MemoryReservation,
        depth: u32,
        partitions: usize,
    ) -> Result<Table> {
        let join = &self.join;
        let keys = evaluate(&join.build_keys, &rows)?;
        let (index, order) = match keys.is_empty() {
            true => RangeIndex::of(join, &rows).map(|(index, order)| (Index::Ranges(index), order))?,
            false => {
                KeyIndex::of(&keys, join.nulls_match).map(|(index, order)| (Index::Keys(index), order))?
            }
        };
        let mut bytes = rows.get_array_memory_size() + size_of_val(order.as_deref().unwrap_or_default());
        bytes += match &index {
            Index::Keys(index) => index.bytes(),
            Index::Ranges(index) => index.bytes(),
        };
        for (key, targets) in keys.iter().zip(&join.targets).filter(|_| depth == 0) {
            let targets = Vec::from_iter(
                targets.iter().filter(|it| it.rows >= LEAST_ROWS_PER_FILTERED_KEY * key.len()),
            );
            if !targets.is_empty() && !key.is_empty() {
                let filter = Arc::new(KeyFilter::of(key, join.nulls_match)?);
                bytes += filter.bytes();
                targets.into_iter().for_each(|target| target.post(filter.clone()));
            }
        }
        memory.resize(bytes);
        let tracked = if Join::gives_alone(join.kind, Side::Build).is_some() { rows.num_rows() } else { 0 };
        Ok(Table {
            join: join.clone(),
            output: self.schemas[2].clone(),
            batch_rows: self.task.session_config().batch_size(),
            matched: (0..tracked).map(|_| AtomicBool::new(false)).collect(),
            skips: (0..if join.gives_pairs() { 0 } else { tracked }).map(|_| AtomicU32::new(0)).collect(),
            probing: partitions.into(),
            rows,
            keys,
            index,
            order,
            _memory: memory,
        })
    }
}
