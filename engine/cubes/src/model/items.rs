//! Binds a cube's dimensions and measures to its tables.

use std::sync::Arc;

use cubegate_base::error::{Result, about, bail, failure};
use cubegate_base::expressions::{has_subquery, is_timeless};
use cubegate_functions::analysis::canonical;
use cubegate_functions::measure::{SUM, State, recipe_for};
use cubegate_functions::time::{DatePattern, Unit};
use cubegate_planner::plan::Planner;
use cubegate_planner::view::StatementView;
use cubegate_protocol::text::quote_text;
use cubegate_storage::catalog::{ColumnType, CubeDefinition, CubeItem, ItemId, Partitioning};
use cubegate_syntax::grammar::{arguments_of_form, parse_query};
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::tree_node::TreeNode;
use datafusion::error::DataFusionError;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan};

use super::block::{Outputs, QueryBlock, position_of};
use super::partition::Partition;
use super::{Dimension, Model, StoredState, TopN, dimension_column};
use crate::reason::Obstacle;

/// The id of the dimension that holds a row's slot. Among the measures, the same id is the row count's.
pub const SEGMENT: ItemId = ItemId(0);

pub struct Binder<'a> {
    pub view: &'a StatementView,
    pub definition: &'a CubeDefinition,
}

impl Binder<'_> {
    pub fn select(&self, item: &str) -> Result<LogicalPlan> {
        let CubeDefinition { from, written_in, tables, .. } = self.definition;
        Planner::for_stored(self.view, written_in)
            .for_cube(tables)
            .plan(&parse_query(&format!("SELECT ({item}\n) FROM {from}"), written_in)?)
    }

    pub fn add_items(&self, model: &mut Model) -> Result<()> {
        for CubeItem { id, name, sql } in &self.definition.dimensions {
            let bound = self
                .dimension(*id, sql, model)
                .map_err(|error| about(&format!("dimension {name}"), error))?;
            model.dimensions.push(bound);
        }
        model.cuboids = self.definition.cuboids_to_build();
        store(model, ItemId(0), vec![State::row_count()])?;
        // Measures are bound in the order in which they were added, since the first to need a state names it.
        let CubeDefinition { measures, dropped_measures, .. } = self.definition;
        let mut all = Vec::from_iter(
            measures.iter().map(|it| (it, true)).chain(dropped_measures.iter().map(|it| (it, false))),
        );
        all.sort_by_key(|(measure, _)| measure.id);
        let mut needed = vec![State::row_count()];
        for (CubeItem { id, name, sql }, is_live) in all {
            let states =
                if is_live { self.add_measure(*id, sql, model) } else { self.states_of_dropped(sql) };
            match states.and_then(|states| store(model, *id, states.clone()).map(|()| states)) {
                Ok(states) if is_live => needed.extend(states),
                Err(error) if is_live => return Err(about(&format!("measure {name}"), error)),
                _ => {}
            }
        }
        model.states.retain(|stored| needed.contains(&stored.state));
        for columns in &self.definition.table_indexes {
            for CubeItem { id, name, sql } in columns {
                let bound = self.dimension(*id, sql, model);
                model
                    .dimensions
                    .push(bound.map_err(|error| about(&format!("column {name} of TABLE INDEX"), error))?);
            }
            model.table_indexes.push(columns.iter().map(|column| column.id).collect());
        }
        let partitioning = self.definition.partitioning.as_ref();
        partitioning
            .map_or(Ok(()), |it| self.add_partition(it, model).map_err(|error| about("PARTITION BY", error)))
    }

    fn add_partition(
        &self,
        Partitioning { column, format, every }: &Partitioning,
        model: &mut Model,
    ) -> Result<()> {
        let value = self.dimension(SEGMENT, column, model)?.expression;
        let Some(stored) = value.column_refs().into_iter().find(|it| position_of(it) == Some(0)).cloned()
        else {
            bail!(Invalid, "{column} is not a column of the fact table {}", model.fact)
        };
        let data_type = Expr::from(stored.clone()).get_type(&model.schema)?;
        let time = match (format, &data_type) {
            (None, DataType::Date32 | DataType::Timestamp(..)) => format!("CAST({column} AS TIMESTAMP)"),
            (Some(format), _) if data_type.is_integer() || data_type.is_string() => {
                DatePattern::java(format)?;
                format!("to_timestamp({column}, {})", quote_text(format))
            }
            _ => bail!(
                Invalid,
                "{column} is {}; it must be a date or a timestamp, or an integer or a string with a FORMAT",
                cubegate_protocol::text::type_name(&data_type)
            ),
        };
        let start = self.dimension(SEGMENT, &format!("date_trunc('{every}', {time})"), model)?;
        let partition =
            Partition::new(self.view, stored.clone(), data_type, Unit::named(every)?, &start.expression)?;
        model.dimensions.push(Dimension { expression: partition.slot_of(stored.into()), ..start });
        model.partition = Some(partition);
        Ok(())
    }

    fn dimension(&self, id: ItemId, sql: &str, model: &Model) -> Result<Dimension> {
        let plan = self.select(sql)?;
        if plan.exists(|node| Ok(matches!(node, LogicalPlan::Aggregate(_))))? {
            bail!(Invalid, "an aggregate belongs under MEASURES");
        }
        let expression = canonical(flattened(&plan)?.into_expressions().swap_remove(0));
        require_timeless(&expression)?;
        let data_type = expression.get_type(&model.schema)?;
        require_storable(&data_type)?;
        Ok(Dimension { id, expression, field: Arc::new(Field::new(dimension_column(id), data_type, true)) })
    }

    /// Returns the id of the dimension with this name or this value. If there is none, it adds one under `id`.
    fn find_or_add(&self, id: ItemId, sql: &str, model: &mut Model) -> Result<ItemId> {
        if let Some(named) =
            self.definition.dimensions.iter().find(|it| it.name == sql.trim_matches('`').to_lowercase())
        {
            return Ok(named.id);
        }
        let bound = self.dimension(id, sql, model)?;
        let same =
            model.dimensions.iter().find(|known| known.expression == bound.expression).map(|known| known.id);
        model.dimensions.extend(same.is_none().then_some(bound));
        Ok(same.unwrap_or(id))
    }

    /// Binds a measure, and returns the states that it needs.
    fn add_measure(&self, id: ItemId, sql: &str, model: &mut Model) -> Result<Vec<State>> {
        let form = |name| arguments_of_form(name, sql, &self.definition.written_in);
        if let Some(arguments) = form("EXTENDED_COLUMN")? {
            let [key, attribute] = arguments.as_slice() else {
                bail!(Invalid, "write EXTENDED_COLUMN(dimension, attribute)")
            };
            let key_id = self.find_or_add(id, key, model)?;
            if !self.definition.dimensions.iter().any(|dimension| dimension.id == key_id) {
                bail!(Invalid, "{key} is not one of the DIMENSIONS");
            }
            // The attribute is grouped by like a dimension, so nothing goes wrong if a key has several.
            let attribute = self.find_or_add(id, attribute, model)?;
            model
                .cuboids
                .iter_mut()
                .filter(|it| it.contains(&key_id) && !it.contains(&attribute))
                .for_each(|it| it.push(attribute));
            Ok(Vec::new())
        } else if let Some(arguments) = form("TOP_N")? {
            let misspelled =
                || failure!(Invalid, "write TOP_N(SUM(x), key, n), where n is a positive number");
            let [sum, key, rows] = arguments.as_slice() else { return Err(misspelled()) };
            let rows = rows.parse::<u32>().ok().filter(|rows| *rows > 0).ok_or_else(misspelled)? as usize;
            let [sum] = self
                .states(sum)?
                .try_into()
                .ok()
                .filter(|[only]: &[State; 1]| *only.kind == SUM)
                .ok_or_else(misspelled)?;
            let key = self.find_or_add(id, key, model)?;
            model.rankings.push(TopN { id, sum: sum.clone(), key, rows });
            Ok(vec![sum])
        } else {
            self.states(sql)
        }
    }

    fn states_of_dropped(&self, sql: &str) -> Result<Vec<State>> {
        let ranked = arguments_of_form("TOP_N", sql, &self.definition.written_in)?;
        self.states(ranked.as_ref().and_then(|arguments| arguments.first()).map_or(sql, String::as_str))
    }

    /// Returns the states of all aggregates in the expression.
    fn states(&self, sql: &str) -> Result<Vec<State>> {
        let plan = self.select(sql)?;
        let [LogicalPlan::Aggregate(aggregate)] = plan.inputs()[..] else {
            bail!(Invalid, "a measure is an aggregate, such as SUM(x)")
        };
        let input = flattened(&aggregate.input)?;
        let mut states = Vec::new();
        for call in &aggregate.aggr_expr {
            let call = canonical(input.resolve(call).map_err(unfit)?);
            require_timeless(&call)?;
            let recipe = if let Expr::AggregateFunction(call) = &call { recipe_for(call) } else { None };
            let unknown = "a cube stores SUM, COUNT, COUNT(DISTINCT), MIN, MAX, AVG, APPROX_COUNT_DISTINCT, PERCENTILE_APPROX, \
                variances, deviations, CORR, COLLECT_SET, EXTENDED_COLUMN and TOP_N";
            states.extend(recipe.ok_or_else(|| failure!(Invalid, "{unknown}"))?.states);
        }
        Ok(states)
    }
}

