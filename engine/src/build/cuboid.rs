//! Computes one cuboid, sorted by its dimensions, and writes it.

use std::collections::BTreeSet;

use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{LogicalPlanBuilder, ident, lit};

use super::flat;
use crate::catalog::ItemId;
use crate::compute::Lane;
use crate::context::Context;
use crate::cube::block::tables_in;
use crate::cube::{BuiltCuboid, CuboidTable, JoinProof, Model, dimension_column};
use crate::error::Result;
use crate::execute::run_plan;
use crate::storage::{Layout, write_parquet};

pub async fn build(
    context: &Context,
    model: &Model,
    proofs: &[JoinProof],
    parent: Option<&BuiltCuboid>,
    dimensions: Vec<ItemId>,
    path: String,
) -> Result<BuiltCuboid> {
    let grouped = match parent {
        Some(parent) => from_parent(context, model, parent, &dimensions)?,
        None => from_source(context, model, proofs, &dimensions)?,
    };
    let plan = match dimensions.as_slice() {
        // Totals of nothing are still one row, but a cuboid has a row only where the source has some.
        [] => grouped.filter(ident(model.states[0].field.name()).gt(lit(0_i64)))?,
        _ => grouped.sort(dimensions.iter().map(|id| ident(dimension_column(*id)).sort(true, true)))?,
    };
    let rows = run_plan(context, plan.build()?, Lane::Parallel).await?;
    let file = write_parquet(&context.engine.warehouse, path, Layout::Cuboid, rows).await?;
    Ok(BuiltCuboid { dimensions, files: vec![file] })
}

fn from_parent(
    context: &Context,
    model: &Model,
    parent: &BuiltCuboid,
    dimensions: &[ItemId],
) -> Result<LogicalPlanBuilder> {
    let keys = dimensions.iter().map(|id| ident(dimension_column(*id)));
    let merges = model
        .states
        .iter()
        .map(|stored| stored.state.kind.merge(ident(stored.field.name())).alias(stored.field.name()));
    CuboidTable::plan(&context.engine.warehouse, model, parent)?.aggregate(keys, merges)
}

/// Joins only the lookups that the cuboid reads or that change which fact rows there are.
fn from_source(
    context: &Context,
    model: &Model,
    proofs: &[JoinProof],
    dimensions: &[ItemId],
) -> Result<LogicalPlanBuilder> {
    let keys = || model.dimensions_of(dimensions);
    let inputs =
        keys().map(|key| &key.expression).chain(model.states.iter().map(|stored| &stored.state.input));
    let mut needed: BTreeSet<_> = inputs.chain(&model.filter).flat_map(tables_in).collect();
    needed.extend(
        model
            .joins
            .iter()
            .zip(proofs)
            .filter(|(join, proof)| !proof.allows_omitting(join))
            .map(|(join, _)| join.position),
    );

    let mut flat = flat::join(context, model, &flat::with_parents(model, needed), |join| join.kind)?;
    if let Some(filter) = conjunction(model.filter.clone()) {
        flat = flat.filter(filter)?;
    }
    let states = model
        .states
        .iter()
        .map(|stored| stored.state.kind.accumulate(stored.state.input.clone()).alias(stored.field.name()));
    flat.aggregate(keys().map(|key| key.expression.clone().alias(key.field.name())), states)
}
