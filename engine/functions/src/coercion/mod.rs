//! Casts values that are compared or combined to a common type, where DataFusion's choice would lose something.
//!
//! - A decimal beside a float becomes a double, as in Spark. Since `0.5` is a decimal here, `ratio > 0.5` would
//!   otherwise fail on NaN and on large values, and take small ones for zero.
//! - A date beside a timestamp, or beside a text with a time of day, becomes a timestamp that reaches the year 9999.
//! - A text beside a timestamp becomes one of its type.
//! - Intervals get the finest of their types, and those of months do not meet those of days.
//! - A text that is compared with a decimal keeps all its digits. One that is a result beside a number stays text.
//! - A boolean beside a number is 0 or 1.
//!
//! ```sql
//! -- before: ratio is a DOUBLE, and day is a DATE
//! WHERE ratio > 0.5 AND day < '2024-02-29 13:00:00'
//! -- after
//! WHERE ratio > CAST(0.5 AS DOUBLE) AND CAST(day AS TIMESTAMP) < CAST('2024-02-29 13:00:00' AS TIMESTAMP)
//! ```

mod interval_text;

use chrono::{NaiveDateTime, NaiveTime};
use cubegate_base::error::{Result, bail, failure};
use cubegate_base::expressions::subquery_of;
use cubegate_base::rows::TIMESTAMP;
use cubegate_protocol::text::type_name;
use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRewriter};
use datafusion::logical_expr::{Cast, Expr, ExprSchemable, Operator, TryCast, cast};
use datafusion::optimizer::analyzer::type_coercion::TypeCoercionRewriter;

use self::interval_text::as_written;
use crate::builtin::Builtin;
use crate::cast::{are_shuffled, converted_type, have_other_names, renamed, require_cast, with_own_casts};
use crate::declared::HasProperties;
use crate::operator::{count_days, has_digits, is_date_number, require_only_intervals};
use crate::property::Property;
use crate::time::{IntervalField, is_interval, read_clock, ticks_of};

/// Adds the casts that operands need. Ours come first, and then DataFusion's, so that each operand's type is final.
pub fn coerce(expression: Expr, schema: &DFSchema) -> Result<Expr> {
    let mut stock = TypeCoercionRewriter::new(schema);
    let coerced = expression.transform_up(|mut part| {
        if subquery_of(&part).is_some() {
            return Ok(Transformed::no(part));
        }
        align_operands(&mut part, schema)?;
        stock.f_up(part)
    });
    with_own_casts(coerced?.data, schema)
}

fn align_operands(expression: &mut Expr, schema: &DFSchema) -> Result<()> {
    match expression {
        Expr::ScalarFunction(call) if Builtin::may_be_shared(&call.func) => {
            Builtin::share_between_dialects(call, schema)
        }
        Expr::BinaryExpr(binary) if !binary.op.is_logic_operator() && binary.op != Operator::StringConcat => {
            if binary.op.is_numerical_operators() && binary.left.get_type(schema)?.is_temporal() {
                return Ok(());
            }
            align_compared([&mut *binary.left, &mut *binary.right], schema)
        }
        Expr::Between(between) => {
            align_compared([&mut *between.expr, &mut *between.low, &mut *between.high], schema)
        }
        Expr::InList(within) => {
            align_compared([&mut *within.expr].into_iter().chain(&mut within.list), schema)
        }
        Expr::Cast(Cast { expr, field }) | Expr::TryCast(TryCast { expr, field }) => {
            require_cast(&expr.get_type(schema)?, field.data_type())?;
            if field.data_type().is_string()
                && is_interval(&expr.get_type(schema)?)
                && let Some(text) = as_written(expr)
            {
                **expr = text;
            }
            Ok(())
        }
        Expr::ScalarFunction(call) if is_date_number(&call.func) => {
            if !has_digits(&call.args[0].get_type(schema)?) {
                *expression = call.args.swap_remove(0);
            }
            Ok(())
        }
        Expr::Like(like) if like.expr.get_type(schema)?.is_nested() => {
            Err(failure!(Invalid, "LIKE needs a text, not an array, a map or a struct"))
        }
        Expr::Like(like) => {
            if !like.expr.get_type(schema)?.is_string() {
                *like.expr = cast(std::mem::take(&mut like.expr), DataType::Utf8View);
            }
            Ok(())
        }
        Expr::Case(case) => {
            let (whens, thens): (Vec<_>, Vec<_>) =
                case.when_then_expr.iter_mut().map(|(when, then)| (&mut **when, &mut **then)).unzip();
            align_compared(whens.into_iter().chain(case.expr.as_deref_mut()), schema)?;
            align_results(thens.into_iter().chain(case.else_expr.as_deref_mut()), schema)
        }
        Expr::ScalarFunction(call) => match call.func.properties() {
            _ if call.func.has(Property::ComparesValues) => align_compared(&mut call.args, schema),
            properties
                if let Some(Property::ReturnsArguments(first)) =
                    properties.iter().find(|it| matches!(it, Property::ReturnsArguments(_))) =>
            {
                align_results(call.args.iter_mut().skip(*first), schema)
            }
            _ if call.func.has(Property::ComparesItems) => {
                let name = call.name();
                match call.args.first().map(|it| it.get_type(schema)).transpose()? {
                    // DataFusion would take a NULL within an item for the greatest.
                    Some(DataType::List(item)) if item.data_type().is_nested() => {
                        bail!(Unsupported, "{name} does not take arrays or structs as items; use sort_array")
                    }
                    _ => Ok(()),
                }
            }
            _ if call.func.has(Property::ExtractsField) => take_epoch_of_interval(expression, schema),

            _ => Ok(()),
        },
        _ => Ok(()),
    }
}

