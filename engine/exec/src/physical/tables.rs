//! Plans the scan of each table, with the filter above it if the scan can test that, and estimates what it gives.

use std::sync::Arc;

use cubegate_base::error::Result;
use cubegate_base::expressions::has_part;
use cubegate_base::plans::{filter, has_node, map_inputs};
use cubegate_functions::analysis::{cannot_fail, computes_anything};
use cubegate_optimizer::cost::{ColumnEstimate, Estimate, Planned};
use cubegate_optimizer::expression::with_decimal_kernels;
use cubegate_optimizer::physical::rows_of;
use cubegate_optimizer::unnest::With;
use cubegate_scan::{BlockScan, Predicate};
use datafusion::arrow::datatypes::DataType;
use datafusion::datasource::{TableType, source_as_provider};
use datafusion::execution::SessionState;
use datafusion::logical_expr::expr_rewriter::unnormalize_cols;
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan};
use datafusion::physical_expr::create_physical_expr;

use super::conditions::tests_of;

/// The rows of a table that tells nothing of its size.
const UNKNOWN_ROWS: usize = 100_000;
/// The share of rows that a filter is taken to leave when no sample is drawn.
const GUESSED_SHARE: f64 = 0.2;
const MOST_SAMPLED_COLUMNS: usize = 40;
/// Nothing that a sample could tell matters for a grouping of fewer rows.
const FEWEST_SAMPLED_GROUPED_ROWS: usize = 100_000;

/// Returns the scan and the condition, if the node is a table with at most a filter above it.
fn as_table<'a>(node: &'a LogicalPlan, shared: &[String]) -> Option<(&'a TableScan, Option<&'a Expr>)> {
    match node {
        LogicalPlan::TableScan(scan) if shared.iter().all(|name| name != scan.table_name.table()) => {
            Some((scan, None))
        }
        LogicalPlan::Filter(it) => as_table(&it.input, shared)
            .filter(|it| it.1.is_none())
            .map(|(scan, _)| (scan, Some(&it.predicate))),
        _ => None,
    }
}

/// Replaces the plan's tables by [`Planned`] ones. Their columns are sampled if `may_sample`, and a plan depends on that.
pub async fn plan_tables(plan: LogicalPlan, state: &SessionState, may_sample: bool) -> Result<LogicalPlan> {
    let fewest_sampled = match () {
        () if may_sample && has_node(&plan, |node| matches!(node, LogicalPlan::Join(_))) => 0,
        () if may_sample
            && has_node(
                &plan,
                |node| matches!(node, LogicalPlan::Aggregate(it) if !it.group_expr.is_empty()),
            ) =>
        {
            FEWEST_SAMPLED_GROUPED_ROWS
        }
        () => usize::MAX,
    };
    let (mut tables, mut shared, mut planned) = (Vec::new(), Vec::new(), Vec::new());
    find_tables(&plan, &mut shared, &mut tables);
    for (scan, condition) in tables {
        planned.push(plan_table(scan, condition, state, fewest_sampled).await?);
    }
    replace_tables(plan, &shared, &mut planned.into_iter())
}

/// The tables of a recursive query are left alone, since DataFusion's planner has to find the rows of its last round.
fn find_tables<'a>(
    node: &'a LogicalPlan,
    shared: &mut Vec<String>,
    tables: &mut Vec<(&'a TableScan, Option<&'a Expr>)>,
) {
    shared.extend(With::of(node).map(|with| with.name.clone()));
    match as_table(node, shared) {
        Some(table) => tables.push(table),
        None if matches!(node, LogicalPlan::RecursiveQuery(_)) => {}
        None => node.inputs().into_iter().for_each(|input| find_tables(input, shared, tables)),
    }
}

fn replace_tables(
    node: LogicalPlan,
    shared: &[String],
    planned: &mut dyn Iterator<Item = LogicalPlan>,
) -> Result<LogicalPlan> {
    match node {
        _ if as_table(&node, shared).is_some() => Ok(planned.next().expect("each table has been planned")),
        LogicalPlan::RecursiveQuery(_) => Ok(node),
        _ => map_inputs(node, |input| replace_tables(input, shared, planned)),
    }
}

