//! Outlines a cube that would answer a grouping.
//!
//! ```sql
//! SELECT d_year, SUM(price) FROM sales JOIN dates ON day = d_day WHERE region = 'ASIA' GROUP BY d_year
//! -- gives, with the names of databases left out here,
//! CREATE CUBE new_cube FROM sales JOIN dates ON day = d_day DIMENSIONS (d_year, region) MEASURES (SUM(price))
//! ```

use std::cmp::Reverse;
use std::collections::BTreeSet;

use cubegate_base::dialect::quote_name;
use cubegate_base::expressions::{changes_values, join_key};
use cubegate_base::plans::provider_of;
use cubegate_connectors::source::Source;
use cubegate_functions::declared::HasProperties;
use cubegate_functions::measure::{State, ignores_duplicates, recipe_for};
use cubegate_functions::property::Property;
use cubegate_storage::catalog::Name;
use datafusion::common::{Column, DFSchema};
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::grouping::Grouping;
use super::printer::{SqlPrinter, as_written};
use crate::model::{Joined, QueryBlock, position_of, table_alias, tables_in};
use crate::workload::{CubeSuggestion, DimensionUsage};

/// An equality that joins a table.
struct Key<'a> {
    condition: &'a Expr,
    foreign: &'a Expr,
    own: &'a Expr,
}

/// A cube's tables, each with its keys.
type Joins<'a> = Vec<(usize, Vec<Key<'a>>)>;

/// Returns the size of the table's files, or `None` unless it is a table with files.
fn bytes_of(joined: &Joined) -> Option<u64> {
    let LogicalPlan::TableScan(scan) = &joined.plan else { return None };
    let source = provider_of::<Source>(scan)?;
    // Advice is not worth listing every partition, and a table that has partitions nearly always holds the facts.
    Some(if source.can_narrow() {
        u64::MAX
    } else {
        source.listing().ok()?.iter().map(|file| file.size).sum()
    })
}

/// Outlines a cube for the grouping, if one could answer it. `facts` are the fact tables of the cubes that exist.
pub fn outline_for(grouping: &Grouping, facts: &[&Name]) -> Option<CubeSuggestion> {
    let Grouping { block, keys, calls, .. } = grouping;
    let candidates = block.tables.iter().enumerate().filter(|(_, joined)| joined.outer_on.is_none());
    let ranked = candidates.filter_map(|(table, joined)| {
        Some((!facts.contains(&joined.name()?), Reverse(bytes_of(joined)?), table))
    });
    let joins = joins_from(ranked.min()?.2, block);
    let place_of = |table: usize| joins.iter().position(|(joined, _)| *joined == table);
    let is_inside = |table: usize| place_of(table).is_some();
    let is_key =
        |condition: &Expr| joins.iter().flat_map(|(_, keys)| keys).any(|key| key.condition == condition);

    let conditions = block
        .conditions
        .iter()
        .chain(block.tables.iter().flat_map(|joined| joined.outer_on.iter().flatten()));
    let filters = Vec::from_iter(conditions.filter(|it| !is_key(it)));
    let mut over_dimensions = Vec::from_iter(keys.iter().chain(filters.iter().copied()));
    let mut measures = Vec::new();
    for (call, _) in calls {
        let Expr::AggregateFunction(function) = call else { return None };
        match recipe_for(function) {
            Some(recipe) if recipe.states == [State::row_count()] => {}
            Some(_) if function.func.has(Property::Intersects) => {
                over_dimensions.extend(&function.params.args[1..]);
                measures.push(call);
            }
            Some(_) if tables_in(call).into_iter().all(is_inside) => measures.push(call),
            Some(recipe) if recipe.states.iter().all(|state| state.kind.repeated.is_some()) => {
                over_dimensions.push(call)
            }
            _ if ignores_duplicates(function) => over_dimensions.push(call),
            _ => return None,
        }
    }

    let mut schema = DFSchema::empty();
    for (table, joined) in block.tables.iter().enumerate().filter(|(table, _)| is_inside(*table)) {
        schema =
            schema.join(&joined.plan.schema().as_ref().clone().replace_qualifier(table_alias(table))).ok()?;
    }
    let is_ambiguous = |column: &Column| schema.fields_with_unqualified_name(&column.name).len() > 1;
    let has_aliases = schema.columns().iter().any(is_ambiguous);
    let qualifier = |column: &Column| {
        position_of(column)
            .and_then(place_of)
            .filter(|_| is_ambiguous(column))
            .map(|it| format!("{}.", table_alias(it)))
    };
    let wording = SqlPrinter {
        column: &|column| qualifier(column).unwrap_or_default() + &quote_name(&column.name),
        keeps_cast: &|value, to| changes_values(value, to, &schema),
    };

    let mut from = String::new();
    for (place, (table, keys)) in joins.iter().enumerate() {
        let joined = &block.tables[*table];
        if place > 0 {
            from += if joined.outer_on.is_some() { " LEFT JOIN " } else { " JOIN " };
        }
        from += &joined.name()?.sql();
        if has_aliases {
            from += &format!(" {}", table_alias(place));
        }
        let on =
            BTreeSet::from_iter(keys.iter().map(|key| wording.of(&key.foreign.clone().eq(key.own.clone()))));
        if place > 0 {
            from += &format!(" ON {}", Vec::from_iter(on).join(" AND "));
        }
    }
    let dimensions_in = |expressions: Vec<&Expr>| {
        let columns = expressions.into_iter().flat_map(Expr::column_refs);
        let dimensions = columns.filter(|column| position_of(column).is_some_and(is_inside)).map(|column| {
            let name = qualifier(column).map(|table| {
                let mut name = table.replace('.', "_") + &column.name;
                while schema.has_column_with_unqualified_name(&name) {
                    name.push('_');
                }
                format!(" AS {}", quote_name(&name))
            });
            (wording.column)(column) + &name.unwrap_or_default()
        });
        dimensions.collect()
    };
    Some(CubeSuggestion {
        fact: block.tables[joins[0].0].name()?.clone(),
        usage: DimensionUsage {
            dimensions: dimensions_in(over_dimensions),
            filtered: dimensions_in(filters),
        },
        measures: measures.into_iter().map(|call| wording.of(call)).collect(),
        from,
    })
}

/// Adds each table that equalities join to those before it, in an order that does not depend on the query's.
fn joins_from(fact: usize, block: &QueryBlock) -> Joins<'_> {
    let mut joins: Joins = vec![(fact, Vec::new())];
    loop {
        let inside = BTreeSet::from_iter(joins.iter().map(|(table, _)| *table));
        let joinable = block.tables.iter().enumerate().filter_map(|(table, joined)| {
            let is_own = |side: &Expr| tables_in(side) == [table].into();
            let is_earlier = |side: &Expr| side.any_column_refs() && tables_in(side).is_subset(&inside);
            let key_in = |condition| {
                join_key(condition, is_own, is_earlier).map(|(own, foreign)| Key { condition, foreign, own })
            };
            let keys = Vec::from_iter(
                joined.outer_on.as_ref().unwrap_or(&block.conditions).iter().filter_map(key_in),
            );
            let is_plain = joined.outer_on.as_ref().is_none_or(|on| on.len() == keys.len());
            (!inside.contains(&table) && joined.table.is_ok() && is_plain && !keys.is_empty())
                .then_some((table, keys))
        });
        let order = |(table, keys): &(usize, Vec<Key>)| {
            (block.tables[*table].name(), keys.iter().map(|key| as_written(key.foreign)).min())
        };
        match joinable.min_by_key(order) {
            Some(join) => joins.push(join),
            None => return joins,
        }
    }
}
