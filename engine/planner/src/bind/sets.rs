//! Binds UNION, INTERSECT, EXCEPT and VALUES.

use std::collections::HashMap;

use cubegate_base::error::{Result, bail};
use cubegate_base::expressions::{has_part, subquery_of};
use cubegate_base::plans::{inline, is_same, join, keep, named, number_rows, one_row, project, union_all};
use cubegate_protocol::text::type_name;
use datafusion::arrow::compute::can_cast_types;
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::{Column, DFSchema};
use datafusion::logical_expr::{Case, Distinct, Expr, JoinType, LogicalPlan, Values, cast, lit};
use datafusion::scalar::ScalarValue;
use datafusion::sql::sqlparser::ast::{self, SetExpr, SetOperator, SetQuantifier};
use datafusion::sql::sqlparser::tokenizer::Location;

use super::order::{Ending, Purpose};
use super::places::first_place;
use super::scope::Clause;
use super::{Binder, Relation, refuse};

/// Adds a projection that reads each column once. It is merged with one that is there, which a cube may then answer.
pub fn reproject(plan: LogicalPlan, values: Vec<Expr>) -> Result<LogicalPlan> {
    let LogicalPlan::Projection(inner) = plan else { return project(plan, values) };
    project(
        LogicalPlan::clone(&inner.input),
        values.into_iter().map(|it| inline(it, &inner.schema, &inner.expr)),
    )
}

fn distinct(plan: LogicalPlan) -> LogicalPlan {
    LogicalPlan::Distinct(Distinct::All(plan.into()))
}

fn is_all(quantifier: SetQuantifier) -> bool {
    matches!(quantifier, SetQuantifier::All | SetQuantifier::AllByName)
}

fn is_by_name(quantifier: SetQuantifier) -> bool {
    matches!(quantifier, SetQuantifier::ByName | SetQuantifier::AllByName | SetQuantifier::DistinctByName)
}

/// The operands of a set operation, each with its place and with a value for each column of the result.
type Operands = Vec<(Location, LogicalPlan, Vec<Expr>)>;

