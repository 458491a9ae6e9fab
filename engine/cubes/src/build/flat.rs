//! Plans the flat table, which is the fact table joined to some of the model's lookups.

use std::collections::{BTreeMap, BTreeSet};

use cubegate_base::error::Result;
use datafusion::logical_expr::{Expr, JoinType, LogicalPlanBuilder, ident};

use crate::model::{Join, JoinKind, JoinProof, Model, table_alias};
use crate::segment::GlobalDictionary;

/// What one pass reads.
pub struct FlatTable {
    /// The rows of each table, by its position in the model.
    pub tables: Vec<LogicalPlanBuilder>,
    pub proofs: Vec<JoinProof>,
    /// The global dictionary of each state whose values are not their own ids, by the state's name.
    pub global_dictionaries: BTreeMap<String, GlobalDictionary>,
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

/// Joins the tables at `positions`, which must include their parents. `added` gives further columns for
/// the lookup at a position.
pub fn join(
    model: &Model,
    FlatTable { tables, .. }: &FlatTable,
    positions: &BTreeSet<usize>,
    kind_of: impl Fn(&Join) -> JoinKind,
    added: impl Fn(usize) -> Vec<Expr>,
) -> Result<LogicalPlanBuilder> {
    let mut flat = tables[0].clone().alias(table_alias(0))?;
    for join in model.joins.iter().filter(|join| positions.contains(&join.position)) {
        let lookup = tables[join.position].clone();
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
