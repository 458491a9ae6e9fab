//! Samples a table's columns from a few blocks, and estimates how many distinct values they have.

use std::collections::HashMap;
use std::sync::Arc;

use cubegate_base::error::Result;
use cubegate_base::integers::{Span, integers, is_integral, mix};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, new_empty_array};
use datafusion::arrow::compute::concat;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use futures::future::try_join_all;
use roaring::RoaringBitmap;

use crate::cache::Sample;
use crate::morsel::MorselReader;
use crate::selection::Rows;
use crate::table::{Origin, ScanTable, hash_of};

const SAMPLED_BLOCKS: usize = 8;
const SAMPLED_ROWS: usize = 8192;
/// So many neighbours are compared in each block, to see whether equal values come in runs.
const COMPARED_ROWS: usize = 1024;

/// What one block shows of a column.
struct Glimpse {
    values: ArrayRef,
    /// The share of rows that differ from the row before.
    changes: f64,
}

fn hashes(values: &ArrayRef) -> Result<Vec<u64>> {
    let mut hashes = vec![0; values.len()];
    create_hashes([values], &RandomState::default(), &mut hashes)?;
    Ok(hashes)
}

/// Samples the same rows of each column from the candidates, which have `rows` rows.
pub async fn samples(
    table: &Arc<ScanTable>,
    candidates: &[RoaringBitmap],
    rows: usize,
    columns: &[usize],
) -> Result<Vec<Arc<Sample>>> {
    let files =
        || table.files.iter().zip(candidates).enumerate().filter(|(_, (_, blocks))| !blocks.is_empty());
    let whole = files().fold(rows as u64, |all, (_, (it, blocks))| {
        hash_of((all, it.file.number, blocks.min(), blocks.max(), blocks.len()))
    });
    let key = |column: usize| {
        let field = table.schema.field(column);
        hash_of((whole, field.name(), field.data_type()))
    };
    let mut found = Vec::from_iter(columns.iter().map(|column| table.cache.samples.get(&key(*column))));
    let missing = Vec::from_iter((0..columns.len()).filter(|place| found[*place].is_none()));
    if !missing.is_empty() {
        let wanted = Vec::from_iter(missing.iter().map(|place| columns[*place]));
        let all = Vec::from_iter(
            files().flat_map(|(file, (_, blocks))| blocks.iter().map(move |block| (file, block))),
        );
        let count = all.len().min(SAMPLED_BLOCKS);
        let chosen = Vec::from_iter((0..count).map(|place| all[(2 * place + 1) * all.len() / (2 * count)]));
        let seen: usize =
            chosen.iter().map(|(file, block)| table.files[*file].file.rows_of(*block).len()).sum();
        let stride = seen.div_ceil(SAMPLED_ROWS).max(1);
        let glimpses =
            try_join_all(chosen.iter().map(|block| glimpse(table, *block, stride, &wanted))).await?;
        for (own, place) in missing.into_iter().enumerate() {
            let glimpses = Vec::from_iter(glimpses.iter().map(|block| &block[own]));
            let sample = Arc::new(summarize(table, columns[place], &glimpses, rows, count == all.len())?);
            table.cache.samples.insert(key(columns[place]), sample.clone());
            found[place] = Some(sample);
        }
    }
    Ok(found.into_iter().flatten().collect())
}

async fn glimpse(
    table: &Arc<ScanTable>,
    (file, block): (usize, u32),
    stride: usize,
    columns: &[usize],
) -> Result<Vec<Glimpse>> {
    // With no size to go by, the cache takes the blocks only into free room.
    let mut reader = MorselReader::new(table.clone(), file, usize::MAX);
    reader.enter(block);
    reader.load(columns, &[]).await?;
    let rows = table.files[file].file.rows_of(block).len();
    // Evenly spaced rows could all fall on the same value of a column that repeats itself.
    let chosen = (0..rows)
        .step_by(stride)
        .map(|first| first + (mix(first as u64) >> 32) as usize % stride.min(rows - first));
    let chosen = Vec::from_iter(chosen.map(|row| row as u32));
    let of_column = |column: &usize| {
        let (block, compared) = (reader.loaded(*column), rows.min(COMPARED_ROWS));
        let neighbours = hashes(&block.values(&Rows::Run(0..compared))?)?;
        let changes = neighbours.chunk_by(|one, next| one == next).count() as f64 / compared as f64;
        Ok(Glimpse { values: block.values(&Rows::Listed(&chosen))?, changes })
    };
    columns.iter().map(of_column).collect()
}

fn summarize(
    table: &ScanTable,
    column: usize,
    glimpses: &[&Glimpse],
    rows: usize,
    has_all_blocks: bool,
) -> Result<Sample> {
    let mut values = match glimpses {
        [] => new_empty_array(table.schema.field(column).data_type()),
        _ => concat(&Vec::from_iter(glimpses.iter().map(|it| it.values.as_ref())))?,
    };
    if let Some(texts) = values.as_string_view_opt() {
        values = Arc::new(texts.gc());
    }
    let mut counts = HashMap::<u64, u32, foldhash::fast::FixedState>::default();
    hashes(&values)?.into_iter().for_each(|hash| *counts.entry(hash).or_default() += 1);
    let seen = |times: u32| counts.values().filter(|it| **it == times).count() as f64;
    // Chao's estimator takes the values seen once and twice as a measure of those not seen.
    let unseen = seen(1) * (seen(1) - 1.0).max(0.0) / (2.0 * (seen(2) + 1.0));
    let is_unique = seen(1) == values.len() as f64;
    let mut distinct = if is_unique { rows as f64 } else { counts.len() as f64 + unseen };
    let runs = rows as f64 * glimpses.iter().map(|it| it.changes).sum::<f64>() / glimpses.len().max(1) as f64;
    if let Some(span) = span_of(table, column) {
        let is_narrow = |it: &&Glimpse| {
            Span::of(&integers(&it.values), it.values.nulls())
                .is_none_or(|own| own.width() < span.width() / 4)
        };
        // The blocks of a sorted column share no values, so those that were not sampled have new ones.
        if !has_all_blocks && glimpses.iter().all(is_narrow) {
            distinct = runs;
        }
        distinct = distinct.min(span.width() as f64 + 1.0);
    }
    let most = if values.len() >= rows { counts.len() as f64 } else { runs.max(counts.len() as f64) };
    Ok(Sample { values, distinct: distinct.min(most).max(1.0) })
}

/// Returns the bounds of an integral column in all files, if their footers have them.
fn span_of(table: &ScanTable, column: usize) -> Option<Span> {
    is_integral(table.schema.field(column).data_type()).then_some(())?;
    let mut spans = Vec::new();
    for scanned in table.files.iter().filter(|it| it.file.rows() > 0) {
        let ends = match &scanned.columns[column] {
            Origin::Constant(value) => vec![value.clone()],
            Origin::Stored(stored, conversion) => {
                let bounds = scanned.file.bounds(*stored)?;
                vec![
                    conversion.apply(bounds.least.clone()).ok()?,
                    conversion.apply(bounds.greatest.clone()).ok()?,
                ]
            }
        };
        spans.extend(ends.iter().filter_map(|it| Span::of(&integers(it), it.nulls())));
    }
    spans.into_iter().reduce(Span::union)
}
