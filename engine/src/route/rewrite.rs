//! Restates a query's conditions, keys and aggregates over a cuboid's columns.

use std::collections::{BTreeSet, HashSet};

use datafusion::arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Aggregate, Cast, Expr, LogicalPlan, TryCast, ident};

use super::Refusal;
use super::joins::Matched;
use super::wording::as_written;
use crate::catalog::ItemId;
use crate::cube::block::{Obstacle, Outputs};
use crate::cube::{BuiltCuboid, CuboidTable, JoinKind, Model, dimension_column};
use crate::measure::{ignores_duplicates, measure_of};
use crate::storage::Warehouse;

/// An aggregate's keys and calls in the terms of its block.
pub struct Grouping {
    keys: Vec<Expr>,
    calls: Vec<(Expr, DataType)>,
}

impl Grouping {
    pub fn of(aggregate: &Aggregate, input: &Outputs) -> Result<Self, Obstacle> {
        // A key that is repeated has one column.
        let mut seen = HashSet::new();
        let keys = aggregate.group_expr.iter().filter(|key| seen.insert(*key));
        let keys = keys.map(|key| input.resolve(key)).collect::<Result<Vec<_>, _>>()?;
        let calls = aggregate.aggr_expr.iter().zip(&aggregate.schema.fields()[keys.len()..]);
        let calls = calls.map(|(call, field)| Ok((input.resolve(call)?, field.data_type().clone())));
        Ok(Self { calls: calls.collect::<Result<_, Obstacle>>()?, keys })
    }
}

#[derive(Default)]
pub struct Rewritten {
    dimensions: BTreeSet<ItemId>,
    filter: Option<Expr>,
    keys: Vec<Expr>,
    merges: Vec<Expr>,
    /// The aggregate's own columns, from `keys` and `merges`.
    outputs: Vec<Expr>,
}

/// Each expression that a dimension's column can replace.
type Replaceable<'a> = Vec<(&'a Expr, ItemId)>;

fn replaceable<'a>(model: &'a Model, matched: &Matched) -> Replaceable<'a> {
    let mut known: Vec<_> =
        model.dimensions.iter().map(|dimension| (&dimension.expression, dimension.id)).collect();
    let inner_joins =
        model.joins.iter().zip(&matched.kinds).filter(|(_, kind)| **kind == Some(JoinKind::Inner));
    for key in inner_joins.flat_map(|(join, _)| &join.keys).filter(|key| key.identical) {
        for (one, other) in [(&key.foreign, &key.own), (&key.own, &key.foreign)] {
            known.extend(known.iter().find(|(expression, _)| *expression == one).map(|(_, id)| (other, *id)));
        }
    }
    known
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

/// Comparisons and arithmetic cannot, but a conversion to text can.
fn may_tell_zeros_apart(expression: &Expr, float: &Expr) -> bool {
    const BLIND: [&str; 10] =
        ["abs", "add", "ceil", "divide", "floor", "isnan", "multiply", "negative", "round", "subtract"];
    let may_tell = |part: &Expr| match part {
        Expr::Cast(Cast { field, .. }) | Expr::TryCast(TryCast { field, .. }) => {
            !field.data_type().is_numeric()
        }
        Expr::ScalarFunction(call) => !BLIND.contains(&call.name()),
        _ => false,
    };
    expression.exists(|part| Ok(may_tell(part) && part.exists(|inner| Ok(inner == float))?)).unwrap_or(true)
}

