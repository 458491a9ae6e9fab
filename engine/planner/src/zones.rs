//! Shows a session the columns `WITH TIME ZONE` on its own clock.
//!
//! Outside UTC, a table with such columns is read through a view that relabels their zone. The instants stay the
//! same, and all that is computed from them has the zone in its expression, so a cube cannot confuse two zones.
//!
//! ```sql
//! SELECT id, seen FROM visits
//! -- is read in Asia/Tokyo as
//! SELECT id, seen FROM (SELECT id, CAST(seen AS TIMESTAMP WITH TIME ZONE) AS seen FROM visits)
//! -- where the type of the cast has the zone Asia/Tokyo
//! ```

use std::sync::Arc;

use cubegate_base::error::Result;
use cubegate_functions::time::{STORED_ZONE, seen_from};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::datasource::{ViewTable, provider_as_source};
use datafusion::logical_expr::{Cast, Expr, LogicalPlan, LogicalPlanBuilder, cast, ident};

/// The table's name within a view that relabels zones. No user can write it, since names are in lower case.
const RELABELED: &str = "Relabeled";

pub fn schema_seen_from(zone: &str, schema: &Schema) -> SchemaRef {
    let fields = schema
        .fields()
        .iter()
        .map(|field| Field::clone(field).with_data_type(seen_from(zone, field.data_type())));
    Arc::new(Schema::new(Vec::from_iter(fields)))
}

pub fn view_from(zone: &str, table: Arc<dyn TableProvider>) -> Result<Arc<dyn TableProvider>> {
    let schema = table.schema();
    let other_type =
        |field: &Field| Some(seen_from(zone, field.data_type())).filter(|seen| seen != field.data_type());
    if schema.fields().iter().all(|field| other_type(field).is_none()) {
        return Ok(table);
    }
    let columns = schema.fields().iter().map(|field| match other_type(field) {
        Some(seen) => cast(ident(field.name()), seen).alias(field.name()),
        None => ident(field.name()),
    });
    let plan = LogicalPlanBuilder::scan(TableReference::bare(RELABELED), provider_as_source(table), None)?
        .project(columns)?
        .build()?;
    Ok(Arc::new(ViewTable::new(plan, None)))
}

/// Whether the plan is a view that relabels zones, straight on a table.
pub fn is_zone_view(plan: &LogicalPlan) -> bool {
    matches!(plan.inputs().as_slice(), [LogicalPlan::TableScan(scan)] if scan.table_name.table() == RELABELED)
}

/// Whether the expression is a column, relabeled or not.
pub fn is_stored_column(expression: &Expr) -> bool {
    match expression {
        Expr::Cast(Cast { expr, field }) => {
            matches!(field.data_type(), DataType::Timestamp(_, Some(zone)) if **zone != *STORED_ZONE)
                && is_stored_column(expr)
        }
        other => matches!(other, Expr::Column(_)),
    }
}
