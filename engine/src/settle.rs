//! The last changes to an optimized plan. They remove ways in which an answer would depend on the plan's
//! shape, and so on whether a cube gave it.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::{conjunction, split_binary_owned};
use datafusion::logical_expr::{
    BinaryExpr, Case, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Operator, Subquery, lit, try_cast,
};
use datafusion::scalar::ScalarValue;

use crate::error::Result;

pub fn settle(plan: LogicalPlan) -> Result<LogicalPlan> {
    plan.transform_up_with_subqueries(settle_node).map(|settled| settled.data)
}

fn settle_node(mut node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    match &mut node {
        LogicalPlan::Filter(filter) => guard(&mut filter.predicate),
        LogicalPlan::Join(join) => join.filter.iter_mut().for_each(guard),
        _ => {}
    }
    let is_affected = |part: &Expr| {
        Ok(matches!(part, Expr::Case(_) | Expr::ScalarSubquery(_))
            || matches!(part, Expr::AggregateFunction(call) if call.params.distinct))
    };
    let Some(input) = node.inputs().first().map(|input| input.schema().clone()) else {
        return Ok(Transformed::yes(node));
    };
    let names = NamePreserver::new(&node);
    let settled = node.map_expressions(|expression| {
        if !expression.exists(is_affected)? {
            return Ok(Transformed::no(expression));
        }
        let name = names.save(&expression);
        let settled = expression.transform_up(|mut part| {
            match &mut part {
                Expr::Case(Case { expr: None, when_then_expr, .. }) => {
                    when_then_expr.iter_mut().for_each(|(when, _)| guard(when))
                }
                // DataFusion would take a subquery's COUNT for never NULL, even where it gives no row.
                Expr::ScalarSubquery(Subquery { subquery, .. }) => {
                    let (table, field) = subquery.schema().qualified_field(0);
                    let nullable = try_cast(Expr::from((table, field)), field.data_type().clone());
                    *subquery =
                        LogicalPlanBuilder::from(subquery.clone()).project([nullable])?.build()?.into();
                }
                // Grouping takes -0 for 0, so DISTINCT must too. Adding 0 makes them the same.
                Expr::AggregateFunction(call) if call.params.distinct && call.func.name() == "count" => {
                    for argument in &mut call.params.args {
                        if let Some(float) =
                            argument.get_type(&input).ok().filter(|found| found.is_floating())
                        {
                            *argument = std::mem::take(argument) + lit(ScalarValue::new_zero(&float)?);
                        }
                    }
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
/// NULL may become FALSE, which is the same to a condition.
fn guard(condition: &mut Expr) {
    let Expr::BinaryExpr(BinaryExpr { op: operator @ (Operator::And | Operator::Or), .. }) = *condition
    else {
        return;
    };
    if !can_fail(condition) {
        return;
    }
    let (mut risky, safe): (Vec<_>, Vec<_>) =
        split_binary_owned(std::mem::take(condition), operator).into_iter().partition(can_fail);
    risky.iter_mut().for_each(guard);
    let (last, is_or) = (risky.pop().map(Box::new), operator == Operator::Or);
    let decides =
        |part: Expr| (Box::new(if is_or { part } else { part.is_not_true() }), Box::new(lit(is_or)));
    let in_turn = Expr::Case(Case::new(None, safe.iter().cloned().chain(risky).map(decides).collect(), last));
    // Scans skip files by the safe parts, which they would not find inside the CASE.
    *condition = conjunction(safe.into_iter().filter(|_| !is_or).chain([in_turn])).unwrap_or_default();
}
