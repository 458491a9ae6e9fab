//! Lets the columns of a recursive query be NULL.

use cubegate_base::error::Result;
use datafusion::arrow::datatypes::Field;
use datafusion::common::DFSchema;
use datafusion::logical_expr::LogicalPlan;

/// It would refuse a step whose column may be NULL, as a cuboid's or a join's may, where the bound one could not.
pub fn allow_null_in_recursion(mut node: LogicalPlan) -> Result<LogicalPlan> {
    if let LogicalPlan::RecursiveQuery(query) = &mut node {
        let fields = query
            .schema
            .iter()
            .map(|(table, it)| (table.cloned(), Field::clone(it).with_nullable(true).into()));
        query.schema = DFSchema::new_with_metadata(fields.collect(), Default::default())?.into();
    }
    Ok(node)
}
