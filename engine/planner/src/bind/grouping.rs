//! Binds GROUP BY, with its grouping sets, and checks that what follows reads only keys and aggregates.

use cubegate_base::error::{Result, bail};
use cubegate_base::expressions::has_subquery;
use cubegate_base::plans::{
    aggregate, columns_of, count_rows, extend, join, named, numbers, project, replace,
};
use cubegate_optimizer::unnest::reading_computed;
use cubegate_syntax::ast::{arguments_of, modifier_of, name_of, take};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Column;
use datafusion::logical_expr::{
    Aggregate, Expr, GroupingSet, JoinType, LogicalPlan, bitwise_and, bitwise_shift_right, cast, lit,
};
use datafusion::sql::sqlparser::ast::{self, GroupByExpr, GroupByWithModifier};
use datafusion::sql::sqlparser::tokenizer::Location;

use super::call::{Call, columns_read_by};
use super::places::first_place;
use super::scope::{Aliases, Clause, Level, Output};
use super::{Binder, refuse};

const MOST_GROUPING_SETS: usize = 4096;
/// GROUPING gives an INT, and the sets are told apart by 64 bits, of which subqueries need some.
const MOST_KEYS_IN_SETS: usize = 48;

/// The grouping sets, each with the places of its keys among the level's keys.
pub type Sets = Vec<Vec<usize>>;

fn is_constant(value: &Expr) -> bool {
    columns_read_by(value).is_empty() && !value.is_volatile() && !has_subquery(value)
}

pub fn has_sets(written: &GroupByExpr) -> bool {
    let makes_sets =
        |item| matches!(item, &ast::Expr::GroupingSets(_) | &ast::Expr::Rollup(_) | &ast::Expr::Cube(_));
    matches!(written, GroupByExpr::Expressions(items, modifiers) if !modifiers.is_empty() || items.iter().any(makes_sets))
}

/// Within GROUPING SETS, the parser takes ROLLUP and CUBE for calls.
fn nested_sets(mut set: Vec<ast::Expr>) -> ast::Expr {
    if let [ast::Expr::Function(call)] = &mut set[..]
        && let name @ ("rollup" | "cube") = name_of(call).as_str()
        && modifier_of(call).is_none()
        && let Some(arguments) = arguments_of(call)
    {
        let units = arguments.into_iter().map(|unit| match take(unit) {
            ast::Expr::Tuple(keys) => keys,
            key => vec![key],
        });
        return if name == "cube" { ast::Expr::Cube } else { ast::Expr::Rollup }(units.collect());
    }
    ast::Expr::Tuple(set)
}

impl Level {
    /// Replaces each key's value in the expression with the key's column.
    pub fn over_keys(&self, expression: Expr) -> Expr {
        if self.keys.0.iter().all(|(value, _)| value.try_as_col().is_some()) {
            return expression;
        } else if let Some(column) = self.keys.column_of(&expression) {
            return column.clone().into();
        }
        let over_keys = replace(expression, |part| {
            self.keys.column_of(part).filter(|_| !is_constant(part)).cloned().map(Expr::Column)
        });
        reading_computed(over_keys, &self.keys.0).expect("replacing cannot fail")
    }

    /// Finds a column of FROM that the expression reads, and that a group has no single value of.
    pub fn ungrouped_in(&self, expression: &Expr) -> Option<Column> {
        let read = columns_read_by(&self.over_keys(expression.clone()));
        read.into_iter().find(|it| !self.keys.has(it) && self.columns.iter().any(|named| named.column == *it))
    }

    pub fn has_aggregates(&self) -> bool {
        !self.aggregates.0.is_empty() || !self.groupings.is_empty()
    }
}

