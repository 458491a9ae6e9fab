//! Restates a query's conditions, keys and aggregates over a cuboid's columns.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashSet};

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Column, DFSchema, TableReference};
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{BinaryExpr, Cast, Expr, GroupingSet, JoinType, Operator, TryCast, ident};

use super::Refusal;
use super::grouping::Grouping;
use super::joins::{Matched, Outsider};
use super::states::StateFinder;
use super::wording::{as_written, with_casts};
use crate::catalog::ItemId;
use crate::cube::block::{position_of, table_alias, tables_in};
use crate::cube::expressions::is_plain_column;
use crate::cube::{CuboidTable, Model, Reach, dimension_column};
use crate::design::Usage;
use crate::error::Result;
use crate::measure::{State, ignores_duplicates, only_where, recipe_for};
use crate::optimize::guard_arguments;
use crate::plans::replace;

/// A grouping in a model's terms.
pub struct Question<'a> {
    pub model: &'a Model,
    pub matched: &'a Matched,
    pub keys: Vec<Expr>,
    pub sets: Option<GroupingSet>,
    pub calls: Vec<(Expr, DataType)>,
    pub is_detail: bool,
    schema: Cow<'a, DFSchema>,
}

#[derive(Default)]
pub struct Rewritten {
    /// By position, with how each is joined.
    pub lookups: BTreeMap<usize, (JoinType, Vec<Expr>)>,
    pub outsiders: Vec<Outsider>,
    pub conditions: Vec<Expr>,
    pub keys: Vec<Expr>,
    pub sets: Option<GroupingSet>,
    pub merges: Vec<Merge>,
    /// The aggregates' values, from `merges`.
    pub results: Vec<Expr>,
    /// Whether it is over a table index, and groups nothing.
    pub is_detail: bool,
}

/// An aggregate over the cuboid, and what source rows would add to it.
#[derive(PartialEq)]
pub struct Merge {
    pub call: Expr,
    pub share: Share,
}

/// In the model's terms.
#[derive(PartialEq)]
pub enum Share {
    /// With the name of the state whose ids its values must be given.
    State(State, Option<String>),
    /// The arguments of this call, which ignores duplicates.
    Arguments(Expr),
}

impl<'a> Question<'a> {
    pub fn new(model: &'a Model, matched: &'a Matched, grouping: &Grouping) -> Result<Self> {
        let mut schema = Cow::Borrowed(&model.schema);
        for Outsider { position, plan, .. } in &matched.outsiders {
            schema = Cow::Owned(
                schema.join(&plan.schema().as_ref().clone().replace_qualifier(table_alias(*position)))?,
            );
        }
        Ok(Self {
            keys: grouping.keys.iter().map(|key| matched.translate(key)).collect(),
            calls: grouping
                .calls
                .iter()
                .map(|(call, result)| (matched.translate(call), result.clone()))
                .collect(),
            sets: grouping.sets.clone(),
            is_detail: grouping.is_detail,
            model,
            matched,
            schema,
        })
    }

