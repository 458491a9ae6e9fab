//! Gets a year or a month from a dimension that holds a finer grain of the same time.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::logical_expr::{Cast, Expr, ExprSchemable, ident};

use super::dimension_column;
use crate::catalog::ItemId;
use crate::function::Unit;

/// The place of the time among a call's arguments, and the unit within which the result stays the same.
fn grain_of_call(name: &str, arguments: &[Expr]) -> Option<(usize, Unit)> {
    let written = |place: usize| arguments.get(place)?.as_literal()?.try_as_str()?;
    let (place, unit) = match name {
        "date_trunc" => (1, written(0)?),
        "trunc_date" => (0, written(1)?),
        "year" | "quarter" | "month" | "day" | "hour" | "minute" => (0, name),
        "dayofweek" | "weekday" | "dayofyear" => (0, "day"),
        "weekofyear" => (0, "week"),
        "last_day" => (0, "month"),
        _ => return None,
    };
    Some((place, Unit::named(unit).ok()?))
}

/// The time that the expression reads, and its grain.
fn grain_of(expression: &Expr) -> Option<(&Expr, Unit)> {
    match expression {
        Expr::Cast(Cast { expr, field }) if *field.data_type() == DataType::Date32 => Some((expr, Unit::DAY)),
        Expr::ScalarFunction(call) => {
            grain_of_call(call.name(), &call.args).map(|(place, unit)| (&call.args[place], unit))
        }
        _ => None,
    }
}

pub fn from_finer_grain(
    expression: &Expr,
    dimensions: &[(&Expr, ItemId)],
    schema: &DFSchema,
) -> Option<Expr> {
    let (time, wanted) = grain_of(expression)?;
    let is_time = |found: DataType| matches!(found, DataType::Date32 | DataType::Timestamp(..));
    let is_start = |dimension: &Expr| !matches!(dimension, Expr::ScalarFunction(call) if !["date_trunc", "trunc_date"].contains(&call.name()));
    let fits = |dimension: &Expr| {
        is_start(dimension)
            && grain_of(dimension).is_some_and(|(of, stored)| of == time && stored.nests_in(wanted))
    };
    let (_, id) = dimensions
        .iter()
        .find(|(dimension, _)| fits(dimension))
        .filter(|_| time.get_type(schema).is_ok_and(is_time))?;
    let (mut replaced, stored) = (expression.clone(), ident(dimension_column(*id)));
    match &mut replaced {
        Expr::ScalarFunction(call) => {
            let (place, _) = grain_of_call(call.name(), &call.args)?;
            call.args[place] = stored;
        }
        Expr::Cast(cast) => *cast.expr = stored,
        _ => return None,
    }
    Some(replaced)
}