impl Binder<'_> {
    /// Binds GROUP BY, and makes its keys the level's. Returns `None` if the query has no such clause.
    pub(super) fn group_by(&mut self, written: GroupByExpr, outputs: &[Output]) -> Result<Option<Sets>> {
        let (mut items, modifiers) = match written {
            GroupByExpr::Expressions(items, modifiers) if items.is_empty() && modifiers.is_empty() => {
                return Ok(None);
            }
            GroupByExpr::Expressions(items, modifiers) => (items, modifiers),
            GroupByExpr::All(modifiers) if modifiers.is_empty() => {
                return self.group_by_all(outputs).map(Some);
            }
            GroupByExpr::All(_) => bail!(Unsupported, "a modifier after GROUP BY ALL is not supported"),
        };
        let mut singly = || items.drain(..).map(|key| vec![key]).collect();
        match <[_; 1]>::try_from(modifiers) {
            Ok([GroupByWithModifier::Rollup]) => items = vec![ast::Expr::Rollup(singly())],
            Ok([GroupByWithModifier::Cube]) => items = vec![ast::Expr::Cube(singly())],
            Ok([GroupByWithModifier::GroupingSets(sets)]) => {
                self.keys(items, outputs)?;
                items = vec![sets];
            }
            Err(none) if none.is_empty() => {}
            _ => bail!(Unsupported, "this GROUP BY modifier is not supported"),
        }
        let mut sets = vec![Vec::new()];
        for item in items {
            let own = self.sets_of(item, outputs)?;
            require_few_sets(sets.len() * own.len())?;
            sets = sets.iter().flat_map(|set| own.iter().map(|more| [&set[..], more].concat())).collect();
        }
        for set in &mut sets {
            set.sort_unstable();
            set.dedup();
        }
        Ok(Some(sets))
    }

    fn group_by_all(&mut self, outputs: &[Output]) -> Result<Sets> {
        let depth = self.levels.len() - 1;
        let mut set = Vec::new();
        for output in outputs.iter().filter(|it| !is_constant(&it.value)) {
            let is_key = |binder: &mut Self| {
                Ok(binder.require_allowed(depth, &output.value, Location::empty()).is_ok())
            };
            if self.in_clause(Clause::of_rows("GROUP BY"), is_key)? {
                let key = self.add_key(output.value.clone())?;
                set.extend((!set.contains(&key)).then_some(key));
            }
        }
        Ok(vec![set])
    }

    fn sets_of(&mut self, item: ast::Expr, outputs: &[Output]) -> Result<Sets> {
        let mut lists = |lists: Vec<Vec<ast::Expr>>| -> Result<Sets> {
            lists.into_iter().map(|keys| self.keys(keys, outputs)).collect()
        };
        Ok(match item {
            ast::Expr::GroupingSets(written) => {
                let mut sets = Vec::new();
                for set in written {
                    sets.extend(self.sets_of(nested_sets(set), outputs)?);
                    require_few_sets(sets.len())?;
                }
                sets
            }
            ast::Expr::Rollup(units) => {
                require_few_sets(units.len() + 1)?;
                let units = lists(units)?;
                (0..=units.len()).rev().map(|length| units[..length].concat()).collect()
            }
            ast::Expr::Cube(units) => {
                require_few_sets(1 << units.len().min(30))?;
                let units = lists(units)?;
                let chosen = |bits: usize| units.iter().zip(0..).filter(move |(_, it)| bits >> it & 1 == 1);
                (0..1 << units.len())
                    .rev()
                    .map(|bits| chosen(bits).flat_map(|(it, _)| it.clone()).collect())
                    .collect()
            }
            ast::Expr::Tuple(keys) => lists(vec![keys])?,
            key => lists(vec![vec![key]])?,
        })
    }

    fn keys(&mut self, written: Vec<ast::Expr>, outputs: &[Output]) -> Result<Vec<usize>> {
        let clause = Clause { aliases: Aliases::AfterColumns, ..Clause::of_rows("GROUP BY") };
        let key = |binder: &mut Self, written: ast::Expr| {
            let place = first_place(&written);
            let value = match binder.position(&written, outputs, "GROUP BY")? {
                Some(position) => outputs[position].value.clone(),
                None => binder.scalar(written)?,
            };
            binder.require_allowed(binder.levels.len() - 1, &value, place)?;
            binder.add_key(value)
        };
        self.in_clause(clause, |binder| written.into_iter().map(|it| key(binder, it)).collect())
    }

    fn add_key(&mut self, value: Expr) -> Result<usize> {
        if let Some(place) = self.level().keys.0.iter().position(|(known, _)| *known == value) {
            return Ok(place);
        }
        let column = value.try_as_col().cloned().map_or_else(|| self.column_for("key", &value), Ok)?;
        self.level().keys.0.push((value, column));
        Ok(self.level().keys.0.len() - 1)
    }

    /// Without arguments, `grouping_id` stands for all keys.
    pub(super) fn grouping_call(&mut self, call: Call) -> Result<Expr> {
        let is_id = call.name == "grouping_id";
        if call.has_clauses() || !(usize::from(!is_id)..32).contains(&call.arguments.len()) {
            refuse!(self, call.place, Invalid, "GROUPING takes 1 to 31 keys of GROUP BY, and no clause");
        }
        let inside = Clause { aliases: Aliases::AfterColumns, ..Clause::of_rows("GROUPING") };
        let keys = self.in_clause(inside, |binder| binder.scalars(call.arguments))?;
        let depth = self.owner_of(&keys);
        let clause = self.levels[depth].clause;
        if !clause.takes_aggregates {
            refuse!(self, call.place, Invalid, "{} cannot hold GROUPING", clause.name);
        }
        let keys = keys.into_iter().map(|key| self.as_seen_at(depth, key)).collect();
        let bits = self.grouping_of(depth, keys, call.place)?;
        Ok(if is_id { cast(bits, DataType::Int64) } else { bits })
    }

    pub(super) fn grouping_of(&mut self, depth: usize, keys: Vec<Expr>, place: Location) -> Result<Expr> {
        let column = match self.levels[depth].groupings.iter().find(|(known, ..)| *known == keys) {
            Some((_, known, _)) => known.clone(),
            None => {
                let column = self.column_for("grouping", &lit(0_i32))?;
                self.levels[depth].groupings.push((keys, column.clone(), place));
                column
            }
        };
        Ok(self.seen_from_inside(depth, column.into()))
    }

    /// Rewrites the expression over the columns of the groups.
    pub(super) fn grouped(&self, level: &Level, expression: Expr) -> Result<Expr> {
        let Some(column) = level.ungrouped_in(&expression) else { return Ok(level.over_keys(expression)) };
        let name = level.columns.iter().find(|it| it.column == column).map_or("", |it| &it.name);
        let place = level.uses.iter().find(|(used, _)| *used == column).map_or(Location::empty(), |it| it.1);
        refuse!(self, place, Invalid, "column '{name}' must appear in GROUP BY or be used in an aggregate")
    }

    /// Plans the groups, with a column for each of the level's keys, aggregates and calls of GROUPING.
    pub(super) fn groups(&mut self, rows: LogicalPlan, level: &Level, sets: &Sets) -> Result<LogicalPlan> {
        let mut calls = Vec::from_iter(level.aggregates.0.iter().map(|(call, it)| named(call.clone(), it)));
        let keys = level.keys.0.iter().map(|(value, column)| named(value.clone(), column));
        // The keys are listed in the order in which the sets first have them, as the aggregate numbers them.
        let mut used = Vec::new();
        sets.iter().flatten().for_each(|key| used.extend((!used.contains(key)).then_some(*key)));
        if used.len() < level.keys.0.len() {
            bail!(Invalid, "a key of GROUP BY is in none of the grouping sets");
        } else if used.is_empty() && calls.is_empty() {
            calls.push(named(count_rows(), &self.names.column("count")));
        }
        let has_sets = sets.len() > 1 && !used.is_empty();
        let mut groupings = Vec::new();
        for (arguments, column, place) in &level.groupings {
            let mut bits = lit(0_i64);
            let all = level.keys.0.iter().map(|(key, _)| key).filter(|_| arguments.is_empty());
            for argument in arguments.iter().chain(all) {
                let Some(key) = used.iter().rev().position(|it| level.keys.0[*it].0 == *argument) else {
                    refuse!(self, *place, Invalid, "each argument of GROUPING must be a key of GROUP BY")
                };
                let id =
                    cast(Column::new_unqualified(Aggregate::INTERNAL_GROUPING_ID).into(), DataType::Int64);
                let bit = bitwise_and(bitwise_shift_right(id, lit(key as i64)), lit(1_i64));
                bits = if has_sets { bits * lit(2_i64) + bit } else { bits };
            }
            groupings.push(named(cast(bits, DataType::Int32), column));
        }
        if !has_sets {
            let mut groups = aggregate(rows, keys.collect(), calls)?;
            if sets.len() > 1 {
                groups = join(groups, JoinType::Inner, numbers(sets.len(), &self.names.column("set"))?, [])?;
            }
            return extend(groups, groupings);
        } else if used.len() > MOST_KEYS_IN_SETS {
            bail!(Exhausted, "the grouping sets have more than {MOST_KEYS_IN_SETS} keys");
        }
        let rows = extend(rows, keys.filter(|key| key.try_as_col().is_none()).collect())?;
        let column = |key: &usize| Expr::from(level.keys.0[*key].1.clone());
        let sets =
            GroupingSet::GroupingSets(sets.iter().map(|set| set.iter().map(column).collect()).collect());
        let groups = aggregate(rows, vec![Expr::GroupingSet(sets)], calls)?;
        let mut columns = columns_of(&groups);
        columns.remove(used.len());
        project(groups, columns.into_iter().chain(groupings))
    }
}

fn require_few_sets(count: usize) -> Result<()> {
    if count > MOST_GROUPING_SETS {
        bail!(Exhausted, "GROUP BY has more than {MOST_GROUPING_SETS} grouping sets");
    }
    Ok(())
}
