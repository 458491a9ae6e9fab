//! What a table's name stands for in a query: the rows and columns that its reader may have, with views expanded.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;

use datafusion::catalog::TableProvider;
use datafusion::common::{Column, TableReference};
use datafusion::datasource::{ViewTable, provider_as_source};
use datafusion::logical_expr::utils::{conjunction, disjunction};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, ident, lit};

use super::bind::first_table;
use super::parse_query;
use super::plan::{Planner, Purpose};
use crate::access::{Guarded, Rights, has_guard};
use crate::catalog::{Content, Name, RowFilter, Table};
use crate::error::{Result, about, bail, failure};
use crate::plans::{Names, keep, named};
use crate::source::{Source, connect};

const DEEPEST_VIEW: usize = 64;

/// A row filter that is being planned.
pub(super) struct Filtering<'a> {
    pub viewer: &'a str,
    /// Of the tables that its subqueries have met.
    owners: Mutex<BTreeSet<String>>,
}

impl Planner<'_> {
    /// A table, or a view that passes for one. The caller has checked the right to read it.
    pub fn source(&self, table: &Arc<Table>) -> Result<Arc<Source>> {
        let context = self.context;
        let viewers = self.viewers.iter().filter(|_| table.is_view()).map(|viewer| viewer.user.clone());
        context.open_once(table, viewers.collect(), || match table.content {
            Content::View { .. } => Ok(Source::of_view(table.clone(), self.expand(table, true)?)),
            _ => Ok(Source::new(table.clone(), connect(context, table)?)),
        })
    }

    pub(super) fn permitted(&self, name: &Name) -> Result<Arc<dyn TableProvider>> {
        let catalog = &self.context.catalog;
        let rights = Rights { catalog, who: &self.reader };
        match self.purpose {
            Purpose::Cube(tables) if !tables.contains(name) => rights.require_whole(name)?,
            Purpose::Cube(_) => {}
            Purpose::RowFilter(table) if table == name => {}
            _ => return self.narrowed(rights.table(name)?, &rights),
        }
        Ok(self.source(catalog.table(name)?)?)
    }

    fn narrowed(&self, table: &Arc<Table>, rights: &Rights) -> Result<Arc<dyn TableProvider>> {
        let columns = rights.readable_columns(table);
        if columns.is_empty() {
            bail!(Forbidden, "user {} lacks SELECT on {}", rights.who.user, table.object());
        }
        match self.filtering {
            Some(filtering) => drop(filtering.owners.lock().insert(table.origin.owner.clone())),
            None => self.context.operation.note_use(&table.object()),
        }
        let provider = if table.is_view() { self.view(table)? } else { self.filtered(table)? };
        if columns.len() == table.columns.len() {
            return Ok(provider);
        }
        let rows = LogicalPlanBuilder::scan("Narrowed", provider_as_source(provider), None)?;
        Ok(Arc::new(ViewTable::new(rows.project(columns.iter().map(|it| ident(&it.name)))?.build()?, None)))
    }

    fn guarded(&self, table: &Arc<Table>, plan: LogicalPlan) -> Result<Arc<dyn TableProvider>> {
        let engine = self.context.engine.clone();
        Ok(Arc::new(Guarded { table: table.clone(), plan, engine }))
    }

    fn view(&self, view: &Arc<Table>) -> Result<Arc<dyn TableProvider>> {
        let context = self.context;
        let is_lookup = self.keeps_views
            || context.catalog.cubes().any(|cube| cube.definition.tables.contains(&view.name));
        let mut provider: Option<Arc<dyn TableProvider>> = None;
        if is_lookup && self.filtering.is_none() {
            let source = self.source(view)?;
            // A cube would take it for its own lookup, which has all rows.
            provider = (!source.view.as_ref().map_or(Ok(false), has_guard)?).then_some(source as _);
        }
        let provider = match provider {
            Some(provider) => provider,
            None => Arc::new(ViewTable::new(self.expand(view, false)?, None)),
        };
        if context.who.is_administrator
            || self.filtering.is_some()
            || view.origin.owner == context.who.user.name()
        {
            return Ok(provider);
        }
        let plan = LogicalPlanBuilder::scan("Viewed", provider_as_source(provider.clone()), None)?.build()?;
        let hides_more = context.rights().partly_hidden(&plan)?.iter().any(|table| table.name != view.name);
        if hides_more { self.guarded(view, plan) } else { Ok(provider) }
    }

    fn filtered(&self, table: &Arc<Table>) -> Result<Arc<dyn TableProvider>> {
        let (source, mut conditions) = (self.source(table)?, Vec::new());
        for who in &self.viewers {
            if let Some(filters) = (Rights { catalog: &self.context.catalog, who }).filters(table) {
                // The cause could name what the user may not see.
                let broken = |_| {
                    failure!(
                        Forbidden,
                        "a row filter of {} no longer works; its owner must replace it",
                        table.name
                    )
                };
                let each = filters
                    .into_iter()
                    .map(|filter| self.trusted_condition(table, filter, who.user.name()).map_err(broken));
                conditions.push(disjunction(each.collect::<Result<Vec<_>>>()?).unwrap_or(lit(false)));
            }
        }
        let Some(condition) = conjunction(conditions) else { return Ok(source) };
        let name =
            first_table(&TableReference::partial(table.name.database.as_str(), table.name.name.as_str()));
        self.guarded(
            table,
            LogicalPlanBuilder::scan(name, provider_as_source(source), None)?.filter(condition)?.build()?,
        )
    }

    fn trusted_condition(&self, table: &Table, filter: &RowFilter, viewer: &str) -> Result<Expr> {
        let (condition, owners) = self.row_condition(table, filter, viewer)?;
        for owner in owners.iter().filter(|it| !filter.relies_on.contains(*it) && **it != table.origin.owner)
        {
            if !self.context.principal(owner)?.is_administrator {
                bail!(Forbidden, "it reads a table that now belongs to {owner}");
            }
        }
        Ok(condition)
    }

    /// Over the table's columns, as the first table of a statement has them. With the owners of the tables that it reads.
    pub fn row_condition(
        &self,
        table: &Table,
        filter: &RowFilter,
        viewer: &str,
    ) -> Result<(Expr, BTreeSet<String>)> {
        let filtering = Filtering { viewer, owners: Mutex::default() };
        let planner = Planner {
            filtering: Some(&filtering),
            views: self.entering(&table.name)?,
            purpose: Purpose::RowFilter(&table.name),
            ..Planner::for_stored(self.context, &filter.written_in)
        };
        let planner =
            Planner { viewers: Vec::new(), ..planner }.for_user(self.context.principal(&filter.author)?);
        let sql = format!("SELECT 1 FROM {} WHERE ({}\n)", table.name.sql(), filter.condition);
        let plan = planner.translate(&parse_query(&sql, &filter.written_in)?)?;
        match plan.inputs()[..] {
            [LogicalPlan::Filter(filter)] if matches!(*filter.input, LogicalPlan::TableScan(_)) => {
                Ok((filter.predicate.clone(), filtering.owners.lock().clone()))
            }
            _ => bail!(Invalid, "it must be a condition on one row"),
        }
    }

    fn entering(&self, name: &Name) -> Result<Vec<Name>> {
        if self.views.contains(name) {
            bail!(Invalid, "view {name} would refer to itself");
        } else if self.views.len() == DEEPEST_VIEW {
            bail!(Exhausted, "views are nested more than {DEEPEST_VIEW} deep");
        }
        Ok(self.views.iter().chain([name]).cloned().collect())
    }

    fn expand(&self, view: &Table, keeps_views: bool) -> Result<LogicalPlan> {
        self.select_columns(view, keeps_views).map_err(|error| {
            match self.context.rights().owns(&view.object()) {
                true => about(&format!("view {}", view.name), error),
                false => failure!(Invalid, "view {} no longer works; its owner can see why", view.name),
            }
        })
    }

    /// With the rights of the view's owner.
    fn select_columns(&self, view: &Table, keeps_views: bool) -> Result<LogicalPlan> {
        let Content::View { query: sql, written_in, selected } = &view.content else {
            bail!(Internal, "it is a table")
        };
        let (views, viewers) = (self.entering(&view.name)?, self.viewers.clone());
        let plan = Planner {
            views,
            viewers,
            keeps_views,
            filtering: self.filtering,
            ..Planner::for_stored(self.context, written_in)
        }
        .for_user(self.context.principal(&view.origin.owner)?)
        .translate(&parse_query(sql, written_in)?)?;
        let (schema, mut names) = (plan.schema().clone(), Names::of_stage('W'));
        let columns = selected.iter().zip(&view.columns).enumerate().map(|(place, (selected, column))| {
            let found = match schema.qualified_field_with_unqualified_name(selected) {
                // Released versions stored the planner's own name for a column that has none, such as `t.info[tag]`.
                Err(_) if selected.contains(['[', '(', ':']) && place < schema.fields().len() => {
                    schema.qualified_field(place)
                }
                found => found?,
            };
            let own = Column::new(
                found
                    .0
                    .cloned()
                    .filter(|_| *selected == column.name)
                    .or_else(|| Some(TableReference::bare(names.next("view")))),
                &column.name,
            );
            Ok(named(found.into(), &own))
        });
        keep(plan, columns.collect::<Result<_>>()?)
    }
}
