//! Derives what a cuboid can tell about the source rows that each of its rows stands for: its dimensions, what is
//! computed from them, and the columns of each lookup whose key it has.
//!
//! ```sql
//! -- The cuboid has the dimensions region and day, and day is the unique key of the lookup dates.
//! SELECT upper(region), d_year FROM sales JOIN dates ON day = d_day
//! -- becomes
//! SELECT upper(cuboid.region), d_year FROM cuboid JOIN dates ON d_day = cuboid.day
//! ```

use std::collections::BTreeMap;

use cubegate_base::expressions::is_plain_column;
use cubegate_storage::catalog::ItemId;
use datafusion::common::Column;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, ident};

use super::block::position_of;
use super::grain::from_finer_grain;
use super::{JoinKind, JoinProof, Model, dimension_column};

#[derive(Clone)]
pub struct Derivation<'a> {
    model: &'a Model,
    pub proofs: &'a [JoinProof],
    /// Each expression that a dimension's column can replace.
    known: Vec<(&'a Expr, ItemId)>,
    /// The lookups that are needed so far, by position, with the conditions that join them.
    pub lookups: BTreeMap<usize, Vec<Expr>>,
}

impl<'a> Derivation<'a> {
    pub fn new(model: &'a Model, proofs: &'a [JoinProof], cuboid: &'a [ItemId]) -> Self {
        let known =
            model.dimensions_of(cuboid).map(|dimension| (&dimension.expression, dimension.id)).collect();
        let mut derivation = Self { model, proofs, known, lookups: BTreeMap::new() };
        for (one, other) in derivation.twins() {
            derivation.known.extend(derivation.dimension_for(one).map(|id| (other, id)));
        }
        derivation
    }

    /// Returns the pairs of join keys that have the same value in each row of the cube, both ways round.
    pub fn twins(&self) -> Vec<(&'a Expr, &'a Expr)> {
        let keys = self
            .model
            .joins
            .iter()
            .filter(|join| self.always_matches(join.position))
            .flat_map(|join| &join.keys);
        keys.filter(|key| key.identical)
            .flat_map(|key| [(&key.foreign, &key.own), (&key.own, &key.foreign)])
            .collect()
    }

    /// Whether each row of the cube has a partner in the lookup.
    pub fn always_matches(&self, position: usize) -> bool {
        self.model.joins[position - 1].kind == JoinKind::Inner || self.proofs[position - 1].always_matched
    }

    fn dimension_for(&self, expression: &Expr) -> Option<ItemId> {
        self.known.iter().find(|(known, _)| *known == expression).map(|(_, id)| *id)
    }

    /// Restates the expression over the cuboid and its lookups. Columns of tables outside the model stay as they are.
    /// The error is a column that cannot be derived.
    pub fn resolve(&mut self, expression: &Expr) -> Result<Expr, Column> {
        let (resolved, left_over) = self.over_dimensions(expression);
        let before = self.lookups.clone();
        match left_over
            .into_iter()
            .find(|column| !position_of(column).is_some_and(|position| self.join(position)))
        {
            Some(missing) => {
                self.lookups = before;
                Err(missing)
            }
            None => Ok(resolved),
        }
    }

    /// Replaces the largest parts that are dimensions, and also returns the columns that are left.
    fn over_dimensions(&self, expression: &Expr) -> (Expr, Vec<Column>) {
        let mut left_over = Vec::new();
        let replaced = expression.clone().transform_down(|part| {
            let own = self.dimension_for(&part).map(|id| ident(dimension_column(id)));
            if let Some(replacement) =
                own.or_else(|| from_finer_grain(&part, &self.known, &self.model.schema))
            {
                return Ok(Transformed::new(replacement, true, TreeNodeRecursion::Jump));
            } else if let Expr::Column(column) = &part {
                left_over.push(column.clone());
            }
            Ok(Transformed::no(part))
        });
        (replaced.expect("replacing cannot fail").data, left_over)
    }

    /// Makes the columns of the table at a position available, and returns whether that was possible.
    pub fn join(&mut self, position: usize) -> bool {
        if position > self.model.joins.len() || self.lookups.contains_key(&position) {
            return true;
        } else if position == 0 || !self.proofs[position - 1].at_most_once {
            return false;
        }
        let conditions = self.model.joins[position - 1].keys.iter().map(|key| {
            // The lookup's own key is NULL where it had no partner, so it finds the same one.
            let (own, left_over) = self.over_dimensions(&key.own);
            let value = if left_over.is_empty() && is_plain_column(&key.own) {
                own
            } else {
                self.resolve(&key.foreign).ok()?
            };
            Some(key.own.clone().eq(value))
        });
        let conditions: Option<Vec<_>> = conditions.collect();
        conditions.map(|conditions| self.lookups.insert(position, conditions)).is_some()
    }
}
