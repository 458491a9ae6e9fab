//! Binds the end of a query: its output columns, DISTINCT, ORDER BY and LIMIT.

use std::collections::HashSet;

use cubegate_base::dialect::SqlDialect;
use cubegate_base::error::{Result, bail};
use cubegate_base::plans::{extend, keep, limit, named, project, replace};
use cubegate_syntax::ast::is_number;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Column, TableReference};
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan, Sort, SortExpr};
use datafusion::scalar::ScalarValue;
use datafusion::sql::sqlparser::ast::{self, LimitClause, OrderBy, OrderByKind, OrderByOptions};

use super::call::columns_read_by;
use super::places::first_place;
use super::scope::{Aliases, Clause, Output};
use super::{Binder, Relation, lower, refuse};

/// What a query's rows are for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// The statement's own rows, whose columns must have their names.
    Result,
    /// An item of FROM, whose reader may keep its order.
    Table,
    /// Rows whose order means nothing.
    Bag,
}

pub struct Ending {
    pub order: Option<OrderBy>,
    pub limit: Option<LimitClause>,
    pub purpose: Purpose,
}

pub fn sorted(value: Expr, options: OrderByOptions) -> SortExpr {
    let is_ascending = options.asc.unwrap_or(true);
    value.sort(is_ascending, options.nulls_first.unwrap_or(is_ascending))
}