impl Rewritten {
    pub fn new(model: &Model, matched: &Matched, grouping: &Grouping) -> Result<Self, Refusal> {
        let (mut rewritten, known) = (Self::default(), replaceable(model, matched));
        let mut conditions = Vec::new();
        for condition in &matched.conditions {
            let condition = rewritten.over_dimensions(condition, &known);
            conditions.push(
                condition
                    .map_err(|column| format!("the query filters on {column}, which is not a dimension"))?,
            );
        }
        rewritten.filter = conjunction(conditions);
        for key in &grouping.keys {
            let key = rewritten.over_dimensions(&matched.translate(key)?, &known);
            let key =
                key.map_err(|column| format!("the query groups by {column}, which is not a dimension"))?;
            rewritten.outputs.push(reference(&mut rewritten.keys, "key", key));
        }
        for (call, result) in &grouping.calls {
            let call = matched.translate(call)?;
            let output = rewritten
                .use_measure(model, &call, result)
                .or_else(|| rewritten.use_dimensions(&call, &known));
            rewritten
                .outputs
                .push(output.ok_or_else(|| format!("it has no measure for {}", as_written(&call)))?);
        }
        let floats = model.dimensions.iter().filter(|dimension| dimension.field.data_type().is_floating());
        for float in floats {
            let column = ident(dimension_column(float.id));
            let mut computed = rewritten.filter.iter().chain(&rewritten.keys).chain(&rewritten.merges);
            if computed.any(|expression| may_tell_zeros_apart(expression, &column)) {
                return Err(format!(
                    "the query could tell 0 from -0 in {}, which the cube holds as one",
                    as_written(&float.expression)
                ));
            }
        }
        Ok(rewritten)
    }

    /// Replaces the largest parts that are dimensions. The error is a column that is left over.
    fn over_dimensions(&mut self, expression: &Expr, known: &Replaceable) -> Result<Expr, String> {
        let (mut used, mut left_over) = (Vec::new(), None);
        let replaced = expression.clone().transform_down(|part| {
            if let Some((_, id)) = known.iter().find(|(expression, _)| **expression == part) {
                used.push(*id);
                return Ok(Transformed::new(ident(dimension_column(*id)), true, TreeNodeRecursion::Jump));
            } else if let Expr::Column(column) = &part {
                left_over.get_or_insert_with(|| column.name.clone());
            }
            Ok(Transformed::no(part))
        });
        left_over.map_or(Ok(()), Err)?;
        self.dimensions.extend(used);
        replaced.map(|replaced| replaced.data).map_err(|_| as_written(expression))
    }

    fn use_measure(&mut self, model: &Model, call: &Expr, result: &DataType) -> Option<Expr> {
        let Expr::AggregateFunction(call) = call else { return None };
        let (measure, input) = measure_of(call)?;
        let stored =
            measure.states(input).iter().map(|state| model.stored(state)).collect::<Option<Vec<_>>>()?;
        let merges = stored.into_iter().map(|stored| stored.state.kind.merge(ident(stored.field.name())));
        Some(
            measure
                .finish(merges.map(|merge| reference(&mut self.merges, "merged", merge)).collect(), result),
        )
    }

    fn use_dimensions(&mut self, call: &Expr, known: &Replaceable) -> Option<Expr> {
        if !matches!(call, Expr::AggregateFunction(call) if ignores_duplicates(call)) {
            return None;
        }
        let call = self.over_dimensions(call, known).ok()?;
        Some(reference(&mut self.merges, "merged", call))
    }

    pub fn dimensions(&self) -> Vec<ItemId> {
        self.dimensions.iter().copied().collect()
    }

    pub fn filters_by(&self, dimension: Option<&ItemId>) -> bool {
        let both = self.filter.as_ref().zip(dimension.map(|id| dimension_column(*id)));
        both.is_some_and(|(filter, name)| filter.column_refs().iter().any(|column| column.name == name))
    }

    /// A plan with the columns of `schema`. It always groups again, as the cuboid may be finer than the query.
    pub fn into_plan(
        self,
        warehouse: &Warehouse,
        model: &Model,
        cuboid: &BuiltCuboid,
        schema: &DFSchema,
    ) -> crate::error::Result<LogicalPlan> {
        let mut plan = CuboidTable::plan(warehouse, model, cuboid)?;
        if let Some(filter) = self.filter {
            plan = plan.filter(filter)?;
        }
        let outputs = self.outputs.into_iter().zip(schema.iter());
        let outputs = outputs
            .map(|(output, (qualifier, field))| output.alias_qualified(qualifier.cloned(), field.name()));
        plan.aggregate(named("key", self.keys), named("merged", self.merges))?.project(outputs)?.build()
    }
}
