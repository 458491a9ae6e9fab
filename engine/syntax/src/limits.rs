//! Refuses the short queries that grow exponentially while they are planned, which nothing can cancel.

use std::collections::HashMap;
use std::ops::ControlFlow;

use cubegate_base::error::{Result, bail};
use datafusion::arrow::datatypes::DataType;
use datafusion::error::DataFusionError;
use datafusion::sql::sqlparser::ast::{self, Visitor};

/// The most operators in a plan, with each use of a view or WITH query counted anew.
const LARGEST_PLAN: usize = 50_000;
const DEEPEST_SUBQUERY: usize = 12;
const DEEPEST_TYPE: usize = 20;

/// Refuses a deeply nested type, since the catalog and the wire formats cannot hold much deeper ones.
pub fn require_shallow_type(column: &str, data_type: &DataType) -> Result<()> {
    fn depth(data_type: &DataType) -> usize {
        use DataType::*;
        match data_type {
            List(it)
            | LargeList(it)
            | ListView(it)
            | LargeListView(it)
            | FixedSizeList(it, _)
            | RunEndEncoded(_, it) => 1 + depth(it.data_type()),
            Map(entry, _) => depth(entry.data_type()),
            Dictionary(_, values) => 1 + depth(values),
            Struct(fields) => 1 + fields.iter().map(|field| depth(field.data_type())).max().unwrap_or(0),
            Union(fields, _) => {
                1 + fields.iter().map(|(_, field)| depth(field.data_type())).max().unwrap_or(0)
            }
            _ => 0,
        }
    }
    if depth(data_type) > DEEPEST_TYPE {
        bail!(Exhausted, "the type of column '{column:.100}' is nested more than {DEEPEST_TYPE} levels deep");
    }
    Ok(())
}

/// Limits the nesting of subqueries within expressions, since each level doubles the time that planning takes.
pub fn require_shallow_subquery(depth: usize) -> Result<()> {
    if depth > DEEPEST_SUBQUERY {
        bail!(Exhausted, "subqueries within expressions are nested more than {DEEPEST_SUBQUERY} levels deep");
    }
    Ok(())
}

pub fn require_few_steps(count: usize) -> Result<()> {
    if count > LARGEST_PLAN {
        bail!(
            Exhausted,
            "with its views and WITH queries written out, the query has more than {LARGEST_PLAN} steps"
        );
    }
    Ok(())
}

/// Counts the tables that a query names, with each use of a WITH query counted anew. Merely making the query's plan
/// walks them all.
#[derive(Default)]
pub struct TableCount {
    total: usize,
    /// The number of tables in each WITH query, by the query's name.
    sizes: HashMap<String, usize>,
    /// The name of each WITH query that is still to be visited, by the query's address.
    names: HashMap<*const ast::Query, String>,
    totals_at_start: Vec<usize>,
}

impl Visitor for TableCount {
    type Break = DataFusionError;

    fn pre_visit_query(&mut self, query: &ast::Query) -> ControlFlow<Self::Break> {
        let named = query.with.iter().flat_map(|with| &with.cte_tables);
        self.names.extend(named.map(|it| (&raw const *it.query, it.alias.name.value.to_lowercase())));
        self.totals_at_start.push(self.total);
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &ast::Query) -> ControlFlow<Self::Break> {
        let size = self.total - self.totals_at_start.pop().unwrap_or(0);
        if let Some(name) = self.names.remove(&std::ptr::from_ref(query)) {
            self.sizes.entry(name).and_modify(|known| *known = size.max(*known)).or_insert(size);
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_relation(&mut self, name: &ast::ObjectName) -> ControlFlow<Self::Break> {
        let name = name.0.first().and_then(|part| part.as_ident()).map(|name| name.value.to_lowercase());
        self.total += 1 + name.and_then(|name| self.sizes.get(&name)).unwrap_or(&0);
        require_few_steps(self.total).map_or_else(ControlFlow::Break, ControlFlow::Continue)
    }
}