impl Binder<'_> {
    pub(super) fn set(&mut self, body: SetExpr) -> Result<Relation> {
        match body {
            SetExpr::Select(select) => {
                self.select(*select, Ending { order: None, limit: None, purpose: Purpose::Bag })
            }
            SetExpr::Query(query) => self.query(*query, Purpose::Bag),
            SetExpr::Values(values) => self.values(values, None),
            SetExpr::SetOperation { left, op: SetOperator::Union, set_quantifier, right } => {
                self.union(*left, set_quantifier, *right)
            }
            SetExpr::SetOperation { left, op, set_quantifier, right } if !is_by_name(set_quantifier) => {
                self.difference([*left, *right], op == SetOperator::Intersect, is_all(set_quantifier))
            }
            SetExpr::SetOperation { op, .. } => bail!(Unsupported, "{op} BY NAME is not supported"),
            _ => bail!(Unsupported, "this kind of query is not supported"),
        }
    }

    fn union(&mut self, mut first: SetExpr, quantifier: SetQuantifier, last: SetExpr) -> Result<Relation> {
        // A chain is one operator, as far as its links do the same.
        let mut written = vec![last];
        loop {
            match first {
                SetExpr::SetOperation { left, op: SetOperator::Union, set_quantifier: own, right }
                    if is_by_name(own) == is_by_name(quantifier) && (is_all(own) || !is_all(quantifier)) =>
                {
                    written.push(*right);
                    first = *left;
                }
                other => break written.push(other),
            }
        }
        written.reverse();
        let (names, operands) = self.operands(written, is_by_name(quantifier))?;
        let columns = Vec::from_iter(names.iter().map(|name| self.names.column(name)));
        let plan = union_all(self.aligned(operands, |_| columns.clone())?)?;
        Ok(Relation::new(if is_all(quantifier) { plan } else { distinct(plan) }, names))
    }

    /// Binds INTERSECT or EXCEPT as a join. With ALL, the copies of a row are numbered, so that each cancels or matches
    /// one of the other side.
    fn difference(&mut self, written: [SetExpr; 2], is_intersection: bool, is_all: bool) -> Result<Relation> {
        let (names, operands) = self.operands(written.into(), false)?;
        let mut columns = [(); 2].map(|()| Vec::from_iter(names.iter().map(|name| self.names.column(name))));
        let result = Vec::from_iter(columns[0].iter().cloned().map(Expr::Column));
        let mut sides = Vec::new();
        for (plan, columns) in
            self.aligned(operands, |side| columns[side].clone())?.into_iter().zip(&mut columns)
        {
            let keys = columns.iter().cloned().map(Expr::Column).collect();
            let number = self.names.column("copy");
            sides.push(if is_all { number_rows(plan, keys, Vec::new(), &number)? } else { distinct(plan) });
            columns.extend(is_all.then_some(number));
        }
        let [left, right] = columns;
        let conditions = left.into_iter().zip(right).map(|(left, right)| is_same(left.into(), right.into()));
        let kind = if is_intersection { JoinType::LeftSemi } else { JoinType::LeftAnti };
        let (right, left) = (sides.remove(1), sides.remove(0));
        Ok(Relation::new(keep(join(left, kind, right, conditions)?, result)?, names))
    }

    /// Binds the operands, and returns them with the names of the result's columns.
    fn operands(&mut self, written: Vec<SetExpr>, is_by_name: bool) -> Result<(Vec<String>, Operands)> {
        let bound = written.into_iter().map(|it| Ok((first_place(&it), self.set(it)?)));
        let bound = bound.collect::<Result<Vec<_>>>()?;
        let mut names = bound[0].1.names();
        for name in bound.iter().filter(|_| is_by_name).flat_map(|(_, it)| it.names()) {
            names.extend((!names.contains(&name)).then_some(name));
        }
        let mut operands = Vec::new();
        for (place, Relation { plan, columns }) in bound {
            let values = if is_by_name {
                if names.iter().any(|name| columns.iter().filter(|it| it.name == *name).count() > 1) {
                    refuse!(self, place, AmbiguousColumn, "UNION BY NAME needs columns of different names");
                }
                let found = names.iter().map(|name| columns.iter().find(|it| it.name == *name));
                found.map(|it| it.map_or(lit(ScalarValue::Null), |it| self.value_of(it))).collect()
            } else if columns.len() == names.len() {
                columns.iter().map(|it| self.value_of(it)).collect()
            } else {
                let (first, own) = (names.len(), columns.len());
                refuse!(self, place, Invalid, "the queries of a set operation have {first} and {own} columns")
            };
            operands.push((place, plan, values));
        }
        Ok((names, operands))
    }

    /// Projects each operand's values in their common types, as the columns that `columns` has for that operand.
    fn aligned(
        &mut self,
        mut operands: Operands,
        columns: impl Fn(usize) -> Vec<Column>,
    ) -> Result<Vec<LogicalPlan>> {
        for position in 0..operands[0].2.len() {
            // Whether a text goes with a date depends on what it says.
            let values = operands.iter().map(|(_, plan, values)| match plan {
                LogicalPlan::Projection(it) => Some(inline(values[position].clone(), &it.schema, &it.expr))
                    .filter(|it| it.as_literal().is_some())
                    .unwrap_or_else(|| values[position].clone()),
                _ => values[position].clone(),
            });
            let common = self.common_type(values.collect()).map_err(|error| self.at(operands[1].0, error))?;
            for (.., values) in &mut operands {
                values[position] = self.cast_to(std::mem::take(&mut values[position]), &common)?;
            }
        }
        let renamed = operands.into_iter().enumerate().map(|(operand, (_, plan, values))| {
            reproject(
                plan,
                values.into_iter().zip(&columns(operand)).map(|(value, it)| named(value, it)).collect(),
            )
        });
        renamed.collect()
    }

    pub(super) fn cast_to(&self, value: Expr, to: &DataType) -> Result<Expr> {
        match self.type_of(&value)? {
            own if own == *to => Ok(value),
            DataType::Null if value.as_literal().is_some() => ScalarValue::try_from(to).map(lit),
            _ => self.typed(cast(value, to.clone())),
        }
    }

    /// Returns the type of a CASE that has these values for its results.
    pub(super) fn common_type(&self, values: Vec<Expr>) -> Result<DataType> {
        let mut types = values.iter().map(|it| self.type_of(it)).collect::<Result<Vec<_>>>()?;
        types.retain(|it| !it.is_null());
        types.dedup();
        if types.len() <= 1 {
            return Ok(types.pop().unwrap_or(DataType::Null));
        }
        let branches = values.into_iter().map(|value| (lit(true).into(), value.into()));
        self.typed(Expr::Case(Case::new(None, branches.collect(), None)))
            .and_then(|it| self.type_of(&it))
            .or_else(|_| {
                let types = Vec::from_iter(types.iter().take(5).map(type_name)).join(", ");
                bail!(Invalid, "the values of a column have no common type: {types}")
            })
    }

    /// Binds VALUES. Each cell is cast to the type that `target` has for it, or else to one that suits all rows.
    pub(super) fn values(&mut self, written: ast::Values, target: Option<&Schema>) -> Result<Relation> {
        let place = first_place(&written);
        let width = written.rows.first().map_or(0, |row| row.len());
        if let Some(row) = written.rows.iter().find(|row| row.len() != width || width == 0) {
            refuse!(self, first_place(row), Invalid, "each row of VALUES must have {} values", width.max(1));
        }
        let mut rows = self.seeing(Vec::new(), Clause::of_rows("VALUES"), |binder| {
            written.rows.into_iter().map(|row| binder.scalars(row.content)).collect::<Result<Vec<_>>>()
        })?;
        let names = Vec::from_iter((1..=width).map(|it| format!("column{it}")));
        let mut fields = Vec::new();
        for (position, name) in names.iter().enumerate() {
            let wanted = match target {
                Some(target) => target.field(position).data_type().clone(),
                None => {
                    let values = rows.iter().map(|row| row[position].clone()).collect();
                    self.common_type(values).map_err(|error| self.at(place, error))?
                }
            };
            for row in &mut rows {
                let found = self.type_of(&row[position])?;
                if let Some(column) =
                    target.filter(|_| !can_cast_types(&found, &wanted)).map(|it| it.field(position))
                {
                    let (name, wanted, found) = (column.name(), type_name(&wanted), type_name(&found));
                    bail!(Invalid, "column '{name}' is {wanted}, and cannot take a value of type {found}");
                }
                row[position] = self.cast_to(std::mem::take(&mut row[position]), &wanted)?;
            }
            fields.push(Field::new(self.names.next(name), wanted, true));
        }
        let schema = DFSchema::from_unqualified_fields(fields.into(), HashMap::new())?;
        let needs_input =
            |part: &Expr| matches!(part, Expr::OuterReferenceColumn(..)) || subquery_of(part).is_some();
        let plan = if rows.iter().flatten().any(|cell| has_part(cell, needs_input)) {
            let columns = schema.columns();
            let row = |cells: Vec<Expr>| {
                project(one_row(), cells.into_iter().zip(&columns).map(|(cell, it)| named(cell, it)))
            };
            union_all(rows.into_iter().map(row).collect::<Result<_>>()?)?
        } else {
            LogicalPlan::Values(Values { schema: schema.into(), values: rows })
        };
        Ok(Relation::new(plan, names))
    }
}
