//! A cube's definition bound to its tables. Expressions are in the terms of [`super::block`], with the fact
//! table as `t0`.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, Fields};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, LogicalPlan, Operator};

use super::block::{Block, table_alias, tables_in};
use super::expressions::canonical;
use super::items::{Binder, require_timeless, unfit};
use super::partition::Partition;
use crate::catalog::{CubeDefinition, ItemId, Name};
use crate::context::Context;
use crate::error::{Result, about, bail};
use crate::measure::State;
use crate::sql::is_zone_view;

pub struct Model {
    pub fact: Name,
    /// `joins[i]` brings in table `i + 1`.
    pub joins: Vec<Join>,
    pub filter: Vec<Expr>,
    /// The declared ones, and those that measures, table indexes and the partitioning add.
    pub dimensions: Vec<Dimension>,
    /// The row count comes first.
    pub states: Vec<StoredState>,
    /// The dimensions of each, with the extended columns that they bring.
    pub cuboids: Vec<Vec<ItemId>>,
    pub rankings: Vec<Ranking>,
    /// The columns of each, which are among the dimensions.
    pub table_indexes: Vec<Vec<ItemId>>,
    pub partition: Option<Partition>,
    /// The columns of all its tables.
    pub schema: DFSchema,
}

/// `TOP_N(sum, key, rows)`
pub struct Ranking {
    pub id: ItemId,
    pub sum: State,
    pub key: ItemId,
    pub rows: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum JoinKind {
    Inner,
    Left,
}

pub struct Join {
    pub position: usize,
    pub table: Name,
    pub kind: JoinKind,
    pub keys: Vec<JoinKey>,
}

pub struct JoinKey {
    /// Over earlier tables.
    pub foreign: Expr,
    /// Over the joined table.
    pub own: Expr,
    /// Whether equal keys are the very same value, so that either can stand for the other.
    pub identical: bool,
}

pub struct Dimension {
    pub id: ItemId,
    pub expression: Expr,
    pub field: Arc<Field>,
}

pub struct StoredState {
    pub state: State,
    pub field: Arc<Field>,
}

impl Join {
    /// The earlier tables that this one hangs from.
    pub fn parents(&self) -> BTreeSet<usize> {
        self.keys.iter().flat_map(|key| tables_in(&key.foreign)).collect()
    }
}

impl Model {
    pub fn bind(context: &Context, definition: &CubeDefinition) -> Result<Self> {
        let binder = Binder { context, definition };
        let (block, schema) = bind_from(&binder.select("1").map_err(|error| about("FROM", error))?)?;
        let mut model = Self::from_block(block, schema)?;
        binder.add_items(&mut model).map(|()| model)
    }

    fn from_block(Block { tables, conditions: mut filter, .. }: Block, schema: DFSchema) -> Result<Self> {
        let name = |position: usize| tables[position].name().cloned().expect("bind_from admits only tables");
        if tables[0].outer_on.is_some() {
            bail!(Invalid, "FROM: the fact table comes first, so a cube cannot have a RIGHT JOIN");
        }
        let mut joins = Vec::new();
        for (position, joined) in tables.iter().enumerate().skip(1) {
            let (table, mut outer_on) = (name(position), joined.outer_on.clone());
            let keys = take_keys(outer_on.as_mut().unwrap_or(&mut filter), position, &schema)?;
            if keys.is_empty() {
                bail!(
                    Invalid,
                    "FROM: {table} must be joined to an earlier table by an equality, such as ON fact.key = lookup.key"
                );
            } else if outer_on.as_ref().is_some_and(|rest| !rest.is_empty()) {
                bail!(
                    Invalid,
                    "FROM: the LEFT JOIN of {table} may have only equalities between it and earlier tables"
                );
            }
            joins.push(Join {
                position,
                table,
                kind: if outer_on.is_some() { JoinKind::Left } else { JoinKind::Inner },
                keys,
            });
        }
        Ok(Self {
            fact: name(0),
            filter: filter.into_iter().map(canonical).collect(),
            dimensions: Vec::new(),
            states: Vec::new(),
            cuboids: Vec::new(),
            rankings: Vec::new(),
            table_indexes: Vec::new(),
            partition: None,
            joins,
            schema,
        })
    }

    pub fn stored(&self, state: &State) -> Option<&StoredState> {
        self.states.iter().find(|stored| stored.state == *state)
    }

    pub fn state_names(&self) -> Vec<String> {
        self.states.iter().map(|stored| stored.field.name().clone()).collect()
    }

    pub fn tables(&self) -> impl Iterator<Item = &Name> {
        [&self.fact].into_iter().chain(self.joins.iter().map(|join| &join.table))
    }

    pub fn dimensions_of<'a>(&'a self, cuboid: &'a [ItemId]) -> impl Iterator<Item = &'a Dimension> {
        cuboid.iter().filter_map(|id| self.dimensions.iter().find(|dimension| dimension.id == *id))
    }

    /// The columns of a cuboid's files.
    pub fn fields_of(&self, cuboid: &[ItemId]) -> Fields {
        let dimensions = self.dimensions_of(cuboid).map(|dimension| dimension.field.clone());
        dimensions.chain(self.states.iter().map(|stored| stored.field.clone())).collect()
    }
}

/// The block, and the columns of all its tables.
fn bind_from(plan: &LogicalPlan) -> Result<(Block, DFSchema)> {
    let (block, mut schema) = (Block::flatten(plan).0, DFSchema::empty());
    for (position, joined) in block.tables.iter().enumerate() {
        let table = joined.table.as_ref().map_err(|obstacle| about("FROM", unfit(obstacle)))?;
        if position == 0 && table.is_view() {
            bail!(
                Unsupported,
                "FROM: {} is a view, and so can be a lookup but not the fact table",
                table.name
            );
        }
        schema =
            schema.join(&joined.plan.schema().as_ref().clone().replace_qualifier(table_alias(position)))?;
    }
    let outer_conditions = block.tables.iter().flat_map(|joined| joined.outer_on.iter().flatten());
    block
        .conditions
        .iter()
        .chain(outer_conditions)
        .try_for_each(require_timeless)
        .map_err(|error| about("FROM", error))?;
    let mut hides_tables = false;
    for input in plan.inputs() {
        hides_tables |=
            input.exists(|node| Ok(matches!(node, LogicalPlan::Projection(_)) && !is_zone_view(node)))?;
    }
    if hides_tables {
        bail!(Unsupported, "FROM: a cube is built on tables and views, not on subqueries");
    }
    Ok((block, schema))
}

/// Removes the equalities between the table at `position` and earlier ones from `conditions`.
fn take_keys(conditions: &mut Vec<Expr>, position: usize, schema: &DFSchema) -> Result<Vec<JoinKey>> {
    let is_own = |side: &Expr| tables_in(side).into_iter().eq([position]);
    let is_earlier = |side: &Expr| tables_in(side).last().is_some_and(|last| *last < position);
    let mut keys = Vec::new();
    for condition in std::mem::take(conditions) {
        let sides = match &condition {
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) => [(left, right), (right, left)]
                .into_iter()
                .find(|(foreign, own)| is_earlier(foreign) && is_own(own)),
            _ => None,
        };
        match sides {
            Some((foreign, own)) => {
                let key_type = own.get_type(schema)?;
                let identical = key_type == foreign.get_type(schema)? && !key_type.is_floating();
                keys.push(JoinKey {
                    foreign: canonical(*foreign.clone()),
                    own: canonical(*own.clone()),
                    identical,
                });
            }
            None => conditions.push(condition),
        }
    }
    Ok(keys)
}
