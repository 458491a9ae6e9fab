//! Binds the subqueries within expressions. [`cubegate_optimizer::unnest`] turns them into joins.

use cubegate_base::error::Result;
use cubegate_base::plans::{named, project};
use cubegate_optimizer::unnest::{as_outer, compare_rows, subquery};
use cubegate_syntax::ast::take;
use datafusion::common::Column;
use datafusion::functions::core::r#struct;
use datafusion::logical_expr::expr::{Exists, InSubquery, SetComparison, SetQuantifier};
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator, binary_expr};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator};
use datafusion::sql::sqlparser::tokenizer::Location;

use super::order::Purpose;
use super::places::first_place;
use super::sets::reproject;
use super::{Binder, Relation, refuse};

fn comparison(operator: &BinaryOperator) -> Option<Operator> {
    Some(match operator {
        BinaryOperator::Eq => Operator::Eq,
        BinaryOperator::NotEq => Operator::NotEq,
        BinaryOperator::Lt => Operator::Lt,
        BinaryOperator::LtEq => Operator::LtEq,
        BinaryOperator::Gt => Operator::Gt,
        BinaryOperator::GtEq => Operator::GtEq,
        _ => return None,
    })
}

/// Values, and the columns of a subquery that they are compared with, in their common types.
struct Sides {
    values: Vec<Expr>,
    columns: Vec<Expr>,
    plan: LogicalPlan,
}

impl Binder<'_> {
    /// Binds a subquery, or a comparison with a subquery's rows. Returns `None` for any other expression.
    pub(super) fn subquery_expression(
        &mut self,
        written: &mut ast::Expr,
    ) -> Result<Option<(Expr, Location)>> {
        use ast::Expr as Sql;
        let quantifier =
            if matches!(written, Sql::AllOp { .. }) { SetQuantifier::All } else { SetQuantifier::Any };
        let (value, query) = match written {
            Sql::Exists { subquery: query, negated } => {
                (Expr::Exists(Exists::new(subquery(self.subquery(query)?.plan), *negated)), query)
            }
            Sql::Subquery(query) => {
                let Relation { plan, columns } = self.subquery(query)?;
                if columns.len() != 1 {
                    refuse!(
                        self,
                        first_place(query),
                        Invalid,
                        "a subquery that is a value must have one column, not {}",
                        columns.len()
                    );
                }
                (Expr::ScalarSubquery(subquery(plan)), query)
            }
            Sql::InSubquery { expr, subquery: query, negated } => {
                let (value, plan) = self.quantified(take(expr), query)?;
                (Expr::InSubquery(InSubquery::new(value.into(), subquery(plan), *negated)), query)
            }
            Sql::AnyOp { left, compare_op, right, .. } | Sql::AllOp { left, compare_op, right } => {
                let Sql::Subquery(query) = &mut **right else { return Ok(None) };
                let Some(operator) = comparison(compare_op) else {
                    refuse!(
                        self,
                        first_place(left),
                        Invalid,
                        "ANY and ALL follow a comparison, not {compare_op}"
                    )
                };
                let (value, plan) = self.quantified(take(left), query)?;
                (
                    Expr::SetComparison(SetComparison::new(
                        value.into(),
                        subquery(plan),
                        operator,
                        quantifier,
                    )),
                    query,
                )
            }
            Sql::BinaryOp { left, op, right } => match (&mut **left, comparison(op), &mut **right) {
                (row @ Sql::Tuple(_), Some(operator), Sql::Subquery(query)) => {
                    (self.with_only_row(take(row), operator, query)?, query)
                }
                (Sql::Subquery(query), Some(operator), row @ Sql::Tuple(_)) => {
                    (self.with_only_row(take(row), operator.swap().unwrap_or(operator), query)?, query)
                }
                _ => return Ok(None),
            },
            _ => return Ok(None),
        };
        Ok(Some((value, first_place(query))))
    }

    fn subquery(&mut self, query: &ast::Query) -> Result<Relation> {
        if let Some((_, known)) = self.level().subqueries.iter().find(|(known, _)| known == query) {
            return Ok(known.clone());
        }
        let bound = self.query(query.clone(), Purpose::Bag)?;
        self.level().subqueries.push((query.clone(), bound.clone()));
        Ok(bound)
    }

    fn sides(&mut self, value: ast::Expr, query: &ast::Query) -> Result<Sides> {
        let written = if let ast::Expr::Tuple(row) = value { row } else { vec![value] };
        let values = self.scalars(written)?;
        let Relation { plan, columns } = self.subquery(query)?;
        let mut columns = Vec::from_iter(columns.iter().map(|it| self.value_of(it)));
        if let ([_, _, ..], [only]) = (&values[..], &columns[..])
            && let Some(fields) = self.fields_of(only)?
        {
            columns = fields.into_iter().map(|it| it.value).collect();
        }
        let place = first_place(query);
        if values.len() != columns.len() {
            refuse!(
                self,
                place,
                Invalid,
                "{} values are compared with a subquery of {} columns",
                values.len(),
                columns.len()
            );
        }
        let mut sides = Sides { values: Vec::new(), columns: Vec::new(), plan };
        for (value, column) in values.into_iter().zip(columns) {
            let compared = binary_expr(value, Operator::Eq, column);
            match self.typed(compared).map_err(|error| self.at(place, error))? {
                Expr::BinaryExpr(BinaryExpr { left, right, .. }) => {
                    sides.values.push(*left);
                    sides.columns.push(*right);
                }
                _ => refuse!(self, place, Unsupported, "these values cannot be compared with a subquery"),
            }
        }
        Ok(sides)
    }

    /// Binds the two sides of IN, ANY or ALL. Several values are one struct, and their subquery has a column for each.
    fn quantified(&mut self, value: ast::Expr, query: &ast::Query) -> Result<(Expr, LogicalPlan)> {
        let Sides { mut values, columns, mut plan } = self.sides(value, query)?;
        if columns.iter().any(|column| column.try_as_col().is_none()) {
            // A subquery that is written twice, as in GROUP BY and the select list, must give the same plan.
            let name = |place: usize, it: &Expr| Column::new_unqualified(format!("Compared {place}: {it}"));
            let cast = Vec::from_iter(
                columns.iter().enumerate().map(|(place, it)| named(it.clone(), &name(place, it))),
            );
            plan = reproject(plan, cast)?;
        }
        Ok((if values.len() == 1 { values.remove(0) } else { r#struct().call(values) }, plan))
    }

    /// Binds `(a, b) = (SELECT x, y …)` as `(SELECT a = x AND b = y …)`.
    fn with_only_row(&mut self, row: ast::Expr, operator: Operator, query: &ast::Query) -> Result<Expr> {
        let Sides { values, columns, plan } = self.sides(row, query)?;
        let values = values.into_iter().map(|value| as_outer(value, &self.fields)).collect();
        let compared = named(compare_rows(values, operator, columns), &self.names.column("compared"));
        Ok(Expr::ScalarSubquery(subquery(project(plan, [compared])?)))
    }
}