    /// `stored` are the names of the states that the segment has.
    pub fn rewrite(&self, mut reach: Reach<'a>, stored: &[String]) -> Result<Rewritten, Refusal> {
        let mut rewritten = Rewritten {
            outsiders: self.matched.outsiders.clone(),
            sets: self.sets.clone(),
            is_detail: self.is_detail,
            ..Default::default()
        };
        for join in self.matched.check_proofs(self.model, reach.proofs)? {
            let key = join
                .keys
                .iter()
                .filter(|key| is_plain_column(&key.own))
                .find_map(|key| reach.resolve(&key.own).ok());
            let refusal = || {
                let (table, key) = (&join.table, as_written(&join.keys[0].own));
                format!(
                    "it has a left join to {table} and the query an inner join, and it needs the dimension {key} to tell which rows found no match"
                )
            };
            rewritten.conditions.push(key.ok_or_else(refusal)?.is_not_null());
        }
        for condition in &self.matched.conditions {
            rewritten
                .conditions
                .push(reach.resolve(condition).map_err(|column| self.cannot_filter(condition, &column))?);
        }
        for condition in
            rewritten.outsiders.iter_mut().flat_map(|outsider| outsider.outer_on.iter_mut().flatten())
        {
            *condition = reach.resolve(condition).map_err(|column| self.cannot_filter(condition, &column))?;
        }
        for key in &self.keys {
            rewritten.keys.push(reach.resolve(key).map_err(|column| {
                let verb = if self.is_detail { "reads" } else { "groups by" };
                format!("the query {verb} {}", self.lacking(&column))
            })?);
        }
        for (call, result) in &self.calls {
            let value = self.rewrite_call(call, result, &mut reach, (stored, &mut rewritten.merges));
            rewritten.results.push(
                value.ok_or_else(|| format!("it has no measure for {}", with_casts(call, &self.schema)))?,
            );
        }
        let kind = |position| if reach.always_matches(position) { JoinType::Inner } else { JoinType::Left };
        rewritten.lookups =
            reach.lookups.iter().map(|(position, on)| (*position, (kind(*position), on.clone()))).collect();
        if self.is_detail {
            Ok(rewritten)
        } else {
            rewritten.require_blind_to_zeros(self.model).map(|()| rewritten)
        }
    }

    fn lacking(&self, Column { name, .. }: &Column) -> String {
        format!("{name}, which is not {}", if self.is_detail { "in its table index" } else { "a dimension" })
    }

    fn cannot_filter(&self, condition: &Expr, column: &Column) -> Refusal {
        match self.matched.outsiders.iter().find(|outsider| tables_in(condition).contains(&outsider.position))
        {
            Some(outsider) => format!("the query joins {} on {}", outsider.name, self.lacking(column)),
            None => format!("the query filters on {}", self.lacking(column)),
        }
    }

    fn rewrite_call(
        &self,
        call: &Expr,
        result: &DataType,
        reach: &mut Reach<'a>,
        (stored, merges): (&[String], &mut Vec<Merge>),
    ) -> Option<Expr> {
        let Expr::AggregateFunction(function) = call else { return None };
        let mut trial = reach.clone();
        if let Some(value) = self.by_states(function, result, &mut trial, (stored, merges)) {
            *reach = trial;
            return Some(value);
        }
        let call = &guard_arguments(call.clone());
        let over_dimensions = ignores_duplicates(function).then(|| reach.resolve(call).ok())??;
        Some(reference(merges, Merge { call: over_dimensions, share: Share::Arguments(call.clone()) }))
    }

    fn by_states(
        &self,
        call: &AggregateFunction,
        result: &DataType,
        reach: &mut Reach<'a>,
        (stored, merges): (&[String], &mut Vec<Merge>),
    ) -> Option<Expr> {
        let (recipe, mut finder) =
            (recipe_for(call)?, StateFinder::new(self.model, &self.schema, reach, stored));
        let found = recipe.states.iter().map(|state| finder.find(state)).collect::<Option<Vec<_>>>()?;
        let merged = recipe.states.into_iter().zip(found).map(|(State { kind, input }, found)| {
            // The ids are those of the values before any cast.
            let share = match finder.ids.clone().filter(|_| kind.holds_ids) {
                Some((name, value)) if value == input => Share::State(kind.of(input), Some(name.to_owned())),
                Some((name, value)) => {
                    Share::State(kind.of(only_where(input.is_not_null(), value)), Some(name.to_owned()))
                }
                None => Share::State(kind.of(input), None),
            };
            reference(merges, Merge { call: (kind.merge)().call(vec![found]), share })
        });
        Some((recipe.finish)(merged.collect(), result))
    }
}

/// A reference to the merge's result. It is added if it is new.
fn reference(merges: &mut Vec<Merge>, merge: Merge) -> Expr {
    let place = merges.iter().take_while(|known| **known != merge).count();
    merges.extend((place == merges.len()).then_some(merge));
    ident(merge_name(place))
}

