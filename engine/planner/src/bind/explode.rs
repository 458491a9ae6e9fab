//! Binds `explode`, `posexplode` and `UNNEST`, which give a row for each item of an array or a map.

use std::ops::ControlFlow;

use cubegate_base::error::Result;
use cubegate_base::plans::{extend, named};
use cubegate_protocol::text::type_name;
use cubegate_syntax::ast::call;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Column, NullHandling, TableReference, UnnestOptions};
use datafusion::functions_nested::expr_fn::{array_length, map_keys, map_values, range};
use datafusion::logical_expr::expr::Unnest as Items;
use datafusion::logical_expr::{Expr, LogicalPlan, Unnest, cast, lit};
use datafusion::sql::sqlparser::ast::{self, FunctionArg, FunctionArgExpr, Ident, LateralView, TableFactor};
use datafusion::sql::sqlparser::tokenizer::Location;

use super::call::Call;
use super::kept_order::unordered;
use super::places::{first_place, place_of};
use super::scope::{Clause, Computed};
use super::{Binder, Named, Relation, lower, refuse};

/// The functions that are tables if their arguments are constants. Otherwise each row has an array of its own.
const SERIES: [&str; 2] = ["generate_series", "range"];
const GENERATORS: [&str; 3] = ["explode", "posexplode", "unnest"];

/// A call in FROM that gives a row for each item.
pub struct Generator {
    name: String,
    place: Location,
    arguments: Vec<ast::Expr>,
    table: Option<Ident>,
    columns: Vec<Ident>,
    /// Whether a row without items is kept.
    pub is_outer: bool,
}

impl Generator {
    pub fn of(factor: &TableFactor) -> Option<Self> {
        let plain = |arguments: &[FunctionArg]| {
            let values = arguments.iter().map(|argument| match argument {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => Some(value.clone()),
                _ => None,
            });
            values.collect::<Option<Vec<_>>>()
        };
        let (name, mut arguments, alias) = match factor {
            TableFactor::UNNEST {
                alias, array_exprs, with_offset: false, with_ordinality: false, ..
            } => ("unnest".to_owned(), array_exprs.clone(), alias),
            TableFactor::Table { name, args: Some(it), alias, .. } => {
                (name.to_string(), plain(&it.args)?, alias)
            }
            TableFactor::Function { name, args, alias, with_ordinality: false, .. } => {
                (name.to_string(), plain(args)?, alias)
            }
            _ => return None,
        };
        let mut columns = Vec::from_iter(alias.iter().flat_map(|it| &it.columns).map(|it| it.name.clone()));
        let place = first_place(&arguments);
        let table = alias.as_ref().map(|it| it.name.clone());
        let name = name.to_lowercase();
        if SERIES.contains(&name.as_str()) && varies(&arguments) {
            arguments = vec![ast::Expr::Function(call(&name, arguments))];
            columns.extend(columns.is_empty().then(|| Ident::new("value")));
        } else if !GENERATORS.contains(&name.as_str()) {
            return None;
        }
        Some(Self { name, place, arguments, table, columns, is_outer: false })
    }
}

fn varies(arguments: &Vec<ast::Expr>) -> bool {
    let found = ast::visit_expressions(arguments, |part| match part {
        ast::Expr::Identifier(_) | ast::Expr::CompoundIdentifier(_) | ast::Expr::Subquery(_) => {
            ControlFlow::Break(())
        }
        _ => ControlFlow::Continue(()),
    });
    found.is_break()
}

fn is_array(data_type: &DataType) -> bool {
    matches!(data_type, DataType::List(_) | DataType::LargeList(_) | DataType::FixedSizeList(..))
}

/// Unnests the arrays into their columns. Several arrays are read side by side.
fn items_of(plan: LogicalPlan, arrays: Vec<(Expr, Column)>, is_outer: bool) -> Result<LogicalPlan> {
    let columns = Vec::from_iter(arrays.iter().map(|(_, column)| column.clone()));
    let plan = extend(plan, arrays.into_iter().map(|(array, column)| named(array, &column)).collect())?;
    let nulls = if is_outer { NullHandling::PreserveAndExpandEmpty } else { NullHandling::Drop };
    Unnest::try_new(plan.into(), columns, UnnestOptions::new().with_null_handling(nulls))
        .map(LogicalPlan::Unnest)
}

