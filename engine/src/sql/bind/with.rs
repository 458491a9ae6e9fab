//! Binds WITH queries. Each use of one is a copy of its plan, with columns of its own.

use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::common::TableReference;
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, RecursiveQuery};
use datafusion::sql::sqlparser::ast::{Cte, SetExpr, SetOperator, SetQuantifier, With, visit_relations};

use super::order::Ending;
use super::{Binder, Relation, lower, refuse};
use crate::error::Result;
use crate::plans::{named, project};

fn mentions(body: &SetExpr, name: &str) -> bool {
    let found = visit_relations(body, |table| match table.0.as_slice() {
        [only] if only.as_ident().is_some_and(|it| lower(it) == name) => std::ops::ControlFlow::Break(()),
        _ => std::ops::ControlFlow::Continue(()),
    });
    found.is_break()
}

impl Binder<'_> {
    pub(super) fn with(&mut self, with: With) -> Result<()> {
        let known = self.with_queries.len();
        for query in with.cte_tables {
            let (name, alias) = (lower(&query.alias.name), query.alias.clone());
            if self.with_queries[known..].iter().any(|(other, _)| *other == name) {
                refuse!(self, alias.name.span.start, Invalid, "WITH has two queries named '{name}'");
            }
            let rows = match with.recursive && mentions(&query.query.body, &name) {
                true => self.recursive(&name, query)?,
                false => self.query(*query.query, false)?,
            };
            let rows = self.aliased(rows, &alias)?;
            self.with_queries.push((name, rows));
        }
        Ok(())
    }

    /// None if no WITH query has the name.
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

    /// Its columns have the types of its first rows.
    fn recursive(&mut self, name: &str, Cte { alias, query, .. }: Cte) -> Result<Relation> {
        let (place, known) = (alias.name.span.start, self.with_queries.len());
        let SetExpr::SetOperation { left, op: SetOperator::Union, set_quantifier, right } = *query.body
        else {
            refuse!(
                self,
                place,
                Invalid,
                "a recursive WITH query is its first rows, UNION, and the step to the next"
            )
        };
        query.with.map(|with| self.with(with)).transpose()?;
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
        let mut aligned = |rows: &Relation| {
            let mut values = Vec::new();
            for ((own, wanted), column) in rows.columns.iter().zip(&first.columns).zip(&columns) {
                let value = self.value_of(own);
                values.push(named(self.cast_to(value, &wanted.data_type)?, column));
            }
            project(rows.plan.clone(), values).map(Arc::new)
        };
        let is_distinct = set_quantifier != SetQuantifier::All;
        let plan = RecursiveQuery::try_new(own_name, aligned(&first)?, aligned(&step)?, is_distinct)?;
        let rows = Relation::new(LogicalPlan::RecursiveQuery(plan), first.names());
        self.arrange(rows, Ending { order: query.order_by, limit: query.limit_clause, is_result: false })
    }
}
