//! Restates a query's conditions, keys and aggregates over a cuboid's columns.

use std::borrow::Cow;
use std::collections::BTreeMap;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Column, DFSchema};
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{
    Aggregate, BinaryExpr, Cast, Expr, GroupingSet, JoinType, LogicalPlan, LogicalPlanBuilder, Operator,
    TryCast, ident,
};

use super::Refusal;
use super::grouping::{Grouping, set_key};
use super::joins::{Matched, Outsider};
use super::states::StateFinder;
use super::wording::as_written;
use crate::cube::block::{position_of, table_alias, tables_in};
use crate::cube::expressions::is_plain_column;
use crate::cube::{Join, Model, Reach, dimension_column};
use crate::error::Result;
use crate::measure::{ignores_duplicates, recipe_for};

/// A grouping in a model's terms.
pub struct Question<'a> {
    pub model: &'a Model,
    pub matched: &'a Matched,
    /// Left joins of the model that the query makes as inner ones.
    pub to_match: Vec<&'a Join>,
    pub keys: Vec<Expr>,
    pub sets: Option<GroupingSet>,
    pub calls: Vec<(Expr, DataType)>,
    schema: Cow<'a, DFSchema>,
}

#[derive(Default)]
pub struct Rewritten {
    /// By position, with how each is joined.
    pub lookups: BTreeMap<usize, (JoinType, Vec<Expr>)>,
    pub outsiders: Vec<Outsider>,
    pub conditions: Vec<Expr>,
    pub keys: Vec<Expr>,
    sets: Option<GroupingSet>,
    merges: Vec<Expr>,
    /// The aggregates' values, from `merges`.
    results: Vec<Expr>,
}

impl<'a> Question<'a> {
    pub fn new(
        model: &'a Model,
        matched: &'a Matched,
        to_match: Vec<&'a Join>,
        grouping: &Grouping,
    ) -> Result<Self> {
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
            model,
            matched,
            to_match,
            schema,
        })
    }

    pub fn rewrite(&self, mut reach: Reach<'a>) -> Result<Rewritten, Refusal> {
        let mut rewritten = Rewritten {
            outsiders: self.matched.outsiders.clone(),
            sets: self.sets.clone(),
            ..Default::default()
        };
        for join in &self.to_match {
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
                format!("the query groups by {}, which is not a dimension", column.name)
            })?);
        }
        for (call, result) in &self.calls {
            let value = self.rewrite_call(call, result, &mut reach, &mut rewritten.merges);
            rewritten
                .results
                .push(value.ok_or_else(|| format!("it has no measure for {}", as_written(call)))?);
        }
        let kind = |position| if reach.always_matches(position) { JoinType::Inner } else { JoinType::Left };
        rewritten.lookups =
            reach.lookups.iter().map(|(position, on)| (*position, (kind(*position), on.clone()))).collect();
        rewritten.require_blind_to_zeros(self.model).map(|()| rewritten)
    }

    fn cannot_filter(&self, condition: &Expr, Column { name, .. }: &Column) -> Refusal {
        match self.matched.outsiders.iter().find(|outsider| tables_in(condition).contains(&outsider.position))
        {
            Some(outsider) => {
                format!("the query joins {} on {name}, which is not a dimension", outsider.name)
            }
            None => format!("the query filters on {name}, which is not a dimension"),
        }
    }

    fn rewrite_call(
        &self,
        call: &Expr,
        result: &DataType,
        reach: &mut Reach<'a>,
        merges: &mut Vec<Expr>,
    ) -> Option<Expr> {
        let Expr::AggregateFunction(function) = call else { return None };
        let mut trial = reach.clone();
        if let Some(value) = self.by_states(function, result, &mut trial, merges) {
            *reach = trial;
            return Some(value);
        }
        let over_dimensions = ignores_duplicates(function).then(|| reach.resolve(call).ok())??;
        Some(reference(merges, "merged", over_dimensions))
    }

    fn by_states(
        &self,
        call: &AggregateFunction,
        result: &DataType,
        reach: &mut Reach<'a>,
        merges: &mut Vec<Expr>,
    ) -> Option<Expr> {
        let (recipe, mut finder) = (recipe_for(call)?, StateFinder::new(self.model, &self.schema, reach));
        let merged =
            recipe.states.iter().map(|state| Some((state.kind.merge)().call(vec![finder.find(state)?])));
        let merged =
            merged.collect::<Option<Vec<_>>>()?.into_iter().map(|merge| reference(merges, "merged", merge));
        Some((recipe.finish)(merged.collect(), result))
    }
}

