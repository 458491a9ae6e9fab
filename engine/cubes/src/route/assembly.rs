//! Makes the plan for a choice: it scans the cuboid, joins lookups and extra tables, filters, and groups again.
//!
//! ```sql
//! -- The cuboid has day and region. The lookup dates has d_year, and targets is an extra table.
//! SELECT d_year, SUM(price) FROM sales JOIN dates ON day = d_day JOIN targets ON region = t_region GROUP BY d_year
//! -- becomes
//! SELECT d_year, finish_sum(merge_sums(price_sum))
//! FROM cuboid JOIN snapshot_of_dates ON d_day = day CROSS JOIN targets
//! WHERE region = t_region GROUP BY d_year
//! ```

use cubegate_base::error::Result;
use cubegate_base::expressions::has_subquery;
use cubegate_functions::analysis::cannot_fail;
use cubegate_functions::measure::only_where;
use datafusion::common::DFSchema;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan, LogicalPlanBuilder, ident, lit};

use super::choice::Choice;
use super::grouping::set_key;
use super::joins::{ExtraTable, join_extra_table};
use super::rewrite::{Rewritten, merge_name, of_cuboid};
use crate::context::CubeContext;
use crate::freshness::lookups;
use crate::model::{Model, table_alias, tables_in};

/// Returns the plan that carries out the choice, with the columns of `schema`.
pub fn assemble(context: &CubeContext, choice: Choice, schema: &DFSchema) -> Result<LogicalPlan> {
    let Choice { validity, cuboid, mut rewritten, snapshots, remainder, .. } = choice;
    let model = &validity.model;
    if !rewritten.lookups.is_empty() || !rewritten.extra_tables.is_empty() {
        rewritten.qualify();
    }
    let mut rows = context.store.scan_cuboid(model, &cuboid)?;
    for (position, (kind, on)) in &rewritten.lookups {
        let lookup = match snapshots.get(position) {
            Some(file) => context.store.scan_snapshot(model, *position, file)?,
            None => lookups::present(context, &model.joins[position - 1])?,
        };
        rows = rows.join_on(lookup.build()?, *kind, on.clone())?;
    }
    for ExtraTable { position, plan, outer_on, .. } in &rewritten.extra_tables {
        let extra_table = LogicalPlanBuilder::from(plan.clone()).alias(table_alias(*position))?.build()?;
        rows = join_extra_table(rows, extra_table, outer_on.clone())?;
    }
    let mut conditions = std::mem::take(&mut rewritten.conditions);
    if !rewritten.lookups.is_empty() {
        conditions = guarded(conditions, model, rows.schema());
    }
    if let Some(filter) = conjunction(conditions) {
        rows = rows.filter(filter)?;
    }
    if let Some(remainder) = remainder {
        rows = remainder.unite(context, &validity.cube, rows, &mut rewritten)?;
    }
    if rewritten.is_detail {
        let outputs = rewritten.keys.into_iter().zip(schema.iter());
        return rows
            .project(outputs.map(|(key, (table, field))| key.alias_qualified(table.cloned(), field.name())))?
            .build();
    }
    regroup(rows, rewritten, schema)
}

/// Nests the conditions that can fail in a CASE. Such a condition may be safe only after another, which over the cuboid
/// reads the other side of a join or is the cube's filter. So it must see only joined rows that have passed the others,
/// and not be pushed below the join.
fn guarded(conditions: Vec<Expr>, model: &Model, schema: &DFSchema) -> Vec<Expr> {
    let is_own =
        |it: &Expr| !has_subquery(it) && tables_in(it).iter().all(|table| *table <= model.joins.len());
    let (risky, mut safe): (Vec<_>, Vec<_>) = conditions
        .into_iter()
        .partition(|it| is_own(it) && !cannot_fail(it, schema, |part| !part.any_column_refs()));
    if !risky.is_empty() {
        let is_joined = of_cuboid(model.states[0].field.name()).gt(lit(0_i64));
        let first = safe.iter().filter(|it| is_own(it)).cloned().fold(is_joined, Expr::and);
        let nested = risky
            .into_iter()
            .rev()
            .chain([first])
            .fold(lit(1_i64), |inner, condition| only_where(condition, inner));
        safe.push(nested.is_not_null());
    }
    safe
}

/// Groups the rows by the query's keys. That is always done, as the rows may be finer than the query.
fn regroup(mut rows: LogicalPlanBuilder, rewritten: Rewritten, schema: &DFSchema) -> Result<LogicalPlan> {
    let mut keys = Vec::new();
    let mut outputs = Vec::new();
    if let Some(sets) = rewritten.sets {
        // Keys that have become the same must still be told apart.
        outputs.extend(
            (0..rewritten.keys.len())
                .map(set_key)
                .chain([Aggregate::INTERNAL_GROUPING_ID.to_owned()])
                .map(ident),
        );
        let own_columns =
            rewritten.keys.into_iter().enumerate().map(|(place, key)| key.alias(set_key(place)));
        let columns = Vec::from_iter(rows.schema().columns().into_iter().map(Expr::from).chain(own_columns));
        (rows, keys) = (rows.project(columns)?, vec![Expr::GroupingSet(sets)]);
    } else {
        for (place, key) in rewritten.keys.iter().enumerate() {
            let first = rewritten.keys.iter().take_while(|other| *other != key).count();
            // A plain column keeps its own name.
            let name = key.try_as_col().is_none().then(|| set_key(first));
            outputs.push(name.as_ref().map_or_else(|| key.clone(), ident));
            keys.extend(
                (first == place).then(|| name.map_or_else(|| key.clone(), |name| key.clone().alias(name))),
            );
        }
    }
    let outputs = outputs.into_iter().chain(rewritten.results).zip(schema.iter());
    let outputs =
        outputs.map(|(output, (qualifier, field))| output.alias_qualified(qualifier.cloned(), field.name()));
    let merges =
        rewritten.merges.into_iter().enumerate().map(|(place, merge)| merge.call.alias(merge_name(place)));
    rows.aggregate(keys, merges)?.project(outputs)?.build()
}