pub fn of_cuboid(name: &str) -> Expr {
    Column::new(Some(TableReference::bare(CuboidTable::NAME)), name).into()
}

pub fn merge_name(place: usize) -> String {
    format!("Merged{place}")
}

/// Plain comparisons and arithmetic cannot, but a conversion to text can, and so can `<=>` in a join.
fn may_tell_zeros_apart(expression: &Expr, float: &Expr) -> bool {
    const BLIND: [&str; 11] = [
        "abs", "add", "ceil", "divide", "floor", "isnan", "multiply", "negative", "round", "subtract",
        "widen",
    ];
    let may_tell = |part: &Expr| match part {
        Expr::Cast(Cast { field, .. }) | Expr::TryCast(TryCast { field, .. }) => {
            !field.data_type().is_numeric()
        }
        Expr::ScalarFunction(call) => !BLIND.contains(&call.name()) && !call.name().starts_with("times_rows"),
        Expr::AggregateFunction(call) => call.func.name() == "collect_set",
        Expr::BinaryExpr(BinaryExpr {
            op: Operator::IsDistinctFrom | Operator::IsNotDistinctFrom, ..
        }) => true,
        _ => false,
    };
    expression.exists(|part| Ok(may_tell(part) && part.exists(|inner| Ok(inner == float))?)).unwrap_or(true)
}

impl Rewritten {
    /// Names the table of the cuboid's columns, since what is joined to it may have columns of the same names.
    pub fn qualify(&mut self) {
        let lookups = self.lookups.values_mut().flat_map(|(_, on)| on);
        let outsiders = self.outsiders.iter_mut().flat_map(|outsider| outsider.outer_on.iter_mut().flatten());
        let calls = self.merges.iter_mut().map(|merge| &mut merge.call);
        for value in lookups.chain(outsiders).chain(calls).chain(&mut self.conditions).chain(&mut self.keys) {
            *value = replace(std::mem::take(value), |part| {
                part.try_as_col().filter(|it| it.relation.is_none()).map(|it| of_cuboid(&it.name))
            });
        }
    }

    fn require_blind_to_zeros(&self, model: &Model) -> Result<(), Refusal> {
        for float in model.dimensions.iter().filter(|dimension| dimension.field.data_type().is_floating()) {
            if self
                .computed()
                .any(|expression| may_tell_zeros_apart(expression, &ident(dimension_column(float.id))))
            {
                return Err(format!(
                    "the query could tell 0 from -0 in {}, which the cube holds as one",
                    as_written(&float.expression)
                ));
            }
        }
        Ok(())
    }

    /// Whether the conditions read this column of the cuboid.
    pub fn filters_by(&self, name: &str) -> bool {
        self.conditions
            .iter()
            .flat_map(Expr::column_refs)
            .any(|column| column.name == name && position_of(column).is_none())
    }

    pub fn usage(&self, dimensions: impl IntoIterator<Item = ItemId>) -> Usage<ItemId> {
        let dimensions = BTreeSet::from_iter(dimensions);
        let filtered =
            dimensions.iter().copied().filter(|id| self.filters_by(&dimension_column(*id))).collect();
        Usage { dimensions, filtered }
    }

    /// The names of the cuboid's columns that it reads.
    pub fn columns(&self) -> HashSet<&str> {
        let on = self.lookups.values().flat_map(|(_, on)| on);
        let all = self.computed().chain(on).flat_map(Expr::column_refs);
        all.filter(|column| column.relation.is_none()).map(|column| column.name.as_str()).collect()
    }

    fn computed(&self) -> impl Iterator<Item = &Expr> {
        let outer_conditions = self.outsiders.iter().flat_map(|outsider| outsider.outer_on.iter().flatten());
        self.conditions
            .iter()
            .chain(&self.keys)
            .chain(self.merges.iter().map(|merge| &merge.call))
            .chain(outer_conditions)
    }
}
