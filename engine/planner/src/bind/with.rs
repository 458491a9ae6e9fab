//! Binds WITH queries. Each use of one is a copy of its plan, with columns of its own.

use std::ops::ControlFlow;
use std::sync::Arc;

use cubegate_base::error::Result;
use cubegate_base::plans::{has_expression, has_node, named, project};
use cubegate_functions::markers::{comparable, holds_floats};
use cubegate_optimizer::unnest::{SharedRows, subquery};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::TableReference;
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, RecursiveQuery};
use datafusion::sql::sqlparser::ast::{
    Cte, Query, SetExpr, SetOperator, SetQuantifier, Visit, With, visit_relations,
};

use super::kept_order::unordered;
use super::order::{Ending, Purpose};
use super::{Binder, Relation, lower, refuse};

fn mentions(within: &impl Visit, name: &str) -> usize {
    let mut count = 0;
    let _ = visit_relations(within, |table| {
        count += usize::from(
            matches!(table.0.as_slice(), [only] if only.as_ident().is_some_and(|it| lower(it) == name)),
        );
        ControlFlow::<()>::Continue(())
    });
    count
}

/// Puts the shared rows below the plan's sort, which stays on top, where LIMIT and the client find it.
pub fn below_order(mut plan: LogicalPlan, shared: SharedRows) -> LogicalPlan {
    let input = match &mut plan {
        LogicalPlan::Limit(it) => &mut it.input,
        LogicalPlan::Sort(it) => &mut it.input,
        LogicalPlan::Projection(it) if it.expr.iter().all(|it| it.try_as_col().is_some()) => &mut it.input,
        _ => return shared.around(plan),
    };
    *input = below_order(LogicalPlan::clone(input), shared).into();
    plan
}

impl Binder<'_> {
    /// Takes the WITH clause out of the query and binds it. WITH queries that draw random values are computed once for
    /// all their uses.
    pub(super) fn with(&mut self, query: &mut Query) -> Result<Vec<SharedRows>> {
        let known = self.with_queries.len();
        let mut shared = Vec::new();
        let Some(With { recursive, cte_tables, .. }) = query.with.take() else { return Ok(shared) };
        let mut later = cte_tables.into_iter();
        while let Some(own) = later.next() {
            let name = lower(&own.alias.name);
            let alias = own.alias.clone();
            if self.with_queries[known..].iter().any(|(other, _)| *other == name) {
                refuse!(self, alias.name.span.start, Invalid, "WITH has two queries named '{name}'");
            }
            let mut rows = match recursive && mentions(&own.query.body, &name) > 0 {
                true => self.recursive(&name, own)?,
                false => self.query(*own.query, Purpose::Table)?,
            };
            let in_later = || later.as_slice().iter().map(|it| mentions(it, &name)).sum::<usize>();
            if has_node(&rows.plan, |node| has_expression(node, Expr::is_volatile))
                && (mentions(query, &name) > 1 || in_later() > 0)
                && subquery(rows.plan.clone()).outer_ref_columns.is_empty()
            {
                let (once, reading) = SharedRows::of(unordered(rows.plan), &mut self.names)?;
                shared.push(once);
                rows.plan = reading;
            }
            let rows = self.aliased(rows, &alias)?;
            self.with_queries.push((name, rows));
        }
        Ok(shared)
    }

    /// Returns a copy of the WITH query that has this name, if there is one.
    pub(super) fn with_query(&mut self, name: &str) -> Result<Option<Relation>> {
        let Some((_, known)) = self.with_queries.iter().rfind(|(known, _)| known == name) else {
            return Ok(None);
        };
        let Relation { plan, mut columns } = known.clone();
        let mut values = Vec::new();
        for it in &mut columns {
            let old = std::mem::replace(&mut it.column, self.names.column(&it.name));
            values.push(named(old.into(), &it.column));
        }
        Ok(Some(Relation { plan: project(plan, values)?, columns }))
    }

    /// Binds a recursive WITH query, whose columns have the types of its first rows.
    fn recursive(&mut self, name: &str, Cte { alias, mut query, .. }: Cte) -> Result<Relation> {
        let place = alias.name.span.start;
        let known = self.with_queries.len();
        let shared = self.with(&mut query)?;
        let SetExpr::SetOperation { left, op: SetOperator::Union, set_quantifier, right } = *query.body
        else {
            refuse!(
                self,
                place,
                Invalid,
                "a recursive WITH query is its first rows, UNION, and the step to the next"
            )
        };
        let first = self.set(*left)?;
        let first = self.aliased(first, &alias)?;
        let columns = Vec::from_iter(first.columns.iter().map(|it| self.names.column(&it.name)));
        let fields = first
            .columns
            .iter()
            .zip(&columns)
            .map(|(it, own)| Field::new(&own.name, it.data_type.clone(), true));
        let own_name = self.names.next(name);
        let table = CteWorkTable::new(&own_name, Schema::new(Vec::from_iter(fields)).into());
        let scan = LogicalPlanBuilder::scan(
            TableReference::bare(&*own_name),
            provider_as_source(Arc::new(table)),
            None,
        )?;
        let earlier = self.aliased(Relation::new(scan.build()?, first.names()), &alias)?;
        self.with_queries.push((name.to_owned(), earlier));
        let step = self.set(*right)?;
        self.with_queries.truncate(known);
        if step.columns.len() != columns.len() {
            refuse!(
                self,
                place,
                Invalid,
                "the queries of a set operation have {} and {} columns",
                columns.len(),
                step.columns.len()
            );
        }
        for (own, wanted) in step.columns.iter().zip(&first.columns) {
            let has_fraction =
                own.data_type.is_floating() || matches!(own.data_type, DataType::Decimal128(_, 1..));
            if has_fraction && wanted.data_type.is_integer() {
                refuse!(
                    self,
                    place,
                    Invalid,
                    "column '{}' is whole in the first rows of {name}, and would lose the step's fractions; CAST one of them",
                    wanted.name
                );
            }
        }
        let is_distinct = set_quantifier != SetQuantifier::All;
        let mut aligned = |rows: &Relation| {
            let mut values = Vec::new();
            for ((own, wanted), column) in rows.columns.iter().zip(&first.columns).zip(&columns) {
                let value = self.value_of(own);
                let value = self.cast_to(value, &wanted.data_type)?;
                let is_compared = is_distinct && holds_floats(&wanted.data_type);
                values.push(named(if is_compared { comparable(value)? } else { value }, column));
            }
            project(rows.plan.clone(), values).map(Arc::new)
        };
        let plan = RecursiveQuery::try_new(own_name, aligned(&first)?, aligned(&step)?, is_distinct)?;
        let rows = Relation::new(
            shared.into_iter().rev().fold(LogicalPlan::RecursiveQuery(plan), below_order),
            first.names(),
        );
        self.arrange(
            rows,
            Ending { order: query.order_by, limit: query.limit_clause, purpose: Purpose::Table },
        )
    }
}
