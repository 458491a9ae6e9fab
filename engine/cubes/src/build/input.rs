//! Plans the rows that cuboids are computed from: the joined source, or a parent cuboid.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use cubegate_base::error::Result;
use cubegate_functions::measure::State;
use cubegate_storage::catalog::ItemId;
use datafusion::common::Column;
use datafusion::functions_window::rank::rank;
use datafusion::functions_window::row_number::row_number;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{
    AggregateUDF, Expr, ExprFunctionExt, LogicalPlan, LogicalPlanBuilder, ident, lit, when,
};

use super::dictionary::Dictionary;
use super::flat;
use super::flat::FlatTable;
use crate::context::CubeContext;
use crate::model::{
    Dimension, Model, SEGMENT, StoredState, TopN, dimension_column, position_of, table_alias, tables_in,
};
use crate::segment::BuiltCuboid;

/// How many columns a table index is sorted by. More would take longer, and let no more blocks be skipped.
const SORTED_COLUMNS: usize = 3;

pub type Dictionaries = BTreeMap<ItemId, Arc<Dictionary>>;

#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub context: &'a CubeContext,
    pub model: &'a Model,
    pub origin: InputRows<'a>,
}

#[derive(Clone, Copy)]
pub enum InputRows<'a> {
    Source(&'a FlatTable),
    Cuboid(&'a BuiltCuboid),
}

/// Returns the table's position and the column's name, if the expression is a bare column.
fn plain_column(expression: &Expr) -> Option<(usize, &str)> {
    let Expr::Column(column) = expression else { return None };
    Some((position_of(column)?, &column.name))
}

impl Input<'_> {
    fn is_source(&self) -> bool {
        matches!(self.origin, InputRows::Source(_))
    }

    fn value_of(&self, dimension: &Dimension) -> Expr {
        if self.is_source() { dimension.expression.clone() } else { ident(dimension.field.name()) }
    }

    /// The aggregate that makes a state from these rows, and its argument.
    pub fn state_of(&self, stored: &StoredState) -> (Arc<AggregateUDF>, Expr) {
        let State { kind, input } = &stored.state;
        let InputRows::Source(flat) = self.origin else {
            return ((kind.merge)(), ident(stored.field.name()));
        };
        let global_dictionary = flat.global_dictionaries.get(stored.field.name());
        (
            (kind.accumulate)(),
            global_dictionary
                .map_or(input.clone(), |global_dictionary| global_dictionary.id_of(input.clone())),
        )
    }

    /// Plans the input's rows. The source joins only the lookups that are read, or that change which fact rows there
    /// are. `added` gives further columns for the lookup at a position.
    fn rows(&self, read: &[Expr], added: impl Fn(usize) -> Vec<Expr>) -> Result<LogicalPlanBuilder> {
        let (model, flat) = match self.origin {
            InputRows::Source(flat) => (self.model, flat),
            InputRows::Cuboid(parent) => {
                return self.context.store.scan_cuboid(self.model, parent);
            }
        };
        let mut needed: BTreeSet<_> = read.iter().chain(&model.filter).flat_map(tables_in).collect();
        let matters =
            model.joins.iter().zip(&flat.proofs).filter(|(join, proof)| !proof.allows_omitting(join));
        needed.extend(matters.map(|(join, _)| join.position));
        let flat = flat::join(model, flat, &flat::with_parents(model, needed), |join| join.kind, added)?;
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

    /// Plans one cuboid with DataFusion's own grouping, for dimensions that cannot be packed.
    pub fn grouped(&self, dimensions: &[ItemId]) -> Result<LogicalPlan> {
        sorted(self.group(dimensions)?, dimensions)
    }

    /// Plans the values of these dimensions in each row, with a row count of 1.
    pub fn ungrouped(&self, dimensions: &[ItemId]) -> Result<LogicalPlanBuilder> {
        let values =
            self.model.dimensions_of(dimensions).map(|key| self.value_of(key).alias(key.field.name()));
        let columns = Vec::from_iter(values.chain([lit(1_i64).alias(self.model.states[0].field.name())]));
        self.rows(&columns, |_| Vec::new())?.project(columns)
    }

    pub fn distinct(&self, value: &Expr) -> Result<LogicalPlan> {
        self.rows(std::slice::from_ref(value), |_| Vec::new())?
            .project([value.clone().alias("value")])?
            .distinct()?
            .build()
    }

    pub fn table_index(&self, columns: &[ItemId]) -> Result<LogicalPlan> {
        let keys = SORTED_COLUMNS + usize::from(columns.first() == Some(&SEGMENT));
        sorted(self.ungrouped(columns)?, &columns[..keys.min(columns.len())])
    }

    /// Plans a `TOP_N` cuboid. For each combination of the other dimensions, it has the keys with the greatest sums,
    /// and all that tie with the last.
    pub fn ranked(&self, dimensions: &[ItemId], ranking: &TopN) -> Result<LogicalPlan> {
        let within = &dimensions[..dimensions.len() - 1];
        let sum = self.model.stored(&ranking.sum);
        let by_sum = |function: Expr, is_ascending| {
            let order = Vec::from_iter(sum.map(|sum| ident(sum.field.name()).sort(is_ascending, false)));
            function
                .partition_by(within.iter().map(|id| ident(dimension_column(*id))).collect())
                .order_by(order)
                .build()
        };
        let groups = self.group(dimensions)?;
        let columns = Vec::from_iter(groups.schema().columns().into_iter().map(Expr::from));
        // The least sum stays too, so that a query overflows on it as it would on the source.
        let greatest = groups
            .window([by_sum(rank(), false)?.alias("Place")])?
            .window([by_sum(row_number(), true)?.alias("FromLast")])?
            .filter(ident("Place").lt_eq(lit(ranking.rows as u64)).or(ident("FromLast").eq(lit(1_u64))))?;
        sorted(greatest.project(columns)?, dimensions)
    }

    /// Plans the ids of `dimensions`, then each state's argument. A lookup's columns get their ids before the join.
    pub fn encoded(&self, dimensions: &[ItemId], dictionaries: &Dictionaries) -> Result<LogicalPlan> {
        let keys = || self.model.dimensions_of(dimensions);
        fn lookup_column(key: &Dimension) -> Option<(usize, &str)> {
            plain_column(&key.expression).filter(|(position, _)| *position > 0)
        }
        let in_lookup = |key| lookup_column(key).filter(|_| self.is_source());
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

    /// Collects the dictionary of a dimension's values, if the dimension can have one.
    pub async fn dictionary(&self, id: ItemId) -> Result<Option<Arc<Dictionary>>> {
        // Finding distinct floats merges 0 and -0, which a lookup would then tell apart.
        let dimension =
            self.model.dimensions.iter().find(|it| it.id == id && !it.field.data_type().is_floating());
        let Some(value) = dimension.map(|dimension| self.value_of(dimension)) else { return Ok(None) };
        let (rows, value) = match (self.origin, plain_column(&value)) {
            (InputRows::Source(flat), Some((position, name))) => (flat.tables[position].clone(), ident(name)),
            _ => (self.rows(std::slice::from_ref(&value), |_| Vec::new())?, value.clone()),
        };
        Ok(Dictionary::collect(self.context, rows, value).await?.map(Arc::new))
    }
}

fn sorted(rows: LogicalPlanBuilder, dimensions: &[ItemId]) -> Result<LogicalPlan> {
    if dimensions.is_empty() {
        return rows.build();
    }
    rows.sort(Vec::from_iter(dimensions.iter().map(|id| ident(dimension_column(*id)).sort(true, true))))?
        .build()
}
