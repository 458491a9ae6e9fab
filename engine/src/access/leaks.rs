//! Finds the queries that need no barrier, since nothing that could be tried on a hidden row can fail.
//! Their row filters become ordinary conditions, which a cube can answer.

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{
    BinaryExpr, Cast, Expr, ExprSchemable, Like, LogicalPlan, Operator, SubqueryAlias,
};

use super::{Guarded, has_guard};
use crate::cube::expressions::{constant, has_subquery, is_comparison, is_widening, subquery_of};
use crate::error::Result;
use crate::optimize::constant_of;
use crate::source::{Source, provider_of};

const NEVER_FAILING: [&str; 6] = ["coalesce", "character_length", "ifnull", "lower", "nvl", "upper"];
/// They fail only for times that no calendar has, which a query could make up but a column does not hold.
const PARTS_OF_TIMES: [&str; 8] =
    ["day", "dayofmonth", "dayofweek", "hour", "minute", "month", "quarter", "year"];
const NEVER_SIMPLIFIED: [&str; 5] = ["add", "divide", "multiply", "round", "subtract"];
/// A far longer pattern can be too large to compile.
const LONGEST_PATTERN: usize = 1000;

/// Whether an operator above can be moved down past this one, taking this one's expressions along.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Pressure {
    None,
    /// A top-N passes its bound down, as far as the next aggregate.
    OfSort,
    OfCondition,
}

/// `plan` is analyzed.
pub fn lift_needless_guards(plan: LogicalPlan) -> Result<LogicalPlan> {
    if !has_guard(&plan)? || may_leak(&plan, Pressure::None)? {
        return Ok(plan);
    }
    let lifted = plan.transform_down_with_subqueries(|node| {
        let LogicalPlan::TableScan(scan) = &node else { return Ok(Transformed::no(node)) };
        let Some(guarded) = provider_of::<Guarded>(scan) else { return Ok(Transformed::no(node)) };
        let inlined = SubqueryAlias::try_new(guarded.plan.clone().into(), scan.table_name.clone())?;
        Ok(Transformed::yes(LogicalPlan::SubqueryAlias(inlined)))
    });
    Ok(lifted?.data)
}

fn may_leak(plan: &LogicalPlan, above: Pressure) -> Result<bool> {
    let (tried, below) = match plan {
        LogicalPlan::TableScan(scan) => {
            // A row filter's own condition is not the user's, and nothing lies below it.
            let view = provider_of::<Guarded>(scan).filter(|it| it.table.is_view()).map(|it| &it.plan);
            let view = view.or_else(|| provider_of::<Source>(scan)?.view.as_ref());
            return view.map_or(Ok(false), |view| may_leak(view, above));
        }
        LogicalPlan::Subquery(_) => return Ok(true),
        LogicalPlan::Filter(_) | LogicalPlan::Join(_) => (plan.expressions(), Pressure::OfCondition),
        LogicalPlan::Sort(_) => {
            (plan.expressions(), if above == Pressure::None { Pressure::OfSort } else { above })
        }
        LogicalPlan::Aggregate(it) if above == Pressure::OfCondition => (it.group_expr.clone(), above),
        LogicalPlan::Aggregate(_) => (Vec::new(), Pressure::None),
        LogicalPlan::Window(_) => (Vec::new(), above),
        _ if above == Pressure::None => (Vec::new(), above),
        _ => (plan.expressions(), above),
    };
    let (mut schema, mut totals) = (DFSchema::empty(), Vec::new());
    for input in plan.inputs() {
        schema.merge(input.schema());
        totals.extend(totals_in(input));
    }
    // Where names repeat, the places no longer agree.
    if totals.len() != schema.fields().len() {
        totals.clear();
    }
    let mut leaks = tried.iter().any(|expression| may_fail(expression, &schema, &totals));
    plan.apply_expressions(|expression| {
        expression.apply(|part| {
            if let Some(subquery) = subquery_of(part) {
                leaks |= !subquery.outer_ref_columns.is_empty()
                    || may_leak(&subquery.subquery, Pressure::OfCondition)?;
            }
            Ok(TreeNodeRecursion::Continue)
        })
    })?;
    plan.inputs().into_iter().try_fold(leaks, |leaks, input| Ok(leaks || may_leak(input, below)?))
}

