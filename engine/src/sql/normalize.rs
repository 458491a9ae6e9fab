//! Rewrites a parsed query into one that DataFusion reads as our dialect means it, and refuses the clauses
//! that DataFusion would silently drop.

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;

use datafusion::error::DataFusionError;
use datafusion::sql::sqlparser::ast::{
    self, Expr, GroupByExpr, GroupByWithModifier, Ident, LimitClause, Select, SelectItem, SetExpr,
    TableFactor, UnaryOperator, Value, Visit, VisitMut, Visitor, VisitorMut,
};
use datafusion::sql::sqlparser::tokenizer::Location;

use super::expressions::variable_in;
use super::lateral::move_lateral_views;
use super::syntax::{take, text_in};
use super::templates::Expander;
use crate::catalog::{SqlDialect, SqlSetting};
use crate::error::{Result, bail, failure};

/// Of operators, each applied to the result of the last. Planning takes far more than linear time in it.
const LONGEST_CHAIN: usize = 2000;
const MOST_TABLES_AND_SELECTS: usize = 2000;

pub struct Query {
    pub ast: Box<ast::Query>,
    /// Result columns as the user spelled them, by their names in the plan.
    pub labels: HashMap<String, String>,
    pub parameters: usize,
}

type Flow = ControlFlow<DataFusionError>;

pub fn normalize(
    mut ast: Box<ast::Query>,
    spellings: &HashMap<Location, String>,
    parameters: usize,
    setting: &SqlSetting,
) -> Result<Query> {
    let mut rewriter =
        Rewriter { spellings, labels: HashMap::new(), depth: 0, expander: Expander::new(setting) };
    if let Some(error) = Visit::visit(&ast, &mut Guard::default()).break_value() {
        return Err(error);
    }
    if let Some(error) = VisitMut::visit(&mut ast, &mut rewriter).break_value() {
        return Err(error);
    }
    let labels = rewriter.labels.into_iter().map(|(name, (_, label))| (name, label)).collect();
    Ok(Query { ast, labels, parameters })
}

#[derive(Default)]
struct Guard {
    chain: usize,
    tables_and_selects: usize,
}

fn refuse(clauses: &[(bool, &str)]) -> Flow {
    match clauses.iter().find(|(present, _)| *present) {
        Some((_, clause)) => Flow::Break(failure!(Unsupported, "{clause} is not supported")),
        None => Flow::Continue(()),
    }
}

impl Guard {
    fn count_table_or_select(&mut self) -> Flow {
        self.tables_and_selects += 1;
        if self.tables_and_selects > MOST_TABLES_AND_SELECTS {
            return Flow::Break(failure!(
                Exhausted,
                "the statement has more than {MOST_TABLES_AND_SELECTS} tables and SELECTs"
            ));
        }
        Flow::Continue(())
    }
}

impl Visitor for Guard {
    type Break = DataFusionError;

    fn pre_visit_statement(&mut self, _: &ast::Statement) -> Flow {
        refuse(&[(true, "changing data inside a query")])
    }

    fn pre_visit_query(&mut self, query: &ast::Query) -> Flow {
        refuse(&[
            (!query.locks.is_empty(), "locking rows"),
            (query.for_clause.is_some(), "FOR XML, JSON or BROWSE"),
            (matches!(*query.body, SetExpr::Table(_)), "TABLE as a query"),
        ])
    }

    fn pre_visit_select(&mut self, select: &Select) -> Flow {
        self.count_table_or_select()?;
        select.lateral_views.iter().try_for_each(|_| self.count_table_or_select())?;
        refuse(&[(select.into.is_some(), "SELECT INTO"), (!select.connect_by.is_empty(), "CONNECT BY")])
    }

    fn pre_visit_table_factor(&mut self, table: &TableFactor) -> Flow {
        self.count_table_or_select()?;
        match table {
            TableFactor::Table {
                sample,
                version,
                partitions,
                with_hints,
                index_hints,
                with_ordinality,
                ..
            } => refuse(&[
                (sample.is_some(), "TABLESAMPLE"),
                (version.is_some(), "reading an earlier version of a table"),
                (!partitions.is_empty(), "PARTITION after a table"),
                (!with_hints.is_empty() || !index_hints.is_empty(), "a table hint"),
                (*with_ordinality, "WITH ORDINALITY"),
            ]),
            TableFactor::Derived { sample, .. } => refuse(&[(sample.is_some(), "TABLESAMPLE")]),
            _ => Flow::Continue(()),
        }
    }

    fn pre_visit_expr(&mut self, _: &Expr) -> Flow {
        self.chain += 1;
        if self.chain > LONGEST_CHAIN {
            return Flow::Break(failure!(
                Exhausted,
                "an expression chains more than {LONGEST_CHAIN} operators"
            ));
        }
        Flow::Continue(())
    }

    fn post_visit_expr(&mut self, _: &Expr) -> Flow {
        self.chain -= 1;
        Flow::Continue(())
    }
}

