//! Rewrites a parsed query's operators and calls into what our dialect means by them, names its result columns, and
//! refuses the clauses that are not carried out.
//!
//! ```sql
//! SELECT nvl(a, 0) FROM t LIMIT 5, 10
//! -- becomes
//! SELECT CASE WHEN a IS NOT NULL THEN a ELSE 0 END AS `nvl(a, 0)` FROM t LIMIT 10 OFFSET 5
//! ```

mod calls;
mod expressions;
mod forms;
mod intervals;
mod selects;
mod templates;
mod tuples;

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;

use cubegate_base::dialect::{SqlDialect, SqlSetting};
use cubegate_base::error::{Result, failure};
use datafusion::error::DataFusionError;
use datafusion::sql::sqlparser::ast::{
    self, Expr, Ident, Select, SelectItem, SetExpr, TableFactor, UnaryOperator, Value, Visit, VisitMut,
    Visitor, VisitorMut,
};
use datafusion::sql::sqlparser::tokenizer::Location;

pub use templates::template_names;

use self::selects::normalize_limit;
use self::templates::Expander;
use crate::ast::{column_in, is_number, take, text_in};
use crate::limits::{TableCount, require_shallow_subquery};

/// The most operators in a chain, where each is applied to the result of the last. Planning takes far more than linear
/// time in a chain's length.
const LONGEST_CHAIN: usize = 2000;
const MOST_TABLES_AND_SELECTS: usize = 2000;
// Planning takes quadratic time in the numbers of keys, items and windows, and cannot be stopped meanwhile.
const MOST_KEYS: usize = 2000;
const MOST_ITEMS: usize = 10_000;
const MOST_WINDOWS: usize = 200;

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
    if let Some(error) = Visit::visit(&ast, &mut TableCount::default()).break_value() {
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
    subqueries: usize,
    tables_and_selects: usize,
    /// The different ways in which windows partition and order their rows.
    windows: HashSet<(Vec<Expr>, Vec<ast::OrderByExpr>)>,
}

fn is_subquery(expression: &Expr) -> bool {
    matches!(expression, Expr::Subquery(_) | Expr::InSubquery { .. } | Expr::Exists { .. })
}

fn refuse(clauses: &[(bool, &str)]) -> Flow {
    match clauses.iter().find(|(present, _)| *present) {
        Some((_, clause)) => Flow::Break(failure!(Unsupported, "{clause} is not supported")),
        None => Flow::Continue(()),
    }
}

fn require_at_most(most: usize, count: usize, what: &str) -> Flow {
    match count > most {
        true => Flow::Break(failure!(Exhausted, "the statement has more than {most} {what}")),
        false => Flow::Continue(()),
    }
}

impl Guard {
    fn count_table_or_select(&mut self) -> Flow {
        self.tables_and_selects += 1;
        require_at_most(MOST_TABLES_AND_SELECTS, self.tables_and_selects, "tables and SELECTs")
    }

    fn count_window(&mut self, window: &ast::WindowSpec) -> Flow {
        self.windows.insert((window.partition_by.clone(), window.order_by.clone()));
        require_at_most(MOST_WINDOWS, self.windows.len(), "different windows")
    }
}

impl Visitor for Guard {
    type Break = DataFusionError;

    fn pre_visit_statement(&mut self, _: &ast::Statement) -> Flow {
        refuse(&[(true, "changing data inside a query")])
    }

    fn pre_visit_query(&mut self, query: &ast::Query) -> Flow {
        let mut parts = vec![&*query.body];
        while let Some(part) = parts.pop() {
            match part {
                SetExpr::SetOperation { left, right, .. } => parts.extend([&**left, &**right]),
                SetExpr::Values(_) => self.count_table_or_select()?,
                _ => {}
            }
        }
        if let Some(ast::OrderBy { kind: ast::OrderByKind::Expressions(keys), .. }) = &query.order_by {
            require_at_most(MOST_KEYS, keys.len(), "keys in one ORDER BY")?;
        }
        refuse(&[
            (!query.locks.is_empty(), "locking rows"),
            (query.settings.is_some() || query.format_clause.is_some(), "SETTINGS or FORMAT"),
            (!query.pipe_operators.is_empty(), "a pipe operator"),
            (query.for_clause.is_some(), "FOR XML, JSON or BROWSE"),
            (matches!(*query.body, SetExpr::Table(_)), "TABLE as a query"),
        ])
    }