/// A reference to `expression` among `computed`, where it is added if it is new.
fn reference(computed: &mut Vec<Expr>, prefix: &str, expression: Expr) -> Expr {
    let index = computed.iter().position(|known| *known == expression).unwrap_or(computed.len());
    if index == computed.len() {
        computed.push(expression);
    }
    name_in(prefix, index, &computed[index]).map_or_else(|| computed[index].clone(), ident)
}

/// A plain column keeps its own name.
fn name_in(prefix: &str, index: usize, expression: &Expr) -> Option<String> {
    (!matches!(expression, Expr::Column(_))).then(|| format!("{prefix}{index}"))
}

fn named(prefix: &str, computed: Vec<Expr>) -> Vec<Expr> {
    let named = computed.into_iter().enumerate().map(|(index, expression)| {
        match name_in(prefix, index, &expression) {
            Some(name) => expression.alias(name),
            None => expression,
        }
    });
    named.collect()
}

/// Plain comparisons and arithmetic cannot, but a conversion to text can, and so can `<=>` in a join.
fn may_tell_zeros_apart(expression: &Expr, float: &Expr) -> bool {
    const BLIND: [&str; 10] =
        ["abs", "add", "ceil", "divide", "floor", "isnan", "multiply", "negative", "round", "subtract"];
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
    fn require_blind_to_zeros(&self, model: &Model) -> Result<(), Refusal> {
        for float in model.dimensions.iter().filter(|dimension| dimension.field.data_type().is_floating()) {
            let outer_conditions =
                self.outsiders.iter().flat_map(|outsider| outsider.outer_on.iter().flatten());
            let mut computed =
                self.conditions.iter().chain(&self.keys).chain(&self.merges).chain(outer_conditions);
            if computed.any(|expression| may_tell_zeros_apart(expression, &ident(dimension_column(float.id))))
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

    /// A plan with the columns of `schema`. It always groups again, as the cuboid may be finer than the query.
    pub fn into_plan(
        self,
        mut rows: LogicalPlanBuilder,
        snapshot: impl Fn(usize) -> Result<LogicalPlan>,
        schema: &DFSchema,
    ) -> Result<LogicalPlan> {
        for (position, (kind, on)) in self.lookups {
            rows = rows.join_on(snapshot(position)?, kind, on)?;
        }
        for Outsider { position, plan, outer_on, .. } in self.outsiders {
            let outsider = LogicalPlanBuilder::from(plan).alias(table_alias(position))?.build()?;
            rows = match outer_on {
                Some(on) => rows.join_on(outsider, JoinType::Left, on)?,
                None => rows.cross_join(outsider)?,
            };
        }
        if let Some(filter) = conjunction(self.conditions) {
            rows = rows.filter(filter)?;
        }
        let (mut keys, mut outputs) = (Vec::new(), Vec::new());
        if let Some(sets) = self.sets {
            // Keys that have become the same must still be told apart.
            outputs.extend(
                (0..self.keys.len())
                    .map(set_key)
                    .chain([Aggregate::INTERNAL_GROUPING_ID.to_owned()])
                    .map(ident),
            );
            let own_columns = self.keys.into_iter().enumerate().map(|(place, key)| key.alias(set_key(place)));
            let columns =
                Vec::from_iter(rows.schema().columns().into_iter().map(Expr::from).chain(own_columns));
            (rows, keys) = (rows.project(columns)?, vec![Expr::GroupingSet(sets)]);
        } else {
            outputs.extend(self.keys.into_iter().map(|key| reference(&mut keys, "key", key)));
            keys = named("key", keys);
        }
        let outputs = outputs.into_iter().chain(self.results).zip(schema.iter());
        let outputs = outputs
            .map(|(output, (qualifier, field))| output.alias_qualified(qualifier.cloned(), field.name()));
        rows.aggregate(keys, named("merged", self.merges))?.project(outputs)?.build()
    }
}
