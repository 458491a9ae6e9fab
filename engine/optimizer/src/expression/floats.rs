//! Makes floats compare as SQL means it: -0 equals 0, and NaN equals itself and is greater than every number.
//!
//! ```sql
//! SELECT * FROM t WHERE x = y ORDER BY x
//! -- becomes, if x and y are floats
//! SELECT * FROM t WHERE comparable(x) = comparable(y) ORDER BY comparable(x)
//! ```
//!
//! DataFusion compares the bits of floats. A computed NaN has its sign bit set, which would put it below every number.

use cubegate_base::error::Result;
use cubegate_base::expressions::{has_part, is_comparison};
use cubegate_base::plans::{
    columns_of, has_expression, map_inputs, map_values, named, project, without_alias,
};
use cubegate_functions::declared::HasProperties;
use cubegate_functions::markers::{comparable, holds_floats};
use cubegate_functions::property::Property;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, ExprSchemable, GroupingSet, LogicalPlan, Operator};

fn unify(value: &mut Expr, schema: &DFSchema) -> Result<()> {
    if holds_floats(&value.get_type(schema)?) {
        *value = comparable(std::mem::take(value))?;
    }
    Ok(())
}

/// Normalizes the floats that one operation compares, but not those of the operations within it.
pub fn normalize_floats_in(mut part: Expr, schema: &DFSchema) -> Result<Expr> {
    let compared: Vec<&mut Expr> = match &mut part {
        Expr::BinaryExpr(it)
            if is_comparison(it.op)
                || matches!(it.op, Operator::IsDistinctFrom | Operator::IsNotDistinctFrom) =>
        {
            vec![&mut it.left, &mut it.right]
        }
        Expr::InList(it) => [&mut *it.expr].into_iter().chain(&mut it.list).collect(),
        Expr::Case(it) => match &mut it.expr {
            Some(operand) => [&mut **operand]
                .into_iter()
                .chain(it.when_then_expr.iter_mut().map(|it| &mut *it.0))
                .collect(),
            None => Vec::new(),
        },
        Expr::ScalarFunction(it)
            if it.func.has(Property::ComparesValues) || it.func.has(Property::EncodesValues) =>
        {
            it.args.iter_mut().collect()
        }
        Expr::AggregateFunction(it) => {
            let is_compared = it.params.distinct || it.func.has(Property::ComparesValues);
            let values = it.params.args.iter_mut().filter(|_| is_compared);
            values.chain(it.params.order_by.iter_mut().map(|key| &mut key.expr)).collect()
        }
        Expr::WindowFunction(it) => it.params.args.iter_mut().filter(|_| it.params.distinct).collect(),
        _ => Vec::new(),
    };
    compared.into_iter().try_for_each(|value| unify(value, schema))?;
    Ok(part)
}

pub fn normalize_floats(mut node: LogicalPlan) -> Result<LogicalPlan> {
    let inputs = node.inputs();
    let has_float =
        inputs.iter().any(|input| input.schema().fields().iter().any(|it| holds_floats(it.data_type())));
    let may_be_float = |part: &Expr| match part {
        Expr::Literal(value, _) => holds_floats(&value.data_type()),
        other => matches!(other, Expr::Cast(_) | Expr::ScalarFunction(_)),
    };
    if inputs.is_empty() || !has_float && !has_expression(&node, |it| has_part(it, may_be_float)) {
        return Ok(node);
    }
    let schema = merge_schema(&inputs);
    let mut keys = Vec::new();
    match &mut node {
        LogicalPlan::Sort(sort) => sort.expr.iter_mut().try_for_each(|key| unify(&mut key.expr, &schema))?,
        LogicalPlan::Join(join) => join
            .on
            .iter_mut()
            .try_for_each(|(left, right)| unify(left, &schema).and(unify(right, &schema)))?,
        LogicalPlan::Aggregate(aggregate) => {
            for (key, column) in aggregate.group_expr.iter_mut().zip(aggregate.schema.columns()) {
                match key {
                    Expr::GroupingSet(GroupingSet::GroupingSets(sets)) => keys.extend(sets.concat()),
                    Expr::GroupingSet(GroupingSet::Cube(set) | GroupingSet::Rollup(set)) => {
                        keys.extend(set.clone())
                    }
                    _ if holds_floats(&key.get_type(&schema)?) => {
                        *key = named(comparable(without_alias(key).clone())?, &column)
                    }
                    _ => {}
                }
            }
        }
        LogicalPlan::Window(window) => {
            if let Some(Expr::WindowFunction(call)) = window.window_expr.first().map(without_alias) {
                keys.extend(
                    call.params
                        .order_by
                        .iter()
                        .map(|it| it.expr.clone())
                        .chain(call.params.partition_by.clone()),
                );
            }
        }
        _ => {}
    }
    // Grouping sets and windows take their keys as columns, so those are normalized in the input.
    keys.retain(|key| key.get_type(&schema).is_ok_and(|it| holds_floats(&it)));
    if !keys.is_empty() {
        node = map_inputs(node, |input| {
            let values = columns_of(&input).into_iter().map(|value| {
                match value.try_as_col().filter(|_| keys.contains(&value)) {
                    Some(column) => Ok(named(comparable(value.clone())?, column)),
                    None => Ok(value),
                }
            });
            project(input, values.collect::<Result<Vec<_>>>()?)
        })?;
    }
    map_values(node, |value| {
        Ok(value.transform_up(|part| normalize_floats_in(part, &schema).map(Transformed::yes))?.data)
    })
}