/// For each column, whether it comes from an aggregate, and so cannot be had before the row filters have acted.
fn totals_in(plan: &LogicalPlan) -> Vec<bool> {
    let width = plan.schema().fields().len();
    match plan {
        LogicalPlan::Aggregate(it) => (0..width).map(|place| place >= width - it.aggr_expr.len()).collect(),
        LogicalPlan::Projection(it) => {
            let totals = totals_in(&it.input);
            it.expr.iter().map(|expression| needs_total(expression, it.input.schema(), &totals)).collect()
        }
        LogicalPlan::Filter(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::Limit(_)
        | LogicalPlan::SubqueryAlias(_) => totals_in(plan.inputs()[0]),
        _ => vec![false; width],
    }
}

/// Only through arithmetic, since a simplifier can drop the aggregate from the likes of `coalesce(1, SUM(x))`.
fn needs_total(expression: &Expr, schema: &DFSchema, totals: &[bool]) -> bool {
    let needs = |part: &Expr| needs_total(part, schema, totals);
    match expression {
        Expr::Column(column) => {
            schema.maybe_index_of_column(column).is_some_and(|place| totals.get(place) == Some(&true))
        }
        Expr::Alias(alias) => needs(&alias.expr),
        Expr::Cast(Cast { expr, .. }) | Expr::Negative(expr) => needs(expr),
        Expr::ScalarFunction(call) if NEVER_SIMPLIFIED.contains(&call.name()) => call.args.iter().any(needs),
        _ => false,
    }
}

fn may_fail(expression: &Expr, schema: &DFSchema, totals: &[bool]) -> bool {
    let verdict = expression.apply(|part| {
        let is_safe = if part.any_column_refs() || has_subquery(part) {
            needs_total(part, schema, totals) || never_fails(part, schema)
        } else if is_constant(part) {
            return Ok(TreeNodeRecursion::Jump);
        } else {
            false
        };
        Ok(if is_safe { TreeNodeRecursion::Continue } else { TreeNodeRecursion::Stop })
    });
    !matches!(verdict, Ok(TreeNodeRecursion::Continue | TreeNodeRecursion::Jump))
}

/// `1 / 0` is none: in a CASE it would fail only for some rows.
fn is_constant(expression: &Expr) -> bool {
    matches!(constant_of(expression.clone().unalias()), Ok(Some(_)))
}

/// Given that its operands do not.
fn never_fails(expression: &Expr, schema: &DFSchema) -> bool {
    let type_of = |operand: &Expr| operand.get_type(schema).unwrap_or(DataType::Null);
    let is_flat = |operand: &Expr| !type_of(operand).is_nested() && !type_of(operand).is_null();
    let is_time = |operand: &Expr| operand.try_as_col().is_some() && type_of(operand).is_temporal();
    match expression {
        Expr::Column(_) | Expr::Alias(_) | Expr::Not(_) | Expr::IsNull(_) | Expr::IsNotNull(_) => true,
        Expr::IsTrue(_) | Expr::IsFalse(_) | Expr::IsNotTrue(_) | Expr::IsNotFalse(_) => true,
        Expr::Exists(_) | Expr::ScalarSubquery(_) | Expr::GroupingSet(_) => true,
        Expr::BinaryExpr(BinaryExpr { left, op, .. }) => {
            use Operator::*;
            is_flat(left)
                && (is_comparison(*op) || matches!(op, And | Or | IsDistinctFrom | IsNotDistinctFrom))
        }
        Expr::Between(it) => is_flat(&it.expr),
        Expr::InList(it) => is_flat(&it.expr),
        Expr::InSubquery(it) => is_flat(&it.expr),
        Expr::Case(it) => is_flat(expression) && it.expr.as_deref().is_none_or(is_flat),
        Expr::Like(Like { pattern, escape_char: None, .. }) => {
            let pattern = constant(pattern);
            pattern
                .is_some_and(|it| it.try_as_str().flatten().is_some_and(|text| text.len() <= LONGEST_PATTERN))
        }
        Expr::Cast(Cast { expr, field }) => match (type_of(expr), field.data_type()) {
            (from, DataType::Float64) => from.is_numeric(),
            (
                DataType::Date32 | DataType::Timestamp(..),
                DataType::Date32 | DataType::Timestamp(TimeUnit::Microsecond, _),
            ) => is_time(expr),
            (from, to) => is_widening(&from, to),
        },
        Expr::ScalarFunction(call) => {
            NEVER_FAILING.contains(&call.name()) && call.args.iter().all(is_flat)
                || PARTS_OF_TIMES.contains(&call.name()) && call.args.iter().all(is_time)
        }
        _ => false,
    }
}
