//! Turns each kind of subquery into a join, and an expression over the join's columns.
//!
//! EXISTS and IN that filter rows become semi joins, and NOT EXISTS an anti join.
//!
//! ```sql
//! SELECT id FROM shops s WHERE EXISTS (SELECT * FROM sales WHERE shop = s.id)
//! -- becomes
//! SELECT id FROM shops s LEFT SEMI JOIN sales ON shop = s.id
//! ```
//!
//! Anywhere else a subquery is summarized in one row for each value of its domain. That row is joined to the outer
//! rows, and the answer is an expression over it.
//!
//! ```sql
//! SELECT EXISTS (SELECT * FROM sales WHERE shop = s.id) FROM shops s
//! -- becomes
//! SELECT coalesce(n, 0) > 0 FROM shops s
//!   LEFT JOIN (SELECT shop, COUNT(*) AS n FROM sales WHERE shop IS NOT NULL GROUP BY shop) t ON s.id = t.shop
//! ```

use std::sync::Arc;

use cubegate_base::error::{Result, bail};
use cubegate_base::expressions::{has_part, has_subquery};
use cubegate_base::plans::{
    aggregate, case, columns_of, count_rows, extend, filter, has_expression, has_one_row_at_most, inline,
    join, limit, map_operands, named, or_else, project, replace,
};
use cubegate_functions::aggregate::Extreme;
use cubegate_functions::analysis::may_fail;
use cubegate_functions::declared::HasProperties;
use cubegate_functions::markers::require_one_row;
use cubegate_functions::measure::only_where;
use cubegate_functions::property::Property;
use datafusion::common::Column;
use datafusion::functions_aggregate::count::count;
use datafusion::functions_aggregate::first_last::first_value_udaf;
use datafusion::logical_expr::expr::{Exists, InSubquery, SetComparison, SetQuantifier};
use datafusion::logical_expr::utils::{conjunction, disjunction, split_conjunction_owned};
use datafusion::logical_expr::{
    BinaryExpr, Case, Distinct, Expr, FetchType, JoinType, LogicalPlan, Operator, SkipType, Subquery,
    binary_expr, lit, not,
};
use datafusion::scalar::ScalarValue;

use super::Unnester;
use super::correlation::{as_outer, as_own, free_references, outer_column};
use super::domain::Domain;
use super::empty::result_for_no_rows;
use super::outer::Outer;

/// Where an expression stands within one operator.
#[derive(Default)]
pub struct Place {
    /// The guards: the expression is evaluated only for the rows where these conditions hold.
    guards: Vec<Expr>,
    /// The subqueries that have been joined, each with its guards and its value.
    known: Vec<(Expr, Vec<Expr>, Expr)>,
}

/// A comparison `value operator ANY (subquery)`, or its negation. IN and ALL are brought into this form too.
struct Comparison {
    /// The compared values, one for each of the subquery's columns.
    values: Vec<Expr>,
    operator: Operator,
    plan: LogicalPlan,
    is_negated: bool,
}

impl Comparison {
    fn of(part: &Expr) -> Option<Self> {
        let (value, operator, subquery, is_negated) = match part {
            Expr::InSubquery(InSubquery { expr, subquery, negated }) => {
                (expr, Operator::Eq, subquery, *negated)
            }
            Expr::SetComparison(SetComparison { expr, subquery, op, quantifier }) => match quantifier {
                SetQuantifier::Any => (expr, *op, subquery, false),
                SetQuantifier::All => (expr, op.negate()?, subquery, true),
            },
            _ => return None,
        };
        let values = match &**value {
            Expr::ScalarFunction(row) if subquery.subquery.schema().fields().len() > 1 => row.args.clone(),
            other => vec![other.clone()],
        };
        Some(Self { values, operator, plan: plan_of(subquery), is_negated })
    }

    /// Returns the condition that compares the values with one row of the subquery.
    fn test(&self, outer: &Outer) -> Expr {
        let values = self.values.iter().map(|it| as_outer(it.clone(), outer.rows.schema().as_ref()));
        compare_rows(values.collect(), self.operator, columns_of(&self.plan))
    }
}

