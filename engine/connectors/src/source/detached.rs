//! Detaches a plan from its tables, so that it can be cached beyond its statement. A table's parts can take far more
//! memory than a plan, and no cache counts them.

use std::any::Any;
use std::sync::Arc;

use cubegate_base::error::Result;
use cubegate_base::plans::provider_of;
use cubegate_storage::catalog::Name;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{LogicalPlan, TableScan, TableSource};

use super::Source;

struct Detached {
    schema: SchemaRef,
    table: Option<Name>,
}

impl TableSource for Detached {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }
}

/// Returns a plan that equals `plan`, but holds nothing of its tables and cannot run.
pub fn detach(plan: LogicalPlan) -> Result<LogicalPlan> {
    let detached = plan.transform_up_with_subqueries(|mut node| {
        if let LogicalPlan::TableScan(scan) = &mut node {
            let table = provider_of::<Source>(scan).map(|source| source.table.name.clone());
            scan.source = Arc::new(Detached { schema: scan.source.schema(), table });
        }
        Ok(Transformed::yes(node))
    });
    Ok(detached?.data)
}

/// Returns the table that a scan read before [`detach`].
pub fn detached_table(scan: &TableScan) -> Option<&Name> {
    let source: &dyn Any = scan.source.as_ref();
    source.downcast_ref::<Detached>()?.table.as_ref()
}
