//! The last changes to an optimized plan. They remove ways in which an answer would depend on the plan's
//! shape, and so on whether a cube gave it.

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::{conjunction, merge_schema, split_binary_owned};
use datafusion::logical_expr::{
    BinaryExpr, Case, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Operator, Subquery, binary_expr,
    lit, try_cast,
};
use datafusion::scalar::ScalarValue;

use crate::error::Result;

pub fn settle(plan: LogicalPlan) -> Result<LogicalPlan> {
    plan.transform_up_with_subqueries(settle_node).map(|settled| settled.data)
}

fn settle_node(mut node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let has_conditions = matches!(node, LogicalPlan::Filter(_) | LogicalPlan::Join(_));
    match &mut node {
        LogicalPlan::Filter(filter) => guard(&mut filter.predicate, true),
        LogicalPlan::Join(join) => join.filter.iter_mut().for_each(|filter| guard(filter, true)),
        _ => {}
    }
    let is_affected = |part: &Expr| {
        Ok(matches!(part, Expr::ScalarSubquery(_) | Expr::InList(_))
            || matches!(part, Expr::BinaryExpr(BinaryExpr { op: Operator::And | Operator::Or, .. }))
            || matches!(part, Expr::AggregateFunction(call) if call.params.distinct))
    };
    let look = |it: &Expr| {
        Ok(if it.exists(is_affected)? { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    };
    if node.inputs().is_empty() || node.apply_expressions(look)? == TreeNodeRecursion::Continue {
        return Ok(Transformed::yes(node));
    }
    let (input, names) = (merge_schema(&node.inputs()), NamePreserver::new(&node));
    // Grouping and `=` take -0 for 0, so DISTINCT and IN must too. Adding 0 makes them the same.
    let unsign_zero = |value: &mut Expr| {
        if let Some(float) = value.get_type(&input).ok().filter(|found| found.is_floating()) {
            let zero = ScalarValue::new_zero(&float)?;
            *value = match std::mem::take(value) {
                Expr::Literal(constant, _) => lit(constant.add(zero)?),
                other => other + lit(zero),
            };
        }
        Result::<()>::Ok(())
    };
    let settled = node.map_expressions(|mut expression| {
        if !expression.exists(is_affected)? {
            return Ok(Transformed::no(expression));
        }
        let name = names.save(&expression);
        if !has_conditions {
            guard(&mut expression, false);
        }
        let settled = expression.transform_up(|mut part| {
            match &mut part {
                Expr::InList(within) => {
                    within.list.iter_mut().chain([&mut *within.expr]).try_for_each(unsign_zero)?
                }
                // DataFusion would take a subquery's COUNT for never NULL, even where it gives no row.
                Expr::ScalarSubquery(Subquery { subquery, .. }) => {
                    let (table, field) = subquery.schema().qualified_field(0);
                    let nullable = try_cast(Expr::from((table, field)), field.data_type().clone());
                    *subquery =
                        LogicalPlanBuilder::from(subquery.clone()).project([nullable])?.build()?.into();
                }
                Expr::AggregateFunction(call) if call.params.distinct && call.func.name() == "count" => {
                    call.params.args.iter_mut().try_for_each(unsign_zero)?
                }
                _ => {}
            }
            Ok(Transformed::yes(part))
        });
        Ok(settled?.update_data(|expression| name.restore(expression)))
    });
    Ok(Transformed::yes(settled?.data))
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