async fn plan_table(
    scan: &TableScan,
    condition: Option<&Expr>,
    state: &SessionState,
    fewest_sampled: usize,
) -> Result<LogicalPlan> {
    let (schema, filters) = (scan.projected_schema.clone(), unnormalize_cols(scan.filters.iter().cloned()));
    let steps =
        source_as_provider(&scan.source)?.scan(state, scan.projection.as_ref(), &filters, scan.fetch).await?;
    let Some(blocks) = steps.downcast_ref::<BlockScan>() else {
        let rows = rows_of(steps.as_ref()).get_value().copied().unwrap_or(UNKNOWN_ROWS);
        let is_repeatable = scan.source.table_type() == TableType::Base && scan.fetch.is_none();
        let estimate = Estimate::of_table(rows as f64, schema.fields().len());
        return Ok(filter(
            Planned { schema, steps, estimate, is_repeatable }.into_plan(),
            condition.cloned(),
        ));
    };
    let (taken, left) = if condition.is_some_and(|it| has_part(it, Expr::is_volatile_node)) {
        (None, condition)
    } else {
        (condition, None)
    };
    let predicate = |test: &Expr| {
        let fast = with_decimal_kernels(test.clone(), &schema);
        let expression = create_physical_expr(&fast, &schema, state.execution_props(), &Default::default())?;
        Ok(Predicate {
            expression,
            is_safe: !computes_anything(test) || cannot_fail(test, &schema, |_| false),
        })
    };
    let blocks = blocks
        .filter(taken.map(tests_of).unwrap_or_default().into_iter().map(predicate).collect::<Result<_>>()?)?;
    let guessed = blocks.most_rows() as f64 * if blocks.has_conditions() { GUESSED_SHARE } else { 1.0 };
    // A file that cannot be sampled is left to the scan, which may not even need the part that is at fault.
    let sampled =
        if blocks.most_rows() >= fewest_sampled { sampled(&blocks, &schema).await.ok() } else { None };
    let estimate = sampled.unwrap_or_else(|| {
        let column = ColumnEstimate::of_table(blocks.table_rows() as f64, guessed);
        Estimate { rows: guessed, work: guessed, columns: vec![column; schema.fields().len()] }
    });
    Ok(filter(
        Planned { schema, steps: Arc::new(blocks), estimate, is_repeatable: true }.into_plan(),
        left.cloned(),
    ))
}

async fn sampled(scan: &BlockScan, schema: &datafusion::common::DFSchema) -> Result<Estimate> {
    let (read, all) = (scan.most_rows() as f64, scan.table_rows() as f64);
    let (each, share) = scan.shares().await?;
    let rows = (read * share).max(1.0);
    let mut columns = vec![ColumnEstimate::of_table(all, rows); schema.fields().len()];
    // Rows are seldom joined or grouped by amounts, or by nested values.
    let may_be_key = |place: &usize| match schema.field(*place).data_type() {
        DataType::Decimal128(_, scale) => *scale == 0,
        other => !other.is_floating() && !other.is_nested() && !other.is_binary(),
    };
    let keys = Vec::from_iter((0..columns.len()).filter(may_be_key).take(MOST_SAMPLED_COLUMNS));
    for (place, sample) in keys.iter().zip(scan.samples(&keys).await?) {
        let own: f64 =
            each.iter().filter(|(column, _)| *column == Some(*place)).map(|(_, share)| share).product();
        let nulls = if own < 1.0 {
            0.0
        } else {
            sample.values.null_count() as f64 / sample.values.len().max(1) as f64
        };
        // A key that is unique in the blocks that are read has as many values in those that are skipped.
        let is_unique = own == 1.0 && sample.distinct > read / 2.0;
        columns[*place] =
            columns[*place].with_counts(sample.distinct * if is_unique { all / read } else { own }, nulls);
    }
    Ok(Estimate { rows, work: read / 10.0 + rows, columns })
}
