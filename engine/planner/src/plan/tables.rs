//! Resolves a table's name in a query to the rows and columns that its reader may have, with views expanded.
//!
//! ```sql
//! -- For a user who has the row filter region = 'EU', and may read only two columns,
//! SELECT * FROM sales
//! -- is read as this, with a security barrier around the innermost query
//! SELECT * FROM (SELECT store, price FROM (SELECT * FROM sales WHERE region = 'EU'))
//! ```

use std::collections::BTreeSet;
use std::sync::Arc;

use cubegate_base::error::{Result, about, bail, failure};
use cubegate_base::plans::{Names, keep, named};
use cubegate_connectors::source::Source;
use cubegate_storage::access::Rights;
use cubegate_storage::catalog::{Content, Name, RowFilter, Table};
use cubegate_syntax::grammar::parse_query;
use datafusion::catalog::TableProvider;
use datafusion::common::{Column, TableReference};
use datafusion::datasource::{ViewTable, provider_as_source};
use datafusion::logical_expr::utils::{conjunction, disjunction};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, ident, lit};
use parking_lot::Mutex;

use super::{Planner, Purpose};
use crate::barrier::{SecurityBarrier, has_barrier, partly_hidden};
use crate::bind::first_table;
use crate::view::StatementView;

const DEEPEST_VIEW: usize = 64;

/// A row filter that is being planned.
pub(super) struct Filtering<'a> {
    pub viewer: &'a str,
    /// The owners of the tables that the filter's subqueries have met.
    owners: Mutex<BTreeSet<String>>,
}

impl Planner<'_> {
    /// Opens a table, or a view that passes for one. The caller has checked the right to read it.
    pub fn source(&self, table: &Arc<Table>) -> Result<Arc<Source>> {
        let view = self.view;
        let viewers = self.viewers.iter().filter(|_| table.is_view()).map(|viewer| viewer.user.clone());
        view.open_once(table, viewers.collect(), || match table.content {
            Content::View { .. } => Ok(Source::of_view(table.clone(), self.expand(table, true)?)),
            _ => Ok(Source::new(table.clone(), view.connect(table)?)),
        })
    }

    pub(super) fn permitted(&self, name: &Name) -> Result<Arc<dyn TableProvider>> {
        let catalog = &self.view.catalog;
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
            None => self.view.notes.note_use(table.object()),
        }
        let provider = if table.is_view() { self.view(table)? } else { self.filtered(table)? };
        if columns.len() == table.columns.len() {
            return Ok(provider);
        }
        let rows = LogicalPlanBuilder::scan("Narrowed", provider_as_source(provider), None)?;
        Ok(Arc::new(ViewTable::new(rows.project(columns.iter().map(|it| ident(&it.name)))?.build()?, None)))
    }

    fn behind_barrier(&self, table: &Arc<Table>, plan: LogicalPlan) -> Result<Arc<dyn TableProvider>> {
        let compute = self.view.services.compute.clone();
        Ok(Arc::new(SecurityBarrier { table: table.clone(), plan, compute }))
    }

    fn view(&self, stored: &Arc<Table>) -> Result<Arc<dyn TableProvider>> {
        let view = self.view;
        let is_lookup = self.keeps_views
            || view.catalog.cubes().any(|cube| cube.definition.tables.contains(&stored.name));
        let mut provider: Option<Arc<dyn TableProvider>> = None;
        if is_lookup && self.filtering.is_none() {
            let source = self.source(stored)?;
            // A cube would take a view with a barrier for its own lookup, which has all rows.
            provider = (!source.view.as_ref().is_some_and(has_barrier)).then_some(source as _);
        }
        let provider = match provider {
            Some(provider) => provider,
            None => Arc::new(ViewTable::new(self.expand(stored, false)?, None)),
        };
        if view.who.is_administrator
            || self.filtering.is_some()
            || stored.origin.owner == view.who.user.name()
        {
            return Ok(provider);
        }
        let plan = LogicalPlanBuilder::scan("Viewed", provider_as_source(provider.clone()), None)?.build()?;
        let hides_more = partly_hidden(&view.rights(), &plan)?.iter().any(|table| table.name != stored.name);
        if hides_more { self.behind_barrier(stored, plan) } else { Ok(provider) }
    }

    fn filtered(&self, table: &Arc<Table>) -> Result<Arc<dyn TableProvider>> {
        let source = self.source(table)?;
        let mut conditions = Vec::new();
        for who in &self.viewers {
            if let Some(filters) = (Rights { catalog: &self.view.catalog, who }).filters(table) {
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
        self.behind_barrier(
            table,
            LogicalPlanBuilder::scan(name, provider_as_source(source), None)?.filter(condition)?.build()?,
        )
    }

    fn trusted_condition(&self, table: &Table, filter: &RowFilter, viewer: &str) -> Result<Expr> {
        let (condition, owners) = self.row_condition(table, filter, viewer)?;
        for owner in owners.iter().filter(|it| !filter.relies_on.contains(*it) && **it != table.origin.owner)
        {
            if !self.view.principal(owner)?.is_administrator {
                bail!(Forbidden, "it reads a table that now belongs to {owner}");
            }
        }
        Ok(condition)
    }

    /// Plans a row filter's condition over the table's columns, as the first table of a statement has them. Also
    /// returns the owners of the tables that the condition reads.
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
            ..Planner::for_stored(self.view, &filter.written_in)
        };
        let planner =
            Planner { viewers: Vec::new(), ..planner }.for_user(self.view.principal(&filter.author)?);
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

    fn expand(&self, stored: &Table, keeps_views: bool) -> Result<LogicalPlan> {
        self.select_columns(stored, keeps_views).map_err(|error| {
            match self.view.rights().owns(&stored.object()) {
                true => about(&format!("view {}", stored.name), error),
                false => failure!(Invalid, "view {} no longer works; its owner can see why", stored.name),
            }
        })
    }

    /// Plans a view's query with the rights of its owner, and selects the view's columns.
    fn select_columns(&self, stored: &Table, keeps_views: bool) -> Result<LogicalPlan> {
        let Content::View { query: sql, written_in, selected } = &stored.content else {
            bail!(Internal, "it is a table")
        };
        let views = self.entering(&stored.name)?;
        let viewers = self.viewers.clone();
        let plan = Planner {
            views,
            viewers,
            keeps_views,
            filtering: self.filtering,
            ..Planner::for_stored(self.view, written_in)
        }
        .for_user(self.view.principal(&stored.origin.owner)?)
        .translate(&parse_query(sql, written_in)?)?;
        let schema = plan.schema().clone();
        let mut names = Names::of_stage('W');
        let columns = selected.iter().zip(&stored.columns).enumerate().map(|(place, (selected, column))| {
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

impl StatementView {
    /// Opens a table by its name. The caller has checked the right to read it.
    pub fn source(&self, name: &Name) -> Result<Arc<Source>> {
        Planner::new(self).source(self.catalog.table(name)?)
    }
}

/// A cube holds all rows of its tables, so the user must be able to read them all, also behind views.
pub fn require_whole_tables(view: &StatementView, tables: &[Name]) -> Result<()> {
    let rights = view.rights();
    for name in tables.iter().filter(|_| !rights.who.is_administrator) {
        rights.require_whole(name)?;
        if !partly_hidden(&rights, view.source(name)?.plan()?.plan())?.is_empty() {
            bail!(
                Forbidden,
                "a cube needs all that is behind the view {name}, which user {} may not read",
                rights.who.user
            );
        }
    }
    Ok(())
}
