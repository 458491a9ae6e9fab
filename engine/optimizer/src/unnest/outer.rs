//! Tracks the outer rows, which subqueries are joined to and from which their domains are drawn.
//!
//! A guard, such as the WHEN of a CASE, narrows the domain to the rows that evaluate the subquery.
//!
//! ```sql
//! SELECT CASE WHEN is_open THEN (SELECT SUM(qty) FROM sales WHERE day <= s.opened) END FROM shops s
//! -- becomes
//! SELECT CASE WHEN is_open THEN total END FROM shops s LEFT JOIN (
//!   SELECT opened, SUM(qty) AS total
//!   FROM (SELECT DISTINCT opened FROM shops WHERE is_open) JOIN sales ON day <= opened GROUP BY opened
//! ) t ON s.opened <=> t.opened
//! ```

use cubegate_base::error::Result;
use cubegate_base::expressions::has_subquery;
use cubegate_base::plans::{Names, filter, has_expression, has_node, is_same, number_rows, reads_only};
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::Unnester;
use super::correlation::{as_outer, as_own};
use super::domain::{Domain, Pushed};
use super::shared::{SharedRows, is_repeatable};

pub struct Outer {
    /// The outer rows, with the columns that subqueries have added so far.
    pub rows: LogicalPlan,
    /// The outer rows before any subquery was joined. A domain is drawn from the earliest stage that will do, so that a
    /// subquery's plan does not hold the plans of all subqueries before it.
    first: LogicalPlan,
    /// The outer rows as the last condition left them.
    filtered: LogicalPlan,
    shared: Vec<SharedRows>,
}

impl Outer {
    pub fn new(rows: LogicalPlan) -> Self {
        Self { first: rows.clone(), filtered: rows.clone(), rows, shared: Vec::new() }
    }

    /// Replaces the outer rows with `rows`, which must be a subset of them.
    pub fn narrow_to(&mut self, rows: LogicalPlan) {
        (self.filtered, self.rows) = (rows.clone(), rows);
    }

    /// Shares the outer rows, so that they are computed once however often they are read afterwards.
    pub fn share(&mut self, names: &mut Names) -> Result<()> {
        let (shared, rows) = SharedRows::of(self.rows.clone(), names)?;
        self.shared.push(shared);
        self.first = rows.clone();
        self.narrow_to(rows);
        Ok(())
    }

    /// Wraps `plan`, which is built on these outer rows, in the nodes that compute the shared ones.
    pub fn finish(self, plan: LogicalPlan) -> Result<LogicalPlan> {
        Ok(self.shared.into_iter().rev().fold(plan, |plan, shared| shared.around(plan)))
    }

    /// Returns the rows to draw a domain from, and the guards that can be tested on them.
    fn source(&self, values: &[Expr], guards: &[Expr], is_exact: bool) -> (&LogicalPlan, Vec<Expr>) {
        let guards = Vec::from_iter(guards.iter().take_while(|it| !it.is_volatile() && !has_subquery(it)));
        let needed = || values.iter().chain(guards.iter().copied().filter(|_| is_exact));
        let stages = [&self.first, &self.filtered].into_iter().skip(usize::from(is_exact));
        let stage = stages.into_iter().find(|it| needed().all(|value| reads_only(value, it.schema())));
        let stage = stage.unwrap_or(&self.rows);
        (stage, guards.iter().copied().take_while(|it| reads_only(it, stage.schema())).cloned().collect())
    }
}

impl Unnester {
    /// Returns a plan without subqueries that has the rows of `plan` for all outer rows, and the join conditions that
    /// find each outer row's own. Only the outer rows for which all `guards` hold need theirs.
    pub(super) fn for_all_rows(
        &mut self,
        outer: &mut Outer,
        plan: &LogicalPlan,
        guards: &[Expr],
        push: impl Fn(&mut Domain, LogicalPlan) -> Result<Pushed>,
    ) -> Result<(LogicalPlan, Vec<Expr>)> {
        let Some(mut domain) = Domain::of(plan, &mut self.names) else {
            return Ok((self.plan(plan.clone())?, Vec::new()));
        };
        // Two outer rows with equal values must not share the result of a volatile call, so each gets a number.
        if has_node(plan, |node| has_expression(node, Expr::is_volatile)) {
            let number = domain.names.column("row");
            outer.rows = number_rows(outer.rows.clone(), Vec::new(), Vec::new(), &number)?;
            outer.share(domain.names)?;
            domain.values.push(as_outer(number.into(), outer.rows.schema().as_ref()));
        }
        let values = Vec::from_iter(domain.values.iter().cloned().map(as_own));
        let (source, usable) = outer.source(&values, guards, domain.is_exact);
        domain.source = filter(source.clone(), usable);
        let mut pushed = push(&mut domain, plan.clone())?;
        if domain.is_read && !is_repeatable(source) {
            outer.share(domain.names)?;
            let (source, usable) = outer.source(&values, guards, domain.is_exact);
            domain.source = filter(source.clone(), usable);
            pushed = push(&mut domain, plan.clone())?;
        }
        // Where equalities stand in for the whole domain, it has no NULL.
        let matches = if domain.is_read { is_same } else { Expr::eq };
        let conditions = values.into_iter().zip(pushed.domain).map(|(value, it)| matches(value, it.into()));
        let conditions = conditions.collect();
        Ok((self.plan(pushed.plan)?, conditions))
    }
}