impl Binder<'_> {
    /// Ends a query that is no plain SELECT.
    pub(super) fn arrange(&mut self, rows: Relation, mut ending: Ending) -> Result<Relation> {
        if ending.order.is_none() && ending.limit.is_none() && ending.purpose != Purpose::Result {
            return Ok(rows);
        }
        let outputs = Vec::from_iter(
            rows.columns.iter().map(|it| Output { name: it.name.clone(), value: self.value_of(it) }),
        );
        self.seeing(rows.columns, Clause::of_rows("ORDER BY"), |binder| {
            let order = binder.order_by(ending.order.take(), &outputs)?;
            let level = std::mem::take(binder.level());
            if level.has_aggregates() || !level.windows.0.is_empty() {
                bail!(Invalid, "the ORDER BY of a set operation can only read its columns");
            }
            binder.finish(rows.plan, outputs, order, false, ending)
        })
    }

    /// Returns the position of the item in the select list that a whole number stands for.
    pub(super) fn position(
        &self,
        written: &ast::Expr,
        outputs: &[Output],
        clause: &str,
    ) -> Result<Option<usize>> {
        let Some(number) = is_number(written).then(|| written.to_string().parse::<i128>().ok()).flatten()
        else {
            return Ok(None);
        };
        match usize::try_from(number - 1).ok().filter(|it| *it < outputs.len()) {
            Some(position) => Ok(Some(position)),
            None => refuse!(
                self,
                first_place(written),
                Invalid,
                "{clause} {number} names no expression of the select list"
            ),
        }
    }

    pub(super) fn order_by(&mut self, written: Option<OrderBy>, outputs: &[Output]) -> Result<Vec<SortExpr>> {
        match written {
            None => Ok(Vec::new()),
            Some(OrderBy { interpolate: Some(_), .. }) => bail!(Unsupported, "INTERPOLATE is not supported"),
            Some(OrderBy { kind: OrderByKind::All(options), .. }) => {
                Ok(outputs.iter().map(|it| sorted(it.value.clone(), options)).collect())
            }
            Some(OrderBy { kind: OrderByKind::Expressions(keys), .. }) => keys
                .into_iter()
                .map(|key| Ok(sorted(self.sort_key(key.expr, outputs)?, key.options)))
                .collect(),
        }
    }

    /// Binds a sort key. A bare name is first a column of the result. A name within an expression is that too in Spark,
    /// but not in MySQL.
    pub(super) fn sort_key(&mut self, written: ast::Expr, outputs: &[Output]) -> Result<Expr> {
        if let Some(position) = self.position(&written, outputs, "ORDER BY")? {
            return Ok(outputs[position].value.clone());
        } else if let ast::Expr::Identifier(name) = &written {
            let mut found = outputs.iter().filter(|it| it.name == lower(name)).map(|it| &it.value);
            if let Some(value) = found.next() {
                if found.any(|other| other != value) {
                    refuse!(
                        self,
                        name.span.start,
                        AmbiguousColumn,
                        "column '{}' is ambiguous; name its table",
                        lower(name)
                    );
                }
                return Ok(value.clone());
            }
        }
        let rules = match self.provider.setting.dialect {
            SqlDialect::Hive => [Aliases::First, Aliases::AfterColumns],
            SqlDialect::Mysql => [Aliases::AfterColumns, Aliases::First],
        };
        self.first_that_fits(written, Clause::of_results("ORDER BY", rules[0]), rules, Self::scalar)
    }

    fn row_count(&mut self, written: Option<ast::Expr>, clause: &'static str) -> Result<Option<usize>> {
        let Some(written) = written else { return Ok(None) };
        let place = first_place(&written);
        let value = self.constant(written, clause)?;
        match value.cast_to(&DataType::Int64) {
            Ok(ScalarValue::Int64(None)) => Ok(None),
            Ok(ScalarValue::Int64(Some(rows @ 0..))) if value.data_type().is_integer() => {
                Ok(Some(rows as usize))
            }
            _ => refuse!(self, place, Invalid, "{clause} must be a whole number of 0 or more, not {value}"),
        }
    }

    pub(super) fn finish(
        &mut self,
        plan: LogicalPlan,
        outputs: Vec<Output>,
        order: Vec<SortExpr>,
        is_distinct: bool,
        ending: Ending,
    ) -> Result<Relation> {
        let (skip, fetch) = match ending.limit {
            None => (None, None),
            Some(LimitClause::LimitOffset { limit, offset, limit_by }) if limit_by.is_empty() => {
                (self.row_count(offset.map(|it| it.value), "OFFSET")?, self.row_count(limit, "LIMIT")?)
            }
            Some(_) => bail!(Unsupported, "LIMIT BY is not supported"),
        };
        let is_result = ending.purpose == Purpose::Result;
        let mut taken = HashSet::new();
        let mut columns = Vec::new();
        for Output { name, value } in &outputs {
            columns.push(match value.try_as_col() {
                Some(own) if (!is_result || own.name == *name) && taken.insert(own) => own.clone(),
                _ if is_result => Column::new(Some(TableReference::bare(self.names.next("result"))), name),
                _ => self.names.column(name),
            });
        }
        let column_of =
            |value: &Expr| Some(columns[outputs.iter().position(|it| it.value == *value)?].clone());
        let mut keys = Vec::<SortExpr>::new();
        let mut hidden = Vec::new();
        let is_ordered = ending.purpose != Purpose::Bag || skip.is_some() || fetch.is_some();
        for key in order.into_iter().filter(|_| is_ordered) {
            let column = column_of(&key.expr).unwrap_or_else(|| {
                hidden.push((key.expr.clone(), self.names.column_for(&key.expr)));
                hidden[hidden.len() - 1].1.clone()
            });
            let key = key.with_expr(column.into());
            keys.extend(keys.iter().all(|it| it.expr != key.expr).then_some(key));
        }
        let values = outputs.iter().zip(&columns).map(|(it, column)| named(it.value.clone(), column));
        let rows = plan.schema().clone();
        let mut plan = if is_distinct {
            let plan = LogicalPlan::Distinct(Distinct::All(project(plan, values)?.into()));
            let mut over_outputs = Vec::new();
            for (value, column) in hidden {
                let value = replace(value, |part| {
                    column_of(part).filter(|_| part.as_literal().is_none()).map(Expr::Column)
                });
                if columns_read_by(&value).iter().any(|it| rows.has_column(it) && !columns.contains(it)) {
                    bail!(Invalid, "with SELECT DISTINCT, ORDER BY can only read the select list");
                }
                over_outputs.push(named(value, &column));
            }
            extend(plan, over_outputs)?
        } else {
            project(plan, values.chain(hidden.into_iter().map(|(value, column)| named(value, &column))))?
        };
        if !keys.is_empty() {
            plan = LogicalPlan::Sort(Sort { expr: keys, input: plan.into(), fetch: None });
        }
        let plan =
            keep(limit(plan, skip.unwrap_or(0), fetch), columns.into_iter().map(Expr::Column).collect())?;
        Ok(Relation::new(plan, outputs.into_iter().map(|it| it.name)))
    }
}
