//! Binds a call of an aggregate function.

use std::sync::Arc;

use cubegate_base::dialect::SqlDialect;
use cubegate_base::error::Result;
use cubegate_base::expressions::has_subquery;
use cubegate_base::plans::{or_else, replace};
use cubegate_functions::declared::{HasProperties, honouring_distinct};
use cubegate_functions::property::Property;
use cubegate_syntax::ast::name_of;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Column;
use datafusion::functions_aggregate::first_last::first_value_udaf;
use datafusion::logical_expr::expr::{AggregateFunction, NullTreatment};
use datafusion::logical_expr::{AggregateUDF, Expr, SortExpr, cast, lit};
use datafusion::scalar::ScalarValue;
use datafusion::sql::sqlparser::ast::{
    DuplicateTreatment, Function, FunctionArg, FunctionArgExpr, FunctionArgumentClause, FunctionArguments,
};

use super::call::{Call, columns_read_by};
use super::order::sorted;
use super::places::{in_users_words, place_of_call};
use super::scope::{Aliases, Clause};
use super::{Binder, refuse};

/// The functions whose last argument may say whether to ignore NULL, each with that argument's position.
const WITH_NULL_FLAG: [(&str, usize); 4] =
    [("first_value", 1), ("last_value", 1), ("any_value", 1), ("nth_value", 2)];

impl Call {
    /// Makes a call of the parts that it takes out of `function`.
    pub fn of(binder: &Binder, function: &mut Function) -> Result<Self> {
        let name = name_of(function);
        let place = place_of_call(function);
        let mut call = Self {
            arguments: Vec::new(),
            is_distinct: false,
            is_within_group: !function.within_group.is_empty(),
            order: std::mem::take(&mut function.within_group),
            filter: function.filter.take().map(|it| *it),
            nulls: function.null_treatment.map(Into::into),
            window: function.over.take(),
            name,
            place,
        };
        let FunctionArguments::List(list) = &mut function.args else { return Ok(call) };
        call.is_distinct = list.duplicate_treatment == Some(DuplicateTreatment::Distinct);
        let takes_star = call.name == "count" && !call.is_distinct && list.args.len() == 1;
        for argument in std::mem::take(&mut list.args) {
            match argument {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => call.arguments.push(value),
                FunctionArg::Unnamed(FunctionArgExpr::Wildcard) if takes_star => {}
                other => {
                    refuse!(binder, place, Unsupported, "{} does not take the argument {other}", call.name)
                }
            }
        }
        for clause in std::mem::take(&mut list.clauses) {
            match clause {
                FunctionArgumentClause::IgnoreOrRespectNulls(it) if call.nulls.is_none() => {
                    call.nulls = Some(it.into())
                }
                FunctionArgumentClause::OrderBy(order) if call.order.is_empty() => call.order = order,
                other => refuse!(binder, place, Unsupported, "{} does not take {other}", call.name),
            }
        }
        Ok(call)
    }

    pub fn has_clauses(&self) -> bool {
        self.is_distinct
            || !self.order.is_empty()
            || self.filter.is_some()
            || self.nulls.is_some()
            || self.window.is_some()
    }
}