/// Builds the comparison of two rows, which their first values that differ decide.
pub fn compare_rows(left: Vec<Expr>, operator: Operator, right: Vec<Expr>) -> Expr {
    use Operator::*;
    let pairs = left.into_iter().zip(right);
    let compared = match operator {
        Eq | IsNotDistinctFrom => conjunction(pairs.map(|(left, right)| binary_expr(left, operator, right))),
        NotEq => disjunction(pairs.map(|(left, right)| left.not_eq(right))),
        _ => pairs.rev().fold(None, |later, (left, right)| {
            let strictly = if matches!(operator, Lt | LtEq) { Lt } else { Gt };
            Some(match later {
                Some(later) => {
                    binary_expr(left.clone(), strictly, right.clone()).or(left.eq(right).and(later))
                }
                None => binary_expr(left, operator, right),
            })
        }),
    };
    compared.expect("a row has values")
}

fn plan_of(subquery: &Subquery) -> LogicalPlan {
    LogicalPlan::clone(&subquery.subquery)
}

fn is_correlated(plan: &LogicalPlan) -> bool {
    !free_references(plan).is_empty()
}

fn has_null(values: &[Expr]) -> Expr {
    disjunction(values.iter().cloned().map(Expr::is_null)).expect("a row has values")
}

/// Takes out the conditions at the top of the plan that read outer columns, since a join can test them without a
/// domain. The returned plan has a row that meets the returned conditions exactly if that holds for the given ones.
fn lift_conditions(plan: LogicalPlan, mut conditions: Vec<Expr>) -> (LogicalPlan, Vec<Expr>) {
    if !is_correlated(&plan) {
        return (plan, conditions);
    }
    let input = match &plan {
        LogicalPlan::Distinct(Distinct::All(input)) => input,
        LogicalPlan::Sort(sort) => &sort.input,
        LogicalPlan::Limit(limit)
            if conditions.is_empty()
                && matches!(limit.get_skip_type(), Ok(SkipType::Literal(0)))
                && matches!(limit.get_fetch_type(), Ok(FetchType::Literal(Some(1..)))) =>
        {
            &limit.input
        }
        LogicalPlan::Projection(it)
            if conditions.is_empty()
                || !has_expression(&plan, |value| {
                    has_subquery(value) || value.is_volatile() || may_fail(value, it.input.schema())
                }) =>
        {
            conditions =
                conditions.into_iter().map(|condition| inline(condition, &it.schema, &it.expr)).collect();
            &it.input
        }
        LogicalPlan::Filter(it) => {
            let is_risky = |condition: &Expr| may_fail(condition, it.input.schema());
            let (lifted, kept): (Vec<_>, Vec<_>) =
                split_conjunction_owned(it.predicate.clone()).into_iter().partition(|condition| {
                    let is_outer = has_part(condition, |part| outer_column(part).is_some());
                    (is_outer || is_risky(condition)) && !has_subquery(condition) && !condition.is_volatile()
                });
            if kept.iter().any(is_risky) {
                return (plan, conditions);
            }
            return (filter(LogicalPlan::clone(&it.input), kept), [lifted, conditions].concat());
        }
        _ => return (plan, conditions),
    };
    lift_conditions(LogicalPlan::clone(input), conditions)
}

/// Returns the rows of `plan` that meet the conditions, for a caller that only asks whether there are any.
fn matching(plan: LogicalPlan, conditions: Vec<Expr>) -> LogicalPlan {
    match lift_conditions(plan, conditions) {
        (LogicalPlan::Filter(kept), lifted) => {
            filter(Arc::unwrap_or_clone(kept.input), [kept.predicate].into_iter().chain(lifted))
        }
        (plan, lifted) => filter(plan, lifted),
    }
}

