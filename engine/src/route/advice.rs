//! Writes the definition of a cube that would answer a grouping.

use std::collections::BTreeSet;

use datafusion::common::{Column, DFSchema};
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};

use super::grouping::Grouping;
use super::wording::Wording;
use crate::catalog::Name;
use crate::cube::block::{Block, position_of, table_alias, tables_in};
use crate::cube::expressions::changes_values;
use crate::measure::{State, ignores_duplicates, recipe_for};
use crate::sql::quote_name;

/// A cube's tables, each with the conditions that join it.
type Joins<'a> = Vec<(usize, Vec<&'a Expr>)>;

/// None if no cube could. `facts` are the fact tables of the cubes that exist.
pub fn definition_for(grouping: &Grouping, facts: &[&Name]) -> Option<String> {
    let Grouping { block, keys, calls, .. } = grouping;
    let measured = BTreeSet::from_iter(calls.iter().flat_map(|(call, _)| tables_in(call)));
    let candidates = block.tables.iter().enumerate().filter(|(_, joined)| joined.outer_on.is_none());
    let ranked = candidates.filter_map(|(table, joined)| {
        Some((!facts.contains(&joined.name()?), !measured.contains(&table), table))
    });
    let joins = joins_from(ranked.min()?.2, block);
    let is_inside = |table: usize| joins.iter().any(|(joined, _)| *joined == table);
    let is_key = |condition: &&Expr| joins.iter().any(|(_, keys)| keys.contains(condition));

    let conditions = block
        .conditions
        .iter()
        .chain(block.tables.iter().flat_map(|joined| joined.outer_on.iter().flatten()));
    let (mut over_dimensions, mut measures) =
        (Vec::from_iter(keys.iter().chain(conditions.filter(|it| !is_key(it)))), Vec::new());
    for (call, _) in calls {
        let Expr::AggregateFunction(function) = call else { return None };
        match recipe_for(function) {
            Some(recipe) if recipe.states == [State::row_count()] => {}
            Some(_) if function.func.name() == "count_in_all" => {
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
    for (table, joined) in block.tables.iter().enumerate() {
        schema =
            schema.join(&joined.plan.schema().as_ref().clone().replace_qualifier(table_alias(table))).ok()?;
    }
    let is_ambiguous = |column: &Column| schema.fields_with_unqualified_name(&column.name).len() > 1;
    let has_aliases = schema.columns().iter().any(is_ambiguous);
    let qualifier = |column: &Column| {
        column.relation.as_ref().filter(|_| is_ambiguous(column)).map(|table| format!("{table}."))
    };
    let wording = Wording {
        column: &|column| qualifier(column).unwrap_or_default() + &quote_name(&column.name),
        keeps_cast: &|value, to| changes_values(value, to, &schema),
    };

    let mut sql = "CREATE CUBE new_cube FROM".to_owned();
    for (table, keys) in &joins {
        let joined = &block.tables[*table];
        let keyword = [[" JOIN", " LEFT JOIN"][usize::from(joined.outer_on.is_some())], ""]
            [usize::from(keys.is_empty())];
        let alias = if has_aliases { format!(" {}", table_alias(*table)) } else { String::new() };
        let on = keys
            .iter()
            .enumerate()
            .map(|(place, key)| format!(" {} {}", if place == 0 { "ON" } else { "AND" }, wording.of(key)));
        sql += &format!("{keyword} {}{alias}{}", joined.name()?.sql(), String::from_iter(on));
    }
    let columns = BTreeSet::from_iter(over_dimensions.into_iter().flat_map(Expr::column_refs));
    let dimensions =
        columns.into_iter().filter(|column| position_of(column).is_some_and(is_inside)).map(|column| {
            let name = qualifier(column)
                .map(|table| format!(" AS {}", quote_name(&(table.replace('.', "_") + &column.name))));
            (wording.column)(column) + &name.unwrap_or_default()
        });
    sql += &format!(" DIMENSIONS ({})", Vec::from_iter(dimensions).join(", "));
    if !measures.is_empty() {
        sql += &format!(
            " MEASURES ({})",
            Vec::from_iter(BTreeSet::from_iter(measures.into_iter().map(|call| wording.of(call)))).join(", ")
        );
    }
    Some(sql)
}

/// Adds each table that equalities join to those before it.
fn joins_from(fact: usize, block: &Block) -> Joins<'_> {
    let mut joins: Joins = vec![(fact, Vec::new())];
    loop {
        let inside = BTreeSet::from_iter(joins.iter().map(|(table, _)| *table));
        let next = block.tables.iter().enumerate().find_map(|(table, joined)| {
            let is_key = |condition: &&Expr| {
                let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) = condition else {
                    return false;
                };
                let links = |own: &Expr, foreign: &Expr| {
                    tables_in(own) == [table].into()
                        && foreign.any_column_refs()
                        && tables_in(foreign).is_subset(&inside)
                };
                links(left, right) || links(right, left)
            };
            let keys =
                Vec::from_iter(joined.outer_on.as_ref().unwrap_or(&block.conditions).iter().filter(is_key));
            let is_plain = joined.outer_on.as_ref().is_none_or(|on| on.len() == keys.len());
            (!inside.contains(&table) && joined.table.is_ok() && is_plain && !keys.is_empty())
                .then_some((table, keys))
        });
        match next {
            Some(join) => joins.push(join),
            None => return joins,
        }
    }
}
