//! Estimates the sizes of cuboids from a random sample of the joined rows.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use cubegate_base::error::{Result, bail};
use cubegate_exec::mode::RunMode;
use cubegate_storage::catalog::ItemId;
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::functions::math::random;
use datafusion::functions_aggregate::count::count;
use datafusion::logical_expr::{Expr, lit};
use datafusion::physical_plan::aggregates::group_values::new_group_values;
use datafusion::physical_plan::aggregates::order::GroupOrdering;
use datafusion::scalar::ScalarValue;
use futures::TryStreamExt;

use super::flat::FlatTable;
use super::input::{Input, InputRows};
use crate::context::CubeContext;
use crate::model::{JoinProof, Model, SEGMENT};

const SAMPLE_ROWS: f64 = 32_768.0;
/// Joins can multiply the rows that were drawn.
const MOST_JOINED_ROWS: usize = 1 << 18;
/// The bytes that a numeric state takes in a cuboid's file.
const STATE_BYTES: f64 = 6.0;
/// A sketch or a set grows by about this many bytes for each of its facts.
const GROWING_STATE_BYTES: f64 = 3.0;
const LARGEST_SKETCH: f64 = 16_384.0;

/// Estimates of how large a cube's source and cuboids are.
pub trait Sizes {
    /// The number of joined rows.
    fn facts(&self) -> f64;

    fn values(&self, dimension: ItemId) -> f64;

    fn rows(&self, cuboid: &[ItemId]) -> f64;

    /// The bytes of the cuboid's files, if it has that many rows.
    fn bytes(&self, cuboid: &[ItemId], rows: f64) -> f64;
}

pub struct Sample {
    facts: f64,
    length: usize,
    /// For each dimension a number for each row's value, and an estimate of how many values there are.
    columns: BTreeMap<ItemId, (Vec<u32>, f64)>,
    /// For each state, the most bytes that it can take in a row.
    states: Vec<f64>,
}

impl Sample {
    /// Samples all rows that the model's tables have now.
    pub async fn of_source(context: &CubeContext, model: &Model) -> Result<Self> {
        let tables =
            model.tables().map(|name| context.view.source(name)?.plan()).collect::<Result<Vec<_>>>()?;
        let counting = tables[0].clone().aggregate(Vec::<Expr>::new(), [count(lit(1_i64))])?.build()?;
        let [ScalarValue::Int64(Some(facts))] =
            context.runner.all_rows(counting, RunMode::Parallel).await?.concat()[..]
        else {
            bail!(Internal, "counting gave no number")
        };
        let proofs = vec![JoinProof { at_most_once: false, always_matched: false }; model.joins.len()];
        Self::of(
            context,
            model,
            &FlatTable { tables, proofs, global_dictionaries: BTreeMap::new() },
            facts.cast_unsigned(),
        )
        .await
    }

    pub(super) async fn of(
        context: &CubeContext,
        model: &Model,
        flat: &FlatTable,
        fact_rows: u64,
    ) -> Result<Self> {
        let share = (SAMPLE_ROWS / fact_rows as f64).min(1.0);
        let mut tables = flat.tables.clone();
        tables[0] = tables[0].clone().filter(random().call(Vec::new()).lt(lit(share)))?;
        let flat = FlatTable { tables, proofs: flat.proofs.clone(), global_dictionaries: BTreeMap::new() };
        let indexed = model.table_indexes.concat();
        let dimensions =
            Vec::from_iter(model.dimensions.iter().map(|it| it.id).filter(|id| !indexed.contains(id)));
        let rows = Input { context, model, origin: InputRows::Source(&flat) }.ungrouped(&dimensions)?;
        let mut batches =
            context.runner.run(rows.limit(0, Some(MOST_JOINED_ROWS))?.build()?, RunMode::Parallel).await?;

        let mut encoders = Vec::new();
        for field in &batches.schema().fields()[..dimensions.len()] {
            encoders.push((
                new_group_values(Arc::new(Schema::new([field.clone()])), &GroupOrdering::None)?,
                Vec::new(),
            ));
        }
        let mut length = 0;
        let mut numbers = Vec::new();
        while let Some(batch) = batches.try_next().await? {
            length += batch.num_rows();
            for ((values, all), column) in encoders.iter_mut().zip(batch.columns()) {
                values.intern(std::slice::from_ref(column), &mut numbers)?;
                all.extend(numbers.iter().map(|number| *number as u32));
            }
        }
        let facts = length as f64 / share;
        let columns = encoders.into_iter().map(|(_, numbers)| {
            let values = distinct(numbers.iter().map(|number| u64::from(*number)), facts);
            (numbers, values)
        });
        let states = model.states.iter().map(|stored| match stored.field.data_type() {
            DataType::List(_) => f64::INFINITY,
            _ if stored.state.kind.holds_ids => f64::INFINITY,
            _ if stored.state.kind.repeated.is_some() => STATE_BYTES,
            _ => LARGEST_SKETCH,
        });
        Ok(Self {
            facts,
            length,
            columns: dimensions.into_iter().zip(columns).collect(),
            states: states.collect(),
        })
    }
}

