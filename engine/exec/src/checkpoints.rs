//! Puts checkpoints into a physical plan, so that a cancel or a timeout stops it. They come after each batch that a
//! step makes, and in the conditions of joins, which can compare pairs for hours without making a batch.
//!
//! ```sql
//! SELECT region, COUNT(*) FROM sales GROUP BY region
//! -- before: Aggregate(Scan)
//! -- after:  Checkpoints(Aggregate(Checkpoints(Scan)))
//! ```

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::task::Poll;

use cubegate_base::error::Result;
use cubegate_base::memory::{Gauge, Held};
use cubegate_base::passthrough::{PassThroughExec, Role};
use cubegate_base::work::{checkpoint, should_yield};
use cubegate_optimizer::cost::Estimate;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{FieldRef, Schema};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::display::DisplayableExecutionPlan;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec, SortMergeJoinExec};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::windows::WindowAggExec;
use futures::StreamExt;

use crate::operators::{Compact, Plan, Sealed};

/// Adds the checkpoints to a plan. This must come after all rules, since no rule would see through them.
pub fn with_checkpoints(plan: Plan) -> Result<Plan> {
    let checked = plan.transform_up(|step| {
        // These steps make at most one batch from each batch that they read.
        if step.is::<ProjectionExec>() || step.is::<FilterExec>() || step.is::<CooperativeExec>() {
            return Ok(Transformed::no(step));
        }
        let step = match step.downcast_ref::<WindowAggExec>().map(|windows| windows.window_expr().len()) {
            Some(count) => step.map_children(|input| Ok(Transformed::yes(Held(count).above(input))))?.data,
            None => with_checked_condition(step)?,
        };
        Ok(Transformed::yes(Checkpoints::default().above(step)))
    });
    Ok(checked?.data)
}

/// Returns the plan's lines as EXPLAIN shows them, without the steps that only check, measure or copy.
pub fn without_checkpoints(
    plan: &dyn ExecutionPlan,
    show: fn(&dyn ExecutionPlan) -> DisplayableExecutionPlan,
) -> Vec<String> {
    fn input_of<R: Role>(plan: &dyn ExecutionPlan) -> Option<&Plan> {
        plan.downcast_ref::<PassThroughExec<R>>().map(|it| &it.input)
    }
    let sealed = plan.downcast_ref::<Sealed>().filter(|it| !it.is_secret).map(|it| &it.inner);
    if let Some(checkpoints) = plan.downcast_ref::<PassThroughExec<Checkpoints>>() {
        let mut lines = without_checkpoints(checkpoints.input.as_ref(), show);
        lines[0].extend(checkpoints.role.expected_rows.map(|rows| format!(", estimated_rows={rows:.0}")));
        return lines;
    } else if let Some(input) =
        input_of::<Held>(plan).or(input_of::<Gauge>(plan)).or(input_of::<Compact>(plan)).or(sealed)
    {
        return without_checkpoints(input.as_ref(), show);
    }
    let below = plan.children().into_iter().flat_map(|input| without_checkpoints(input.as_ref(), show));
    let own = show(plan).one_line().to_string();
    own.lines().map(str::to_owned).chain(below.map(|line| format!("  {line}"))).collect()
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Checkpoints {
    /// The optimizer's estimate for the step below, which EXPLAIN shows.
    expected_rows: Option<f64>,
}

impl Checkpoints {
    pub fn expecting(estimate: &Estimate, step: Plan) -> Plan {
        Self { expected_rows: Some(estimate.rows) }.above(step)
    }
}

impl Role for Checkpoints {
    const NAME: &'static str = "Checkpoints";

    fn again(&self) -> Self {
        self.clone()
    }

    fn execute(
        &self,
        input: &Plan,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        checkpoint()?;
        let mut rows = input.execute(partition, task)?;
        let checked = futures::stream::poll_fn(move |context| {
            if should_yield() {
                context.waker().wake_by_ref();
                return Poll::Pending;
            }
            rows.poll_next_unpin(context).map(|batch| batch.map(|batch| checkpoint().and(batch)))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(input.schema(), checked)))
    }
}

fn with_checked_condition(step: Plan) -> Result<Plan> {
    let checked = |filter: &JoinFilter| {
        let condition = Arc::new(Checked(filter.expression().clone()));
        Some(JoinFilter::new(condition, filter.column_indices().to_vec(), filter.schema().clone()))
    };
    if let Some(join) = step.downcast_ref::<HashJoinExec>()
        && let Some(filter) = join.filter()
    {
        join.builder().with_filter(checked(filter)).build_exec()
    } else if let Some(join) = step.downcast_ref::<NestedLoopJoinExec>()
        && let Some(filter) = join.filter()
    {
        let (left, right) = (join.left().clone(), join.right().clone());
        let projection = join.projection().as_deref().map(<[usize]>::to_vec);
        Ok(Arc::new(NestedLoopJoinExec::try_new(left, right, checked(filter), join.join_type(), projection)?))
    } else if let Some(join) = step.downcast_ref::<SortMergeJoinExec>()
        && let Some(filter) = join.filter()
    {
        Ok(Arc::new(SortMergeJoinExec::try_new(
            join.left().clone(),
            join.right().clone(),
            join.on().to_vec(),
            checked(filter),
            join.join_type(),
            join.sort_options().to_vec(),
            join.null_equality(),
        )?))
    } else {
        Ok(step)
    }
}

#[derive(Debug, Eq)]
struct Checked(Arc<dyn PhysicalExpr>);

impl PartialEq for Checked {
    fn eq(&self, other: &Self) -> bool {
        self.0.eq(&other.0)
    }
}

impl Hash for Checked {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.0.hash(hasher);
    }
}

impl fmt::Display for Checked {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(&self.0, formatter)
    }
}

impl PhysicalExpr for Checked {
    fn return_field(&self, input: &Schema) -> Result<FieldRef> {
        self.0.return_field(input)
    }

    fn evaluate(&self, pairs: &RecordBatch) -> Result<ColumnarValue> {
        checkpoint()?;
        self.0.evaluate(pairs)
    }

    fn children(&self) -> Vec<&Arc<dyn PhysicalExpr>> {
        vec![&self.0]
    }

    fn with_new_children(
        self: Arc<Self>,
        mut children: Vec<Arc<dyn PhysicalExpr>>,
    ) -> Result<Arc<dyn PhysicalExpr>> {
        Ok(Arc::new(Self(children.swap_remove(0))))
    }

    fn fmt_sql(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt_sql(formatter)
    }
}
