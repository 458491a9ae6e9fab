//! A model is a cube's definition bound to its tables. Its expressions are in the terms of a [`QueryBlock`], with the
//! fact table as `t0`.

mod block;
mod derivation;
mod grain;
mod items;
mod options;
mod partition;

use std::collections::BTreeSet;
use std::sync::Arc;

use cubegate_base::error::{Result, about, bail};
use cubegate_base::expressions::join_key;
use cubegate_base::plans::has_node;
use cubegate_functions::analysis::canonical;
use cubegate_functions::measure::State;
use cubegate_planner::view::StatementView;
use cubegate_planner::zones::is_zone_view;
use cubegate_storage::catalog::{CubeDefinition, ItemId, Name};
use datafusion::arrow::datatypes::{Field, Fields};
use datafusion::common::DFSchema;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan};
use serde::{Deserialize, Serialize};

pub use block::{Joined, QueryBlock, map_columns, position_of, table_alias, tables_in};
pub use derivation::Derivation;
pub use items::SEGMENT;
pub use options::{Options, retention, set_options};
pub use partition::{OverColumn, Partition, Slot, slot_value};

use self::items::{Binder, require_timeless, unfit};

pub struct Model {
    pub fact: Name,
    /// `joins[i]` brings in table `i + 1`.
    pub joins: Vec<Join>,
    pub filter: Vec<Expr>,
    /// The declared dimensions, and those that measures, table indexes and the partitioning add.
    pub dimensions: Vec<Dimension>,
    /// The states that each cuboid stores. The row count comes first.
    pub states: Vec<StoredState>,
    /// The dimensions of each cuboid, with the extended columns that they bring.
    pub cuboids: Vec<Vec<ItemId>>,
    pub rankings: Vec<TopN>,
    /// The columns of each table index, which are among the dimensions.
    pub table_indexes: Vec<Vec<ItemId>>,
    pub partition: Option<Partition>,
    /// The columns of all the model's tables.
    pub schema: DFSchema,
}

/// A measure that is written `TOP_N(sum, key, rows)`.
pub struct TopN {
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
    /// The side of the equality that reads earlier tables.
    pub foreign: Expr,
    /// The side of the equality that reads the joined table.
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
    /// Returns the positions of the earlier tables that this join's keys read.
    pub fn parents(&self) -> BTreeSet<usize> {
        self.keys.iter().flat_map(|key| tables_in(&key.foreign)).collect()
    }
}

impl Model {
    pub fn bind(view: &StatementView, definition: &CubeDefinition) -> Result<Self> {
        let binder = Binder { view, definition };
        let (block, schema) = bind_from(&binder.select("1").map_err(|error| about("FROM", error))?)?;
        let mut model = Self::from_block(block, schema)?;
        binder.add_items(&mut model).map(|()| model)
    }

    fn from_block(
        QueryBlock { tables, conditions: mut filter, .. }: QueryBlock,
        schema: DFSchema,
    ) -> Result<Self> {
        let name = |position: usize| tables[position].name().cloned().expect("bind_from admits only tables");
        if tables[0].outer_on.is_some() {
            bail!(Invalid, "FROM: the fact table comes first, so a cube cannot have a RIGHT JOIN");
        }
        let mut joins = Vec::new();
        for (position, joined) in tables.iter().enumerate().skip(1) {
            let table = name(position);
            let mut outer_on = joined.outer_on.clone();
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

/// Flattens a cube's FROM and checks it. Returns the block, and the columns of all its tables.
fn bind_from(plan: &LogicalPlan) -> Result<(QueryBlock, DFSchema)> {
    let block = QueryBlock::flatten(plan).0;
    let mut schema = DFSchema::empty();
    for (position, joined) in block.tables.iter().enumerate() {
        let table = joined.table.as_ref().map_err(|obstacle| about("FROM", unfit(*obstacle)))?;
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
    let is_subquery = |node: &LogicalPlan| matches!(node, LogicalPlan::Projection(_)) && !is_zone_view(node);
    let hides_tables = plan.inputs().into_iter().any(|input| has_node(input, is_subquery));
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
        match join_key(&condition, is_earlier, is_own) {
            Some((foreign, own)) => {
                let key_type = own.get_type(schema)?;
                let identical = key_type == foreign.get_type(schema)? && !key_type.is_floating();
                keys.push(JoinKey {
                    foreign: canonical(foreign.clone()),
                    own: canonical(own.clone()),
                    identical,
                });
            }
            None => conditions.push(condition),
        }
    }
    Ok(keys)
}

pub fn dimension_column(id: ItemId) -> String {
    format!("d{}", id.0)
}

/// How a join treated the fact rows, before any filter.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct JoinProof {
    /// Whether no row found more than one partner.
    pub at_most_once: bool,
    /// Whether every row found a partner.
    pub always_matched: bool,
}

impl JoinProof {
    /// The strongest proof, which holds where there are no rows.
    pub const FULL: Self = Self { at_most_once: true, always_matched: true };

    /// Whether the same fact rows remain without the join.
    pub fn allows_omitting(self, join: &Join) -> bool {
        self.at_most_once && (self.always_matched || join.kind == JoinKind::Left)
    }

    /// Returns, for each join, what holds of the rows of all these segments together.
    pub fn common<'a>(joins: usize, each: impl IntoIterator<Item = &'a [Self]>) -> Vec<Self> {
        let mut common = vec![Self::FULL; joins];
        for proofs in each {
            for (common, proof) in common.iter_mut().zip(proofs) {
                common.at_most_once &= proof.at_most_once;
                common.always_matched &= proof.always_matched;
            }
        }
        common
    }

    pub fn implies(self, other: Self) -> bool {
        self.at_most_once >= other.at_most_once && self.always_matched >= other.always_matched
    }
}
