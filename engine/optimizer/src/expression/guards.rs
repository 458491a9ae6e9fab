//! Evaluates what can fail only for the rows that the conditions before it have left.
//!
//! ```sql
//! SELECT * FROM t WHERE n <> 0 AND 10 / n > 1
//! -- becomes
//! SELECT * FROM t WHERE n <> 0 AND CASE WHEN (n <> 0) IS NOT TRUE THEN FALSE ELSE 10 / n > 1 END
//!
//! SUM(10 / n) FILTER (WHERE n <> 0)
//! -- becomes
//! SUM(CASE WHEN n <> 0 THEN 10 / n END) FILTER (WHERE n <> 0)
//! ```

use cubegate_base::error::Result;
use cubegate_base::expressions::has_part;
use cubegate_base::plans::{case, has_expression, map_values};
use cubegate_functions::analysis::{computes_anything, may_fail};
use cubegate_functions::measure::only_where;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::utils::{conjunction, merge_schema, split_binary_owned};
use datafusion::logical_expr::{BinaryExpr, Case, Expr, LogicalPlan, Operator, binary_expr, lit};
use datafusion::scalar::ScalarValue;

pub fn guard_fallible(mut node: LogicalPlan) -> Result<LogicalPlan> {
    let is_connective = |part: &Expr| matches!(part, Expr::BinaryExpr(it) if it.op.is_logic_operator());
    if node.inputs().is_empty()
        || !has_expression(&node, |it| has_part(it, is_connective) && computes_anything(it))
    {
        return Ok(node);
    }
    let schema = &merge_schema(&node.inputs());
    match &mut node {
        LogicalPlan::Filter(filter) => guard(&mut filter.predicate, true, schema),
        LogicalPlan::Join(join) => join.filter.iter_mut().for_each(|filter| guard(filter, true, schema)),
        _ => {
            return map_values(node, |mut value| {
                guard(&mut value, false, schema);
                Ok(value)
            });
        }
    }
    Ok(node)
}

/// Computes a call's arguments only where its FILTER holds. DataFusion computes those of
/// `SUM(10 / n) FILTER (WHERE n <> 0)` for all rows.
pub fn guard_arguments(mut call: Expr) -> Expr {
    let (arguments, order, filter) = match &mut call {
        Expr::AggregateFunction(it) => {
            (&mut it.params.args, &mut it.params.order_by[..], it.params.filter.as_deref())
        }
        Expr::WindowFunction(it) => (&mut it.params.args, &mut [][..], it.params.filter.as_deref()),
        _ => return call,
    };
    if let Some(filter) = filter {
        for value in arguments.iter_mut().chain(order.iter_mut().map(|key| &mut key.expr)) {
            if value.any_column_refs() && computes_anything(value) {
                *value = only_where(filter.clone(), std::mem::take(value));
            }
        }
    }
    call
}

/// Makes `n <> 0 AND 10 / n > 1` divide only where `n <> 0`. DataFusion does that only if few rows pass the first test.
/// In a condition, NULL may become FALSE.
fn guard(condition: &mut Expr, is_condition: bool, schema: &DFSchema) {
    if !computes_anything(condition) {
        return;
    }
    let Expr::BinaryExpr(BinaryExpr { op: operator @ (Operator::And | Operator::Or), .. }) = *condition
    else {
        return guard_parts(condition, schema);
    };
    let (mut risky, safe): (Vec<_>, Vec<_>) =
        split_binary_owned(std::mem::take(condition), operator).into_iter().partition(computes_anything);
    risky.iter_mut().for_each(|part| guard(part, is_condition, schema));
    if !is_condition {
        let join = |before: Expr, part: Expr| match may_fail(&part, schema) {
            true => short_circuit(before, operator, part),
            false => binary_expr(before, operator, part),
        };
        let safe = safe.into_iter().reduce(|left, right| binary_expr(left, operator, right));
        let risky = risky.into_iter().reduce(join).unwrap_or_default();
        *condition = safe.into_iter().fold(risky, |risky, safe| short_circuit(safe, operator, risky));
        return;
    }
    let last = risky.pop().map(Box::new);
    let is_or = operator == Operator::Or;
    let decides =
        |part: Expr| (Box::new(if is_or { part } else { part.is_not_true() }), Box::new(lit(is_or)));
    let ordered = Expr::Case(Case::new(None, safe.iter().cloned().chain(risky).map(decides).collect(), last));
    // Scans skip files by the safe parts, which they would not find inside the CASE.
    *condition = conjunction(safe.into_iter().filter(|_| !is_or).chain([ordered])).unwrap_or_default();
}

/// Builds `first AND second` or `first OR second`, where the second is evaluated only if the first leaves the result
/// open. The smaller of the two is written twice.
fn short_circuit(first: Expr, operator: Operator, second: Expr) -> Expr {
    let size = |it: &Expr| {
        let mut parts = 0;
        has_part(it, |_| {
            parts += 1;
            false
        });
        parts
    };
    let decisive = lit(operator == Operator::Or);
    if size(&first) <= size(&second) {
        return case([(first.clone().eq(decisive.clone()), decisive)], binary_expr(first, operator, second));
    }
    let unknown = binary_expr(lit(ScalarValue::Boolean(None)), operator, second.clone());
    let branches = vec![
        (decisive.clone().into(), decisive.into()),
        (lit(operator == Operator::And).into(), second.into()),
    ];
    Expr::Case(Case::new(Some(first.into()), branches, Some(unknown.into())))
}

fn guard_parts(expression: &mut Expr, schema: &DFSchema) {
    if let Expr::Case(Case { expr: None, when_then_expr, else_expr }) = expression {
        for (when, then) in when_then_expr {
            guard(when, true, schema);
            guard(then, false, schema);
        }
        return else_expr.iter_mut().for_each(|otherwise| guard(otherwise, false, schema));
    }
    let guarded = std::mem::take(expression).map_children(|mut part| {
        guard(&mut part, false, schema);
        Ok(Transformed::yes(part))
    });
    *expression = guarded.expect("guarding cannot fail").data;
}