struct Rewriter<'a> {
    spellings: &'a HashMap<Location, String>,
    /// With the depth of the query that gave each: the outermost wins.
    labels: HashMap<String, (usize, String)>,
    depth: usize,
    expander: Expander<'a>,
}

impl Rewriter<'_> {
    fn spelling(&self, name: &Ident) -> String {
        self.spellings.get(&name.span.start).unwrap_or(&name.value).clone()
    }

    /// Names each expression after its text. Where that, or a name in the result, repeats, the plan gets
    /// a numbered name and the label stays.
    fn name_columns(&mut self, items: &mut [SelectItem]) {
        let (mut taken, is_mysql) = (HashSet::new(), self.expander.setting.dialect == SqlDialect::Mysql);
        for (position, item) in items.iter_mut().enumerate() {
            let (label, is_named, has_alias) = match &*item {
                SelectItem::ExprWithAlias { alias, .. } => (self.spelling(alias), true, true),
                SelectItem::UnnamedExpr(expression) => match column_in(expression) {
                    Some(column) => (self.spelling(column), true, false),
                    None => {
                        let own_text = text_in(expression).filter(|text| is_mysql && !text.is_empty());
                        (own_text.map_or_else(|| expression.to_string(), str::to_owned), false, false)
                    }
                },
                _ => continue,
            };
            let mut name = label.to_lowercase();
            let repeats = !taken.insert(name.clone()) && (self.depth == 1 || !is_named);
            if repeats {
                name = format!("{name}#{position}");
            }
            if let SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } = item
                && (repeats || has_alias || !is_named)
            {
                *item = SelectItem::ExprWithAlias { expr: take(expr), alias: Ident::with_quote('`', &name) };
            }
            if self.labels.get(&name).is_none_or(|(depth, _)| self.depth < *depth) {
                self.labels.insert(name, (self.depth, label));
            }
        }
    }
}

fn column_in(expression: &Expr) -> Option<&Ident> {
    match expression {
        _ if variable_in(expression).is_some() => None,
        Expr::Identifier(column) if !column.value.eq_ignore_ascii_case("current_user") => Some(column),
        Expr::CompoundIdentifier(parts) => parts.last(),
        Expr::Nested(inner) => column_in(inner),
        _ => None,
    }
}

fn flow(outcome: Result<()>) -> Flow {
    outcome.map_or_else(Flow::Break, Flow::Continue)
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

impl Rewriter<'_> {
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
        for key in keys {
            let (Expr::Rollup(sets) | Expr::Cube(sets) | Expr::GroupingSets(sets)) = key else { continue };
            for key in sets.iter_mut().flatten().filter(|key| is_number(key)) {
                let position =
                    key.to_string().parse::<usize>().ok().and_then(|position| position.checked_sub(1));
                match position.and_then(|position| select.projection.get(position)) {
                    Some(SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. }) => {
                        *key = self.expander.copy(expr)?
                    }
                    _ => bail!(Invalid, "GROUP BY {key} names no expression of the select list"),
                }
            }
        }
        Ok(())
    }
}

impl VisitorMut for Rewriter<'_> {
    type Break = DataFusionError;

    fn pre_visit_query(&mut self, query: &mut ast::Query) -> Flow {
        self.depth += 1;
        flow(settle_limit(query))
    }

    fn post_visit_query(&mut self, _: &mut ast::Query) -> Flow {
        self.depth -= 1;
        Flow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> Flow {
        self.name_columns(&mut select.projection);
        if is_dual(&select.from) {
            select.from.clear();
        }
        select
            .selection
            .iter_mut()
            .chain(&mut select.having)
            .for_each(|condition| self.expander.make_condition(condition));
        flow(move_lateral_views(select).and_then(|()| self.settle_grouping(select)))
    }

    /// DataFusion would read a whole number just beyond BIGINT as unsigned.
    fn pre_visit_expr(&mut self, expression: &mut Expr) -> Flow {
        let number = match &*expression {
            Expr::UnaryOp { op: UnaryOperator::Minus, .. } | Expr::Value(_) if is_number(expression) => {
                expression.to_string()
            }
            _ => return Flow::Continue(()),
        };
        match (number.parse::<i64>(), number.parse::<u64>()) {
            (Ok(i64::MIN), _) => *expression = Expr::value(Value::Number(number, false)),
            (Err(_), Ok(_)) => *expression = Expr::value(Value::Number(number + ".", false)),
            _ => {}
        }
        Flow::Continue(())
    }

    fn post_visit_expr(&mut self, expression: &mut Expr) -> Flow {
        flow(self.expander.rewrite(expression))
    }
}

fn is_number(expression: &Expr) -> bool {
    let operand = if let Expr::UnaryOp { expr, .. } = expression { expr } else { expression };
    matches!(operand, Expr::Value(literal) if matches!(literal.value, Value::Number(..)))
}