impl Unnester {
    /// Keeps only the outer rows for which the condition is true.
    pub(super) fn restrict(&mut self, outer: &mut Outer, mut condition: Expr) -> Result<()> {
        let mut place = Place::default();
        let mut is_negated = false;
        while let Expr::Not(operand) = condition {
            (condition, is_negated) = (*operand, !is_negated);
        }
        let rows = match (&condition, Comparison::of(&condition)) {
            (Expr::Exists(Exists { subquery, negated }), _) if !subquery.outer_ref_columns.is_empty() => {
                self.semi_join(outer, plan_of(subquery), Vec::new(), *negated != is_negated)?
            }
            (_, Some(mut it))
                if self.takes(&condition) && it.operator == Operator::Eq && it.is_negated == is_negated =>
            {
                self.prepare(outer, &mut it, &mut place)?;
                let conditions = split_conjunction_owned(it.test(outer));
                self.semi_join(outer, it.plan, conditions, false)?
            }
            _ => {
                let condition = if is_negated { not(condition) } else { condition };
                let condition = self.value(outer, condition, &mut place, true)?;
                filter(outer.rows.clone(), [condition])
            }
        };
        outer.narrow_to(rows);
        Ok(())
    }

    fn semi_join(
        &mut self,
        outer: &mut Outer,
        plan: LogicalPlan,
        conditions: Vec<Expr>,
        is_anti: bool,
    ) -> Result<LogicalPlan> {
        let (plan, conditions) = lift_conditions(plan, conditions);
        let (plan, keys) = self.for_all_rows(outer, &plan, &[], |domain, plan| domain.push(plan))?;
        // The subquery's columns get new names, since a WITH query or a view can be on both sides of the join.
        let mut renamed: Vec<(Column, Column)> = Vec::new();
        let mut rename = |condition: Expr, is_key: bool| {
            replace(condition, |part| {
                let column = part.try_as_col().filter(|it| !is_key || plan.schema().has_column(it))?;
                if renamed.iter().all(|(old, _)| old != column) {
                    renamed.push((column.clone(), self.names.column(&column.name)));
                }
                renamed.iter().find(|(old, _)| old == column).map(|(_, new)| new.clone().into())
            })
        };
        let mut all = Vec::from_iter(keys.into_iter().map(|key| rename(key, true)));
        all.extend(conditions.into_iter().map(|condition| as_own(rename(condition, false))));
        let plan = project(plan, renamed.into_iter().map(|(old, new)| named(old.into(), &new)))?;
        join(outer.rows.clone(), if is_anti { JoinType::LeftAnti } else { JoinType::LeftSemi }, plan, all)
    }

