//! Finds out, by counting, what each join does to the fact rows. Routing may omit a join, or change its
//! kind, only as far as this shows it to be harmless.

use std::collections::BTreeSet;

use cubegate_base::error::{Result, failure};
use cubegate_exec::mode::RunMode;
use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::Int64Type;
use datafusion::common::Column;
use datafusion::functions_aggregate::count::count;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, lit};
use futures::TryStreamExt;

use super::flat;
use super::flat::FlatTable;
use crate::context::CubeContext;
use crate::freshness::key_column;
use crate::model::{Join, JoinKind, JoinProof, Model, SEGMENT, table_alias};

/// The column that is true where a lookup had a partner, else NULL. No user's column has this name, as theirs are in
/// lower case.
const MATCHED: &str = "Matched";

/// Returns a proof for each of the model's joins.
pub async fn prove(
    context: &CubeContext,
    model: &Model,
    flat: &FlatTable,
    fact_rows: u64,
) -> Result<Vec<JoinProof>> {
    if model.joins.is_empty() {
        return Ok(Vec::new());
    }
    let all = count_left_joined(context, model, flat, model.joins.iter().map(|join| join.position).collect())
        .await?;
    let mut proofs = Vec::new();
    for (join, matched_rows) in model.joins.iter().zip(&all[1..]) {
        // A left join never loses a row, so if all together added none, none did.
        let at_most_once = all[0] == fact_rows || {
            let before = count_left_joined(context, model, flat, join.parents()).await?[0];
            count_left_joined(context, model, flat, [join.position].into()).await?[0] == before
        };
        proofs.push(JoinProof { at_most_once, always_matched: *matched_rows == all[0] });
    }
    Ok(proofs)
}

fn left_joined(model: &Model, flat: &FlatTable, positions: &BTreeSet<usize>) -> Result<LogicalPlanBuilder> {
    flat::join(model, flat, positions, |_| JoinKind::Left, |_| vec![lit(true).alias(MATCHED)])
}

/// Plans the keys for which facts found no partner, in order, and after their slot if `is_sliced`.
pub fn unmatched_keys(model: &Model, flat: &FlatTable, join: &Join, is_sliced: bool) -> Result<LogicalPlan> {
    let slot = model
        .dimensions_of(&[SEGMENT])
        .filter(|_| is_sliced)
        .map(|slot| slot.expression.clone().alias("slot"));
    let keys = join.keys.iter().enumerate().map(|(place, key)| key.foreign.clone().alias(key_column(place)));
    let keys = left_joined(model, flat, &flat::with_parents(model, [join.position].into()))?
        .filter(Expr::from(Column::new(Some(table_alias(join.position)), MATCHED)).is_null())?
        .project(Vec::from_iter(slot.chain(keys)))?
        .distinct()?;
    let first = Expr::from(keys.schema().qualified_field(0));
    keys.sort([first.sort(true, true)])?.build()
}

/// Counts all rows of the left joins, and then the rows that each of the joined tables matched.
async fn count_left_joined(
    context: &CubeContext,
    model: &Model,
    flat: &FlatTable,
    positions: BTreeSet<usize>,
) -> Result<Vec<u64>> {
    let positions = flat::with_parents(model, positions);
    let matches = positions
        .iter()
        .filter(|position| **position > 0)
        .map(|position| Column::new(Some(table_alias(*position)), MATCHED).into());
    let counts = [lit(1_i64)].into_iter().chain(matches).map(count);
    let plan = left_joined(model, flat, &positions)?.aggregate(Vec::<Expr>::new(), counts)?.build()?;
    let batch = context.runner.run(plan, RunMode::Parallel).await?.try_next().await?;
    let batch = batch.ok_or_else(|| failure!(Internal, "counting gave no row"))?;
    Ok(batch
        .columns()
        .iter()
        .map(|count| count.as_primitive::<Int64Type>().value(0).cast_unsigned())
        .collect())
}

pub fn summary(model: &Model, fact_rows: u64, proofs: &[JoinProof]) -> String {
    let findings = model.joins.iter().zip(proofs).map(|(join, proof)| {
        let finding = match (proof.at_most_once, proof.always_matched) {
            (true, true) => "matches each once",
            (true, false) => "leaves some unmatched",
            (false, true) => "multiplies some",
            (false, false) => "multiplies some and leaves some unmatched",
        };
        format!("; {} {finding}", join.table)
    });
    format!("{fact_rows} fact rows{}", findings.collect::<String>())
}
