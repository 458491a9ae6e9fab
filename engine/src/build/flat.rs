//! The fact table joined to some of the model's lookups.

use std::collections::BTreeSet;

use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Expr, JoinType, LogicalPlanBuilder, ident};

use crate::context::Context;
use crate::cube::block::table_alias;
use crate::cube::{Join, JoinKind, Model};
use crate::error::Result;

/// Adds the tables through which those in `positions` are reached.
pub fn with_parents(model: &Model, mut positions: BTreeSet<usize>) -> BTreeSet<usize> {
    for join in model.joins.iter().rev() {
        if positions.contains(&join.position) {
            positions.extend(join.parents());
        }
    }
    positions
}

/// The table at `position`, alone.
pub fn scan(context: &Context, model: &Model, position: usize) -> Result<LogicalPlanBuilder> {
    let name = position.checked_sub(1).map_or(&model.fact, |join| &model.joins[join].table);
    LogicalPlanBuilder::scan("source", provider_as_source(context.source(context.catalog.table(name)?)), None)
}

/// Joins the tables at `positions`, which must include their parents. `added` gives further columns for
/// the lookup at a position.
pub fn join(
    context: &Context,
    model: &Model,
    positions: &BTreeSet<usize>,
    kind_of: impl Fn(&Join) -> JoinKind,
    added: impl Fn(usize) -> Vec<Expr>,
) -> Result<LogicalPlanBuilder> {
    let mut flat = scan(context, model, 0)?.alias(table_alias(0))?;
    for join in model.joins.iter().filter(|join| positions.contains(&join.position)) {
        let lookup = scan(context, model, join.position)?;
        let columns: Vec<_> = lookup.schema().fields().iter().map(|field| ident(field.name())).collect();
        let lookup =
            lookup.project([columns, added(join.position)].concat())?.alias(table_alias(join.position))?;
        // The left side is the one that DataFusion holds in memory.
        let join_type = if kind_of(join) == JoinKind::Left { JoinType::Right } else { JoinType::Inner };
        flat = lookup.join_on(
            flat.build()?,
            join_type,
            join.keys.iter().map(|key| key.own.clone().eq(key.foreign.clone())),
        )?;
    }
    Ok(flat)
}