/// Turns the `EPOCH` of an interval into its length in seconds, and refuses other fields. Those that Spark has never
/// come here. DataFusion would drop the fraction from `EPOCH`, and give the whole interval for such a field as
/// `MILLISECOND`.
fn take_epoch_of_interval(date_part: &mut Expr, schema: &DFSchema) -> Result<()> {
    if let Expr::ScalarFunction(call) = date_part
        && let [field, value] = &mut call.args[..]
        && is_interval(&value.get_type(schema)?)
    {
        match text_in(field) {
            Some(field) if field.eq_ignore_ascii_case("epoch") => {}
            Some(field) => bail!(Invalid, "an interval has no {}", field.to_uppercase()),
            None => bail!(Invalid, "the field of an interval must be written out, such as 'DAY'"),
        }
        *date_part = cast(cast(std::mem::take(value), IntervalField::Second.data_type()), DataType::Float64);
    }
    Ok(())
}

/// Whether a comparison with this text can get another common type than a comparison with most other texts.
pub fn decides_common_type(text: &str) -> bool {
    read_clock(text).is_some_and(|moment| has_time_of_day(moment) || is_far_off(moment))
}

/// Midnight is no time of day here, so that a comparison with it stays one of dates, by which scans skip files.
fn has_time_of_day(moment: NaiveDateTime) -> bool {
    moment.time() != NaiveTime::MIN
}

fn is_far_off(moment: NaiveDateTime) -> bool {
    ticks_of(moment, TimeUnit::Nanosecond).is_none()
}

/// Returns the time that a constant names. The constant is a text, cast or not, or a date or timestamp parameter.
fn moment_in(expression: &Expr) -> Option<NaiveDateTime> {
    match expression {
        Expr::Cast(Cast { expr, .. }) => moment_in(expr),
        Expr::ScalarFunction(call) if converted_type(&call.func).is_some() => moment_in(&call.args[0]),
        Expr::Literal(value, _) => read_clock(value.cast_to(&DataType::Utf8).ok()?.try_as_str()??),
        _ => None,
    }
}

fn typed<'a>(
    peers: impl IntoIterator<Item = &'a mut Expr>,
    schema: &DFSchema,
) -> Result<Vec<(DataType, &'a mut Expr)>> {
    peers.into_iter().map(|peer| Ok((peer.get_type(schema)?, peer))).collect()
}

fn align_compared<'a>(peers: impl IntoIterator<Item = &'a mut Expr>, schema: &DFSchema) -> Result<()> {
    let mut peers = typed(peers, schema)?;
    let first = peers.iter().map(|(found, _)| found).find(|found| found.is_nested()).cloned();
    for ((found, peer), first) in peers.iter_mut().zip(first.iter().cycle()) {
        if are_shuffled(found, first) || have_other_names(found, first) {
            **peer = cast(cast(std::mem::take(peer), renamed(found, &DataType::Null)), renamed(found, first));
        }
    }
    if peers.iter().any(|(found, _)| found.is_decimal()) {
        for (_, text) in peers.iter_mut().filter(|(found, _)| found.is_string()) {
            let digits = text_in(text).filter(|digits| digits.len() <= 38 && !digits.contains(['e', 'E']));
            let exact = digits.map(|digits| {
                DataType::Decimal128(
                    digits.len().max(1) as u8,
                    digits.split_once('.').map_or(0, |(_, fraction)| fraction.len() as i8),
                )
            });
            **text = cast(std::mem::take(text), exact.unwrap_or(DataType::Float64));
        }
    }
    align(peers.into_iter().map(|(_, peer)| peer), schema)
}

