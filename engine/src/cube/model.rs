//! A cube's definition bound to its tables. Expressions are in the terms of [`super::block`], with the fact
//! table as `t0`.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, Fields};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, LogicalPlan, Operator, Volatility};

use super::block::{Block, Obstacle, table_alias, tables_in};
use super::dimension_column;
use crate::catalog::{CubeDefinition, CubeItem, ItemId, Name};
use crate::context::Context;
use crate::error::{Result, about, bail, failure};
use crate::measure::{State, measure_of};
use crate::sql::{Planner, is_zone_view, parse_query};

pub struct Model {
    pub fact: Name,
    /// `joins[i]` brings in table `i + 1`.
    pub joins: Vec<Join>,
    pub filter: Vec<Expr>,
    pub dimensions: Vec<Dimension>,
    /// The row count comes first.
    pub states: Vec<StoredState>,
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
        let select = |item: &str| {
            let query =
                parse_query(&format!("SELECT {item} FROM {}", definition.from), &definition.written_in)?;
            Planner::for_stored(context, &definition.written_in).plan(&query)
        };
        let (block, schema) = bind_from(&select("1").map_err(|error| about("FROM", error))?)?;
        let mut model = Self::from_block(block, &schema)?;
        for CubeItem { id, name, sql } in &definition.dimensions {
            let bound = select(&format!("({sql})")).and_then(|plan| bind_dimension(*id, &plan, &schema));
            model.dimensions.push(bound.map_err(|error| about(&format!("dimension {name}"), error))?);
        }
        model.store(ItemId(0), State::row_count(), &schema)?;
        for CubeItem { id, name, sql } in &definition.measures {
            let states = select(&format!("({sql})")).and_then(|plan| bind_measure(&plan));
            for state in states.map_err(|error| about(&format!("measure {name}"), error))? {
                model.store(*id, state, &schema)?;
            }
        }
        Ok(model)
    }

    fn from_block(block: Block, schema: &DFSchema) -> Result<Self> {
        let Block { tables, conditions: mut filter } = block;
        if tables[0].outer_on.is_some() {
            bail!(Invalid, "FROM: the fact table comes first, so a cube cannot have a RIGHT JOIN");
        }
        let mut joins = Vec::new();
        for (position, joined) in tables.iter().enumerate().skip(1) {
            let (table, mut outer_on) = (joined.table.name.clone(), joined.outer_on.clone());
            let keys = take_keys(outer_on.as_mut().unwrap_or(&mut filter), position, schema)?;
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
            fact: tables[0].table.name.clone(),
            joins,
            filter,
            dimensions: Vec::new(),
            states: Vec::new(),
        })
    }

    fn store(&mut self, measure: ItemId, state: State, schema: &DFSchema) -> Result<()> {
        if self.stored(&state).is_none() {
            let data_type = state.kind.accumulate(state.input.clone()).get_type(schema)?;
            let field =
                Arc::new(Field::new(format!("m{}_{}", measure.0, state.kind.name()), data_type, true));
            self.states.push(StoredState { state, field });
        }
        Ok(())
    }

    pub fn stored(&self, state: &State) -> Option<&StoredState> {
        self.states.iter().find(|stored| stored.state == *state)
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

fn unfit(obstacle: Obstacle) -> datafusion::error::DataFusionError {
    failure!(Invalid, "a cube cannot contain {obstacle}")
}

/// The block, and the columns of all its tables.
fn bind_from(plan: &LogicalPlan) -> Result<(Block, DFSchema)> {
    let (block, _) = Block::flatten(plan).map_err(|obstacle| about("FROM", unfit(obstacle)))?;
    let mut schema = DFSchema::empty();
    for (position, joined) in block.tables.iter().enumerate() {
        schema = schema
            .join(&DFSchema::try_from_qualified_schema(table_alias(position), &joined.table.schema())?)?;
    }
    let outer_conditions = block.tables.iter().flat_map(|joined| joined.outer_on.iter().flatten());
    block
        .conditions
        .iter()
        .chain(outer_conditions)
        .try_for_each(require_timeless)
        .map_err(|error| about("FROM", error))?;
    // A view or a subselect could later be redefined, or hide a table, behind the cube's back.
    let mut hides_tables = false;
    for input in plan.inputs() {
        hides_tables |=
            input.exists(|node| Ok(matches!(node, LogicalPlan::Projection(_)) && !is_zone_view(node)))?;
    }
    if hides_tables {
        bail!(Unsupported, "FROM: a cube is built on tables, not on views or subqueries");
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
                keys.push(JoinKey { foreign: *foreign.clone(), own: *own.clone(), identical });
            }
            None => conditions.push(condition),
        }
    }
    Ok(keys)
}

fn require_timeless(expression: &Expr) -> Result<()> {
    let changes = |part: &Expr| matches!(part, Expr::ScalarFunction(call) if call.func.signature().volatility != Volatility::Immutable);
    if expression.exists(|part| Ok(changes(part)))? {
        return Err(unfit("a function whose value changes with the time or the session"));
    }
    Ok(())
}

fn bind_dimension(id: ItemId, plan: &LogicalPlan, schema: &DFSchema) -> Result<Dimension> {
    if plan.exists(|node| Ok(matches!(node, LogicalPlan::Aggregate(_))))? {
        bail!(Invalid, "an aggregate belongs under MEASURES");
    }
    let expression = Block::flatten(plan).map_err(unfit)?.1.into_expressions().swap_remove(0);
    require_timeless(&expression)?;
    let data_type = expression.get_type(schema)?;
    require_storable(&data_type)?;
    Ok(Dimension { id, expression, field: Arc::new(Field::new(dimension_column(id), data_type, true)) })
}

fn require_storable(data_type: &datafusion::arrow::datatypes::DataType) -> Result<()> {
    if data_type.is_nested()
        || data_type.is_null()
        || crate::catalog::ColumnType::from_arrow(data_type).is_err()
    {
        bail!(Unsupported, "a cube cannot store the type {}", cubegate_protocol::text::type_name(data_type));
    }
    Ok(())
}

fn bind_measure(plan: &LogicalPlan) -> Result<Vec<State>> {
    let not_a_measure =
        || failure!(Invalid, "a measure is one SUM, COUNT, MIN, MAX or AVG, without DISTINCT or FILTER");
    let LogicalPlan::Projection(projection) = plan else { return Err(not_a_measure()) };
    let (LogicalPlan::Aggregate(aggregate), Expr::Column(_)) =
        (projection.input.as_ref(), projection.expr[0].clone().unalias_nested().data)
    else {
        return Err(not_a_measure());
    };
    let (_, input) = Block::flatten(&aggregate.input).map_err(unfit)?;
    let call = input.resolve(&aggregate.aggr_expr[0]).map_err(unfit)?;
    require_timeless(&call)?;
    require_storable(aggregate.schema.field(0).data_type())?;
    let Expr::AggregateFunction(call) = &call else { return Err(not_a_measure()) };
    measure_of(call).map(|(measure, input)| measure.states(input)).ok_or_else(not_a_measure)
}
