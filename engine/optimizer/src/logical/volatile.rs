//! Makes each call of a volatile function a column, so that no rule can evaluate it twice for one row.
//!
//! ```sql
//! SELECT * FROM t WHERE rand() BETWEEN 0.1 AND 0.2
//! -- becomes
//! SELECT * EXCEPT (r) FROM (SELECT *, rand() AS r FROM t) WHERE r BETWEEN 0.1 AND 0.2
//! ```

use std::sync::Arc;

use cubegate_base::error::Result;
use cubegate_base::plans::{
    Names, columns_of, conditions_of, extend, filter, has_expression, has_node, join, keep, map_inputs,
    map_values, named, replace,
};
use cubegate_functions::markers::drawn_by;
use datafusion::common::Column;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan};

pub fn hoist_volatile_calls(plan: LogicalPlan) -> Result<LogicalPlan> {
    let draws = |node: &LogicalPlan| has_expression(node, Expr::is_volatile);
    if !has_node(&plan, draws) {
        return Ok(plan);
    }
    let mut names = Names::of_stage('V');
    let hoisted = plan.transform_up(|node| {
        let node = match node {
            _ if !draws(&node) => return Ok(Transformed::no(node)),
            LogicalPlan::Join(it) if it.join_type == JoinType::Inner => {
                let conditions = conditions_of(&it);
                filter(
                    join(Arc::unwrap_or_clone(it.left), JoinType::Inner, Arc::unwrap_or_clone(it.right), [])?,
                    conditions,
                )
            }
            _ if node.inputs().len() != 1 => return Ok(Transformed::no(node)),
            other => other,
        };
        let columns = columns_of(&node);
        let mut found = Vec::<(Expr, Column)>::new();
        let node = map_values(node, |value| {
            Ok(replace(value, |part| {
                drawn_by(part)?;
                if found.iter().all(|(known, _)| known != part) {
                    found.push((part.clone(), names.column("drawn")));
                }
                found.iter().find(|(known, _)| known == part).map(|(_, column)| column.clone().into())
            }))
        })?;
        let values = Vec::from_iter(found.into_iter().map(|(value, column)| named(value, &column)));
        let node = map_inputs(node, |input| extend(input, values.clone()))?.recompute_schema()?;
        keep(node, columns).map(Transformed::yes)
    });
    Ok(hoisted?.data)
}
