//! Finds the slots that a query's conditions rule out. A slot stays whenever that is in doubt.

use std::collections::BTreeSet;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::compute::{concat_batches, filter, sort};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Cast, Expr};
use datafusion::scalar::ScalarValue;
use futures::TryStreamExt;

use super::implication::tests_in;
use super::joins::Matched;
use crate::compute::Lane;
use crate::context::Context;
use crate::cube::block::{table_alias, tables_in};
use crate::cube::expressions::{has_subquery, is_widening};
use crate::cube::partition::{OverColumn, Partition};
use crate::cube::{Join, Slot, Standing, lookups};
use crate::error::Result;
use crate::execute::run_plan;
use crate::source::is_timeless;

const LONGEST_CALENDAR: usize = 100_000;

pub fn slots_ruled_out(context: &Context, standing: &Standing, matched: &Matched) -> BTreeSet<Slot> {
    let Some(partition) = &standing.model.partition else { return BTreeSet::new() };
    let by_column =
        matched.conditions.iter().map(|condition| by_comparison(context, standing, partition, condition));
    let is_by_column = |join: &&Join| matches!(&join.keys[..], [key] if key.identical && key.foreign.try_as_col() == Some(&partition.column));
    let calendars =
        standing.model.joins.iter().filter(is_by_column).filter(|join| matched.is_inner(join)).take(1);
    let by_lookup = calendars.map(|join| by_calendar(context, standing, join, &matched.conditions));
    by_column.chain(by_lookup).flatten().flatten().collect()
}

/// Whether the expression never falls as the column rises.
fn rises_with(expression: &Expr, partition: &Partition) -> bool {
    let is_plain_time = |of: &DataType| matches!(of, DataType::Date32 | DataType::Timestamp(_, None));
    let is_time = is_plain_time(&partition.data_type);
    match expression {
        Expr::Column(column) => *column == partition.column,
        Expr::Cast(Cast { expr, field }) if is_time => {
            is_plain_time(field.data_type()) && rises_with(expr, partition)
        }
        Expr::Cast(Cast { expr, field }) => {
            expr.try_as_col() == Some(&partition.column)
                && is_widening(&partition.data_type, field.data_type())
        }
        Expr::ScalarFunction(call) if is_time => match (call.name(), &call.args[..]) {
            ("year", [time]) | ("date_trunc", [Expr::Literal(..), time]) => rises_with(time, partition),
            _ => false,
        },
        _ => false,
    }
}

fn dated(standing: &Standing) -> impl Iterator<Item = (Slot, &(ScalarValue, ScalarValue))> {
    standing.bounds.iter().filter_map(|(slot, bounds)| Some((*slot, bounds.as_ref()?)))
}

fn by_comparison(
    context: &Context,
    standing: &Standing,
    partition: &Partition,
    condition: &Expr,
) -> Result<Vec<Slot>> {
    let (mut tests, mut ruled_out) = (tests_in(condition).unwrap_or_default(), Vec::new());
    // `year(day) = 2024` compares as BIGINT.
    let unwidened = |subject: &'_ Expr| match subject {
        Expr::Cast(Cast { expr, field }) if *field.data_type() == DataType::Int64 => {
            matches!(&**expr, Expr::ScalarFunction(call) if call.name() == "year")
                && rises_with(expr, partition)
        }
        _ => false,
    };
    tests.retain(|test| rises_with(test.subject, partition) || unwidened(test.subject));
    for test in tests {
        ruled_out.push(None);
        let bounds = ScalarValue::iter_to_array(
            dated(standing).flat_map(|(_, (least, greatest))| [least.clone(), greatest.clone()]),
        )?;
        let values = OverColumn::new(context, test.subject, &partition.data_type)?.of(bounds)?;
        for (place, (slot, _)) in dated(standing).enumerate() {
            let [least, greatest] =
                [2 * place, 2 * place + 1].map(|place| ScalarValue::try_from_array(&values, place));
            ruled_out.extend((!test.may_pass_between(&least?, &greatest?)).then_some(slot));
        }
    }
    Ok(ruled_out)
}

/// The conditions on the lookup leave some of its keys, and a slot that spans none of those has no row to give.
fn by_calendar(
    context: &Context,
    standing: &Standing,
    join: &Join,
    conditions: &[Expr],
) -> Result<Vec<Slot>> {
    let is_own = |it: &&Expr| tables_in(it) == [join.position].into() && is_timeless(it) && !has_subquery(it);
    let Some(condition) = conjunction(conditions.iter().filter(is_own).cloned()) else {
        return Ok(Vec::new());
    };
    let Some(rows) = calendar(context, standing, join)? else { return Ok(Vec::new()) };
    let schema = DFSchema::try_from_qualified_schema(table_alias(join.position), &rows.schema())?;
    let values = |of: &Expr| -> Result<ArrayRef> {
        context.engine.compute.physical(of, &schema)?.evaluate(&rows)?.into_array(rows.num_rows())
    };
    let keys = sort(&filter(&values(&join.keys[0].own)?, values(&condition)?.as_boolean())?, None)?;
    let (places, key) = (Vec::from_iter(keys.null_count()..keys.len()), |place: &usize| {
        ScalarValue::try_from_array(&keys, *place).ok()
    });
    let spans_none = |(least, greatest): &(ScalarValue, ScalarValue)| {
        let first = places.partition_point(|place| key(place).is_some_and(|key| key < *least));
        places.get(first).is_none_or(|place| key(place).is_some_and(|key| key > *greatest))
    };
    Ok(dated(standing).filter(|(_, bounds)| spans_none(bounds)).map(|(slot, _)| slot).chain([None]).collect())
}

/// The lookup's rows, if they are few.
fn calendar(context: &Context, standing: &Standing, join: &Join) -> Result<Option<RecordBatch>> {
    let (cache, cube) = (&context.engine.cubes.calendars, standing.cube.origin.id);
    let version = format!("{} {}", join.position, standing.versions[join.position - 1]);
    if let Some(known) = cache.get(&cube).filter(|known| known.0 == version) {
        return Ok(known.1.clone());
    }
    let plan = lookups::present(context, join)?.limit(0, Some(LONGEST_CALENDAR + 1))?.build()?;
    let rows = context.wait_for(async {
        let batches = run_plan(context, plan, Lane::Serial).await?;
        Ok(concat_batches(&batches.schema(), &batches.try_collect::<Vec<_>>().await?)?)
    })?;
    let rows = Some(rows).filter(|rows| rows.num_rows() <= LONGEST_CALENDAR);
    cache.insert(cube, (version, rows.clone()));
    Ok(rows)
}
