//! Has DataFusion plan the nodes for which we have no operator, on top of inputs that we have planned.

use std::sync::Arc;

use async_trait::async_trait;
use cubegate_base::error::Result;
use cubegate_base::network;
use cubegate_base::passthrough::Role;
use cubegate_base::plans::{has_node, map_inputs};
use cubegate_optimizer::cost::Planned;
use cubegate_optimizer::physical::physical_plan;
use cubegate_optimizer::unnest::{With, sharing_step};
use datafusion::catalog::Session;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{LogicalPlan, UserDefinedLogicalNode};
use datafusion::physical_planner::{self, DefaultPhysicalPlanner, ExtensionPlanner, PhysicalPlanner as _};
use futures::FutureExt;

use super::planner::{FEWEST_SPREAD_ROWS, PhysicalPlanner};
use super::rows::{Rows, packed};
use crate::checkpoints::{Checkpoints, with_checkpoints};
use crate::operators::{Compact, Plan, Sealed};

/// DataFusion's planner, which also knows our logical nodes.
#[derive(Debug)]
pub struct StockPlanner;

#[async_trait]
impl QueryPlanner for StockPlanner {
    async fn create_physical_plan(&self, plan: &LogicalPlan, session: &dyn Session) -> Result<Plan> {
        DefaultPhysicalPlanner::with_extension_planners(vec![Arc::new(Self)])
            .create_physical_plan(plan, session)
            .await
    }
}

#[async_trait]
impl ExtensionPlanner for StockPlanner {
    async fn plan_extension(
        &self,
        _: &dyn physical_planner::PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        _: &[&LogicalPlan],
        inputs: &[Plan],
        _: &dyn Session,
        _: &PhysicalPlanningContext,
    ) -> Result<Option<Plan>> {
        let shared = node
            .as_any()
            .downcast_ref::<With>()
            .map(|it| sharing_step(&it.name, inputs[0].clone(), inputs[1].clone()));
        Ok(shared.or_else(|| node.as_any().downcast_ref::<Planned>().map(|it| it.steps.clone())))
    }
}

impl PhysicalPlanner<'_> {
    pub(super) fn stock(&mut self, node: &LogicalPlan) -> Result<Rows> {
        let mut inputs = Vec::new();
        let part = self.with_sealed_inputs(node.clone(), &mut inputs)?;
        let estimate = self.estimator.of(&part);
        let is_small = !matches!(node, LogicalPlan::RecursiveQuery(_))
            && inputs.iter().all(|it| it.estimate.rows < FEWEST_SPREAD_ROWS);
        let serial = is_small.then(self.serial);
        // Only the tables of a recursive query can make planning wait.
        let mut planning = Box::pin(physical_plan(&part, serial.as_deref().unwrap_or(self.state)));
        let mut steps = planning.as_mut().now_or_never().unwrap_or_else(|| network::wait_for(planning))?;
        if let Some(width) = self.width {
            steps = width.gauged(steps)?;
        }
        let columns = node.schema().fields().len();
        let steps = Checkpoints::expecting(&estimate, with_checkpoints(steps)?);
        Ok(Rows { steps, places: packed(&vec![true; columns]), targets: vec![Vec::new(); columns], estimate })
    }

    fn with_sealed_inputs(&mut self, node: LogicalPlan, inputs: &mut Vec<Rows>) -> Result<LogicalPlan> {
        if matches!(node, LogicalPlan::RecursiveQuery(_)) {
            has_node(&node, |it| {
                if let LogicalPlan::TableScan(scan) = it {
                    self.note_reader(scan, &vec![true; scan.projected_schema.fields().len()]);
                }
                false
            });
            return Ok(node);
        }
        let is_window = matches!(node, LogicalPlan::Window(_));
        map_inputs(node, |input| {
            // Windows are planned together, so that one can use the order of another.
            if is_window && matches!(input, LogicalPlan::Window(_)) {
                return self.with_sealed_inputs(input, inputs);
            }
            let (schema, all) = (input.schema().clone(), vec![true; input.schema().fields().len()]);
            let rows = self.rows(&input, &all)?.narrowed(&all, &schema)?;
            let steps = Sealed::plan(Compact.above(rows.steps.clone()), rows.estimate.rows, false);
            let planned = Planned { schema, steps, estimate: rows.estimate.clone(), is_repeatable: false };
            inputs.push(rows);
            Ok(planned.into_plan())
        })
    }
}
