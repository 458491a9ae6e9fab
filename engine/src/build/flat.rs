//! The fact table joined to some of the model's lookups.

use std::collections::BTreeSet;

use datafusion::common::Column;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Expr, JoinType, LogicalPlanBuilder, ident, lit};

use crate::catalog::Name;
use crate::context::Context;
use crate::cube::block::table_alias;
use crate::cube::{Join, JoinKind, Model};
use crate::error::Result;

/// No user's column has this name, as theirs are in lower case.
const MATCHED: &str = "Matched";

/// True where the lookup at `position` had a partner, else NULL.
pub fn matched(position: usize) -> Expr {
    Column::new(Some(table_alias(position)), MATCHED).into()
}

/// Adds the tables through which those in `positions` are reached.
pub fn with_parents(model: &Model, mut positions: BTreeSet<usize>) -> BTreeSet<usize> {
    for join in model.joins.iter().rev() {
        if positions.contains(&join.position) {
            positions.extend(join.parents());
        }
    }
    positions
}

/// Joins the tables at `positions`, which must include their parents.
pub fn join(
    context: &Context,
    model: &Model,
    positions: &BTreeSet<usize>,
    kind_of: impl Fn(&Join) -> JoinKind,
) -> Result<LogicalPlanBuilder> {
    let scan = |name: &Name| {
        let source = context.source(context.catalog.table(name)?);
        LogicalPlanBuilder::scan("source", provider_as_source(source), None)
    };
    let mut flat = scan(&model.fact)?.alias(table_alias(0))?;
    for join in model.joins.iter().filter(|join| positions.contains(&join.position)) {
        let lookup = scan(&join.table)?;
        let columns: Vec<_> = lookup.schema().fields().iter().map(|field| ident(field.name())).collect();
        let lookup = lookup
            .project(columns.into_iter().chain([lit(true).alias(MATCHED)]))?
            .alias(table_alias(join.position))?;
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
