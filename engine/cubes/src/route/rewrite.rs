//! Restates a query's conditions, keys and aggregates over a cuboid's columns.
//!
//! ```sql
//! -- The cuboid has region as d1, day as d2, and the state of SUM(price) as m3_sum.
//! SELECT year(day), SUM(price), COUNT(DISTINCT day) FROM sales WHERE region = 'ASIA' GROUP BY year(day)
//! -- becomes
//! SELECT year(d2), finish_sum(merge_sums(m3_sum)), COUNT(DISTINCT d2) FROM cuboid WHERE d1 = 'ASIA' GROUP BY year(d2)
//! ```

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashSet};

use cubegate_base::error::Result;
use cubegate_base::expressions::{has_part, is_plain_column};
use cubegate_base::plans::replace;
use cubegate_exec::cuboid::CuboidTable;
use cubegate_functions::declared::HasProperties;
use cubegate_functions::measure::{State, ignores_duplicates, only_where, recipe_for};
use cubegate_functions::property::Property;
use cubegate_optimizer::expression::guard_arguments;
use cubegate_storage::catalog::ItemId;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Column, DFSchema, TableReference};
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{BinaryExpr, Cast, Expr, GroupingSet, JoinType, Operator, TryCast, ident};

use super::grouping::Grouping;
use super::joins::{ExtraTable, Matched};
use super::printer::{as_written, with_casts};
use super::states::StateFinder;
use crate::model::{Derivation, Model, dimension_column, position_of, table_alias, tables_in};
use crate::reason::{ColumnUse, Refusal};
use crate::workload::DimensionUsage;

/// A grouping in a model's terms.
pub struct MatchedQuery<'a> {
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
    /// The type and the conditions of each lookup's join, by the lookup's position in the model.
    pub lookups: BTreeMap<usize, (JoinType, Vec<Expr>)>,
    pub extra_tables: Vec<ExtraTable>,
    pub conditions: Vec<Expr>,
    pub keys: Vec<Expr>,
    pub sets: Option<GroupingSet>,
    pub merges: Vec<Merge>,
    /// The aggregates' values, from `merges`.
    pub results: Vec<Expr>,
    /// Whether the query reads a table index, and groups nothing.
    pub is_detail: bool,
}

/// An aggregate over the cuboid, and what source rows would add to it.
#[derive(PartialEq)]
pub struct Merge {
    pub call: Expr,
    pub share: Share,
}

/// What source rows add to a merge in a hybrid query, in the model's terms.
#[derive(PartialEq)]
pub enum Share {
    /// The rows add this state. If it holds ids, the name is that of the stored state whose ids its values must get.
    State(State, Option<String>),
    /// The rows add the arguments of this call, which ignores duplicates.
    Arguments(Expr),
}

