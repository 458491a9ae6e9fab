//! Marks every column of a recursive query as nullable. Only the query's schema changes.
//!
//! ```sql
//! WITH RECURSIVE r (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r WHERE n < 5) SELECT n FROM r
//! -- before: r.n is NOT NULL
//! -- after:  r.n may be NULL
//! ```

use cubegate_base::error::Result;
use datafusion::arrow::datatypes::Field;
use datafusion::common::DFSchema;
use datafusion::logical_expr::LogicalPlan;

/// DataFusion would refuse a recursive step whose column may be NULL, as a cuboid's or a join's may, where the column
/// of the bound query could not be.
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
