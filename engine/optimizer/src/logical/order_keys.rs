//! Computes the keys of an aggregate's ORDER BY below it. DataFusion can fail to see that its sort has made that order.
//!
//! ```sql
//! SELECT array_agg(x ORDER BY abs(y - 4)) FROM t
//! -- becomes
//! SELECT array_agg(x ORDER BY k) FROM (SELECT *, abs(y - 4) AS k FROM t)
//! ```

use std::sync::Arc;

use cubegate_base::error::Result;
use cubegate_base::plans::{Names, extend, named};
use datafusion::common::Column;
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan};

pub fn compute_order_keys(mut node: LogicalPlan, names: &mut Names) -> Result<LogicalPlan> {
    let LogicalPlan::Aggregate(Aggregate { input, aggr_expr, .. }) = &mut node else { return Ok(node) };
    let mut keys = Vec::<(Expr, Column)>::new();
    for call in aggr_expr {
        let Expr::Alias(call) = call else { continue };
        let Expr::AggregateFunction(call) = &mut *call.expr else { continue };
        let is_computed = |key: &Expr| key.try_as_col().is_none() && key.any_column_refs();
        for key in call.params.order_by.iter_mut().map(|key| &mut key.expr).filter(|key| is_computed(key)) {
            let place = keys.iter().position(|(known, _)| known == key).unwrap_or_else(|| {
                keys.push((key.clone(), names.column_for(key)));
                keys.len() - 1
            });
            // With DISTINCT the sort key must also be an argument, so an equal argument reads the same column.
            let column = Expr::Column(keys[place].1.clone());
            call.params.args.iter_mut().filter(|it| *it == key).for_each(|it| *it = column.clone());
            *key = column;
        }
    }
    if !keys.is_empty() {
        let keys = Vec::from_iter(keys.into_iter().map(|(key, column)| named(key, &column)));
        *input = extend(Arc::unwrap_or_clone(std::mem::take(input)), keys)?.into();
    }
    Ok(node)
}
