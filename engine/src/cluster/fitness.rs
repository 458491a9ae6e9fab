//! Tells which plan steps give the same rows on Ballista. Others lose a part of their meaning in its messages, as a
//! window loses its `FILTER`, or are not made to be cut into tasks, such as an outer join without equal keys.

use std::any::Any;
use std::sync::Arc;

use cubegate_base::passthrough::PassThroughExec;
use cubegate_connectors::feed::Feed;
use cubegate_functions::declared::HasProperties;
use cubegate_functions::property::Property;
use cubegate_optimizer::physical::Opaque;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_expr::window::{StandardWindowExpr, WindowExpr};
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::limit::{GlobalLimitExec, LocalLimitExec};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowUDFExpr};
use datafusion::physical_plan::{ExecutionPlan, Partitioning};

type Plan = Arc<dyn ExecutionPlan>;

fn files_of(step: &Plan) -> Option<impl Iterator<Item = &PartitionedFile>> {
    let source: &dyn Any = step.downcast_ref::<DataSourceExec>()?.data_source().as_ref();
    Some(source.downcast_ref::<FileScanConfig>()?.file_groups.iter().flat_map(|group| group.iter()))
}

pub fn bytes_read(plan: &Plan) -> u64 {
    let own: u64 = files_of(plan).into_iter().flatten().map(PartitionedFile::effective_size).sum();
    own + plan.children().into_iter().map(bytes_read).sum::<u64>()
}

fn only_numbers_rows(window: &Arc<dyn WindowExpr>) -> bool {
    let standard = window.as_any().downcast_ref::<StandardWindowExpr>();
    let call = standard.and_then(|it| it.get_standard_func_expr().as_any().downcast_ref::<WindowUDFExpr>());
    call.is_some_and(|call| call.fun().has(Property::NumbersRows))
}

fn is_fit(step: &Plan) -> bool {
    if let Some(aggregate) = step.downcast_ref::<AggregateExec>() {
        aggregate.aggr_expr().iter().all(|call| call.order_bys().is_empty() && !call.is_reversed())
    } else if let Some(join) = step.downcast_ref::<HashJoinExec>() {
        !join.null_aware
    } else if let Some(repartition) = step.downcast_ref::<RepartitionExec>() {
        matches!(repartition.partitioning(), Partitioning::Hash(..)) && !repartition.preserve_order()
    } else if let Some(windows) = step.downcast_ref::<BoundedWindowAggExec>() {
        windows.window_expr().iter().all(only_numbers_rows)
    } else {
        step.is::<ProjectionExec>()
            || step.is::<FilterExec>()
            || step.is::<SortExec>()
            || step.is::<SortPreservingMergeExec>()
            || step.is::<CoalescePartitionsExec>()
            || step.is::<GlobalLimitExec>()
            || step.is::<LocalLimitExec>()
            || step.is::<UnionExec>()
            || step.is::<CooperativeExec>()
            || step.is::<PassThroughExec<Opaque>>()
    }
}

fn has_limit(plan: &Plan) -> bool {
    plan.fetch().is_some() || plan.is::<GlobalLimitExec>() || plan.children().into_iter().any(has_limit)
}

/// Checks that Ballista can run the plan. The error says why the plan stays in the engine.
pub fn require_fit(plan: &Plan) -> Result<(), String> {
    let inputs = plan.children();
    if inputs.is_empty() {
        let other = if plan.is::<Feed>() {
            "it reads something other than Parquet files"
        } else {
            "a part of it reads no file"
        };
        let mut files = files_of(plan).ok_or(other)?;
        // The message has no place for which rows are wanted, so the others would come back.
        return files
            .all(|file| file.extensions.is_empty())
            .then_some(())
            .ok_or("it reads only some rows of a file".to_owned());
    }
    inputs.iter().copied().try_for_each(require_fit)?;
    if !is_fit(plan) {
        Err(format!("Ballista cannot carry its {}", plan.name()))
    } else if inputs.len() > 1 && inputs.into_iter().any(has_limit) {
        Err("Ballista cannot carry a LIMIT within a join or a union".to_owned())
    } else {
        Ok(())
    }
}