/// Estimates how many values `all` rows have, from the keys of some. Chao's estimator tells from those that came once
/// and twice how many did not come, and Shen, Chao and Lin's formula how many of those the other rows bring.
fn distinct(keys: impl Iterator<Item = u64>, all: f64) -> f64 {
    let mut counts = HashMap::<u64, u32, foldhash::fast::FixedState>::default();
    keys.for_each(|key| *counts.entry(key).or_default() += 1);
    let [once, twice] = [1, 2].map(|times| counts.values().filter(|count| **count == times).count() as f64);
    let drawn = f64::from(counts.values().sum::<u32>());
    let unseen = once * (once - 1.0) / (2.0 * (twice + 1.0));
    let met =
        if unseen > 0.0 { unseen * -(-(all - drawn) * once / (drawn * unseen + once)).exp_m1() } else { 0.0 };
    (counts.len() as f64 + met).max(1.0)
}

impl Sizes for Sample {
    fn facts(&self) -> f64 {
        self.facts
    }

    fn values(&self, dimension: ItemId) -> f64 {
        self.columns.get(&dimension).map_or(1.0, |(_, values)| *values)
    }

    /// Estimates the cuboid's rows in all segments together.
    fn rows(&self, cuboid: &[ItemId]) -> f64 {
        let mut keys = vec![0_u64; self.length];
        let mut most = 1.0;
        let ids = cuboid.iter().filter(|id| **id != SEGMENT).chain([&SEGMENT]);
        for (numbers, values) in ids.filter_map(|id| self.columns.get(id)) {
            for (key, number) in keys.iter_mut().zip(numbers) {
                *key = key.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29) ^ u64::from(*number);
            }
            most *= values;
        }
        distinct(keys.into_iter(), self.facts).min(most)
    }

    fn bytes(&self, cuboid: &[ItemId], rows: f64) -> f64 {
        // Sorting leaves about half of the bits that the values' numbers have.
        let dimensions: f64 = cuboid.iter().map(|id| self.values(*id).log2() / 16.0).sum();
        let growing = STATE_BYTES + GROWING_STATE_BYTES * self.facts / rows;
        rows * (dimensions + self.states.iter().map(|most| most.min(growing)).sum::<f64>())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn evenly_spread_values_are_estimated_within_a_quarter() {
        let mut random = fastrand::Rng::with_seed(8);
        let all = 60e6;
        for values in [1, 50, 20_000, 400_000, 5_000_000] {
            let estimate = distinct((0..SAMPLE_ROWS as u32).map(|_| random.u64(..values)), all);
            assert!((0.75..1.25).contains(&(estimate / values as f64)), "{estimate} for {values}");
        }
        assert!(distinct(0..SAMPLE_ROWS as u64, all) > 0.9 * all);
        assert_eq!(distinct(0..100, 100.0), 100.0);
    }
}
