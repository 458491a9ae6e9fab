//! Decides whether a plan can go to the cluster, and packs it.

use std::sync::Arc;

use bytesize::ByteSize;
use cubegate_base::error::{Result, bail, for_client};
use cubegate_base::plans::{has_node, scanned};
use cubegate_exec::cuboid::CuboidTable;
use cubegate_exec::mode::RunMode;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use datafusion_proto::physical_plan::AsExecutionPlan;
use datafusion_proto::protobuf::PhysicalPlanNode;

use super::Cluster;
use super::codec::Codec;
use super::fitness::{bytes_read, require_fit};

type Plan = Arc<dyn ExecutionPlan>;

pub struct Shipment {
    pub steps: Plan,
    pub message: Vec<u8>,
}

impl Shipment {
    /// Makes the physical plan and encodes it. The error says why the plan stays in the engine.
    pub(super) async fn of(cluster: &Cluster, plan: &LogicalPlan, mode: RunMode) -> Result<Self, String> {
        if cluster.operation.notes.is_concealed() {
            return Err("a row filter or a view guards its rows".to_owned());
        } else if cluster.journal.is_none() && has_node(plan, |node| scanned::<CuboidTable>(node).is_some()) {
            return Err("a cube answers it".to_owned());
        } else if mode == RunMode::Ordered {
            return Err("its rows must keep their order".to_owned());
        } else if matches!(mode, RunMode::Unoptimized | RunMode::FewRules) {
            return Err("it is planned without most rules".to_owned());
        }
        let cannot_carry = |error| format!("Ballista cannot carry it: {}", for_client(&error));
        let steps = cluster.compute.physical_plan(plan.clone(), RunMode::Cluster).await;
        let steps = steps.and_then(gather_joins).map_err(cannot_carry)?;
        require_fit(&steps)?;
        let (bytes, least) = (bytes_read(&steps), cluster.least_bytes);
        if bytes < least.as_u64() {
            let (bytes, least) = (ByteSize(bytes).display().si(), least.display().si());
            return Err(format!("its files have {bytes}, and cluster.minimum.size is {least}"));
        }
        Ok(Self { message: encode(cluster, &steps).map_err(cannot_carry)?, steps })
    }
}

/// Gathers the output of each hash join that has one partition. Ballista may spread a join over many tasks, although
/// the steps above count on one.
fn gather_joins(plan: Plan) -> Result<Plan> {
    let gathered = plan.transform_up(|node| {
        match node.is::<HashJoinExec>() && node.output_partitioning().partition_count() == 1 {
            true => Ok(Transformed::yes(Arc::new(CoalescePartitionsExec::new(node)) as Plan)),
            false => Ok(Transformed::no(node)),
        }
    });
    Ok(gathered?.data)
}

/// Encodes the plan and decodes it again, since what cannot be read back here would fail on the scheduler.
fn encode(cluster: &Cluster, steps: &Plan) -> Result<Vec<u8>> {
    let codec = Codec::default();
    let mut message = Vec::new();
    PhysicalPlanNode::try_from_physical_plan(steps.clone(), &codec)?.try_encode(&mut message)?;
    let task = cluster.compute.state().task_ctx();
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
