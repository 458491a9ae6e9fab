//! The common type of values that meet, where DataFusion's choice would lose something.
//!
//! - A decimal beside a float becomes a double, as in Spark. Since `0.5` is a decimal here, `ratio > 0.5` would
//!   otherwise fail on NaN and on large values, and take small ones for zero.
//! - A date beside a timestamp, or beside a text with a time of day, becomes a timestamp that reaches the year 9999.
//! - A text that is compared with a decimal keeps all its digits. One that is a result beside a number stays text.
//! - A boolean beside a number is 0 or 1.

use chrono::{NaiveTime, Utc};
use datafusion::arrow::compute::kernels::cast_utils::string_to_datetime;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRewriter};
use datafusion::logical_expr::{Expr, ExprSchemable, Operator, cast};
use datafusion::optimizer::analyzer::type_coercion::TypeCoercionRewriter;

use super::Builtin;
use super::convert::with_own_casts;
use crate::cube::expressions::subquery_of;
use crate::error::{Result, failure};
use crate::rows::TIMESTAMP;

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
            align_compared([&mut *binary.left, &mut *binary.right], schema)
        }
        Expr::Between(between) => {
            align_compared([&mut *between.expr, &mut *between.low, &mut *between.high], schema)
        }
        Expr::InList(within) => {
            align_compared([&mut *within.expr].into_iter().chain(&mut within.list), schema)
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
        Expr::ScalarFunction(call) => match call.func.name() {
            "greatest" | "least" | "nullif" => align_compared(&mut call.args, schema),
            "coalesce" | "make_array" => align_results(&mut call.args, schema),
            "nvl2" => align_results(call.args.iter_mut().skip(1), schema),
            _ => Ok(()),
        },
        _ => Ok(()),
    }
}

/// Midnight does not count, so that such a comparison stays one of dates, by which scans skip files.
fn has_time_of_day(expression: &Expr) -> bool {
    text_in(expression).is_some_and(is_time_of_day)
}

pub fn is_time_of_day(text: &str) -> bool {
    text.len() > "2024-02-29".len()
        && string_to_datetime(&Utc, text).is_ok_and(|moment| moment.time() != NaiveTime::MIN)
}

fn typed<'a>(
    peers: impl IntoIterator<Item = &'a mut Expr>,
    schema: &DFSchema,
) -> Result<Vec<(DataType, &'a mut Expr)>> {
    peers.into_iter().map(|peer| Ok((peer.get_type(schema)?, peer))).collect()
}

fn align_compared<'a>(peers: impl IntoIterator<Item = &'a mut Expr>, schema: &DFSchema) -> Result<()> {
    let mut peers = typed(peers, schema)?;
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
    let typed = typed(peers, schema)?;
    let any = |test: fn(&DataType) -> bool| typed.iter().any(|(found, _)| test(found));
    let (has_float, has_number) = (any(DataType::is_floating), any(DataType::is_numeric));
    let timestamp = typed.iter().find_map(|(found, peer)| match found {
        DataType::Timestamp(..) => Some(found.clone()),
        _ => has_time_of_day(peer).then_some(TIMESTAMP),
    });
    for (found, peer) in typed {
        let common = match (found, &timestamp) {
            (found, _) if found.is_decimal() && has_float => DataType::Float64,
            (DataType::Boolean, _) if has_number => DataType::Int64,
            (DataType::Date32, Some(timestamp)) => timestamp.clone(),
            _ => continue,
        };
        *peer = cast(std::mem::take(peer), common);
    }
    Ok(())
}
