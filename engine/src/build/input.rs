//! The rows that cuboids are computed from: the joined source, or a cuboid that contains them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use datafusion::common::Column;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{AggregateUDF, Expr, LogicalPlan, LogicalPlanBuilder, ident, lit, when};

use super::dictionary::Dictionary;
use super::flat;
use crate::catalog::ItemId;
use crate::context::Context;
use crate::cube::block::{position_of, table_alias, tables_in};
use crate::cube::{BuiltCuboid, CuboidTable, Dimension, JoinProof, Model, StoredState};
use crate::error::Result;

pub type Dictionaries = BTreeMap<ItemId, Arc<Dictionary>>;

#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub context: &'a Context,
    pub model: &'a Model,
    pub proofs: &'a [JoinProof],
    /// None for the source.
    pub parent: Option<&'a BuiltCuboid>,
}

/// The position and the name of a dimension that is a table's column as it stands.
fn plain_column(dimension: &Dimension) -> Option<(usize, &str)> {
    let Expr::Column(column) = &dimension.expression else { return None };
    Some((position_of(column)?, &column.name))
}

impl Input<'_> {
    fn value_of(&self, dimension: &Dimension) -> Expr {
        self.parent.map_or_else(|| dimension.expression.clone(), |_| ident(dimension.field.name()))
    }

    /// The aggregate that makes a state from these rows, and its argument.
    pub fn state_of(&self, stored: &StoredState) -> (Arc<AggregateUDF>, Expr) {
        let (accumulate, merge) = stored.state.kind.functions();
        self.parent
            .map_or_else(|| (accumulate, stored.state.input.clone()), |_| (merge, ident(stored.field.name())))
    }

    /// The source joins only the lookups that are read, or that change which fact rows there are.
    /// `added` gives further columns for the lookup at a position.
    fn rows(&self, read: &[Expr], added: impl Fn(usize) -> Vec<Expr>) -> Result<LogicalPlanBuilder> {
        let Self { context, model, proofs, parent } = *self;
        if let Some(parent) = parent {
            return CuboidTable::plan(&context.engine.warehouse, model, parent);
        }
        let mut needed: BTreeSet<_> = read.iter().chain(&model.filter).flat_map(tables_in).collect();
        let matters = model.joins.iter().zip(proofs).filter(|(join, proof)| !proof.allows_omitting(join));
        needed.extend(matters.map(|(join, _)| join.position));
        let flat = flat::join(context, model, &flat::with_parents(model, needed), |join| join.kind, added)?;
        conjunction(model.filter.clone()).map_or(Ok(flat.clone()), |filter| flat.filter(filter))
    }

    /// One cuboid by DataFusion alone, for dimensions that cannot be packed.
    pub fn grouped(&self, dimensions: &[ItemId]) -> Result<LogicalPlan> {
        let keys = || self.model.dimensions_of(dimensions);
        let values = Vec::from_iter(keys().map(|key| self.value_of(key).alias(key.field.name())));
        let states = Vec::from_iter(self.model.states.iter().map(|stored| {
            let (aggregate, argument) = self.state_of(stored);
            aggregate.call(vec![argument]).alias(stored.field.name())
        }));
        let rows = self.rows(&[values.as_slice(), &states].concat(), |_| Vec::new())?;
        rows.aggregate(values, states)?
            .sort(Vec::from_iter(keys().map(|key| ident(key.field.name()).sort(true, true))))?
            .build()
    }

    /// The ids of `dimensions`, then each state's argument. A lookup's columns get their ids before the join.
    pub fn encoded(&self, dimensions: &[ItemId], dictionaries: &Dictionaries) -> Result<LogicalPlan> {
        let keys = || self.model.dimensions_of(dimensions);
        let in_lookup =
            |key| plain_column(key).filter(|(position, _)| *position > 0 && self.parent.is_none());
        // No user's column has such a name, as theirs are in lower case.
        let id_name = |key: &Dimension| format!("Id{}", key.id.0);
        let added = |lookup| {
            let own = keys().filter_map(|key| {
                in_lookup(key).filter(|(position, _)| *position == lookup).map(|(_, name)| (key, name))
            });
            own.map(|(key, name)| dictionaries[&key.id].id_of(ident(name)).alias(id_name(key))).collect()
        };
        let ids = keys().map(|key| match in_lookup(key) {
            Some((position, _)) => {
                let id = Expr::from(Column::new(Some(table_alias(position)), id_name(key)));
                when(id.clone().is_null(), lit(0_u32)).otherwise(id)
            }
            None => Ok(dictionaries[&key.id].id_of(self.value_of(key))),
        });
        let arguments = self.model.states.iter().map(|stored| Ok(self.state_of(stored).1));
        let columns = ids.chain(arguments).collect::<Result<Vec<_>>>()?;
        let named =
            columns.iter().enumerate().map(|(place, column)| column.clone().alias(format!("Column{place}")));
        self.rows(&columns, added)?.project(named)?.build()
    }

    /// A dictionary of the source's values for each of `dimensions` that can have one.
    pub async fn dictionaries(&self, dimensions: &[ItemId]) -> Result<Dictionaries> {
        let mut dictionaries = Dictionaries::new();
        // Finding distinct floats merges 0 and -0, which a lookup would then tell apart.
        for dimension in self.model.dimensions_of(dimensions).filter(|it| !it.field.data_type().is_floating())
        {
            let (rows, value) = match plain_column(dimension) {
                Some((position, name)) => (flat::scan(self.context, self.model, position)?, ident(name)),
                None => (
                    self.rows(std::slice::from_ref(&dimension.expression), |_| Vec::new())?,
                    dimension.expression.clone(),
                ),
            };
            let dictionary = Dictionary::collect(self.context, rows, value).await?;
            dictionaries.extend(dictionary.map(|dictionary| (dimension.id, Arc::new(dictionary))));
        }
        Ok(dictionaries)
    }
}
