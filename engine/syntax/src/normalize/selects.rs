//! Brings the clauses of a query that can be written in several ways into one form.
//!
//! ```sql
//! SELECT * FROM t FETCH FIRST 10 ROWS ONLY
//! -- becomes
//! SELECT * FROM t LIMIT 10
//!
//! SELECT * FROM t WHERE qty LIMIT 5, 10
//! -- becomes, in MySQL's dialect
//! SELECT * FROM t WHERE CAST(qty AS BOOLEAN) LIMIT 10 OFFSET 5
//! ```

use cubegate_base::error::{Result, bail};
use datafusion::sql::sqlparser::ast::{
    self, Expr, JoinConstraint, JoinOperator, LimitClause, Select, TableFactor, TableWithJoins, Value,
};

use super::templates::Expander;
use crate::ast::is_number;

impl Expander<'_> {
    pub fn normalize_select(&self, select: &mut Select) {
        select.from.iter_mut().for_each(|from| self.normalize_joins(from));
        select.selection.iter_mut().chain(&mut select.having).for_each(|it| self.make_condition(it));
    }

    fn normalize_joins(&self, from: &mut TableWithJoins) {
        use JoinOperator::*;
        let mut relations = vec![&mut from.relation];
        for join in &mut from.joins {
            if let Join(on) | Inner(on) | Left(on) | LeftOuter(on) | Right(on) | RightOuter(on) =
                &mut join.join_operator
                && let JoinConstraint::On(condition) = on
            {
                self.make_condition(condition);
            }
            relations.push(&mut join.relation);
        }
        for relation in relations {
            if let TableFactor::NestedJoin { table_with_joins, .. } = relation {
                self.normalize_joins(table_with_joins);
            }
        }
    }
}

/// `FETCH` and `LIMIT offset, count` become `LIMIT … OFFSET …`.
pub fn normalize_limit(query: &mut ast::Query) -> Result<()> {
    let (mut limit, offset, limit_by) = match query.limit_clause.take() {
        Some(LimitClause::LimitOffset { limit, offset, limit_by }) => (limit, offset, limit_by),
        Some(LimitClause::OffsetCommaLimit { offset, limit }) => {
            (Some(limit), Some(ast::Offset { value: offset, rows: ast::OffsetRows::None }), Vec::new())
        }
        None if query.fetch.is_none() => return Ok(()),
        None => (None, None, Vec::new()),
    };
    if let Some(fetch) = query.fetch.take() {
        if fetch.with_ties || fetch.percent || limit.is_some() {
            bail!(Unsupported, "FETCH is not supported with TIES, PERCENT or LIMIT");
        }
        limit = fetch.quantity.or(Some(Expr::value(Value::Number("1".to_owned(), false))));
    }
    // A huge limit is MySQL's way to say "all the rest".
    limit.take_if(|limit| {
        is_number(limit)
            && limit.to_string().parse::<u64>().is_ok_and(|rows| rows >= i64::MAX.cast_unsigned())
    });
    query.limit_clause = Some(LimitClause::LimitOffset { limit, offset, limit_by });
    Ok(())
}
