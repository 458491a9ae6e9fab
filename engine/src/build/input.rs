//! The rows that cuboids are computed from: the joined source, or a cuboid that contains them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use datafusion::common::Column;
use datafusion::functions::core::expr_fn::nullif;
use datafusion::functions_window::rank::rank;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{
    AggregateUDF, Expr, ExprFunctionExt, ExprSchemable, LogicalPlan, LogicalPlanBuilder, ident, lit, when,
};

use super::dictionary::{Dictionary, Purpose};
use super::flat;
use crate::catalog::ItemId;
use crate::context::Context;
use crate::cube::block::{position_of, table_alias, tables_in};
use crate::cube::{
    BuiltCuboid, CuboidTable, Dimension, JoinProof, Model, Ranking, StoredState, dimension_column,
};
use crate::error::{Result, failure};
use crate::measure::{State, is_own_id};

pub type Dictionaries = BTreeMap<ItemId, Arc<Dictionary>>;

#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub context: &'a Context,
    pub model: &'a Model,
    pub proofs: &'a [JoinProof],
    /// None for the source.
    pub parent: Option<&'a BuiltCuboid>,
    /// By the place of their states, for values that are not their own ids.
    pub counted_values: &'a BTreeMap<usize, Arc<Dictionary>>,
}

/// The position and the name of a table's column as it stands.
fn plain_column(expression: &Expr) -> Option<(usize, &str)> {
    let Expr::Column(column) = expression else { return None };
    Some((position_of(column)?, &column.name))
}

impl Input<'_> {
    fn value_of(&self, dimension: &Dimension) -> Expr {
        self.parent.map_or_else(|| dimension.expression.clone(), |_| ident(dimension.field.name()))
    }

    /// The aggregate that makes a state from these rows, and its argument.
    pub fn state_of(&self, stored: &StoredState) -> (Arc<AggregateUDF>, Expr) {
        let State { kind, input } = &stored.state;
        if self.parent.is_some() {
            return ((kind.merge)(), ident(stored.field.name()));
        }
        let place = self.model.states.iter().position(|other| other.field == stored.field);
        (
            (kind.accumulate)(),
            match place.and_then(|place| self.counted_values.get(&place)) {
                Some(dictionary) => nullif(dictionary.id_of(input.clone()), lit(0_u32)),
                None => input.clone(),
            },
        )
    }

    /// The source joins only the lookups that are read, or that change which fact rows there are.
    /// `added` gives further columns for the lookup at a position.
    fn rows(&self, read: &[Expr], added: impl Fn(usize) -> Vec<Expr>) -> Result<LogicalPlanBuilder> {
        let Self { context, model, proofs, parent, .. } = *self;
        if let Some(parent) = parent {
            return CuboidTable::plan(&context.engine.warehouse, model, parent);
        }
        let mut needed: BTreeSet<_> = read.iter().chain(&model.filter).flat_map(tables_in).collect();
        let matters = model.joins.iter().zip(proofs).filter(|(join, proof)| !proof.allows_omitting(join));
        needed.extend(matters.map(|(join, _)| join.position));
        let flat = flat::join(context, model, &flat::with_parents(model, needed), |join| join.kind, added)?;
        conjunction(model.filter.clone()).map_or(Ok(flat.clone()), |filter| flat.filter(filter))
    }

    fn group(&self, dimensions: &[ItemId]) -> Result<LogicalPlanBuilder> {
        let values = Vec::from_iter(
            self.model.dimensions_of(dimensions).map(|key| self.value_of(key).alias(key.field.name())),
        );
        let states = Vec::from_iter(self.model.states.iter().map(|stored| {
            let (aggregate, argument) = self.state_of(stored);
            aggregate.call(vec![argument]).alias(stored.field.name())
        }));
        self.rows(&[values.as_slice(), &states].concat(), |_| Vec::new())?.aggregate(values, states)
    }

    /// One cuboid by DataFusion alone, for dimensions that cannot be packed.
    pub fn grouped(&self, dimensions: &[ItemId]) -> Result<LogicalPlan> {
        sorted(self.group(dimensions)?, dimensions)
    }

    /// For each combination of `within`, the keys with the greatest sums, and all that tie with the last.
    pub fn ranked(&self, within: &[ItemId], ranking: &Ranking) -> Result<LogicalPlan> {
        let (dimensions, sum) = ([within, &[ranking.key]].concat(), self.model.stored(&ranking.sum));
        let order = Vec::from_iter(sum.map(|sum| ident(sum.field.name()).sort(false, false)));
        let place = rank()
            .partition_by(within.iter().map(|id| ident(dimension_column(*id))).collect())
            .order_by(order)
            .build()?;
        let groups = self.group(&dimensions)?;
        let columns = Vec::from_iter(groups.schema().columns().into_iter().map(Expr::from));
        let greatest =
            groups.window([place.alias("Place")])?.filter(ident("Place").lt_eq(lit(ranking.rows as u64)))?;
        sorted(greatest.project(columns)?, &dimensions)
    }

    /// The ids of `dimensions`, then each state's argument. A lookup's columns get their ids before the join.
    pub fn encoded(&self, dimensions: &[ItemId], dictionaries: &Dictionaries) -> Result<LogicalPlan> {
        let keys = || self.model.dimensions_of(dimensions);
        fn lookup_column(key: &Dimension) -> Option<(usize, &str)> {
            plain_column(&key.expression).filter(|(position, _)| *position > 0)
        }
        let in_lookup = |key| lookup_column(key).filter(|_| self.parent.is_none());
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
            let dictionary = self.dictionary(&dimension.expression, Purpose::Grouping).await?;
            dictionaries.extend(dictionary.map(|dictionary| (dimension.id, Arc::new(dictionary))));
        }
        Ok(dictionaries)
    }

    /// One for the whole build, so that an id means the same in all its cuboids and segments.
    pub async fn number_counted_values(&self) -> Result<BTreeMap<usize, Arc<Dictionary>>> {
        let mut dictionaries = BTreeMap::new();
        for (place, StoredState { state, .. }) in self.model.states.iter().enumerate() {
            if state.kind.holds_ids && !is_own_id(&state.input.get_type(&self.model.schema)?) {
                let too_many = || {
                    failure!(
                        Exhausted,
                        "the values of a COUNT(DISTINCT) need more memory than engine.memory allows"
                    )
                };
                dictionaries.insert(
                    place,
                    Arc::new(self.dictionary(&state.input, Purpose::Counting).await?.ok_or_else(too_many)?),
                );
            }
        }
        Ok(dictionaries)
    }

    async fn dictionary(&self, expression: &Expr, purpose: Purpose) -> Result<Option<Dictionary>> {
        let (rows, value) = match plain_column(expression) {
            Some((position, name)) => (flat::scan(self.context, self.model, position)?, ident(name)),
            None => (self.rows(std::slice::from_ref(expression), |_| Vec::new())?, expression.clone()),
        };
        Dictionary::collect(self.context, rows, value, purpose).await
    }
}

fn sorted(rows: LogicalPlanBuilder, dimensions: &[ItemId]) -> Result<LogicalPlan> {
    rows.sort(Vec::from_iter(dimensions.iter().map(|id| ident(dimension_column(*id)).sort(true, true))))?
        .build()
}