    /// Rewrites the expression without subqueries, over columns that are added to the outer rows. In a condition, NULL
    /// may become FALSE.
    pub(super) fn value(
        &mut self,
        outer: &mut Outer,
        expression: Expr,
        place: &mut Place,
        is_condition: bool,
    ) -> Result<Expr> {
        if !self.has_work(&expression) {
            return Ok(expression);
        }
        let depth = place.guards.len();
        let value = match expression {
            Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right }) => {
                let left = self.value(outer, *left, place, is_condition)?;
                let first = left.clone();
                place.guards.push(if op == Operator::And {
                    first.is_not_false()
                } else {
                    first.is_not_true()
                });
                binary_expr(left, op, self.value(outer, *right, place, is_condition)?)
            }
            Expr::Case(Case { expr, when_then_expr, else_expr }) => {
                let operand = expr.map(|it| self.value(outer, *it, place, false)).transpose()?;
                let mut branches = Vec::new();
                for (when, then) in when_then_expr {
                    let when = self.value(outer, *when, place, operand.is_none())?;
                    let holds = operand.clone().map_or(when.clone(), |operand| operand.eq(when.clone()));
                    place.guards.push(holds.clone());
                    branches.push((when.into(), self.value(outer, *then, place, false)?.into()));
                    place.guards.pop();
                    place.guards.push(holds.is_not_true());
                }
                let otherwise = else_expr.map(|it| self.value(outer, *it, place, false)).transpose()?;
                Expr::Case(Case::new(operand.map(Box::new), branches, otherwise.map(Box::new)))
            }
            Expr::ScalarFunction(ref call) if call.func.has(Property::FirstNotNull) => {
                map_operands(expression, |it| {
                    let argument = self.value(outer, it, place, false)?;
                    place.guards.push(argument.clone().is_null());
                    Ok(argument)
                })?
            }
            _ if self.takes(&expression) => self.subquery(outer, expression, place, is_condition)?,
            _ => map_operands(expression, |operand| self.value(outer, operand, place, false))?,
        };
        place.guards.truncate(depth);
        Ok(value)
    }

    fn subquery(
        &mut self,
        outer: &mut Outer,
        part: Expr,
        place: &mut Place,
        is_condition: bool,
    ) -> Result<Expr> {
        let mut known = place.known.iter();
        if let Some((.., value)) =
            known.find(|(it, guards, _)| *it == part && place.guards.starts_with(guards))
        {
            return Ok(value.clone());
        }
        let (value, is_negated) = match (&part, Comparison::of(&part)) {
            (_, Some(mut comparison)) => {
                self.prepare(outer, &mut comparison, place)?;
                let is_negated = comparison.is_negated;
                let value = self.any(outer, comparison, &place.guards, is_condition && !is_negated)?;
                return Ok(if is_negated { not(value) } else { value });
            }
            (Expr::Exists(Exists { subquery, negated }), _) => {
                (self.exists(outer, plan_of(subquery), Vec::new(), &place.guards)?, *negated)
            }
            (Expr::ScalarSubquery(subquery), _) => {
                (self.scalar(outer, plan_of(subquery), &place.guards)?, false)
            }
            _ => bail!(Internal, "a subquery is of no known kind"),
        };
        let value = if is_negated { not(value) } else { value };
        place.known.push((part, place.guards.clone(), value.clone()));
        Ok(value)
    }

    /// Makes a column of each compared value that is volatile, holds a subquery or can fail, since the values are read
    /// more than once, and for all rows.
    fn prepare(&mut self, outer: &mut Outer, comparison: &mut Comparison, place: &mut Place) -> Result<()> {
        for slot in &mut comparison.values {
            let mut value = self.value(outer, std::mem::take(slot), place, false)?;
            if value.is_volatile() || has_subquery(&value) || may_fail(&value, outer.rows.schema()) {
                let column = self.names.column_for(&value);
                for guard in place.guards.iter().rev().filter(|it| !it.is_volatile()) {
                    value = only_where(guard.clone(), value);
                }
                outer.rows = extend(outer.rows.clone(), vec![named(value, &column)])?;
                value = column.into();
            }
            *slot = value;
        }
        Ok(())
    }

    /// Returns the results of the aggregate calls over each outer row's rows of `plan`.
    fn summarize(
        &mut self,
        outer: &mut Outer,
        plan: LogicalPlan,
        calls: Vec<Expr>,
        guards: &[Expr],
    ) -> Result<Vec<Expr>> {
        let columns = Vec::from_iter(calls.iter().map(|_| self.names.column("summary")));
        let empty =
            calls.iter().map(|it| result_for_no_rows(it, plan.schema())).collect::<Result<Vec<_>>>()?;
        let calls = calls.into_iter().zip(&columns).map(|(call, column)| named(call, column));
        let group = |domain: &mut Domain, plan| match plan {
            LogicalPlan::Aggregate(summary) => domain.group(summary),
            _ => bail!(Internal, "a summary is no aggregate"),
        };
        let (summary, keys) =
            self.for_all_rows(outer, &aggregate(plan, Vec::new(), calls.collect())?, guards, group)?;
        let always_matches = keys.is_empty();
        let kind = if always_matches { JoinType::Inner } else { JoinType::Left };
        outer.rows = join(outer.rows.clone(), kind, summary, keys)?;
        let results = columns.into_iter().map(Expr::Column).zip(empty);
        let padded = |(it, empty): (_, ScalarValue)| {
            if always_matches || empty.is_null() { it } else { or_else(it, lit(empty)) }
        };
        Ok(results.map(padded).collect())
    }

    fn exists(
        &mut self,
        outer: &mut Outer,
        plan: LogicalPlan,
        conditions: Vec<Expr>,
        guards: &[Expr],
    ) -> Result<Expr> {
        let rows = matching(plan, conditions);
        let rows = if is_correlated(&rows) { rows } else { limit(rows, 0, Some(1)) };
        Ok(self.summarize(outer, rows, vec![count_rows()], guards)?.remove(0).gt(lit(0_i64)))
    }

    fn scalar(&mut self, outer: &mut Outer, plan: LogicalPlan, guards: &[Expr]) -> Result<Expr> {
        // What stands above an aggregate without keys is computed with the outer row, and so only where the subquery is
        // evaluated.
        let mut value = columns_of(&plan).remove(0);
        let mut node = &plan;
        while !has_expression(node, |it| has_subquery(it) || it.is_volatile()) {
            value = match node {
                LogicalPlan::Projection(it) => inline(value, &it.schema, &it.expr),
                LogicalPlan::Filter(it) => only_where(it.predicate.clone(), value),
                LogicalPlan::EmptyRelation(it) if it.produce_one_row => return Ok(as_own(value)),
                _ => break,
            };
            node = node.inputs()[0];
        }
        if let LogicalPlan::Aggregate(total) = node
            && total.group_expr.is_empty()
        {
            let results =
                self.summarize(outer, LogicalPlan::clone(&total.input), total.aggr_expr.clone(), guards)?;
            return Ok(as_own(inline(value, &total.schema, &results)));
        }
        let is_single = has_one_row_at_most(&plan);
        let first = first_value_udaf().call(columns_of(&plan));
        let rows = if is_correlated(&plan) { plan } else { limit(plan, 0, Some(2)) };
        let mut results = self.summarize(outer, rows, vec![first, count_rows()], guards)?;
        let (rows, value) = (results.remove(1), results.remove(0));
        Ok(if is_single { value } else { only_where(require_one_row(rows), value) })
    }

    /// Returns the value of ANY: TRUE if the comparison holds for some row, else NULL if it is unknown for some row,
    /// else FALSE.
    fn any(
        &mut self,
        outer: &mut Outer,
        it: Comparison,
        guards: &[Expr],
        is_condition: bool,
    ) -> Result<Expr> {
        let columns = columns_of(&it.plan);
        let test = it.test(outer);
        let unknown = lit(ScalarValue::Boolean(None));
        let (is_true, is_unknown) = if let ([value], [column]) = (it.values.as_slice(), columns.as_slice()) {
            let mut calls = vec![count_rows(), count(column.clone())];
            let is_true = match it.operator {
                Operator::Eq => Some(self.exists(outer, it.plan.clone(), vec![test], guards)?),
                _ => None,
            };
            match is_true {
                Some(is_true) if is_condition => return Ok(is_true),
                Some(_) => {}
                None => calls.extend([Extreme::min(), Extreme::max()].map(|it| it.call(columns.clone()))),
            }
            let results = self.summarize(outer, it.plan, calls, guards)?;
            let holds = |extreme: &Expr| binary_expr(value.clone(), it.operator, extreme.clone());
            let (rows, known) = (results[0].clone(), results[1].clone());
            (
                is_true.unwrap_or_else(|| holds(&results[2]).or(holds(&results[3]))),
                known.lt(rows.clone()).or(value.clone().is_null().and(rows.gt(lit(0_i64)))),
            )
        } else {
            let is_true =
                self.exists(outer, it.plan.clone(), split_conjunction_owned(test.clone()), guards)?;
            if is_condition {
                return Ok(is_true);
            }
            // Only rows with a NULL are compared with all rows of the other side.
            let is_open = test.is_null();
            let lacks_value = has_null(&it.values);
            let theirs =
                self.exists(outer, it.plan.clone(), vec![has_null(&columns), is_open.clone()], guards)?;
            let guards = [std::slice::from_ref(&lacks_value), guards].concat();
            (is_true, theirs.or(lacks_value.and(self.exists(outer, it.plan, vec![is_open], &guards)?)))
        };
        Ok(case([(is_true, lit(true)), (is_unknown, unknown)], lit(false)))
    }
}