impl<'a> MatchedQuery<'a> {
    pub fn new(model: &'a Model, matched: &'a Matched, grouping: &Grouping) -> Result<Self> {
        let mut schema = Cow::Borrowed(&model.schema);
        for ExtraTable { position, plan, .. } in &matched.extra_tables {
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
    pub fn rewrite(&self, mut derivation: Derivation<'a>, stored: &[String]) -> Result<Rewritten, Refusal> {
        let mut rewritten = Rewritten {
            extra_tables: self.matched.extra_tables.clone(),
            sets: self.sets.clone(),
            is_detail: self.is_detail,
            ..Default::default()
        };
        for join in self.matched.check_proofs(self.model, derivation.proofs)? {
            let key = join
                .keys
                .iter()
                .filter(|key| is_plain_column(&key.own))
                .find_map(|key| derivation.resolve(&key.own).ok());
            let refusal =
                || Refusal::InnerJoinOfLeft { table: join.table.clone(), key: as_written(&join.keys[0].own) };
            rewritten.conditions.push(key.ok_or_else(refusal)?.is_not_null());
        }
        for condition in &self.matched.conditions {
            rewritten.conditions.push(
                derivation.resolve(condition).map_err(|column| self.cannot_filter(condition, &column))?,
            );
        }
        for condition in rewritten
            .extra_tables
            .iter_mut()
            .flat_map(|extra_table| extra_table.outer_on.iter_mut().flatten())
        {
            *condition =
                derivation.resolve(condition).map_err(|column| self.cannot_filter(condition, &column))?;
        }
        for key in &self.keys {
            rewritten.keys.push(derivation.resolve(key).map_err(|column| {
                self.lacking(if self.is_detail { ColumnUse::Reads } else { ColumnUse::Groups }, &column)
            })?);
        }
        for (call, result) in &self.calls {
            let value = self.rewrite_call(call, result, &mut derivation, (stored, &mut rewritten.merges));
            rewritten
                .results
                .push(value.ok_or_else(|| Refusal::MeasureMissing(with_casts(call, &self.schema)))?);
        }
        let kind =
            |position| if derivation.always_matches(position) { JoinType::Inner } else { JoinType::Left };
        rewritten.lookups = derivation
            .lookups
            .iter()
            .map(|(position, on)| (*position, (kind(*position), on.clone())))
            .collect();
        if self.is_detail {
            Ok(rewritten)
        } else {
            rewritten.require_blind_to_zeros(self.model).map(|()| rewritten)
        }
    }

    fn lacking(&self, usage: ColumnUse, column: &Column) -> Refusal {
        Refusal::ColumnMissing { usage, column: column.name.clone(), is_table_index: self.is_detail }
    }

    fn cannot_filter(&self, condition: &Expr, column: &Column) -> Refusal {
        match self
            .matched
            .extra_tables
            .iter()
            .find(|extra_table| tables_in(condition).contains(&extra_table.position))
        {
            Some(extra_table) => self.lacking(ColumnUse::Joins(extra_table.name.clone()), column),
            None => self.lacking(ColumnUse::Filters, column),
        }
    }

    fn rewrite_call(
        &self,
        call: &Expr,
        result: &DataType,
        derivation: &mut Derivation<'a>,
        (stored, merges): (&[String], &mut Vec<Merge>),
    ) -> Option<Expr> {
        let Expr::AggregateFunction(function) = call else { return None };
        let mut trial = derivation.clone();
        if let Some(value) = self.by_states(function, result, &mut trial, (stored, merges)) {
            *derivation = trial;
            return Some(value);
        }
        let call = &guard_arguments(call.clone());
        let over_dimensions = ignores_duplicates(function).then(|| derivation.resolve(call).ok())??;
        Some(reference(merges, Merge { call: over_dimensions, share: Share::Arguments(call.clone()) }))
    }

    fn by_states(
        &self,
        call: &AggregateFunction,
        result: &DataType,
        derivation: &mut Derivation<'a>,
        (stored, merges): (&[String], &mut Vec<Merge>),
    ) -> Option<Expr> {
        let recipe = recipe_for(call)?;
        let mut finder = StateFinder::new(self.model, &self.schema, derivation, stored);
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

/// Returns a reference to the merge's result, and adds the merge to `merges` if it is new.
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

/// Whether the expression may tell 0 from -0 in `float`. Plain comparisons and arithmetic cannot, but a conversion to
/// text can, and so can `<=>` in a join.
fn may_tell_zeros_apart(expression: &Expr, float: &Expr) -> bool {
    let may_tell = |part: &Expr| match part {
        Expr::Cast(Cast { field, .. }) | Expr::TryCast(TryCast { field, .. }) => {
            !field.data_type().is_numeric()
        }
        Expr::ScalarFunction(call) => !call.func.has(Property::IgnoresSignOfZero),
        Expr::AggregateFunction(call) => call.func.has(Property::CollectsValues),
        Expr::BinaryExpr(BinaryExpr {
            op: Operator::IsDistinctFrom | Operator::IsNotDistinctFrom, ..
        }) => true,
        _ => false,
    };
    has_part(expression, |part| may_tell(part) && has_part(part, |inner| inner == float))
}

impl Rewritten {
    /// Names the table of the cuboid's columns, since what is joined to it may have columns of the same names.
    pub fn qualify(&mut self) {
        let lookups = self.lookups.values_mut().flat_map(|(_, on)| on);
        let extra_tables =
            self.extra_tables.iter_mut().flat_map(|extra_table| extra_table.outer_on.iter_mut().flatten());
        let calls = self.merges.iter_mut().map(|merge| &mut merge.call);
        for value in
            lookups.chain(extra_tables).chain(calls).chain(&mut self.conditions).chain(&mut self.keys)
        {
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
                return Err(Refusal::SignOfZero(as_written(&float.expression)));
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

    pub fn usage(&self, dimensions: impl IntoIterator<Item = ItemId>) -> DimensionUsage<ItemId> {
        let dimensions = BTreeSet::from_iter(dimensions);
        let filtered =
            dimensions.iter().copied().filter(|id| self.filters_by(&dimension_column(*id))).collect();
        DimensionUsage { dimensions, filtered }
    }

    /// Returns the names of the cuboid's columns that the query reads.
    pub fn columns(&self) -> HashSet<&str> {
        let on = self.lookups.values().flat_map(|(_, on)| on);
        let all = self.computed().chain(on).flat_map(Expr::column_refs);
        all.filter(|column| column.relation.is_none()).map(|column| column.name.as_str()).collect()
    }

    fn computed(&self) -> impl Iterator<Item = &Expr> {
        let outer_conditions =
            self.extra_tables.iter().flat_map(|extra_table| extra_table.outer_on.iter().flatten());
        self.conditions
            .iter()
            .chain(&self.keys)
            .chain(self.merges.iter().map(|merge| &merge.call))
            .chain(outer_conditions)
    }
}
