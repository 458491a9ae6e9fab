//! [`Feed`] is a physical operator whose rows come from one of our own readers.

use std::fmt;
use std::sync::Arc;

use cubegate_base::error::{Result, about};
use cubegate_base::steps::{batch_of, unordered};
use cubegate_scan::BlockScan;
use cubegate_storage::catalog::Name;
use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Statistics;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{PhysicalExpr, expressions};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::StreamExt;
use futures::stream::BoxStream;

/// The columns of some rows, and how many those are.
pub type Rows = (Vec<ArrayRef>, usize);

/// Starts reading one partition.
type Open = dyn Fn(usize) -> BoxStream<'static, Result<Rows>> + Send + Sync;

pub struct Feed {
    table: Name,
    /// The text that EXPLAIN shows.
    label: String,
    /// An estimate of the number of rows, by which joins are ordered.
    rows: u64,
    properties: Arc<PlanProperties>,
    open: Box<Open>,
}

impl Feed {
    pub fn plan(
        (table, schema): (&Name, SchemaRef),
        label: String,
        (rows, partitions): (u64, usize),
        open: impl Fn(usize) -> BoxStream<'static, Result<Rows>> + Send + Sync + 'static,
    ) -> Arc<dyn ExecutionPlan> {
        Arc::new(Self {
            table: table.clone(),
            label,
            rows,
            properties: unordered(schema, partitions),
            open: Box::new(open),
        })
    }
}

impl fmt::Debug for Feed {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "Feed: {}", self.label)
    }
}

impl DisplayAs for Feed {
    fn fmt_as(&self, _: DisplayFormatType, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{self:?}")
    }
}

impl ExecutionPlan for Feed {
    fn name(&self) -> &str {
        "Feed"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(&self, partition: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let schema = self.schema();
        let subject = format!("table {}", self.table);
        let batches = (self.open)(partition).map(move |rows| {
            let (columns, count) = rows.map_err(|error| about(&subject, error))?;
            batch_of(&schema, columns, count)
        });
        let yielding = batches.then(|batch| async { (tokio::task::yield_now().await, batch).1 });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), yielding)))
    }

    fn partition_statistics(&self, _: Option<usize>) -> Result<Arc<Statistics>> {
        let rows = Precision::Inexact(self.rows.max(1) as usize);
        Ok(Statistics::new_unknown(&self.schema()).with_num_rows(rows).into())
    }
}

/// Projects a scan to the columns at these places, under these names.
pub fn rearrange<'a>(
    scan: Arc<dyn ExecutionPlan>,
    columns: impl Iterator<Item = (usize, &'a str)> + Clone,
) -> Result<Arc<dyn ExecutionPlan>> {
    let schema = scan.schema();
    let is_as_scanned =
        |(new, (old, name)): (usize, (usize, &str))| new == old && schema.field(old).name() == name;
    if columns.clone().enumerate().all(is_as_scanned) {
        return Ok(scan);
    }
    if let Some(blocks) = scan.downcast_ref::<BlockScan>() {
        return Ok(Arc::new(blocks.select(columns)));
    }
    let columns = columns.map(|(place, name)| {
        (
            Arc::new(expressions::Column::new(schema.field(place).name(), place)) as Arc<dyn PhysicalExpr>,
            name.to_owned(),
        )
    });
    Ok(Arc::new(ProjectionExec::try_new(Vec::from_iter(columns), scan)?))
}
