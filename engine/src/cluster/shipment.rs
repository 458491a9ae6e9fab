//! Decides whether a plan can go to the cluster, and packs it.

use std::sync::Arc;

use bytesize::ByteSize;
use cubegate_conf::keys;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use datafusion_proto::physical_plan::AsExecutionPlan;
use datafusion_proto::protobuf::PhysicalPlanNode;

use super::codec::Codec;
use super::fitness::{bytes_read, require_fit};
use crate::compute::Lane;
use crate::context::Context;
use crate::cube::CuboidTable;
use crate::error::{Result, bail, for_client};
use crate::source::provider_of;

type Plan = Arc<dyn ExecutionPlan>;

pub struct Shipment {
    pub steps: Plan,
    pub message: Vec<u8>,
}

impl Shipment {
    /// Or why the plan stays in the engine.
    pub async fn of(context: &Context, plan: &LogicalPlan, lane: Lane) -> Result<Self, String> {
        if context.operation.is_concealed() {
            return Err("a row filter or a view guards its rows".to_owned());
        } else if context.job.is_none() && reads_cube(plan) {
            return Err("a cube answers it".to_owned());
        } else if matches!(lane, Lane::Ordered | Lane::Unoptimized | Lane::Cautious) {
            return Err("its rows must keep their order".to_owned());
        }
        let cannot_carry = |error| format!("Ballista cannot carry it: {}", for_client(&error));
        let steps = context.engine.compute.physical_plan(plan.clone(), Lane::Cluster).await;
        let steps = steps.and_then(gather_joins).map_err(cannot_carry)?;
        require_fit(&steps)?;
        let (bytes, least) = (bytes_read(&steps), context.state.settings.get(&keys::CLUSTER_MINIMUM));
        if bytes < least.as_u64() {
            let (bytes, least) = (ByteSize(bytes).display().si(), least.display().si());
            return Err(format!("its files have {bytes}, and cluster.minimum.size is {least}"));
        }
        Ok(Self { message: encode(context, &steps).map_err(cannot_carry)?, steps })
    }
}

fn reads_cube(plan: &LogicalPlan) -> bool {
    let mut found = false;
    let _ = plan.apply_with_subqueries(|node| {
        found |= matches!(node, LogicalPlan::TableScan(scan) if provider_of::<CuboidTable>(scan).is_some());
        Ok(TreeNodeRecursion::Continue)
    });
    found
}

/// Ballista may spread a join over many tasks, although the steps above count on one.
fn gather_joins(plan: Plan) -> Result<Plan> {
    let gathered = plan.transform_up(|node| {
        match node.is::<HashJoinExec>() && node.output_partitioning().partition_count() == 1 {
            true => Ok(Transformed::yes(Arc::new(CoalescePartitionsExec::new(node)) as Plan)),
            false => Ok(Transformed::no(node)),
        }
    });
    Ok(gathered?.data)
}

/// What cannot be read back here would fail on the scheduler.
fn encode(context: &Context, steps: &Plan) -> Result<Vec<u8>> {
    let (codec, mut message) = (Codec::default(), Vec::new());
    PhysicalPlanNode::try_from_physical_plan(steps.clone(), &codec)?.try_encode(&mut message)?;
    let task = context.engine.compute.state().task_ctx();
    if !has_same_limits(
        steps,
        &PhysicalPlanNode::try_decode(&message)?.try_into_physical_plan(&task, &codec)?,
    ) {
        bail!(Unsupported, "its LIMIT would be lost");
    }
    Ok(message)
}

fn has_same_limits(one: &Plan, other: &Plan) -> bool {
    one.fetch() == other.fetch()
        && one.children().into_iter().zip(other.children()).all(|(one, other)| has_same_limits(one, other))
}
