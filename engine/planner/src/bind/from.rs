//! Binds FROM: tables, subqueries and joins.

use cubegate_base::error::{Result, for_client};
use cubegate_base::plans::{extend, join, named, one_row, or_else};
use cubegate_optimizer::unnest::subquery;
use cubegate_protocol::ErrorKind;
use datafusion::common::TableReference;
use datafusion::logical_expr::planner::ContextProvider;
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, LogicalPlanBuilder, lit};
use datafusion::sql::sqlparser::ast::{
    self, FunctionArg, FunctionArgExpr, JoinConstraint, JoinOperator, ObjectName, TableAlias, TableFactor,
    TableWithJoins,
};
use datafusion::sql::sqlparser::tokenizer::Location;

use super::explode::Generator;
use super::kept_order::unordered;
use super::order::Purpose;
use super::places::{first_place, place_of};
use super::scope::Clause;
use super::{Binder, Named, Relation, lower, refuse};

fn nothing() -> Relation {
    Relation { plan: one_row(), columns: Vec::new() }
}

fn parts_of(name: &ObjectName) -> Vec<String> {
    name.0.iter().map(|part| part.as_ident().map_or_else(|| part.to_string(), lower)).collect()
}

impl Binder<'_> {
    pub(super) fn from(&mut self, items: Vec<TableWithJoins>) -> Result<Relation> {
        let mut rows: Option<Relation> = None;
        for item in items {
            rows = Some(match rows {
                None => self.joins(item, &[])?,
                Some(left) if item.joins.is_empty() => {
                    self.join(left, JoinOperator::CrossJoin(JoinConstraint::None), item.relation, &[])?
                }
                Some(left) => {
                    let factor = TableFactor::NestedJoin { table_with_joins: item.into(), alias: None };
                    self.join(left, JoinOperator::CrossJoin(JoinConstraint::None), factor, &[])?
                }
            });
        }
        Ok(rows.unwrap_or_else(nothing))
    }

    /// Binds an item of FROM with its joins. `earlier` are the columns to its left, which LATERAL and ON may read.
    fn joins(&mut self, item: TableWithJoins, earlier: &[Named]) -> Result<Relation> {
        let first = self.factor(item.relation, earlier)?;
        item.joins
            .into_iter()
            .try_fold(first, |left, it| self.join(left, it.join_operator, it.relation, earlier))
    }

    fn after<T>(&mut self, earlier: &[Named], bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.seeing(earlier.to_vec(), Clause::of_rows("FROM"), bind)
    }

    fn factor(&mut self, factor: TableFactor, earlier: &[Named]) -> Result<Relation> {
        if let Some(generator) = Generator::of(&factor) {
            return self.after(earlier, |binder| binder.explode(nothing(), generator));
        }
        let (rows, alias) = match factor {
            TableFactor::Table { name, alias, args: None, json_path: None, .. } => {
                (self.table(&name, alias.as_ref())?, alias)
            }
            TableFactor::Table { name, alias, args: Some(it), .. } => {
                (self.table_function(&name, it.args)?, alias)
            }
            TableFactor::Function { name, args, alias, with_ordinality: false, .. } => {
                (self.table_function(&name, args)?, alias)
            }
            TableFactor::Derived { lateral: false, subquery, alias, .. } => {
                (self.query(*subquery, Purpose::Table)?, alias)
            }
            TableFactor::Derived { subquery, alias, .. } => {
                (self.after(earlier, |it| it.query(*subquery, Purpose::Table))?, alias)
            }
            TableFactor::NestedJoin { table_with_joins, alias } => {
                (self.joins(*table_with_joins, earlier)?, alias)
            }
            other => refuse!(
                self,
                place_of(&other),
                Unsupported,
                "{:.200} is not supported in FROM",
                other.to_string()
            ),
        };
        match alias {
            Some(alias) => self.aliased(rows, &alias),
            None => Ok(rows),
        }
    }

    pub(super) fn aliased(&self, mut rows: Relation, alias: &TableAlias) -> Result<Relation> {
        rows.columns.retain(|it| !it.is_hidden);
        let table = TableReference::bare(lower(&alias.name));
        let place = alias.name.span.start;
        if alias.columns.len() > rows.columns.len() {
            refuse!(
                self,
                place,
                Invalid,
                "{table} has {} columns, but {} are named",
                rows.columns.len(),
                alias.columns.len()
            );
        } else if alias.at.is_some() || alias.columns.iter().any(|it| it.data_type.is_some()) {
            refuse!(self, place, Unsupported, "an alias can only name a table and its columns");
        }
        rows.columns.iter_mut().for_each(|it| it.table = Some(table.clone()));
        rows.columns.iter_mut().zip(&alias.columns).for_each(|(it, given)| it.name = lower(&given.name));
        Ok(rows)
    }

    fn table(&mut self, name: &ObjectName, alias: Option<&TableAlias>) -> Result<Relation> {
        let parts = parts_of(name);
        let place = place_of(name);
        let written = match parts.as_slice() {
            [only] if let Some(rows) = self.with_query(only)? => return Ok(rows),
            [only] => TableReference::bare(&**only),
            [database, table] => TableReference::partial(&**database, &**table),
            _ => refuse!(
                self,
                place,
                TableNotFound,
                "Table or view not found: {}; a name is table or database.table",
                parts.join(".")
            ),
        };
        let source = match self.provider.get_table_source(written.clone()) {
            Ok(source) => source,
            Err(error) => match for_client(&error).kind {
                // A user who may not see the database's tables is not told that one is missing.
                ErrorKind::TableNotFound | ErrorKind::Forbidden if parts == ["dual"] => return Ok(nothing()),
                ErrorKind::TableNotFound => return Err(self.at(place, error)),
                _ => return Err(error),
            },
        };
        let own_name =
            self.names.table(&alias.map_or(written.clone(), |it| TableReference::bare(lower(&it.name))));
        let database = written.schema().unwrap_or(&self.provider.setting.database);
        let plan = LogicalPlanBuilder::scan(own_name, source, None)?.build()?;
        Ok(scanned(plan, TableReference::partial(database, written.table())))
    }

    fn table_function(&mut self, name: &ObjectName, arguments: Vec<FunctionArg>) -> Result<Relation> {
        let (place, name) = (place_of(name), parts_of(name).join("."));
        let mut values = Vec::new();
        for argument in arguments {
            let FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) = argument else {
                refuse!(self, place, Unsupported, "{name} does not take the argument {argument}")
            };
            values.push(lit(self.constant(value, "an argument of a table function")?));
        }
        let source =
            self.provider.get_table_function_source(&name, values).map_err(|error| self.at(place, error))?;
        let table = TableReference::bare(name);
        Ok(scanned(LogicalPlanBuilder::scan(self.names.table(&table), source, None)?.build()?, table))
    }

    fn join(
        &mut self,
        mut left: Relation,
        operator: JoinOperator,
        factor: TableFactor,
        earlier: &[Named],
    ) -> Result<Relation> {
        use JoinOperator::*;
        left.plan = unordered(left.plan);
        let (kind, constraint) = match operator {
            Join(it) | Inner(it) | CrossJoin(it) | StraightJoin(it) => (JoinType::Inner, it),
            Left(it) | LeftOuter(it) => (JoinType::Left, it),
            Right(it) | RightOuter(it) => (JoinType::Right, it),
            FullOuter(it) => (JoinType::Full, it),
            Semi(it) | LeftSemi(it) => (JoinType::LeftSemi, it),
            Anti(it) | LeftAnti(it) => (JoinType::LeftAnti, it),
            RightSemi(it) => (JoinType::RightSemi, it),
            RightAnti(it) => (JoinType::RightAnti, it),
            _ => refuse!(self, place_of(&factor), Unsupported, "this kind of join is not supported"),
        };
        let is_unconditional = match &constraint {
            JoinConstraint::On(ast::Expr::Value(it)) => it.value == ast::Value::Boolean(true),
            other => *other == JoinConstraint::None,
        };
        if let Some(mut generator) = Generator::of(&factor).filter(|_| is_unconditional)
            && matches!(kind, JoinType::Inner | JoinType::Left)
        {
            generator.is_outer = kind == JoinType::Left;
            return self.after(earlier, |binder| binder.explode(left, generator));
        }
        let place = place_of_factor(&factor);
        let references = self.outer_references;
        let needs_left = !matches!(
            factor,
            TableFactor::Table { args: None, .. } | TableFactor::Derived { lateral: false, .. }
        );
        let mut right =
            self.factor(factor, &if needs_left { [earlier, &left.columns].concat() } else { Vec::new() })?;
        right.plan = unordered(right.plan);
        if references != self.outer_references {
            let lateral = subquery(right.plan.clone());
            let is_of_left = |it: &Expr| matches!(it, Expr::OuterReferenceColumn(_, it) if left.plan.schema().has_column(it));
            if lateral.outer_ref_columns.iter().any(is_of_left) {
                if !matches!(kind, JoinType::Inner | JoinType::Left | JoinType::LeftSemi | JoinType::LeftAnti)
                {
                    refuse!(
                        self,
                        place,
                        Invalid,
                        "the right side of a RIGHT or FULL JOIN cannot read the left"
                    );
                }
                right.plan = LogicalPlan::Subquery(lateral);
            }
        }
        let keys = match constraint {
            JoinConstraint::None => Vec::new(),
            JoinConstraint::Using(names) => {
                names.iter().map(|it| (parts_of(it).join("."), place_of(it))).collect()
            }
            JoinConstraint::Natural => {
                let is_shared = |it: &&Named| {
                    !it.is_hidden && right.columns.iter().any(|own| !own.is_hidden && own.name == it.name)
                };
                left.columns.iter().filter(is_shared).map(|it| (it.name.clone(), place)).collect()
            }
            JoinConstraint::On(written) => {
                let both = [&left.columns[..], &right.columns].concat();
                let bind = |binder: &mut Self| {
                    binder.seeing(both, Clause::of_rows("ON"), |it| it.condition(written))
                };
                let condition = self.after(earlier, bind)?;
                let plan = join(left.plan, kind, right.plan, [condition])?;
                return Ok(Relation { plan, columns: kept_by(kind, left.columns, right.columns) });
            }
        };
        self.join_using(left, kind, right, keys)
    }

    /// Joins on the keys of USING or NATURAL. Each key is one column of the result, before all others, with the value
    /// of the side that is kept.
    fn join_using(
        &mut self,
        mut left: Relation,
        kind: JoinType,
        mut right: Relation,
        keys: Vec<(String, Location)>,
    ) -> Result<Relation> {
        let mut conditions = Vec::new();
        let mut merged = Vec::new();
        let mut shared = Vec::new();
        for (name, place) in keys {
            let [one, other] = [self.key_in(&left, &name, place)?, self.key_in(&right, &name, place)?];
            let [own, theirs] = [self.value_of(&left.columns[one]), self.value_of(&right.columns[other])];
            conditions
                .push(self.typed(own.clone().eq(theirs.clone())).map_err(|error| self.at(place, error))?);
            let mut key = match kind {
                JoinType::Inner | JoinType::Left => left.columns[one].clone(),
                JoinType::Right => right.columns[other].clone(),
                JoinType::Full => {
                    let either = self.typed(or_else(own, theirs))?;
                    let (column, data_type) = (self.names.column(&name), self.type_of(&either)?);
                    merged.push(named(either, &column));
                    Named { column, data_type, ..left.columns[one].clone() }
                }
                _ => continue,
            };
            (key.table, left.columns[one].is_hidden, right.columns[other].is_hidden) = (None, true, true);
            shared.push(key);
        }
        let plan = extend(join(left.plan, kind, right.plan, conditions)?, merged)?;
        Ok(Relation { plan, columns: [shared, kept_by(kind, left.columns, right.columns)].concat() })
    }

    fn key_in(&self, side: &Relation, name: &str, place: Location) -> Result<usize> {
        let mut found = side.columns.iter().enumerate().filter(|(_, it)| !it.is_hidden && it.name == name);
        match (found.next(), found.next()) {
            (Some((position, _)), None) => Ok(position),
            (None, _) => {
                refuse!(self, place, ColumnNotFound, "column '{name}' not found on both sides of the join")
            }
            _ => refuse!(
                self,
                place,
                AmbiguousColumn,
                "column '{name}' is ambiguous; one side of the join has two"
            ),
        }
    }
}

fn place_of_factor(factor: &TableFactor) -> Location {
    match factor {
        TableFactor::Table { name, .. } => place_of(name),
        other => first_place(other),
    }
}

fn scanned(plan: LogicalPlan, table: TableReference) -> Relation {
    let names = Vec::from_iter(plan.schema().fields().iter().map(|field| field.name().clone()));
    let mut rows = Relation::new(plan, names);
    rows.columns.iter_mut().for_each(|it| it.table = Some(table.clone()));
    rows
}

fn kept_by(kind: JoinType, mut left: Vec<Named>, right: Vec<Named>) -> Vec<Named> {
    match kind {
        JoinType::LeftSemi | JoinType::LeftAnti => {}
        JoinType::RightSemi | JoinType::RightAnti => left = right,
        _ => left.extend(right),
    }
    left
}
