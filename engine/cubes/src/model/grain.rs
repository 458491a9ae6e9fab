//! Derives a year, a month or a comparison from a dimension that holds the same time at a grain that is fine enough.
//!
//! ```sql
//! -- The cuboid has the dimension date_trunc('MONTH', sold_at) AS month.
//! SELECT year(sold_at) FROM sales WHERE sold_at >= TIMESTAMP '2024-03-01 00:00:00'
//! -- becomes
//! SELECT year(month) FROM cuboid WHERE CAST(month AS TIMESTAMP) >= TIMESTAMP '2024-03-01 00:00:00'
//! ```

use chrono::NaiveDateTime;
use cubegate_base::expressions::constant;
use cubegate_base::rows::time_in;
use cubegate_functions::declared::HasProperties;
use cubegate_functions::property::Property;
use cubegate_functions::time::Unit;
use cubegate_storage::catalog::ItemId;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{Between, BinaryExpr, Cast, Expr, ExprSchemable, Operator, cast, ident};
use datafusion::scalar::ScalarValue;

use super::dimension_column;

/// The place of the time among a call's arguments, and the unit within which the result stays the same.
fn grain_of_call(call: &ScalarFunction) -> Option<(usize, Unit)> {
    let written = |place: usize| call.args.get(place)?.as_literal()?.try_as_str()?;
    let (place, unit) = call.func.properties().iter().find_map(|property| match *property {
        Property::TruncatesTime { time, unit } => Some((time, written(unit)?)),
        Property::PartOfTime(unit) => Some((0, unit)),
        _ => None,
    })?;
    Some((place, Unit::named(unit).ok()?))
}

/// The time that the expression reads, and its grain.
fn grain_of(expression: &Expr) -> Option<(&Expr, Unit)> {
    match expression {
        Expr::Cast(Cast { expr, field }) if *field.data_type() == DataType::Date32 => Some((expr, Unit::DAY)),
        Expr::ScalarFunction(call) => grain_of_call(call).map(|(place, unit)| (&call.args[place], unit)),
        _ => None,
    }
}

/// The dimension that holds the start of a unit of `time`, if that unit `fits`.
fn start_of(time: &Expr, fits: impl Fn(Unit) -> bool, dimensions: &[(&Expr, ItemId)]) -> Option<Expr> {
    let truncates = |property: &Property| matches!(property, Property::TruncatesTime { .. });
    let is_start = |dimension: &Expr| match dimension {
        Expr::ScalarFunction(call) => call.func.properties().iter().any(truncates),
        _ => true,
    };
    let is_fit = |dimension: &Expr| {
        is_start(dimension) && grain_of(dimension).is_some_and(|(of, unit)| of == time && fits(unit))
    };
    dimensions.iter().find(|(dimension, _)| is_fit(dimension)).map(|(_, id)| ident(dimension_column(*id)))
}

/// The moment at which `time operator bound` changes from true to false, or back.
fn edge(operator: Operator, bound: &Expr) -> Option<NaiveDateTime> {
    let (bound, is_before) = (constant(bound)?, matches!(operator, Operator::Lt | Operator::GtEq));
    let moment = |ticks| time_in(&ScalarValue::TimestampMicrosecond(Some(ticks), None));
    match bound {
        ScalarValue::Date32(Some(day)) if is_before || matches!(operator, Operator::LtEq | Operator::Gt) => {
            moment((i64::from(day) + i64::from(!is_before)).checked_mul(86_400_000_000)?)
        }
        ScalarValue::TimestampMicrosecond(Some(micros), None) if is_before => moment(micros),
        ScalarValue::TimestampNanosecond(Some(nanos), None) if is_before && nanos % 1000 == 0 => {
            moment(nanos / 1000)
        }
        _ => None,
    }
}

/// A comparison whose bounds lie between units is the same for a time as for the start of its unit.
fn from_bounds(expression: &Expr, dimensions: &[(&Expr, ItemId)], schema: &DFSchema) -> Option<Expr> {
    let mut replaced = expression.clone();
    let (time, edges) = match &mut replaced {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => (left, vec![edge(*op, right)?]),
        Expr::Between(Between { expr, low, high, .. }) => {
            (expr, vec![edge(Operator::GtEq, low)?, edge(Operator::LtEq, high)?])
        }
        _ => return None,
    };
    let fits = |unit: Unit| edges.iter().all(|edge| unit.start_of(*edge).is_ok_and(|start| start == *edge));
    **time = cast(start_of(time, fits, dimensions)?, time.get_type(schema).ok()?);
    Some(replaced)
}

pub fn from_finer_grain(
    expression: &Expr,
    dimensions: &[(&Expr, ItemId)],
    schema: &DFSchema,
) -> Option<Expr> {
    let is_time =
        |time: &Expr| matches!(time.get_type(schema), Ok(DataType::Date32 | DataType::Timestamp(..)));
    if let Expr::BinaryExpr(BinaryExpr { left: time, .. }) | Expr::Between(Between { expr: time, .. }) =
        expression
    {
        return (matches!(**time, Expr::Column(_)) && is_time(time))
            .then(|| from_bounds(expression, dimensions, schema))?;
    }
    let (time, wanted) = grain_of(expression)?;
    let stored = start_of(time, |unit| unit.nests_in(wanted), dimensions).filter(|_| is_time(time))?;
    let mut replaced = expression.clone();
    match &mut replaced {
        Expr::ScalarFunction(call) => {
            let (place, _) = grain_of_call(call)?;
            call.args[place] = stored;
        }
        Expr::Cast(cast) => *cast.expr = stored,
        _ => return None,
    }
    Some(replaced)
}
