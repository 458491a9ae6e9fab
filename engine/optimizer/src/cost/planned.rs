//! Lets a part of a logical plan stand for steps that have already been planned, such as the scan of a table.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use cubegate_base::error::Result;
use datafusion::common::DFSchemaRef;
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNodeCore};
use datafusion::physical_plan::ExecutionPlan;

use super::estimate::Estimate;

#[derive(Clone, Debug)]
pub struct Planned {
    pub schema: DFSchemaRef,
    /// These give the schema's columns, under the same names.
    pub steps: Arc<dyn ExecutionPlan>,
    pub estimate: Estimate,
    /// Whether the steps may be run twice in one plan, and then give the same rows.
    pub is_repeatable: bool,
}

impl Planned {
    pub fn of(plan: &LogicalPlan) -> Option<&Self> {
        if let LogicalPlan::Extension(it) = plan { it.node.as_any().downcast_ref() } else { None }
    }

    pub fn into_plan(self) -> LogicalPlan {
        LogicalPlan::Extension(Extension { node: Arc::new(self) })
    }
}

impl PartialEq for Planned {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.steps, &other.steps) && self.schema == other.schema
    }
}

impl Eq for Planned {}

impl Hash for Planned {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.schema.hash(hasher);
    }
}

impl PartialOrd for Planned {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (self == other).then_some(Ordering::Equal)
    }
}

impl UserDefinedLogicalNodeCore for Planned {
    fn name(&self) -> &str {
        "Planned"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        Vec::new()
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "Planned: {}", self.schema.field_names().join(", "))
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, _: Vec<LogicalPlan>) -> Result<Self> {
        Ok(self.clone())
    }
}