impl Binder<'_> {
    pub(super) fn lateral_view(&mut self, rows: Relation, view: LateralView) -> Result<Relation> {
        let place = place_of(&view.lateral_view_name);
        let call = match view.lateral_view {
            ast::Expr::Function(mut function) => Some(Call::of(self, &mut function)?),
            _ => None,
        };
        let Some(Call { name, arguments, .. }) = call.filter(|it| {
            GENERATORS.contains(&it.name.as_str()) && !it.has_clauses() && it.arguments.len() == 1
        }) else {
            refuse!(self, place, Unsupported, "LATERAL VIEW takes explode or posexplode of one array or map")
        };
        // Normalization has turned `explode` into `unnest`.
        let name = name.replace("unnest", "explode");
        let table = view.lateral_view_name.0.last().and_then(|part| part.as_ident()).cloned();
        let generator = Generator {
            name,
            place,
            arguments,
            table,
            columns: view.lateral_col_alias,
            is_outer: view.outer,
        };
        self.explode(rows, generator)
    }

    /// Pairs each row with each of its items.
    pub(super) fn explode(&mut self, rows: Relation, generator: Generator) -> Result<Relation> {
        let Generator { name, place, arguments, table, columns, is_outer } = generator;
        let values =
            self.seeing(rows.columns.clone(), Clause::of_rows("FROM"), |binder| binder.scalars(arguments))?;
        let mut arrays = Vec::new();
        for value in values {
            match self.type_of(&value)? {
                DataType::Map(..) => {
                    arrays.extend([("key", map_keys(value.clone())), ("value", map_values(value))])
                }
                found if is_array(&found) => arrays.push(("col", value)),
                other => {
                    refuse!(self, place, Invalid, "{name} takes an array or a map, not {}", type_name(&other))
                }
            }
        }
        let Some((_, first)) = arrays.first() else {
            refuse!(self, place, Invalid, "{name} takes an array or a map")
        };
        if name == "posexplode" {
            let length = cast(array_length(first.clone()), DataType::Int64);
            arrays.insert(0, ("pos", range(lit(0_i64), length, lit(1_i64))));
        }
        if !columns.is_empty() && columns.len() != arrays.len() {
            refuse!(
                self,
                place,
                Invalid,
                "{name} gives {} columns, but {} are named",
                arrays.len(),
                columns.len()
            );
        }
        let names = Vec::from_iter(
            arrays.iter().zip(0..).map(|((usual, _), it)| columns.get(it).map_or((*usual).to_owned(), lower)),
        );
        let arrays = arrays
            .into_iter()
            .zip(&names)
            .map(|((_, array), name)| Ok((self.typed(array)?, self.names.column(name))));
        let width = rows.plan.schema().fields().len();
        let plan = items_of(unordered(rows.plan), arrays.collect::<Result<_>>()?, is_outer)?;
        let added = plan.schema().fields()[width..].iter().zip(names).map(|(field, name)| Named {
            table: table.as_ref().map(|it| TableReference::bare(lower(it))),
            name,
            column: Column::new_unqualified(field.name()),
            data_type: field.data_type().clone(),
            is_hidden: false,
        });
        Ok(Relation { columns: rows.columns.into_iter().chain(added).collect(), plan })
    }

    /// Binds a generator's call in the select list, and returns the column for its items.
    pub(super) fn generated(&mut self, call: Call) -> Result<Expr> {
        let clause = self.level().clause;
        if !clause.takes_generators {
            refuse!(self, call.place, Invalid, "{} cannot hold explode; use LATERAL VIEW", clause.name);
        } else if call.has_clauses() || call.arguments.len() != 1 {
            refuse!(self, call.place, Invalid, "explode takes one array");
        }
        let array = self.scalars(call.arguments)?.remove(0);
        if !is_array(&self.type_of(&array)?) {
            refuse!(
                self,
                call.place,
                Invalid,
                "in the select list, explode takes an array; use LATERAL VIEW for a map"
            );
        }
        let items = Expr::Unnest(Items { expr: array.into(), outer: call.name == "unnest_outer" });
        self.compute(self.levels.len() - 1, |level| &mut level.generators, "item", items)
    }

    /// Adds the columns of the select list's calls. One that reads another's items comes after it.
    pub(super) fn generate(&mut self, mut plan: LogicalPlan, mut calls: Computed) -> Result<LogicalPlan> {
        while !calls.0.is_empty() {
            let (later, now): (Vec<_>, Vec<_>) =
                calls.0.iter().cloned().partition(|(it, _)| calls.is_read_by(it));
            let is_outer = now.iter().any(|(it, _)| matches!(it, Expr::Unnest(it) if it.outer));
            let arrays = now.into_iter().map(|(call, column)| match call {
                Expr::Unnest(it) => (*it.expr, column),
                other => (other, column),
            });
            (plan, calls) = (items_of(plan, arrays.collect(), is_outer)?, Computed(later));
        }
        Ok(plan)
    }
}
