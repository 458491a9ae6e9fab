//! Finds and redirects a subquery's outer references: the columns that it reads from the queries around it.
//!
//! ```sql
//! SELECT (SELECT MAX(x) FROM u WHERE y = t.a + 1) FROM t GROUP BY a + 1
//! -- becomes, through `reading_computed`
//! SELECT (SELECT MAX(x) FROM u WHERE y = g.k) FROM (SELECT a + 1 AS k FROM t GROUP BY a + 1) g
//! ```

use cubegate_base::error::Result;
use cubegate_base::expressions::{has_part, subquery_of};
use cubegate_base::plans::{map_inputs, map_values, replace};
use datafusion::arrow::datatypes::Field;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, ExprSchema, Spans};
use datafusion::logical_expr::expr::{Exists, InSubquery, SetComparison};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Subquery};

pub fn outer_column(expression: &Expr) -> Option<&Column> {
    if let Expr::OuterReferenceColumn(_, column) = expression { Some(column) } else { None }
}

pub fn subquery(plan: LogicalPlan) -> Subquery {
    Subquery { outer_ref_columns: free_references(&plan), subquery: plan.into(), spans: Spans::new() }
}

/// Returns the plan's references to columns that are not its own, each once.
pub fn free_references(plan: &LogicalPlan) -> Vec<Expr> {
    let inputs = match plan {
        // A view has no outer references, though its columns may have the same names as outer ones.
        LogicalPlan::SubqueryAlias(_) => return Vec::new(),
        LogicalPlan::Subquery(lateral) => return lateral.outer_ref_columns.clone(),
        other => other.inputs(),
    };
    let mut found = Vec::from_iter(inputs.iter().flat_map(|input| free_references(input)));
    let _ = plan.apply_expressions(|expression| {
        expression.apply(|part| {
            found.extend(outer_column(part).map(|_| part.clone()));
            found.extend(subquery_of(part).into_iter().flat_map(|it| it.outer_ref_columns.clone()));
            Ok(TreeNodeRecursion::Continue)
        })
    });
    let mut free: Vec<Expr> = Vec::new();
    for reference in found {
        let column = outer_column(&reference);
        let is_bound = column.is_some_and(|it| inputs.iter().any(|input| input.schema().has_column(it)));
        if !is_bound && free.iter().all(|known| outer_column(known) != column) {
            free.push(reference);
        }
    }
    free
}

/// Turns the expression's columns into outer references, as a subquery would write them. Columns that `schema` lacks
/// stay as they are.
pub fn as_outer(expression: Expr, schema: &dyn ExprSchema) -> Expr {
    replace(expression, |part| {
        let column = part.try_as_col()?;
        let field = schema.field_from_column(column).ok()?.as_ref().clone().with_nullable(true);
        Some(Expr::OuterReferenceColumn(field.into(), column.clone()))
    })
}

/// Reverses [`as_outer`], for an expression without subqueries.
pub fn as_own(expression: Expr) -> Expr {
    replace(expression, |part| outer_column(part).cloned().map(Expr::Column))
}

pub fn map_subqueries(expression: Expr, mut change: impl FnMut(&mut Subquery) -> Result<()>) -> Result<Expr> {
    let changed = expression.transform_up(|mut part| {
        if let Expr::ScalarSubquery(subquery)
        | Expr::InSubquery(InSubquery { subquery, .. })
        | Expr::Exists(Exists { subquery, .. })
        | Expr::SetComparison(SetComparison { subquery, .. }) = &mut part
        {
            change(subquery)?;
        }
        Ok(Transformed::yes(part))
    });
    Ok(changed?.data)
}

/// Makes a subquery read other outer columns, where `target` has one.
pub fn redirect(subquery: &mut Subquery, target: &impl Fn(&Column) -> Option<Column>) -> Result<()> {
    rewrite(subquery, &|column| target(column).is_some(), &|part| match part {
        Expr::OuterReferenceColumn(field, column) => {
            Some(Expr::OuterReferenceColumn(field.clone(), target(column)?))
        }
        _ => None,
    })
}

/// Makes the expression's subqueries read a column of the outer query where they would compute its value.
pub fn reading_computed(expression: Expr, computed: &[(Expr, Column)]) -> Result<Expr> {
    let values = Vec::from_iter(computed.iter().map(|(value, _)| as_own(value.clone())));
    let is_read = |column: &Column| values.iter().any(|it| it.column_refs().contains(column));
    let replacement = |part: &Expr| {
        let is_outer = has_part(part, |it| outer_column(it).is_some())
            && !has_part(part, |it| it.try_as_col().is_some());
        let own = is_outer.then(|| as_own(part.clone()))?;
        let (value, column) = &computed[values.iter().position(|it| *it == own)?];
        let field = Field::new(&column.name, part.get_type(&DFSchema::empty()).ok()?, true);
        value.try_as_col().is_none().then(|| Expr::OuterReferenceColumn(field.into(), column.clone()))
    };
    map_subqueries(expression, |subquery| rewrite(subquery, &is_read, &replacement))
}

/// Replaces parts that read outer columns, at any depth. A subquery is entered only if it reads a column for which
/// `is_concerned` holds.
fn rewrite(
    inner: &mut Subquery,
    is_concerned: &dyn Fn(&Column) -> bool,
    replacement: &dyn Fn(&Expr) -> Option<Expr>,
) -> Result<()> {
    if inner.outer_ref_columns.iter().filter_map(outer_column).any(is_concerned) {
        *inner = subquery(rewrite_in(LogicalPlan::clone(&inner.subquery), is_concerned, replacement)?);
    }
    Ok(())
}

fn rewrite_in(
    node: LogicalPlan,
    is_concerned: &dyn Fn(&Column) -> bool,
    replacement: &dyn Fn(&Expr) -> Option<Expr>,
) -> Result<LogicalPlan> {
    match node {
        LogicalPlan::SubqueryAlias(_) => Ok(node),
        LogicalPlan::Subquery(mut lateral) => {
            rewrite(&mut lateral, is_concerned, replacement).map(|()| LogicalPlan::Subquery(lateral))
        }
        _ => map_values(map_inputs(node, |input| rewrite_in(input, is_concerned, replacement))?, |value| {
            map_subqueries(replace(value, replacement), |inner| rewrite(inner, is_concerned, replacement))
        }),
    }
}
