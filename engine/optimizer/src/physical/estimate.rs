//! Guesses how many rows an operator gives, which decides the side of a join that is held in memory.
//!
//! Without counts of distinct keys DataFusion expects a join to be as long as its shorter side, and so
//! holds the facts in memory to look the next dimension up in them.

use std::sync::Arc;

use cubegate_base::error::Result;
use cubegate_base::work::checkpoint;
use datafusion::common::Statistics;
use datafusion::common::stats::Precision;
use datafusion::logical_expr::JoinType;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::operator_statistics::{
    ExtendedStatistics, StatisticsProvider, StatisticsRegistry, StatisticsResult,
};

pub fn estimates() -> StatisticsRegistry {
    StatisticsRegistry::with_providers(vec![Arc::new(KeyJoinEstimates)])
}

/// Estimates the plan's rows. The estimate is never marked exact, so that no answer is taken from it.
pub fn rows_of(plan: &dyn ExecutionPlan) -> Precision<usize> {
    estimates().compute(plan).map_or(Precision::Absent, |found| found.base().num_rows.to_inexact())
}

#[derive(Debug)]
struct KeyJoinEstimates;

impl StatisticsProvider for KeyJoinEstimates {
    fn compute_statistics(
        &self,
        plan: &dyn ExecutionPlan,
        inputs: &[ExtendedStatistics],
    ) -> Result<StatisticsResult> {
        checkpoint()?;
        let inputs: Option<Vec<_>> =
            inputs.iter().map(|input| input.base().num_rows.get_value().copied()).collect();
        let rows = match (inputs.as_deref(), plan.downcast_ref::<HashJoinExec>().map(HashJoinExec::join_type))
        {
            (Some([]), _) => return Ok(StatisticsResult::Delegate),
            (None, _) => None,
            (Some([kept, _]), Some(JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark))
            | (Some([_, kept]), Some(JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark)) => {
                Some(*kept)
            }
            (Some([left, right]), Some(_)) => Some(*left.max(right)),
            (Some([left, right]), _) if plan.is::<CrossJoinExec>() || plan.is::<NestedLoopJoinExec>() => {
                Some(left.saturating_mul(*right))
            }
            (Some([input]), _) => Some(match plan.downcast_ref::<AggregateExec>() {
                Some(aggregate) if aggregate.group_expr().is_empty() => 1,
                // Each of a grouping's two phases is taken to leave a third of its rows.
                Some(_) => input.div_ceil(3),
                None if plan.is::<FilterExec>() => input.div_ceil(5),
                None => *input,
            }),
            (Some(inputs), _) => Some(inputs.iter().fold(0, |sum: usize, rows| sum.saturating_add(*rows))),
        };
        let rows =
            rows.map_or(Precision::Absent, |rows| Precision::Inexact(rows.min(plan.fetch().unwrap_or(rows))));
        let statistics = Statistics::new_unknown(&plan.schema()).with_num_rows(rows);
        Ok(StatisticsResult::Computed(ExtendedStatistics::new(statistics)))
    }
}