    fn pre_visit_select(&mut self, select: &Select) -> Flow {
        self.count_table_or_select()?;
        select.lateral_views.iter().try_for_each(|_| self.count_table_or_select())?;
        require_at_most(MOST_ITEMS, select.projection.len(), "items in one SELECT")?;
        if let ast::GroupByExpr::Expressions(keys, _) = &select.group_by {
            require_at_most(MOST_KEYS, keys.len(), "keys in one GROUP BY")?;
        }
        for named in &select.named_window {
            if let ast::NamedWindowExpr::WindowSpec(window) = &named.1 {
                self.count_window(window)?;
            }
        }
        refuse(&[
            (select.into.is_some(), "SELECT INTO"),
            (
                select.select_modifiers.as_ref().is_some_and(|it| it.sql_calc_found_rows),
                "SQL_CALC_FOUND_ROWS",
            ),
            (!select.connect_by.is_empty(), "CONNECT BY"),
        ])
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

    fn pre_visit_expr(&mut self, expression: &Expr) -> Flow {
        self.subqueries += usize::from(is_subquery(expression));
        require_shallow_subquery(self.subqueries).map_or_else(Flow::Break, Flow::Continue)?;
        if let Expr::Function(ast::Function { over: Some(ast::WindowType::WindowSpec(window)), .. }) =
            expression
        {
            self.count_window(window)?;
        }
        self.chain += 1;
        if self.chain > LONGEST_CHAIN {
            return Flow::Break(failure!(
                Exhausted,
                "an expression chains more than {LONGEST_CHAIN} operators"
            ));
        }
        Flow::Continue(())
    }

    fn post_visit_expr(&mut self, expression: &Expr) -> Flow {
        self.subqueries -= usize::from(is_subquery(expression));
        self.chain -= 1;
        Flow::Continue(())
    }
}

struct Rewriter<'a> {
    spellings: &'a HashMap<Location, String>,
    /// Each column's label, by its name in the plan, with the depth of the query that gave it. The outermost wins.
    labels: HashMap<String, (usize, String)>,
    depth: usize,
    expander: Expander<'a>,
}

impl Rewriter<'_> {
    fn spelling(&self, name: &Ident) -> String {
        self.spellings.get(&name.span.start).unwrap_or(&name.value).clone()
    }

    /// Names each expression after its text. Where such a name repeats, or any name in the outermost query does, the
    /// plan gets a numbered name and the label stays.
    fn name_columns(&mut self, items: &mut [SelectItem]) {
        let mut taken = HashSet::new();
        let is_mysql = self.expander.setting.dialect == SqlDialect::Mysql;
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

fn flow(outcome: Result<()>) -> Flow {
    outcome.map_or_else(Flow::Break, Flow::Continue)
}

impl VisitorMut for Rewriter<'_> {
    type Break = DataFusionError;

    fn pre_visit_query(&mut self, query: &mut ast::Query) -> Flow {
        self.depth += 1;
        flow(normalize_limit(query))
    }

    fn post_visit_query(&mut self, _: &mut ast::Query) -> Flow {
        self.depth -= 1;
        Flow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> Flow {
        self.name_columns(&mut select.projection);
        self.expander.normalize_select(select);
        Flow::Continue(())
    }

    fn post_visit_select(&mut self, select: &mut Select) -> Flow {
        flow(select.named_window.iter_mut().try_for_each(|named| match &mut named.1 {
            ast::NamedWindowExpr::WindowSpec(window) => self.expander.keep_literal_bounds(window),
            ast::NamedWindowExpr::NamedWindow(_) => Ok(()),
        }))
    }

    /// Keeps whole numbers signed. DataFusion would read one just beyond BIGINT as unsigned.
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