impl Binder<'_> {
    /// Binds an aggregate call, and returns the column that has its result.
    pub(super) fn aggregate_call(&mut self, function: Arc<AggregateUDF>, call: Call) -> Result<Expr> {
        let name = call.name.clone();
        let place = call.place;
        let aliases =
            if self.level().clause.aliases == Aliases::Never { Aliases::Never } else { Aliases::Last };
        let inside = Clause { aliases, ..Clause::of_rows("an aggregate") };
        let mut value =
            Expr::AggregateFunction(self.in_clause(inside, |binder| binder.aggregate(function, call))?);
        let depth = self.owner_of(std::slice::from_ref(&value));
        if depth + 1 < self.levels.len() {
            if has_subquery(&value) {
                refuse!(
                    self,
                    place,
                    Unsupported,
                    "an aggregate of an enclosing query cannot hold a subquery"
                );
            }
            value = self.as_seen_at(depth, value);
        }
        let level = &self.levels[depth];
        if !level.clause.takes_aggregates {
            refuse!(self, place, Invalid, "{} cannot hold an aggregate such as {name}", level.clause.name);
        } else if columns_read_by(&value).iter().any(|column| level.aggregates.has(column)) {
            refuse!(self, place, Invalid, "an aggregate cannot hold an aggregate");
        }
        let result = self.compute(depth, |level| &mut level.aggregates, &name, value)?;
        self.never_null(&name, result)
    }

    /// Puts a value for NULL where an aggregate has one even without rows in our dialects, but not in DataFusion.
    pub(super) fn never_null(&self, function: &str, result: Expr) -> Result<Expr> {
        let nothing = match (function, self.type_of(&result)?, self.provider.setting.dialect) {
            ("array_agg", DataType::List(item), _) => {
                ScalarValue::List(ScalarValue::new_list(&[], item.data_type(), true))
            }
            ("bit_or" | "bit_xor", number, SqlDialect::Mysql) => ScalarValue::new_zero(&number)?,
            _ => return Ok(result),
        };
        self.typed(or_else(result, lit(nothing)))
    }

    /// Returns the depth of the query that an aggregate belongs to, which is the innermost whose columns it reads.
    pub(super) fn owner_of(&self, values: &[Expr]) -> usize {
        let depths = values.iter().flat_map(columns_read_by).filter_map(|column| self.depth_of(&column));
        depths.max().unwrap_or(self.levels.len() - 1)
    }

    /// Returns the value as the query at that depth would write it.
    pub(super) fn as_seen_at(&self, depth: usize, value: Expr) -> Expr {
        replace(value, |part| match part {
            Expr::OuterReferenceColumn(_, column) if self.depth_of(column) == Some(depth) => {
                Some(column.clone().into())
            }
            _ => None,
        })
    }

    fn depth_of(&self, column: &Column) -> Option<usize> {
        self.levels.iter().rposition(|level| {
            level.columns.iter().any(|it| it.column == *column)
                || level.aggregates.has(column)
                || level.keys.has(column)
        })
    }

    /// Takes the flag of `last(x, true)` for IGNORE NULLS.
    pub(super) fn settle_null_flag(&mut self, call: &mut Call) -> Result<()> {
        if WITH_NULL_FLAG.contains(&(call.name.as_str(), call.arguments.len().wrapping_sub(1)))
            && let Some(flag) = call.arguments.pop()
        {
            call.nulls = match (self.constant(flag, "whether to ignore NULL")?, call.nulls) {
                (ScalarValue::Boolean(Some(true)), None) => Some(NullTreatment::IgnoreNulls),
                (ScalarValue::Boolean(Some(false)), None) => None,
                _ => refuse!(
                    self,
                    call.place,
                    Invalid,
                    "the last argument of {} is TRUE to ignore NULL, or FALSE",
                    call.name
                ),
            };
        }
        Ok(())
    }

    pub(super) fn aggregate(
        &mut self,
        mut function: Arc<AggregateUDF>,
        mut call: Call,
    ) -> Result<AggregateFunction> {
        self.settle_null_flag(&mut call)?;
        let Call { name, place, is_distinct, mut nulls, .. } = call;
        if name == "any_value" {
            // Our `any_value` always skips NULL, which Spark's may do.
            nulls = None;
            if !call.order.is_empty() {
                (function, nulls) = (first_value_udaf(), Some(NullTreatment::IgnoreNulls));
            }
        } else if name == "array_agg" {
            nulls.get_or_insert(NullTreatment::IgnoreNulls);
        } else if nulls.is_some() && !function.supports_null_handling_clause() {
            refuse!(self, place, Unsupported, "{name} does not take IGNORE NULLS or RESPECT NULLS");
        }
        let mut arguments = self.scalars(call.arguments)?;
        let mut order = Vec::<SortExpr>::new();
        for key in call.order {
            let key = sorted(self.scalar(key.expr)?, key.options);
            // A repeated key decides nothing, and DataFusion would miscount the keys.
            order.extend(order.iter().all(|it| it.expr != key.expr).then_some(key));
        }
        match (function.supports_within_group_clause(), order.as_slice()) {
            (true, [only]) if call.is_within_group || arguments.len() == 1 => {
                arguments.insert(0, only.expr.clone())
            }
            (true, [only]) if arguments.first() == Some(&only.expr) => {}
            (true, [_, ..]) => {
                refuse!(self, place, Invalid, "{name} is ordered by its value and nothing else")
            }
            (false, _) if call.is_within_group => {
                refuse!(self, place, Invalid, "{name} does not take WITHIN GROUP")
            }
            _ => {}
        }
        if name == "string_agg" && arguments.iter().any(|it| self.type_of(it).is_ok_and(|it| it.is_nested()))
        {
            refuse!(self, place, Invalid, "string_agg takes text, not an array, a map or a struct");
        } else if name == "count" && arguments.is_empty() {
            arguments.push(lit(1_i64));
        } else if let Some(value) = arguments.first_mut().filter(|_| function.has(Property::Interpolates)) {
            let found = self.type_of(value)?;
            if found != DataType::Float64 && (found.is_numeric() || found.is_null()) {
                *value = cast(std::mem::take(value), DataType::Float64);
            }
        }
        let filter = call.filter.map(|it| self.condition(it)).transpose()?.map(Box::new);
        let has_order = !order.is_empty();
        let call = AggregateFunction::new_udf(function, arguments, is_distinct, filter, order, nulls);
        let typed = self.typed(Expr::AggregateFunction(call)).and_then(|it| self.type_of(&it).map(|_| it));
        match typed.map_err(|error| self.at(place, in_users_words(&error, &format!("{name}(…)"))))? {
            Expr::AggregateFunction(mut call) => {
                if is_distinct && let Some(adapted) = honouring_distinct(&call.func) {
                    if has_order {
                        refuse!(self, place, Unsupported, "{name} does not take both DISTINCT and ORDER BY");
                    }
                    call.func = adapted;
                }
                Ok(call)
            }
            _ => refuse!(self, place, Unsupported, "{name} does not take such arguments"),
        }
    }
}
