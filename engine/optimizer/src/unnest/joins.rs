//! Unnests LATERAL joins, and joins with a subquery in ON, which are read as lateral too.
//!
//! ```sql
//! a LEFT JOIN b ON EXISTS (… a.x … b.y …)
//! -- is read as
//! a LEFT JOIN LATERAL (SELECT * FROM b WHERE EXISTS (… a.x … b.y …)) ON TRUE
//! ```

use std::sync::Arc;

use cubegate_base::error::{Result, bail};
use cubegate_base::expressions::has_subquery;
use cubegate_base::plans::{columns_of, conditions_of, filter, join, keep, named, project, union_all};
use datafusion::logical_expr::expr::Exists;
use datafusion::logical_expr::{Expr, Join, JoinType, LogicalPlan, lit};
use datafusion::scalar::ScalarValue;

use super::Unnester;
use super::correlation::{as_outer, subquery};
use super::outer::Outer;
use super::shared::is_repeatable;

pub fn is_lateral(node: &LogicalPlan) -> bool {
    matches!(node, LogicalPlan::Join(join) if matches!(*join.right, LogicalPlan::Subquery(_)))
}

/// Returns the rows of `inner` that match one row of `outer`, as a plan that is correlated with `outer`.
fn partners(outer: &LogicalPlan, inner: LogicalPlan, conditions: Vec<Expr>) -> LogicalPlan {
    filter(inner, conditions.into_iter().map(|it| as_outer(it, outer.schema().as_ref())))
}

impl Unnester {
    pub(super) fn join(&mut self, node: Join) -> Result<LogicalPlan> {
        use JoinType::*;
        let conditions = conditions_of(&node);
        let kind = node.join_type;
        let (left, right) = (Arc::unwrap_or_clone(node.left), Arc::unwrap_or_clone(node.right));
        let (right, is_lateral) = match right {
            LogicalPlan::Subquery(lateral) => (Arc::unwrap_or_clone(lateral.subquery), true),
            other => (other, false),
        };
        let joined = match kind {
            Inner if !is_lateral => self.plan(filter(join(left, Inner, right, [])?, conditions))?,
            Inner | Left => self.lateral(left, kind, right, conditions)?,
            Right => self.lateral(right, Left, left, conditions)?,
            LeftSemi | LeftAnti => self.by_existence(left, right, conditions, kind == LeftAnti)?,
            RightSemi | RightAnti => self.by_existence(right, left, conditions, kind == RightAnti)?,
            Full => self.full(left, right, conditions)?,
            LeftMark | RightMark => bail!(Internal, "a mark join has a subquery"),
        };
        keep(joined, node.schema.iter().map(Expr::from).collect())
    }

    fn lateral(
        &mut self,
        left: LogicalPlan,
        kind: JoinType,
        mut right: LogicalPlan,
        mut conditions: Vec<Expr>,
    ) -> Result<LogicalPlan> {
        if conditions.iter().any(has_subquery) {
            right = partners(&left, right, std::mem::take(&mut conditions));
        }
        let mut outer = Outer::new(self.plan(left)?);
        let (right, keys) = self.for_all_rows(&mut outer, &right, &[], |domain, plan| domain.push(plan))?;
        let joined = join(outer.rows.clone(), kind, right, keys.into_iter().chain(conditions))?;
        outer.finish(joined)
    }

    fn by_existence(
        &mut self,
        kept: LogicalPlan,
        other: LogicalPlan,
        conditions: Vec<Expr>,
        is_anti: bool,
    ) -> Result<LogicalPlan> {
        let exists = Exists::new(subquery(partners(&kept, other, conditions)), is_anti);
        self.plan(filter(kept, [Expr::Exists(exists)]))
    }

    /// Builds a full join as the union of a left join and the rows of the right side that have no partner.
    fn full(&mut self, left: LogicalPlan, right: LogicalPlan, conditions: Vec<Expr>) -> Result<LogicalPlan> {
        let mut side = |plan| {
            let mut side = Outer::new(self.plan(plan)?);
            if !is_repeatable(&side.rows) {
                side.share(&mut self.names)?;
            }
            Result::<Outer>::Ok(side)
        };
        let (left, right) = (side(left)?, side(right)?);
        let columns = [left.rows.schema().columns(), right.rows.schema().columns()].concat();
        let united = Vec::from_iter(columns.iter().map(|column| self.names.column(&column.name)));
        let unite = |plan, values: Vec<Expr>| {
            project(plan, values.into_iter().zip(&united).map(|(value, it)| named(value, it)))
        };
        let matched =
            self.lateral(left.rows.clone(), JoinType::Left, right.rows.clone(), conditions.clone())?;
        let unmatched = self.by_existence(right.rows.clone(), left.rows.clone(), conditions, true)?;
        let nulls =
            left.rows.schema().fields().iter().map(|it| ScalarValue::try_from(it.data_type()).map(lit));
        let padded = nulls.chain(columns_of(&right.rows).into_iter().map(Ok)).collect::<Result<_>>()?;
        let rows = union_all(vec![
            unite(matched, columns.iter().cloned().map(Expr::Column).collect())?,
            unite(unmatched, padded)?,
        ])?;
        let restored = united.iter().zip(&columns).map(|(it, column)| named(it.clone().into(), column));
        left.finish(right.finish(project(rows, restored)?)?)
    }
}