/// Adds the states that the model lacks. A state's name depends only on its measure, so that it never comes to mean
/// another state.
fn store(model: &mut Model, measure: ItemId, states: Vec<State>) -> Result<()> {
    for (place, state) in states.iter().enumerate() {
        if model.stored(state).is_some() {
            continue;
        }
        let data_type = state.accumulated().get_type(&model.schema)?;
        match &data_type {
            DataType::List(item) if state.kind.repeated.is_none() => require_storable(item.data_type())?,
            DataType::Decimal256(..) => {}
            other => require_storable(other)?,
        }
        let is_first = states[..place].iter().all(|earlier| earlier.kind != state.kind);
        let name = format!(
            "m{}_{}{}",
            measure.0,
            state.kind.name,
            if is_first { String::new() } else { format!("_{place}") }
        );
        model
            .states
            .push(StoredState { state: state.clone(), field: Arc::new(Field::new(name, data_type, true)) });
    }
    Ok(())
}

fn flattened(plan: &LogicalPlan) -> Result<Outputs<'_>> {
    let (block, outputs) = QueryBlock::flatten(plan);
    block
        .tables
        .iter()
        .find_map(|joined| joined.table.as_ref().err())
        .map_or(Ok(outputs), |obstacle| Err(unfit(*obstacle)))
}

pub fn unfit(obstacle: Obstacle) -> DataFusionError {
    failure!(Invalid, "a cube cannot contain {obstacle}")
}

pub fn require_timeless(expression: &Expr) -> Result<()> {
    if has_subquery(expression) {
        return Err(unfit(Obstacle::Subquery));
    } else if !is_timeless(expression) {
        return Err(unfit(Obstacle::StableFunction));
    }
    Ok(())
}

fn require_storable(data_type: &DataType) -> Result<()> {
    if data_type.is_nested() || data_type.is_null() || ColumnType::from_arrow(data_type).is_err() {
        bail!(Unsupported, "a cube cannot store the type {}", cubegate_protocol::text::type_name(data_type));
    }
    Ok(())
}
