//! Binds one SELECT, and puts its clauses in the order in which they act.

use cubegate_base::dialect::SqlDialect;
use cubegate_base::error::Result;
use cubegate_base::plans::{extend, filter, named, number_rows};
use cubegate_syntax::ast::{arguments_of, column_in, name_of, take};
use datafusion::arrow::datatypes::DataType;
use datafusion::functions::core::expr_fn::get_field;
use datafusion::logical_expr::{Expr, LogicalPlan, SortExpr, lit};
use datafusion::sql::sqlparser::ast::{
    self, Distinct, GroupByExpr, GroupByWithModifier, Select, SelectItem, SelectItemQualifiedWildcardKind,
    WildcardAdditionalOptions,
};
use datafusion::sql::sqlparser::tokenizer::Location;

use super::grouping::has_sets;
use super::kept_order::open_orders;
use super::order::{Ending, sorted};
use super::places::place_of;
use super::scope::{Aliases, Clause, Output};
use super::{Binder, Relation, lower, refuse};

impl Binder<'_> {
    pub(super) fn select(&mut self, mut select: Select, ending: Ending) -> Result<Relation> {
        let place = select.select_token.0.span.start;
        let unsupported = [
            (select.top.is_some(), "TOP"),
            (!select.cluster_by.is_empty(), "CLUSTER BY"),
            (!select.sort_by.is_empty(), "SORT BY"),
            (select.prewhere.is_some(), "PREWHERE"),
            (select.exclude.is_some(), "EXCLUDE"),
            (select.value_table_mode.is_some(), "SELECT AS STRUCT or VALUE"),
            (select.projection.is_empty(), "a SELECT without columns"),
        ];
        if let Some((_, clause)) = unsupported.iter().find(|(is_there, _)| *is_there) {
            refuse!(self, place, Unsupported, "{clause} is not supported");
        }
        let mut from = self.from(std::mem::take(&mut select.from))?;
        for view in std::mem::take(&mut select.lateral_views) {
            from = self.lateral_view(from, view)?;
        }
        self.seeing(from.columns, Clause::of_rows("WHERE"), |binder| {
            binder.clauses(from.plan, select, ending)
        })
    }

    fn clauses(&mut self, from: LogicalPlan, select: Select, mut ending: Ending) -> Result<Relation> {
        let is_mysql = self.provider.setting.dialect == SqlDialect::Mysql;
        self.level().named_windows = select.named_window;
        let condition = select.selection.map(|it| self.condition(it)).transpose()?;
        self.level().has_sets = has_sets(&select.group_by);
        let list = Clause { takes_generators: true, ..Clause::of_results("the select list", Aliases::Last) };
        let mut outputs = self.in_clause(list, |binder| binder.select_list(select.projection))?;
        let is_rollup = matches!(&select.group_by, GroupByExpr::Expressions(_, it) if *it == [GroupByWithModifier::Rollup]);
        let mut sets = self.group_by(select.group_by, &outputs)?;

        let of_having =
            Clause { takes_windows: false, ..Clause::of_results("HAVING", Aliases::AfterColumns) };
        let rules = match sets.is_some() || self.level().has_aggregates() {
            true => [Aliases::AfterColumns, Aliases::AfterKeys],
            false => [Aliases::First, Aliases::AfterColumns],
        };
        let having = select.having.map(|it| self.first_that_fits(it, of_having, rules, Self::condition));
        let mut having = having.transpose()?;
        let of_results = |name| Clause::of_results(name, Aliases::AfterColumns);
        let qualify =
            select.qualify.map(|it| self.in_clause(of_results("QUALIFY"), |binder| binder.condition(it)));
        let mut qualify = qualify.transpose()?;
        // DISTRIBUTE BY only deals rows out among tasks, so the result is the same without it.
        self.in_clause(of_results("DISTRIBUTE BY"), |binder| binder.scalars(select.distribute_by))?;
        let (is_distinct, mut distinct_on) = match select.distinct {
            Some(Distinct::On(keys)) => {
                (false, keys.into_iter().map(|it| self.sort_key(it, &outputs)).collect::<Result<_>>()?)
            }
            other => (other == Some(Distinct::Distinct), Vec::new()),
        };
        let mut order = match ending.order.take() {
            None if is_mysql && is_rollup && !is_distinct => self.order_of_rollup()?,
            written => self.order_by(written, &outputs)?,
        };

        let mut level = std::mem::take(self.level());
        // HAVING alone makes all rows one group, unless the query reads their columns, as MySQL's may.
        let reads_rows =
            || outputs.iter().map(|it| &it.value).chain(&having).any(|it| level.ungrouped_in(it).is_some());
        if level.has_aggregates() || having.is_some() && !is_mysql && !reads_rows() {
            sets.get_or_insert_with(|| vec![Vec::new()]);
        }
        let (mut windows, mut generators) =
            (std::mem::take(&mut level.windows), std::mem::take(&mut level.generators));
        let takers = match sets {
            Some(_) => open_orders(&mut level.aggregates),
            None => {
                let is_kept = order.is_empty() && !is_distinct;
                open_orders(&mut windows).into_iter().chain(is_kept.then_some(&mut order)).collect()
            }
        };
        let mut plan = filter(self.hand_order_to(from, takers)?, condition);
        if let Some(sets) = sets {
            let computed = windows.0.iter_mut().chain(&mut generators.0).map(|(value, _)| value);
            let values = outputs
                .iter_mut()
                .map(|it| &mut it.value)
                .chain(computed)
                .chain(&mut having)
                .chain(&mut qualify);
            for value in values.chain(&mut distinct_on).chain(order.iter_mut().map(|key| &mut key.expr)) {
                *value = self.grouped(&level, std::mem::take(value))?;
            }
            plan = self.groups(plan, &level, &sets)?;
        }
        plan = filter(self.windows(filter(plan, having), windows)?, qualify);
        plan = self.generate(plan, generators)?;
        if !distinct_on.is_empty() {
            plan = self.first_of_each(plan, distinct_on, &order)?;
        }
        self.finish(plan, outputs, order, is_distinct, ending)
    }

    /// Binds an expression by the first rule for aliases. Where an alias has the name of a column, the second rule is
    /// for a query that the first makes no sense of.
    pub(super) fn first_that_fits(
        &mut self,
        written: ast::Expr,
        clause: Clause,
        [first, second]: [Aliases; 2],
        bind: fn(&mut Self, ast::Expr) -> Result<Expr>,
    ) -> Result<Expr> {
        let level = self.level();
        let hides = |(name, value): &(String, Expr)| {
            level.columns.iter().any(|it| it.name == *name && value.try_as_col() != Some(&it.column))
        };
        let is_in_doubt = level.aliases.iter().any(hides);
        let known = [&level.aggregates, &level.windows].map(|it| it.0.len());
        let attempt = is_in_doubt.then(|| written.clone());
        let with_queries = self.with_queries.len();
        let bound = self.in_clause(Clause { aliases: first, ..clause }, |binder| bind(binder, written));
        let level = self.level();
        let is_grouped = level.has_aggregates() || !level.keys.0.is_empty();
        let fits = bound.as_ref().is_ok_and(|it| !is_grouped || level.ungrouped_in(it).is_none());
        let Some(written) = attempt.filter(|_| !fits) else { return bound };
        if bound.is_err() {
            level.subqueries.clear();
            level.aggregates.0.truncate(known[0]);
            level.windows.0.truncate(known[1]);
            self.with_queries.truncate(with_queries);
        }
        self.in_clause(Clause { aliases: second, ..clause }, |binder| bind(binder, written)).or(bound)
    }

    /// Returns MySQL's order for WITH ROLLUP: each group's rows, and then its total.
    fn order_of_rollup(&mut self) -> Result<Vec<SortExpr>> {
        let mut order = Vec::new();
        for (key, _) in self.level().keys.0.clone() {
            order.extend([
                self.grouping_of(self.levels.len() - 1, vec![key.clone()], Location::empty())?,
                key,
            ]);
        }
        Ok(order.into_iter().map(|key| sorted(key, Default::default())).collect())
    }

    /// Keeps the first row for each value of the keys, as DISTINCT ON does.
    fn first_of_each(
        &mut self,
        plan: LogicalPlan,
        keys: Vec<Expr>,
        order: &[SortExpr],
    ) -> Result<LogicalPlan> {
        let mut computed = Vec::new();
        let number = self.names.column("number");
        let mut column_for = |value: Expr| {
            let column = self.names.column_for(&value);
            computed.push(named(value, &column));
            Expr::from(column)
        };
        let keys = keys.into_iter().map(&mut column_for).collect();
        let order = order.iter().map(|key| key.with_expr(column_for(key.expr.clone()))).collect();
        Ok(filter(
            number_rows(extend(plan, computed)?, keys, order, &number)?,
            [Expr::from(number).eq(lit(1_u64))],
        ))
    }

    fn select_list(&mut self, items: Vec<SelectItem>) -> Result<Vec<Output>> {
        let mut outputs = Vec::new();
        for item in items {
            let (name, mut written) = match item {
                SelectItem::UnnamedExpr(it) => {
                    (column_in(&it).map_or_else(|| it.to_string().to_lowercase(), lower), it)
                }
                SelectItem::ExprWithAlias { expr, alias } => (lower(&alias), expr),
                SelectItem::Wildcard(options) => {
                    outputs.extend(self.star(&[], options)?);
                    continue;
                }
                SelectItem::QualifiedWildcard(
                    SelectItemQualifiedWildcardKind::ObjectName(table),
                    options,
                ) => {
                    let parts = Vec::from_iter(table.0.iter().filter_map(|part| part.as_ident().cloned()));
                    outputs.extend(self.star(&parts, options)?);
                    continue;
                }
                other => refuse!(
                    self,
                    place_of(&other),
                    Unsupported,
                    "{other} is not supported in the select list"
                ),
            };
            if let Some(fields) = self.unnested_struct(&mut written)? {
                outputs.extend(fields);
                continue;
            }
            let value = self.scalar(written)?;
            self.level().aliases.push((name.clone(), value.clone()));
            outputs.push(Output { name, value });
        }
        Ok(outputs)
    }

    fn star(&mut self, table: &[ast::Ident], options: WildcardAdditionalOptions) -> Result<Vec<Output>> {
        let place = options.wildcard_token.0.span.start;
        let parts = Vec::from_iter(table.iter().map(lower));
        if options.opt_ilike.is_some()
            || options.opt_exclude.is_some()
            || options.opt_replace.is_some()
            || options.opt_rename.is_some()
            || options.opt_alias.is_some()
        {
            refuse!(self, place, Unsupported, "only EXCEPT may follow a *");
        }
        let columns = Vec::from_iter(self.level().columns.iter().filter(|it| it.is_in(&parts)).cloned());
        let mut outputs = Vec::from_iter(
            columns.iter().map(|it| Output { name: it.name.clone(), value: self.value_of(it) }),
        );
        self.level().uses.extend(columns.into_iter().map(|it| (it.column, place)));
        if outputs.is_empty() {
            let fields = match (!table.is_empty())
                .then(|| self.scalar(ast::Expr::CompoundIdentifier(table.to_vec())))
            {
                Some(Ok(value)) => self.fields_of(&value)?,
                Some(Err(_)) => None,
                None => refuse!(self, place, Invalid, "SELECT * needs a table"),
            };
            let Some(fields) = fields else {
                refuse!(self, place, Invalid, "FROM has no table '{}'", parts.join("."))
            };
            outputs = fields;
        }
        for name in options
            .opt_except
            .iter()
            .flat_map(|it| [&it.first_element].into_iter().chain(&it.additional_elements))
        {
            if outputs.extract_if(.., |it| it.name == lower(name)).count() == 0 {
                refuse!(self, name.span.start, ColumnNotFound, "column '{}' not found", lower(name));
            }
        }
        if outputs.is_empty() {
            refuse!(self, place, Invalid, "EXCEPT leaves no column");
        }
        Ok(outputs)
    }

    /// Returns an output for each field of a struct, or `None` if the value is no struct.
    pub(super) fn fields_of(&mut self, value: &Expr) -> Result<Option<Vec<Output>>> {
        let DataType::Struct(fields) = self.type_of(value)? else { return Ok(None) };
        let output = |name: &String| Output {
            name: name.to_lowercase(),
            value: get_field(value.clone(), name.as_str()),
        };
        Ok(Some(fields.iter().map(|field| output(field.name())).collect()))
    }

    /// `unnest` of a struct gives a column for each field.
    fn unnested_struct(&mut self, written: &mut ast::Expr) -> Result<Option<Vec<Output>>> {
        let ast::Expr::Function(function) = written else { return Ok(None) };
        let mut function = Some(&*function).filter(|it| name_of(it) == "unnest").cloned();
        let mut arguments = function.as_mut().and_then(arguments_of);
        let Some([argument]) = arguments.as_deref_mut() else {
            return Ok(None);
        };
        let value = self.scalar(take(argument))?;
        self.fields_of(&value)
    }
}
