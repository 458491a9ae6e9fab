//! Finds the slots that a query's conditions rule out. A slot stays whenever that is in doubt.
//!
//! A condition rules slots out if it compares the partition column, or a monotone function of it, with constants, or
//! if it filters the lookup that is joined by that column.
//!
//! ```sql
//! -- The cube has PARTITION BY day EVERY YEAR.
//! SELECT SUM(price) FROM sales WHERE year(day) = 2024
//! -- becomes, with the condition kept,
//! SELECT finish_sum(merge_sums(price_sum)) FROM cuboid_of_2024 WHERE year(day) = 2024
//! ```

use std::collections::BTreeSet;

use cubegate_base::error::Result;
use cubegate_base::expressions::{has_subquery, is_timeless, is_widening};
use cubegate_exec::mode::RunMode;
use cubegate_functions::declared::HasProperties;
use cubegate_functions::property::Property;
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
use crate::context::CubeContext;
use crate::freshness::lookups;
use crate::model::{Join, OverColumn, Partition, Slot, table_alias, tables_in};
use crate::validity::Validity;

const LONGEST_CALENDAR: usize = 100_000;

pub fn slots_ruled_out(context: &CubeContext, validity: &Validity, matched: &Matched) -> BTreeSet<Slot> {
    let Some(partition) = &validity.model.partition else { return BTreeSet::new() };
    let by_column =
        matched.conditions.iter().map(|condition| by_comparison(context, validity, partition, condition));
    let is_by_column = |join: &&Join| matches!(&join.keys[..], [key] if key.identical && key.foreign.try_as_col() == Some(&partition.column));
    let calendars =
        validity.model.joins.iter().filter(is_by_column).filter(|join| matched.is_inner(join)).take(1);
    let by_lookup = calendars.map(|join| by_calendar(context, validity, join, &matched.conditions));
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
        Expr::ScalarFunction(call) if is_time && call.func.has(Property::Monotone) => match &call.args[..] {
            [time] | [Expr::Literal(..), time] => rises_with(time, partition),
            _ => false,
        },
        _ => false,
    }
}

fn dated(validity: &Validity) -> impl Iterator<Item = (Slot, &(ScalarValue, ScalarValue))> {
    validity.bounds.iter().filter_map(|(slot, bounds)| Some((*slot, bounds.as_ref()?)))
}

fn by_comparison(
    context: &CubeContext,
    validity: &Validity,
    partition: &Partition,
    condition: &Expr,
) -> Result<Vec<Slot>> {
    let mut tests = tests_in(condition).unwrap_or_default();
    let mut ruled_out = Vec::new();
    // `year(day) = 2024` compares as BIGINT.
    let unwidened = |subject: &'_ Expr| match subject {
        Expr::Cast(Cast { expr, field }) if *field.data_type() == DataType::Int64 => {
            matches!(&**expr, Expr::ScalarFunction(call) if call.func.properties().iter().any(|it| matches!(it, Property::PartOfTime(_))))
                && rises_with(expr, partition)
        }
        _ => false,
    };
    tests.retain(|test| rises_with(test.subject, partition) || unwidened(test.subject));
    for test in tests {
        ruled_out.push(None);
        let bounds = ScalarValue::iter_to_array(
            dated(validity).flat_map(|(_, (least, greatest))| [least.clone(), greatest.clone()]),
        )?;
        let values = OverColumn::new(&context.view, test.subject, &partition.data_type)?.of(bounds)?;
        for (place, (slot, _)) in dated(validity).enumerate() {
            let [least, greatest] =
                [2 * place, 2 * place + 1].map(|place| ScalarValue::try_from_array(&values, place));
            ruled_out.extend((!test.may_pass_between(&least?, &greatest?)).then_some(slot));
        }
    }
    Ok(ruled_out)
}

/// Rules out slots by the conditions on a lookup. Those leave some of its keys, and a slot that spans none of the keys
/// has no row to give.
fn by_calendar(
    context: &CubeContext,
    validity: &Validity,
    join: &Join,
    conditions: &[Expr],
) -> Result<Vec<Slot>> {
    let is_own = |it: &&Expr| tables_in(it) == [join.position].into() && is_timeless(it) && !has_subquery(it);
    let Some(condition) = conjunction(conditions.iter().filter(is_own).cloned()) else {
        return Ok(Vec::new());
    };
    let Some(rows) = calendar(context, validity, join)? else { return Ok(Vec::new()) };
    let schema = DFSchema::try_from_qualified_schema(table_alias(join.position), &rows.schema())?;
    let values = |of: &Expr| -> Result<ArrayRef> {
        context.runner.compute.physical(of, &schema)?.evaluate(&rows)?.into_array(rows.num_rows())
    };
    let keys = sort(&filter(&values(&join.keys[0].own)?, values(&condition)?.as_boolean())?, None)?;
    let places = Vec::from_iter(keys.null_count()..keys.len());
    let key = |place: &usize| ScalarValue::try_from_array(&keys, *place).ok();
    let spans_none = |(least, greatest): &(ScalarValue, ScalarValue)| {
        let first = places.partition_point(|place| key(place).is_some_and(|key| key < *least));
        places.get(first).is_none_or(|place| key(place).is_some_and(|key| key > *greatest))
    };
    Ok(dated(validity).filter(|(_, bounds)| spans_none(bounds)).map(|(slot, _)| slot).chain([None]).collect())
}

/// Returns the lookup's rows, if they are few.
fn calendar(context: &CubeContext, validity: &Validity, join: &Join) -> Result<Option<RecordBatch>> {
    let cache = &context.store.cache.calendars;
    let cube = validity.cube.id();
    let version = format!("{} {}", join.position, validity.versions[join.position - 1]);
    if let Some(known) = cache.get(&cube).filter(|known| known.0 == version) {
        return Ok(known.1.clone());
    }
    let plan = lookups::present(context, join)?.limit(0, Some(LONGEST_CALENDAR + 1))?.build()?;
    let rows = context.runner.cancellation.wait_for(async {
        let batches = context.runner.run(plan, RunMode::Serial).await?;
        Ok(concat_batches(&batches.schema(), &batches.try_collect::<Vec<_>>().await?)?)
    })?;
    let rows = Some(rows).filter(|rows| rows.num_rows() <= LONGEST_CALENDAR);
    cache.insert(cube, (version, rows.clone()));
    Ok(rows)
}
