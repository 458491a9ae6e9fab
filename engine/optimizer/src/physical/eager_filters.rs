//! Tests every row against all of a filter's comparisons, if all of them are cheap.
//!
//! ```sql
//! SELECT * FROM t WHERE a > 1 AND b < 5
//! -- becomes
//! SELECT * FROM t WHERE all_of(a > 1, b < 5)
//! ```
//!
//! DataFusion copies the rows that one side of an AND leaves before it tries the other, which takes several times as
//! long as comparing all of them with a number.

use std::sync::Arc;

use cubegate_base::error::Result;
use cubegate_base::expressions::is_comparison;
use datafusion::arrow::array::{AsArray, BooleanArray};
use datafusion::arrow::compute::and_kleene;
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion::physical_expr::expressions::{BinaryExpr, Column, Literal};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr, split_conjunction};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::{FilterExec, FilterExecBuilder};

/// This rule runs after the scans have been told of the filters, and before any rule relies on what a filter makes
/// constant.
#[derive(Debug)]
pub struct EagerFilters;

fn is_cheap(condition: &Arc<dyn PhysicalExpr>, schema: &Schema) -> bool {
    condition.downcast_ref::<BinaryExpr>().is_some_and(|it| {
        is_comparison(*it.op())
            && it.left().downcast_ref::<Column>().is_some()
            && it.right().downcast_ref::<Literal>().is_some()
            && it.left().data_type(schema).is_ok_and(|found| found.is_primitive())
    })
}

fn all_hold(conditions: &[ColumnarValue]) -> Result<ColumnarValue> {
    let conditions = ColumnarValue::values_to_arrays(conditions)?;
    let first: BooleanArray = conditions[0].as_boolean().clone();
    let all = conditions[1..].iter().try_fold(first, |all, next| and_kleene(&all, next.as_boolean()))?;
    Ok(ColumnarValue::Array(Arc::new(all)))
}

impl PhysicalOptimizerRule for EagerFilters {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        config: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let rewritten = plan.transform_up(|node| {
            let Some(filter) = node.downcast_ref::<FilterExec>() else { return Ok(Transformed::no(node)) };
            let schema = filter.input().schema();
            let conditions = Vec::from_iter(split_conjunction(filter.predicate()).into_iter().cloned());
            if conditions.len() < 2 || !conditions.iter().all(|it| is_cheap(it, &schema)) {
                return Ok(Transformed::no(node));
            }
            let types = vec![DataType::Boolean; conditions.len()];
            let all =
                create_udf("all_of", types, DataType::Boolean, Volatility::Immutable, Arc::new(all_hold));
            let all = ScalarFunctionExpr::try_new(all.into(), conditions, &schema, config.clone().into())?;
            let filter = FilterExecBuilder::from(filter).with_predicate(Arc::new(all)).build()?;
            Ok(Transformed::yes(Arc::new(filter) as _))
        });
        Ok(rewritten?.data)
    }

    fn name(&self) -> &str {
        "EagerFilters"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
