//! Sorts a window's rows, and finds where their partitions and their groups of peers begin.

use std::ops::Range;

use cubegate_base::error::Result;
use cubegate_base::steps::{batch_of, slices};
use cubegate_base::work::checkpoint;
use datafusion::arrow::array::{RecordBatch, UInt32Array};
use datafusion::arrow::compute::take;
use datafusion::arrow::row::{RowConverter, SortField};

use super::Window;
use crate::operators::aggregate::Grouper;
use crate::operators::step::evaluate;

const ROWS_BETWEEN_CHECKS: usize = 8192;
/// So many bytes of a row's sort key stand beside its number, and settle most comparisons.
const PREFIX_BYTES: usize = 16;

pub struct Layout {
    /// The first row of each partition, and then the number of rows.
    partitions: Vec<u32>,
    /// Whether each row is the first of its peers, the rows of its partition that have the same sort key.
    pub leads_peers: Vec<bool>,
}

/// Returns the rows by partition, and where each partition begins among those.
fn by_partition(window: &Window, rows: &RecordBatch) -> Result<(Vec<u32>, Vec<u32>)> {
    let types =
        window.partition.iter().map(|key| key.data_type(rows.schema_ref())).collect::<Result<Vec<_>>>()?;
    let (mut grouper, mut groups, mut own) =
        (Grouper::new(types.iter())?, Vec::with_capacity(rows.num_rows()), Vec::new());
    for piece in slices(rows.clone(), ROWS_BETWEEN_CHECKS) {
        checkpoint()?;
        grouper.group(&evaluate(&window.partition, &piece)?, piece.num_rows(), &mut own)?;
        groups.extend(own.iter().map(|group| *group as u32));
    }
    // Each partition's entry goes from its end to its start as its rows are placed from last to first.
    let mut starts = vec![0_u32; grouper.len() + 1];
    groups.iter().for_each(|group| starts[*group as usize] += 1);
    starts.iter_mut().fold(0, |before, own| {
        *own += before;
        *own
    });
    let mut order = vec![0; groups.len()];
    for (row, group) in groups.iter().enumerate().rev() {
        starts[*group as usize] -= 1;
        order[starts[*group as usize] as usize] = row as u32;
    }
    Ok((order, starts))
}

impl Layout {
    /// Also returns the sorted rows. Peers keep the order in which they came.
    pub fn sort(window: &Window, rows: RecordBatch) -> Result<(Self, RecordBatch)> {
        let (mut order, partitions) = by_partition(window, &rows)?;
        let mut layout = Self { partitions, leads_peers: vec![false; order.len()] };
        if !window.order.is_empty() {
            layout.leads_peers = layout.sort_partitions(window, &rows, &mut order)?;
        }
        for first in &layout.partitions[..layout.partitions.len() - 1] {
            layout.leads_peers[*first as usize] = true;
        }
        let (order, (schema, columns, count)) = (UInt32Array::from(order), rows.into_parts());
        let sorted =
            columns.into_iter().map(|column| checkpoint().and_then(|()| Ok(take(&column, &order, None)?)));
        Ok((layout, batch_of(&schema, sorted.collect::<Result<_>>()?, count)?))
    }

    fn sort_partitions(&self, window: &Window, rows: &RecordBatch, order: &mut [u32]) -> Result<Vec<bool>> {
        let values = evaluate(&Vec::from_iter(window.order.iter().map(|(key, _)| key.clone())), rows)?;
        let fields = values
            .iter()
            .zip(&window.order)
            .map(|(it, (_, options))| SortField::new_with_options(it.data_type().clone(), *options));
        let keys = RowConverter::new(fields.collect())?.convert_columns(&values)?;
        let rest = |row: u32| keys.row(row as usize).data().get(PREFIX_BYTES..).unwrap_or_default();
        let entry = |row: &u32| {
            let (key, mut prefix) = (keys.row(*row as usize).data(), [0; PREFIX_BYTES]);
            let length = key.len().min(PREFIX_BYTES);
            prefix[..length].copy_from_slice(&key[..length]);
            let prefix = u128::from_be_bytes(prefix);
            (((prefix >> 64) as u64, prefix as u64), *row)
        };
        let (mut entries, mut leads_peers, mut checked) = (Vec::new(), Vec::with_capacity(order.len()), 0);
        for partition in self.partitions() {
            if partition.end - checked > ROWS_BETWEEN_CHECKS {
                checked = checkpoint().map(|()| partition.end)?;
            }
            entries.clear();
            entries.extend(order[partition.clone()].iter().map(entry));
            let compare = |one: &((u64, u64), u32), other: &((u64, u64), u32)| {
                one.0.cmp(&other.0).then_with(|| rest(one.1).cmp(rest(other.1)))
            };
            entries.sort_unstable_by(|one, other| compare(one, other).then(one.1.cmp(&other.1)));
            order[partition].iter_mut().zip(&entries).for_each(|(row, entry)| *row = entry.1);
            leads_peers.push(true);
            leads_peers.extend(entries.windows(2).map(|pair| compare(&pair[0], &pair[1]).is_ne()));
        }
        Ok(leads_peers)
    }

    pub fn partitions(&self) -> impl ExactSizeIterator<Item = Range<usize>> {
        self.partitions.windows(2).map(|pair| pair[0] as usize..pair[1] as usize)
    }

    /// Returns the groups of peers within a partition.
    pub fn peers(&self, partition: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        self.leads_peers[partition.clone()].chunk_by(|_, leads| !leads).scan(partition.start, |end, peers| {
            *end += peers.len();
            Some(*end - peers.len()..*end)
        })
    }
}
