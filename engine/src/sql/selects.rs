//! Rewrites the clauses of a SELECT into the forms that DataFusion reads rightly.

use datafusion::sql::sqlparser::ast::{
    self, Expr, GroupByExpr, GroupByWithModifier, JoinConstraint, JoinOperator, LimitClause, ObjectName,
    OrderBy, OrderByExpr, OrderByKind, Select, SelectItem, SelectItemQualifiedWildcardKind, SetExpr,
    TableFactor, TableWithJoins, Value,
};

use super::lateral::move_lateral_views;
use super::syntax::{call, column_in, is_number};
use super::templates::Expander;
use crate::catalog::SqlDialect;
use crate::error::{Result, bail};

const MOST_GROUPING_SETS: f64 = 4096.0;

fn sets_in(key: &Expr) -> f64 {
    match key {
        Expr::Cube(keys) => (keys.len() as f64).exp2(),
        Expr::Rollup(keys) => keys.len() as f64 + 1.0,
        Expr::GroupingSets(sets) => sets.len() as f64,
        _ => 1.0,
    }
}

impl Expander<'_> {
    pub fn settle_query(&mut self, query: &mut ast::Query) -> Result<()> {
        if let (SetExpr::Select(select), None, SqlDialect::Mysql) =
            (query.body.as_ref(), &query.order_by, self.setting.dialect)
        {
            query.order_by = self.order_of_rollup(select)?;
        }
        settle_limit(query)
    }

    /// MySQL gives each group's rows, and then its total.
    fn order_of_rollup(&mut self, select: &Select) -> Result<Option<OrderBy>> {
        let GroupByExpr::Expressions(keys, modifiers) = &select.group_by else { return Ok(None) };
        if *modifiers != [GroupByWithModifier::Rollup] || select.distinct.is_some() {
            return Ok(None);
        }
        let mut order = Vec::new();
        for key in keys {
            let key = selected(key, &select.projection)?.unwrap_or(key);
            order.extend([Expr::Function(call("grouping", [self.copy(key)?])), self.copy(key)?]);
        }
        let order =
            order.into_iter().map(|expr| OrderByExpr { expr, options: Default::default(), with_fill: None });
        Ok(Some(OrderBy { kind: OrderByKind::Expressions(order.collect()), interpolate: None }))
    }

    pub fn settle_select(&mut self, select: &mut Select) -> Result<()> {
        if is_dual(&select.from) {
            select.from.clear();
        }
        let mut tables = Vec::new();
        select.from.iter_mut().for_each(|from| self.settle_joins(from, &mut tables));
        for item in &mut select.projection {
            // DataFusion finds the table of `t.*` only if it is written exactly as in FROM.
            if let SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(written), _) =
                item
                && let [only] =
                    Vec::from_iter(tables.iter().filter(|table| is_same_table(table, written)))[..]
            {
                *written = only.clone();
            }
        }
        if let (Some(having), GroupByExpr::Expressions(keys, _)) = (&mut select.having, &select.group_by) {
            self.prefer_aliases(having, &select.projection, keys)?;
        }
        select
            .selection
            .iter_mut()
            .chain(&mut select.having)
            .for_each(|condition| self.make_condition(condition));
        move_lateral_views(select)?;
        self.settle_grouping(select)
    }

    /// Also lists the tables that have no alias.
    fn settle_joins(&self, from: &mut TableWithJoins, tables: &mut Vec<ObjectName>) {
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
            match relation {
                TableFactor::Table { name, alias: None, .. } => tables.push(name.clone()),
                TableFactor::NestedJoin { table_with_joins, .. } => {
                    self.settle_joins(table_with_joins, tables)
                }
                _ => {}
            }
        }
    }

    /// In `SELECT SUM(x) AS x … HAVING x > 5`, the last `x` is the sum.
    fn prefer_aliases(&mut self, having: &mut Expr, items: &[SelectItem], keys: &[Expr]) -> Result<()> {
        match having {
            Expr::Nested(inner)
            | Expr::UnaryOp { expr: inner, .. }
            | Expr::IsNull(inner)
            | Expr::IsNotNull(inner)
            | Expr::Between { expr: inner, .. }
            | Expr::InList { expr: inner, .. } => self.prefer_aliases(inner, items, keys)?,
            Expr::BinaryOp { left, right, .. } => {
                [left, right].into_iter().try_for_each(|side| self.prefer_aliases(side, items, keys))?
            }
            Expr::Identifier(name)
                if !keys.iter().any(|key| {
                    column_in(key).is_some_and(|key| key.value.eq_ignore_ascii_case(&name.value))
                }) =>
            {
                if let Some(aliased) = selected(having, items)? {
                    *having = self.copy(aliased)?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Makes `WITH ROLLUP` and its like the standard's forms, in which DataFusion would take a position for a number.
    fn settle_grouping(&mut self, select: &mut Select) -> Result<()> {
        let (keys, modifiers) = match &mut select.group_by {
            GroupByExpr::All(modifiers) if modifiers.is_empty() => return Ok(()),
            GroupByExpr::All(_) => bail!(Unsupported, "a modifier after GROUP BY ALL is not supported"),
            GroupByExpr::Expressions(keys, modifiers) => (keys, std::mem::take(modifiers)),
        };
        let mut singly = || keys.drain(..).map(|key| vec![key]).collect();
        match modifiers.as_slice() {
            [] => {}
            [GroupByWithModifier::Rollup] => *keys = vec![Expr::Rollup(singly())],
            [GroupByWithModifier::Cube] => *keys = vec![Expr::Cube(singly())],
            [GroupByWithModifier::GroupingSets(sets)] => *keys = vec![sets.clone()],
            _ => bail!(Unsupported, "this GROUP BY modifier is not supported"),
        }
        if keys.iter().map(sets_in).product::<f64>() > MOST_GROUPING_SETS {
            bail!(Exhausted, "GROUP BY has more than {MOST_GROUPING_SETS} grouping sets");
        }
        for key in keys {
            let (Expr::Rollup(sets) | Expr::Cube(sets) | Expr::GroupingSets(sets)) = key else { continue };
            for key in sets.iter_mut().flatten().filter(|key| is_number(key)) {
                if let Some(positioned) = selected(key, &select.projection)? {
                    *key = self.copy(positioned)?;
                }
            }
        }
        Ok(())
    }
}

/// The expression of the select list that a position or an alias names.
fn selected<'a>(reference: &Expr, items: &'a [SelectItem]) -> Result<Option<&'a Expr>> {
    if is_number(reference) {
        let position =
            reference.to_string().parse::<usize>().ok().and_then(|position| position.checked_sub(1));
        return match position.and_then(|position| items.get(position)) {
            Some(SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. }) => Ok(Some(expr)),
            _ => bail!(Invalid, "GROUP BY {reference} names no expression of the select list"),
        };
    }
    Ok(items.iter().find_map(|item| match (item, reference) {
        (SelectItem::ExprWithAlias { expr, alias }, Expr::Identifier(name)) => {
            alias.value.eq_ignore_ascii_case(&name.value).then_some(expr)
        }
        _ => None,
    }))
}

fn is_same_table(one: &ObjectName, other: &ObjectName) -> bool {
    let parts = |name: &ObjectName| {
        Vec::from_iter(name.0.iter().rev().filter_map(|part| Some(part.as_ident()?.value.to_lowercase())))
    };
    parts(one).into_iter().zip(parts(other)).all(|(one, other)| one == other)
}

/// Leaves the limit where DataFusion looks for it.
fn settle_limit(query: &mut ast::Query) -> Result<()> {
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
    // MySQL's way to say "all the rest".
    limit.take_if(|limit| {
        is_number(limit)
            && limit.to_string().parse::<u64>().is_ok_and(|rows| rows >= i64::MAX.cast_unsigned())
    });
    query.limit_clause = Some(LimitClause::LimitOffset { limit, offset, limit_by });
    Ok(())
}

fn is_dual(from: &[ast::TableWithJoins]) -> bool {
    matches!(from, [ast::TableWithJoins { relation: TableFactor::Table { name, args: None, .. }, joins }]
        if joins.is_empty() && name.to_string().eq_ignore_ascii_case("dual"))
}
