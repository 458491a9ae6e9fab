//! Checks whether a lookup that has changed would still join a segment's facts as it did when the segment was built.

use std::collections::BTreeSet;

use cubegate_base::error::Result;
use cubegate_exec::cuboid::CuboidTable;
use cubegate_exec::mode::RunMode;
use cubegate_protocol::text::type_name;
use datafusion::arrow::datatypes::{DataType, Field, Fields};
use datafusion::common::Column;
use datafusion::functions_aggregate::expr_fn::{bool_or, sum};
use datafusion::logical_expr::{Expr, ExprSchemable, JoinType, LogicalPlanBuilder, cast, ident, lit};
use futures::TryStreamExt;

use crate::context::CubeContext;
use crate::model::{Join, JoinKey, Model, position_of, table_alias};
use crate::reason::Invalidation;
use crate::segment::SeenLookup;

/// Names a key's column in a segment's file of unmatched keys.
pub fn key_column(place: usize) -> String {
    format!("key{place}")
}

/// The names and types of the columns that a build reads from the table at a position.
pub fn columns_read(model: &Model, position: usize) -> Result<Vec<(String, String)>> {
    let keys = model.joins.iter().flat_map(|join| &join.keys).flat_map(|key| [&key.foreign, &key.own]);
    let dimensions = model.dimensions.iter().map(|dimension| &dimension.expression);
    let all = keys
        .chain(dimensions)
        .chain(model.states.iter().map(|stored| &stored.state.input))
        .chain(&model.filter);
    let own =
        BTreeSet::from_iter(all.flat_map(Expr::column_refs).filter(|it| position_of(it) == Some(position)));
    let typed = |column: &Column| {
        Ok((column.name.clone(), type_name(model.schema.qualified_field_from_column(column)?.1.data_type())))
    };
    own.into_iter().map(typed).collect()
}

/// Returns why the lookup's change makes the segment stale, if it does. `version` is the lookup's present version.
pub fn invalidation(
    context: &CubeContext,
    model: &Model,
    seen: &SeenLookup,
    version: &str,
) -> Result<Option<Invalidation>> {
    let join = &model.joins[seen.position - 1];
    let alias = table_alias(seen.position);
    let type_of =
        |name: &str| model.schema.field_with_qualified_name(&alias, name).map(|it| type_name(it.data_type()));
    let keeps_types = seen.columns.iter().all(|(name, was)| type_of(name).is_ok_and(|now| now == *was));
    // The answers are the same for each statement and most segments, and each takes a query.
    let has_rows = |question: String, rows: &dyn Fn() -> Result<LogicalPlanBuilder>| {
        context.store.cache.finding(format!("{version} {} {question}", seen.position), || {
            context.runner.cancellation.wait_for(async {
                let first = rows()?.limit(0, Some(1))?.build()?;
                let batches: Vec<_> =
                    context.runner.run(first, RunMode::Parallel).await?.try_collect().await?;
                Ok(batches.iter().any(|batch| batch.num_rows() > 0))
            })
        })
    };
    let question = format!("{} {:?}", seen.snapshot.path, seen.columns);
    if !keeps_types || has_rows(question, &|| altered_keys(context, model, join, seen))? {
        return Ok(Some(Invalidation::TableChanged(join.table.clone())));
    }
    for file in &seen.unmatched {
        let now_matched = || {
            let field = |(place, key): (usize, &JoinKey)| {
                Ok(Field::new(key_column(place), key.foreign.get_type(&model.schema)?, true))
            };
            let fields = join.keys.iter().enumerate().map(field).collect::<Result<Fields>>()?;
            let keys = CuboidTable::scan_of("unmatched".into(), fields, [file], &context.store.warehouse)?;
            let on = join.keys.iter().enumerate().map(|(place, key)| {
                key.own.clone().eq(Column::new(Some("unmatched"), key_column(place)).into())
            });
            keys.join_on(present(context, join)?.build()?, JoinType::Inner, on)
        };
        if has_rows(file.path.clone(), &now_matched)? {
            return Ok(Some(Invalidation::LookupGainedKey(join.table.clone())));
        }
    }
    Ok(None)
}

/// Plans a scan of the lookup as it is now, in the model's terms.
pub fn present(context: &CubeContext, join: &Join) -> Result<LogicalPlanBuilder> {
    context.view.source(&join.table)?.plan()?.alias(table_alias(join.position))
}

/// Plans a query with a row for each key of the snapshot that now has other rows, or more or fewer.
fn altered_keys(
    context: &CubeContext,
    model: &Model,
    join: &Join,
    seen: &SeenLookup,
) -> Result<LogicalPlanBuilder> {
    let mut compared = Vec::from_iter(join.keys.iter().map(|key| key.own.clone()));
    for (name, _) in &seen.columns {
        let column = Expr::from(Column::new(Some(table_alias(join.position)), name));
        // Grouping would take 0 and -0 for the same.
        compared.push(if column.get_type(&model.schema)?.is_floating() {
            cast(column, DataType::Utf8)
        } else {
            column
        });
    }
    let first = |count| Vec::from_iter((0..count).map(|place| ident(key_column(place))));
    let signed = |rows: LogicalPlanBuilder, sign: i64| {
        let named = compared.iter().enumerate().map(|(place, value)| value.clone().alias(key_column(place)));
        rows.project(named.chain([lit(sign).alias("sign")]))
    };
    let before = context.store.scan_snapshot(model, join.position, &seen.snapshot)?;
    let both = signed(before, -1)?.union(signed(present(context, join)?, 1)?.build()?)?;
    let keyed =
        first(join.keys.len()).into_iter().try_fold(both, |rows, key| rows.filter(key.is_not_null()))?;
    let of_row = [sum(ident("sign")).alias("surplus"), bool_or(ident("sign").lt(lit(0_i64))).alias("is_old")];
    let of_key = [
        bool_or(ident("surplus").not_eq(lit(0_i64))).alias("differs"),
        bool_or(ident("is_old")).alias("was_there"),
    ];
    keyed
        .aggregate(first(compared.len()), of_row)?
        .aggregate(first(join.keys.len()), of_key)?
        .filter(ident("differs").and(ident("was_there")))
}
