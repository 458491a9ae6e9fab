//! The rows that subqueries are joined to, and from which their domains are drawn.

use cubegate_base::error::Result;
use cubegate_base::expressions::has_subquery;
use cubegate_base::plans::{Names, filter, has_expression, has_node, is_same, number_rows, reads_only};
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::Unnester;
use super::correlation::{as_outer, as_own};
use super::domain::{Domain, Pushed};
use super::shared::{SharedRows, is_repeatable};

pub struct Outer {
    /// With the columns that subqueries have added so far.
    pub rows: LogicalPlan,
    /// The same before any subquery. A domain is drawn from the earliest stage that will do, so that a subquery's
    /// plan does not hold those of all before it.
    first: LogicalPlan,
    /// As of the last condition.
    filtered: LogicalPlan,
    shared: Vec<SharedRows>,
}

impl Outer {
    pub fn new(rows: LogicalPlan) -> Self {
        Self { first: rows.clone(), filtered: rows.clone(), rows, shared: Vec::new() }
    }

    /// For rows that are a part of those before.
    pub fn narrow_to(&mut self, rows: LogicalPlan) {
        (self.filtered, self.rows) = (rows.clone(), rows);
    }

    /// From now on the rows are computed once, however often they are read.
    pub fn share(&mut self, names: &mut Names) -> Result<()> {
        let (shared, rows) = SharedRows::of(self.rows.clone(), names)?;
        self.shared.push(shared);
        self.first = rows.clone();
        self.narrow_to(rows);
        Ok(())
    }

    /// `plan` is built on these rows.
    pub fn finish(self, plan: LogicalPlan) -> Result<LogicalPlan> {
        Ok(self.shared.into_iter().rev().fold(plan, |plan, shared| shared.around(plan)))
    }

    /// The rows to draw a domain from, and the guards that can be tested on them.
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
    /// A plan without subqueries that has the rows of `plan` for all outer rows, and the conditions that find each
    /// one's own. Only the outer rows for which all `guards` hold need theirs.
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
        // Two rows with equal values must not share a draw.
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
