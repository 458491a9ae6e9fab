//! Lets a view that is a cube's lookup pass for a table, and expands it when its query is about to run.
//!
//! ```sql
//! SELECT * FROM open_shops
//! -- becomes
//! SELECT * FROM (SELECT * FROM shops WHERE open) AS open_shops
//! ```

use std::sync::Arc;

use cubegate_base::error::{Result, bail};
use cubegate_base::expressions::is_timeless;
use cubegate_base::plans::provider_of;
use cubegate_functions::analysis::{MEANING, has_unchanged_rows};
use cubegate_storage::catalog::Table;
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::datasource::MemTable;
use datafusion::logical_expr::{LogicalPlan, SubqueryAlias};

use super::Source;
use super::connector::{Connector, Listing};

pub struct View;

impl Connector for View {
    fn list(&self, table: &Table) -> Result<Arc<Listing>> {
        bail!(Invalid, "{} is a view", table.name)
    }
}

pub fn expand_views(plan: LogicalPlan) -> Result<LogicalPlan> {
    let expanded = plan.transform_down_with_subqueries(|node| {
        let LogicalPlan::TableScan(scan) = &node else { return Ok(Transformed::no(node)) };
        let Some(view) = provider_of::<Source>(scan).and_then(|source| source.view.clone()) else {
            return Ok(Transformed::no(node));
        };
        let aliased = SubqueryAlias::try_new(Arc::new(view), scan.table_name.clone())?;
        Ok(Transformed::yes(LogicalPlan::SubqueryAlias(aliased)))
    });
    Ok(expanded?.data)
}

/// Returns the versions of the tables that a view reads. It fails if the rows depend on more than those.
pub fn versions_behind(view: &LogicalPlan) -> Result<Vec<String>> {
    let mut versions = Vec::new();
    view.apply_with_subqueries(|node| {
        let scan = if let LogicalPlan::TableScan(scan) = node { Some(scan) } else { None };
        // A system table is in memory, and a security barrier is a view.
        let is_unknown = |scan: &datafusion::logical_expr::TableScan| {
            provider_of::<MemTable>(scan).is_some()
                || scan.source.table_type() == datafusion::datasource::TableType::View
        };
        if scan.is_some_and(is_unknown) || !node.expressions().iter().all(is_timeless) {
            bail!(Invalid, "its rows change with the time, the session or chance");
        }
        versions.extend(scan.and_then(provider_of::<Source>).map(Source::version).transpose()?);
        Ok(TreeNodeRecursion::Continue)
    })?;
    // Segments that saw the view in another release then have their snapshots compared with its rows.
    versions.extend((!has_unchanged_rows(view)).then(|| format!("meaning {MEANING}")));
    Ok(versions)
}

pub fn unversioned_behind(view: &LogicalPlan) -> Vec<Arc<Table>> {
    let mut tables = Vec::new();
    let _ = view.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node {
            tables.extend(provider_of::<Source>(scan).into_iter().flat_map(Source::unversioned));
        }
        Ok(TreeNodeRecursion::Continue)
    });
    tables
}
