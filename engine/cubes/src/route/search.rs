//! Finds the cheapest cuboid of one segment over which a grouping can be rewritten.
//!
//! ```sql
//! -- The cuboids are (region, day, product), (region, day) and (product).
//! SELECT region, SUM(price) FROM sales GROUP BY region
//! -- becomes, over the one with the fewest rows among those that can answer,
//! SELECT region, finish_sum(merge_sums(price_sum)) FROM cuboid_of_region_and_day GROUP BY region
//! ```

use std::collections::{BTreeSet, HashSet};

use cubegate_base::expressions::{constant, is_widening};
use cubegate_functions::measure::recipe_for;
use cubegate_storage::catalog::{CubeDefinition, ItemId};
use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::{BinaryExpr, Cast, Expr, Operator, ident};

use super::rewrite::{MatchedQuery, Rewritten};
use crate::model::{Derivation, Dimension, JoinProof, dimension_column};
use crate::reason::Refusal;
use crate::segment::{BuiltCuboid, Manifest};
use crate::workload::DimensionUsage;

pub struct Search<'a> {
    pub query: &'a MatchedQuery<'a>,
    pub manifest: &'a Manifest,
    /// The proofs to rely on. They may be weaker than the manifest's, so that other segments can take part.
    pub proofs: &'a [JoinProof],
}

/// A cuboid that can answer, and the query over it.
pub struct Candidate<'a> {
    /// The number of rows in the cuboid and in the lookups that are joined to it.
    pub cost: u64,
    pub cuboid: &'a BuiltCuboid,
    pub rewritten: Rewritten,
}

impl<'a> Search<'a> {
    fn rewrite(&self, dimensions: &[ItemId]) -> Result<Rewritten, Refusal> {
        self.query.rewrite(Derivation::new(self.query.model, self.proofs, dimensions), &self.manifest.states)
    }

    /// Returns the dimensions that read only columns which the query, or a join, reads.
    fn relevant_dimensions(&self) -> Vec<ItemId> {
        let MatchedQuery { model, matched, keys, calls, .. } = self.query;
        let outer_conditions =
            matched.extra_tables.iter().flat_map(|extra_table| extra_table.outer_on.iter().flatten());
        let join_keys =
            model.joins.iter().flat_map(|join| &join.keys).flat_map(|key| [&key.foreign, &key.own]);
        let expressions = keys.iter().chain(&matched.conditions).chain(calls.iter().map(|(call, _)| call));
        let read: HashSet<_> =
            expressions.chain(outer_conditions).chain(join_keys).flat_map(Expr::column_refs).collect();
        model
            .dimensions
            .iter()
            .filter(|dimension| dimension.expression.column_refs().is_subset(&read))
            .map(|dimension| dimension.id)
            .collect()
    }

    /// Chooses a table index. All have the same rows, so the best is the one sorted by what the query filters on.
    fn table_index(&self) -> Option<Candidate<'a>> {
        let candidates = self.manifest.table_indexes.iter().filter_map(|index| {
            Some(Candidate {
                cost: index.rows(),
                cuboid: index,
                rewritten: self.rewrite(&index.dimensions).ok()?,
            })
        });
        candidates.min_by_key(|Candidate { cuboid: index, rewritten, .. }| {
            let filtered =
                index.dimensions.iter().position(|id| rewritten.filters_by(&dimension_column(*id)));
            (filtered.unwrap_or(usize::MAX), rewritten.lookups.len())
        })
    }

    pub fn cheapest(&self) -> Option<Candidate<'a>> {
        if self.query.is_detail {
            return self.table_index();
        }
        let relevant = self.relevant_dimensions();
        let mut cuboids = Vec::from_iter(&self.manifest.cuboids);
        cuboids.sort_by_key(|cuboid| cuboid.rows());
        let mut tried = HashSet::new();
        let mut best = None::<Candidate>;
        for cuboid in cuboids {
            if best.as_ref().is_some_and(|best| best.cost <= cuboid.rows()) {
                break;
            }
            let useful = Vec::from_iter(relevant.iter().copied().filter(|id| cuboid.dimensions.contains(id)));
            if tried.insert(useful.clone())
                && let Ok(rewritten) = self.rewrite(&useful)
            {
                let cost = cuboid.rows()
                    + rewritten.lookups.keys().map(|it| self.manifest.lookup_rows(*it)).sum::<u64>();
                best = best.filter(|best| best.cost <= cost).or(Some(Candidate { cost, cuboid, rewritten }));
            }
        }
        best
    }

    /// Returns the `TOP_N` cuboids that can answer. Such a list of the greatest sums answers only if it is neither
    /// added to another nor thinned out.
    pub fn rankings(&self, (rows, call): (usize, usize)) -> impl Iterator<Item = Candidate<'a>> {
        let MatchedQuery { model, calls, sets, .. } = self.query;
        let states = if let Expr::AggregateFunction(call) = &calls[call].0 {
            recipe_for(call).map(|recipe| recipe.states)
        } else {
            None
        };
        self.manifest.rankings.iter().filter_map(move |(measure, cuboid)| {
            let ranking = model.rankings.iter().find(|ranking| ranking.id == *measure && rows <= ranking.rows)?;
            let rewritten = self.rewrite(&cuboid.dimensions).ok()?;
            let is_whole = |dimension: &Dimension| {
                let column = ident(dimension.field.name());
                let fixes = |condition: &Expr| matches!(condition, Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) if is_same_value(left, &column, dimension.field.data_type()) && constant(right).is_some());
                rewritten.keys.contains(&column) || rewritten.conditions.iter().any(fixes)
            };
            let is_exact = states.as_deref() == Some(std::slice::from_ref(&ranking.sum))
                && sets.is_none()
                && rewritten.lookups.is_empty()
                && rewritten.extra_tables.is_empty()
                && !rewritten.filters_by(&dimension_column(ranking.key))
                && cuboid.dimensions.last() == Some(&ranking.key)
                && model.dimensions_of(&cuboid.dimensions).filter(|it| is_whole(it)).count() == cuboid.dimensions.len();
            is_exact.then(|| Candidate { cost: cuboid.rows(), cuboid, rewritten })
        })
    }

    /// Returns the dimensions of the least cuboid that would answer, or what even a cuboid of all dimensions would
    /// lack.
    pub fn least_cuboid(&self, definition: &CubeDefinition) -> Result<DimensionUsage<ItemId>, Refusal> {
        if self.query.is_detail {
            let refusals =
                self.manifest.table_indexes.iter().filter_map(|it| self.rewrite(&it.dimensions).err());
            return Err(Refusal::TableIndexes(refusals.collect()));
        }
        let declared = BTreeSet::from_iter(
            self.query.model.cuboids.iter().flatten().chain(definition.dimensions.iter().map(|it| &it.id)),
        );
        let mut needed =
            Vec::from_iter(self.relevant_dimensions().into_iter().filter(|id| declared.contains(id)));
        let lookups = self.rewrite(&needed)?.lookups.len();
        for id in needed.clone() {
            let fewer = Vec::from_iter(needed.iter().copied().filter(|kept| *kept != id));
            if self.rewrite(&fewer).is_ok_and(|rewritten| rewritten.lookups.len() <= lookups) {
                needed = fewer;
            }
        }
        Ok(self.rewrite(&needed)?.usage(needed))
    }
}

fn is_same_value(operand: &Expr, column: &Expr, column_type: &DataType) -> bool {
    match operand {
        Expr::Cast(Cast { expr, field }) => **expr == *column && is_widening(column_type, field.data_type()),
        _ => operand == column,
    }
}
