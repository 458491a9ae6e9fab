//! Joins a pair of spilled files on one thread.
//!
//! If the build side's file does not fit either, both are dealt out again. Where that cannot help, because the rows have
//! equal keys or none, the build side is held a chunk at a time, and the probe side is read once for each chunk.

use std::sync::Arc;

use cubegate_base::error::Result;
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};

use super::build::{Builder, Built, Pair};
use super::probe::{Earlier, probe};
use super::spec::Side;
use crate::operators::spill::DEEPEST_SPILL;
use crate::operators::step::Batches;

pub fn join_pair(builder: Builder, pair: Pair) -> Batches {
    if pair.depth == DEEPEST_SPILL {
        return join_in_chunks(builder, pair);
    }
    let built = builder.clone().build(vec![(pair.build)()], vec![(pair.probe)()], pair.depth);
    let rows = built.map_ok(move |built| match built {
        Built::Table(table) => probe(table, (pair.probe)(), None),
        Built::Spilled(pairs) => {
            let pairs = std::mem::take(&mut *pairs.lock());
            stream::iter(pairs).flat_map(move |pair| join_pair(builder.clone(), pair)).boxed()
        }
    });
    rows.try_flatten_stream().boxed()
}

/// The last chunk is empty, and its pass gives the probe rows that stand alone.
fn join_in_chunks(builder: Builder, pair: Pair) -> Batches {
    let (earlier, probes) = (Earlier::default(), pair.probe);
    let passes = stream::try_unfold(Some((pair.build)()), move |left| {
        let (builder, earlier, probes) = (builder.clone(), earlier.clone(), probes.clone());
        async move {
            let Some(mut left) = left else { return Ok(None) };
            let (rows, memory) = builder.holding(Side::Build).hold_some(&mut left).await?;
            let left = (rows.num_rows() > 0).then_some(left);
            let table = Arc::new(builder.table(rows, memory, DEEPEST_SPILL, 1)?);
            Result::<_>::Ok(Some((probe(table, probes(), Some(earlier)), left)))
        }
    });
    passes.try_flatten().boxed()
}