fn align_results<'a>(peers: impl IntoIterator<Item = &'a mut Expr>, schema: &DFSchema) -> Result<()> {
    let mut peers = typed(peers, schema)?;
    if let Some((first, _)) = peers.iter().find(|(found, _)| found.is_nested())
        && let Some((other, _)) = peers.iter().find(|(found, _)| are_shuffled(found, first))
    {
        bail!(
            Invalid,
            "{} and {} have their fields in another order; CAST one to the other",
            type_name(first),
            type_name(other)
        );
    }
    let has_text = peers.iter().any(|(found, _)| found.is_string());
    let has_words = peers.iter().any(|(_, peer)| {
        text_in(peer).is_some_and(|text| !text.starts_with(|first: char| first.is_ascii_digit()))
    });
    for (found, peer) in &mut peers {
        if found.is_numeric() && has_text || found.is_temporal() && has_words {
            **peer = cast(std::mem::take(peer), DataType::Utf8View);
        }
    }
    align(peers.into_iter().map(|(_, peer)| peer), schema)
}

fn text_in(expression: &Expr) -> Option<&str> {
    expression.as_literal()?.try_as_str()?
}

fn align<'a>(peers: impl IntoIterator<Item = &'a mut Expr>, schema: &DFSchema) -> Result<()> {
    let mut typed = typed(peers, schema)?;
    count_days(&mut typed, schema);
    let any = |test: fn(&DataType) -> bool| typed.iter().any(|(found, _)| test(found));
    let has_float = any(DataType::is_floating);
    let has_number = any(DataType::is_numeric);
    let has_date = any(|found| *found == DataType::Date32);
    let timestamp = common_timestamp(&typed);
    let interval = common_interval(&typed)?;
    for (found, peer) in typed {
        let common = match (&found, &timestamp, interval) {
            (found, ..) if found.is_decimal() && has_float => DataType::Float64,
            (DataType::Boolean, ..) if has_number => DataType::Int64,
            (DataType::Date32 | DataType::Timestamp(..), Some(timestamp), _) => timestamp.clone(),
            (found, Some(timestamp), _) if found.is_string() => timestamp.clone(),
            (found, ..) if found.is_string() && has_date => DataType::Date32,
            (found, _, Some(last)) if is_interval(found) => last.data_type(),
            _ => continue,
        };
        if common != found {
            *peer = cast(std::mem::take(peer), common);
        }
    }
    Ok(())
}

/// Returns the timestamp type in which the peers meet, if they need one. The type has nanoseconds only if a peer has
/// them, and no constant lies beyond the years that they can hold.
fn common_timestamp(peers: &[(DataType, &mut Expr)]) -> Option<DataType> {
    let timestamps = Vec::from_iter(peers.iter().filter_map(|(found, _)| match found {
        DataType::Timestamp(unit, zone) => Some((*unit, zone)),
        _ => None,
    }));
    if timestamps.is_empty() {
        let has_date = peers.iter().any(|(found, _)| *found == DataType::Date32);
        let mut moments = peers.iter().filter_map(|(_, peer)| read_clock(text_in(peer)?));
        return (has_date && moments.any(has_time_of_day)).then_some(TIMESTAMP);
    }
    let is_fine = timestamps.iter().any(|(unit, _)| *unit == TimeUnit::Nanosecond)
        && !peers.iter().filter_map(|(_, peer)| moment_in(peer)).any(is_far_off);
    let zone = timestamps.iter().find_map(|(_, zone)| (*zone).clone());
    Some(DataType::Timestamp(if is_fine { TimeUnit::Nanosecond } else { TimeUnit::Microsecond }, zone))
}

fn common_interval(peers: &[(DataType, &mut Expr)]) -> Result<Option<IntervalField>> {
    let mut fields = peers.iter().filter_map(|(found, _)| IntervalField::last_of(found));
    let Some(first) = fields.next() else { return Ok(None) };
    require_only_intervals(peers)?;
    fields.try_fold(first, IntervalField::common).map(Some)
}
