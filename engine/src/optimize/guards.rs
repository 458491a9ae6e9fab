//! Evaluates what can fail only for the rows that the conditions before it have left.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::utils::{conjunction, split_binary_owned};
use datafusion::logical_expr::{BinaryExpr, Case, Expr, LogicalPlan, Operator, binary_expr, lit};

use crate::error::Result;
use crate::measure::only_where;
use crate::plans::{has_expression, has_part, map_values};

pub fn settle(mut node: LogicalPlan) -> Result<LogicalPlan> {
    let is_connective = |part: &Expr| matches!(part, Expr::BinaryExpr(it) if it.op.is_logic_operator());
    match &mut node {
        LogicalPlan::Filter(filter) => guard(&mut filter.predicate, true),
        LogicalPlan::Join(join) => join.filter.iter_mut().for_each(|filter| guard(filter, true)),
        other if !other.inputs().is_empty() && has_expression(other, |it| has_part(it, is_connective)) => {
            return map_values(node, |mut value| {
                guard(&mut value, false);
                Ok(value)
            });
        }
        _ => {}
    }
    Ok(node)
}

/// DataFusion computes the arguments of `SUM(10 / n) FILTER (WHERE n <> 0)` for all rows.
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
            if value.any_column_refs() && can_fail(value) {
                *value = only_where(filter.clone(), std::mem::take(value));
            }
        }
    }
    call
}

fn can_fail(expression: &Expr) -> bool {
    let is_risky = |part: &Expr| match part {
        Expr::BinaryExpr(binary) => matches!(binary.op, Operator::Divide | Operator::Modulo),
        other => matches!(other, Expr::ScalarFunction(_) | Expr::Cast(_)),
    };
    expression.exists(|part| Ok(is_risky(part))).unwrap_or(true)
}

/// Makes `n <> 0 AND 10 / n > 1` divide only where `n <> 0`. DataFusion does that only if it is few rows.
/// In a condition, NULL may become FALSE.
fn guard(condition: &mut Expr, is_condition: bool) {
    if !can_fail(condition) {
        return;
    }
    let Expr::BinaryExpr(BinaryExpr { op: operator @ (Operator::And | Operator::Or), .. }) = *condition
    else {
        return guard_parts(condition);
    };
    let (mut risky, safe): (Vec<_>, Vec<_>) =
        split_binary_owned(std::mem::take(condition), operator).into_iter().partition(can_fail);
    risky.iter_mut().for_each(|part| guard(part, is_condition));
    if !is_condition {
        let join =
            |parts: Vec<Expr>| parts.into_iter().reduce(|left, right| binary_expr(left, operator, right));
        let (all, decisive) =
            (join([safe.clone(), risky].concat()).unwrap_or_default(), lit(operator == Operator::Or));
        *condition = match join(safe) {
            Some(safe) => Expr::Case(Case::new(
                None,
                vec![(safe.eq(decisive.clone()).into(), decisive.into())],
                Some(all.into()),
            )),
            None => all,
        };
        return;
    }
    let (last, is_or) = (risky.pop().map(Box::new), operator == Operator::Or);
    let decides =
        |part: Expr| (Box::new(if is_or { part } else { part.is_not_true() }), Box::new(lit(is_or)));
    let in_turn = Expr::Case(Case::new(None, safe.iter().cloned().chain(risky).map(decides).collect(), last));
    // Scans skip files by the safe parts, which they would not find inside the CASE.
    *condition = conjunction(safe.into_iter().filter(|_| !is_or).chain([in_turn])).unwrap_or_default();
}

fn guard_parts(expression: &mut Expr) {
    if let Expr::Case(Case { expr: None, when_then_expr, else_expr }) = expression {
        for (when, then) in when_then_expr {
            guard(when, true);
            guard(then, false);
        }
        return else_expr.iter_mut().for_each(|otherwise| guard(otherwise, false));
    }
    let guarded = std::mem::take(expression).map_children(|mut part| {
        guard(&mut part, false);
        Ok(Transformed::yes(part))
    });
    *expression = guarded.expect("guarding cannot fail").data;
}
