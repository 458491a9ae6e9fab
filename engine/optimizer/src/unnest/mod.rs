//! Turns subqueries into joins, by Neumann and Kemper's method ("Unnesting Arbitrary Queries").
//!
//! ```sql
//! SELECT id, (SELECT SUM(qty) FROM sales WHERE day <= s.opened) FROM shops s
//! -- becomes
//! SELECT id, total FROM shops s LEFT JOIN (
//!   SELECT opened, SUM(qty) AS total FROM (SELECT DISTINCT opened FROM shops) JOIN sales ON day <= opened
//!   GROUP BY opened
//! ) t ON s.opened <=> t.opened
//! ```
//!
//! A subquery is computed once for all the outer values that it reads, which are its [`domain`]. The outermost subquery
//! goes first, so the rows that a subquery is joined to never depend on other rows. [`values`] has what each kind of
//! subquery becomes.

mod correlation;
mod domain;
mod empty;
mod joins;
mod outer;
mod shared;
mod values;

use std::sync::Arc;

use cubegate_base::error::Result;
use cubegate_base::expressions::{has_part, has_subquery, join_key, subquery_of};
use cubegate_base::plans::{
    Names, columns_of, filter, has_expression, has_node, keep, map_inputs, map_values,
};
use cubegate_functions::analysis::may_fail;
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{Expr, Filter, LogicalPlan};

pub use correlation::{as_outer, reading_computed, subquery};
pub use shared::{SharedRows, With, is_repeatable, reading_step, sharing_step};
pub use values::compare_rows;

use self::outer::Outer;
use self::values::Place;

#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    /// Only correlated subqueries are unnested, as is done before routing. A cube takes the others for constants.
    Correlated,
    All,
}

struct Unnester {
    extent: Extent,
    names: Names,
}

/// Turns the plan's subqueries into joins. The result has the same columns as the plan.
pub fn unnest(plan: LogicalPlan, extent: Extent) -> Result<LogicalPlan> {
    let names = Names::of_stage(if extent == Extent::Correlated { 'C' } else { 'U' });
    let mut unnester = Unnester { extent, names };
    let has_work = |node: &LogicalPlan| joins::is_lateral(node) || unnester.has_work_in(node);
    if has_node(&plan, has_work) { unnester.plan(plan) } else { Ok(plan) }
}

impl Unnester {
    fn takes(&self, part: &Expr) -> bool {
        subquery_of(part).is_some_and(|it| self.extent == Extent::All || !it.outer_ref_columns.is_empty())
    }

    fn has_work(&self, expression: &Expr) -> bool {
        has_part(expression, |part| self.takes(part))
    }

    fn has_work_in(&self, node: &LogicalPlan) -> bool {
        has_expression(node, |it| self.has_work(it))
    }

    /// Unnests the subqueries in and below `node`, which must read no outer column.
    fn plan(&mut self, node: LogicalPlan) -> Result<LogicalPlan> {
        let is_dependent = joins::is_lateral(&node) || self.has_work_in(&node);
        let mut node = match node {
            LogicalPlan::Join(join) if is_dependent => return self.join(join),
            other => map_inputs(other, |input| self.plan(input))?,
        };
        if self.extent == Extent::Correlated && has_expression(&node, has_subquery) {
            node = map_values(node, |value| self.within_uncorrelated(value))?;
        }
        if !is_dependent {
            return Ok(node);
        }
        let columns = columns_of(&node);
        let (outer, node) = match node {
            LogicalPlan::Filter(filter) => self.filter(filter)?,
            other => {
                let mut outer = Outer::new(other.inputs()[0].clone());
                let node = map_values(other, |it| self.value(&mut outer, it, &mut Place::default(), false))?;
                let node = map_inputs(node, |_| Ok(outer.rows.clone()))?.recompute_schema()?;
                (outer, node)
            }
        };
        outer.finish(keep(node, columns)?)
    }

    fn within_uncorrelated(&mut self, expression: Expr) -> Result<Expr> {
        correlation::map_subqueries(expression, |subquery| {
            if subquery.outer_ref_columns.is_empty() {
                subquery.subquery = self.plan(LogicalPlan::clone(&subquery.subquery))?.into();
            }
            Ok(())
        })
    }

    /// Unnests a filter. Each subquery sees only the rows that the plain conditions, and the subqueries before it, have
    /// left.
    fn filter(&mut self, Filter { predicate, input, .. }: Filter) -> Result<(Outer, LogicalPlan)> {
        let (mut early, mut late) = (Vec::new(), Vec::new());
        for condition in split_conjunction_owned(predicate) {
            let is_key = join_key(&condition, Expr::any_column_refs, Expr::any_column_refs).is_some();
            let must_wait = !late.is_empty() && !is_key && may_fail(&condition, input.schema());
            if must_wait || self.has_work(&condition) { &mut late } else { &mut early }.push(condition);
        }
        let mut outer = Outer::new(filter(Arc::unwrap_or_clone(input), early));
        for condition in late {
            self.restrict(&mut outer, condition)?;
        }
        let rows = outer.rows.clone();
        Ok((outer, rows))
    }
}
