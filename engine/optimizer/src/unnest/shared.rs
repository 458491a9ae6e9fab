//! Computes rows once for a plan that reads them several times.
//!
//! A domain is drawn from the outer rows, so these are read twice. Where a second run could give other rows, those of
//! the first run are held in memory instead.
//!
//! ```sql
//! SELECT (SELECT SUM(qty) FROM sales WHERE day <= s.opened) FROM (SELECT * FROM shops LIMIT 3) s
//! -- becomes, with `shared` computed only once
//! WITH shared AS (SELECT * FROM shops LIMIT 3)
//! SELECT total FROM shared s LEFT JOIN (
//!   SELECT opened, SUM(qty) AS total FROM (SELECT DISTINCT opened FROM shared) JOIN sales ON day <= opened
//!   GROUP BY opened
//! ) t ON s.opened <=> t.opened
//! ```

use std::cmp::Ordering;
use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, OnceLock};

use cubegate_base::error::{Result, failure};
use cubegate_base::plans::{Names, columns_of, has_expression, has_node, named, project, without_alias};
use cubegate_base::steps::batch_of;
use cubegate_functions::aggregate::{Extreme, Total};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::catalog::streaming::StreamingTable;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Column, DFSchemaRef, TableReference};
use datafusion::datasource::{TableType, provider_as_source};
use datafusion::error::DataFusionError;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::functions_aggregate::count::Count;
use datafusion::logical_expr::{
    Expr, Extension, LogicalPlan, LogicalPlanBuilder, UserDefinedLogicalNodeCore,
};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, execute_stream,
};
use futures::future::{self, BoxFuture};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, stream};

/// A plan of more steps is not written out twice, so that plans do not double with each subquery.
const LARGEST_COPY: usize = 60;

/// Whether a second run gives the same rows, and a second copy is affordable.
pub fn is_repeatable(plan: &LogicalPlan) -> bool {
    let mut steps = 0;
    !has_node(plan, |node| {
        steps += 1;
        steps > LARGEST_COPY || has_expression(node, Expr::is_volatile) || may_vary(node)
    })
}

fn may_vary(node: &LogicalPlan) -> bool {
    let ignores_order = |call: &Expr, result: &Field| {
        let Expr::AggregateFunction(call) = without_alias(call) else { return false };
        let function: &dyn std::any::Any = call.func.inner().as_ref();
        function.is::<Count>()
            || function.is::<Extreme>()
            || function.is::<Total>() && !result.data_type().is_floating()
    };
    match node {
        LogicalPlan::Limit(_) | LogicalPlan::Window(_) | LogicalPlan::RecursiveQuery(_) => true,
        LogicalPlan::Aggregate(it) => {
            let results = it.schema.fields().iter().rev();
            !it.aggr_expr.iter().rev().zip(results).all(|(call, result)| ignores_order(call, result))
        }
        LogicalPlan::TableScan(scan) => scan.source.table_type() == TableType::Temporary,
        _ => false,
    }
}

pub struct SharedRows {
    name: String,
    rows: LogicalPlan,
    scan: LogicalPlan,
    is_optional: bool,
}

impl SharedRows {
    /// Shares the plan's rows, and also returns a plan with the same columns that reads them. That plan runs only below
    /// [`SharedRows::around`].
    pub fn of(plan: LogicalPlan, names: &mut Names) -> Result<(Self, LogicalPlan)> {
        let name = names.next("shared");
        let columns = plan.schema().columns();
        let values = columns.iter().map(|column| named(column.clone().into(), &names.column(&column.name)));
        let rows = project(plan, Vec::from_iter(values))?;
        let fields = rows.schema().fields().iter().map(|field| Field::clone(field).with_nullable(true));
        let schema = Arc::new(Schema::new(Vec::from_iter(fields)));
        let table = StreamingTable::try_new(schema.clone(), readers(&name, schema, 1))?;
        let scan = LogicalPlanBuilder::scan(
            TableReference::bare(&*name),
            provider_as_source(Arc::new(table)),
            None,
        )?;
        let shared = Self { name, rows, scan: scan.build()?, is_optional: false };
        shared.reading(&columns).map(|reading| (shared, reading))
    }

    /// Returns a plan that reads the rows as these columns.
    pub fn reading(&self, columns: &[Column]) -> Result<LogicalPlan> {
        project(
            self.scan.clone(),
            columns_of(&self.scan).into_iter().zip(columns).map(|(held, it)| named(held, it)),
        )
    }

    /// Notes that the rows are shared only to save work.
    pub fn optional(self) -> Self {
        Self { is_optional: true, ..self }
    }

    pub fn around(self, body: LogicalPlan) -> LogicalPlan {
        let with = With { name: self.name, rows: self.rows, body, is_optional: self.is_optional };
        LogicalPlan::Extension(Extension { node: Arc::new(with) })
    }
}

/// The node that computes shared rows. A scan in `body` of the table with this name reads them.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct With {
    pub name: String,
    pub rows: LogicalPlan,
    pub body: LogicalPlan,
    pub is_optional: bool,
}

impl With {
    pub fn of(plan: &LogicalPlan) -> Option<&Self> {
        if let LogicalPlan::Extension(it) = plan { it.node.as_any().downcast_ref() } else { None }
    }
}

impl PartialOrd for With {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (self == other).then_some(Ordering::Equal)
    }
}

impl UserDefinedLogicalNodeCore for With {
    fn name(&self) -> &str {
        "With"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.rows, &self.body]
    }

    fn schema(&self) -> &DFSchemaRef {
        self.body.schema()
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "With {}", self.name)
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> Result<Self> {
        Ok(Self { name: self.name.clone(), body: inputs.remove(1), rows: inputs.remove(0), ..*self })
    }

    fn necessary_children_exprs(&self, wanted: &[usize]) -> Option<Vec<Vec<usize>>> {
        Some(vec![(0..self.rows.schema().fields().len()).collect(), wanted.to_vec()])
    }
}

/// Makes the step that computes `rows` once for the readers in `body`.
pub fn sharing_step(name: &str, rows: Plan, body: Plan) -> Plan {
    WithExec::plan(name, vec![rows, body])
}

/// Makes a step that reads those columns of the shared rows whose names the schema has.
pub fn reading_step(name: &str, schema: SchemaRef, partitions: usize) -> Result<Plan> {
    Ok(Arc::new(StreamingTableExec::try_new(
        schema.clone(),
        readers(name, schema, partitions),
        None,
        [],
        false,
        None,
    )?))
}

fn readers(name: &str, schema: SchemaRef, partitions: usize) -> Vec<Arc<dyn PartitionStream>> {
    let reader = |partition| Reader { name: name.to_owned(), schema: schema.clone(), partition, partitions };
    (0..partitions).map(|partition| Arc::new(reader(partition)) as _).collect()
}

type Plan = Arc<dyn ExecutionPlan>;
type Held = Arc<(Vec<RecordBatch>, MemoryReservation)>;

type Holding = BoxFuture<'static, Result<Held, Arc<DataFusionError>>>;

/// The shared rows that are in scope, by name. They travel in the task's settings, from each [`WithExec`] to the
/// readers below it.
#[derive(Clone, Default)]
struct VisibleRows(HashMap<String, future::Shared<Holding>>);

#[derive(Debug)]
struct WithExec {
    name: String,
    /// The shared rows, and the plan that reads them.
    inputs: Vec<Plan>,
    for_readers: OnceLock<Arc<TaskContext>>,
}

impl WithExec {
    fn plan(name: &str, inputs: Vec<Plan>) -> Plan {
        Arc::new(Self { name: name.to_owned(), inputs, for_readers: OnceLock::new() })
    }
}

async fn hold(rows: Plan, task: Arc<TaskContext>) -> Result<Held> {
    let memory = MemoryConsumer::new("subquery").register(task.memory_pool());
    let mut batches = Vec::new();
    let mut rows = execute_stream(rows, task)?;
    while let Some(batch) = rows.try_next().await? {
        memory.try_grow(batch.get_array_memory_size())?;
        batches.push(batch);
    }
    Ok(Arc::new((batches, memory)))
}

impl DisplayAs for WithExec {
    fn fmt_as(&self, _: DisplayFormatType, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "WithExec: {}", self.name)
    }
}

impl ExecutionPlan for WithExec {
    fn name(&self) -> &str {
        "WithExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.inputs[1].properties()
    }

    fn children(&self) -> Vec<&Plan> {
        self.inputs.iter().collect()
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false; 2]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        Ok(Self::plan(&self.name, children))
    }

    fn execute(&self, partition: usize, task: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let for_readers = self.for_readers.get_or_init(|| {
            let mut in_scope =
                task.session_config().get_extension::<VisibleRows>().as_deref().cloned().unwrap_or_default();
            let rows = hold(self.inputs[0].clone(), task.clone()).map_err(Arc::new);
            in_scope.0.insert(self.name.clone(), rows.boxed().shared());
            let settings = task.session_config().clone().with_extension(Arc::new(in_scope));
            TaskContext::default().with_session_config(settings).with_runtime(task.runtime_env()).into()
        });
        self.inputs[1].execute(partition, for_readers.clone())
    }
}

#[derive(Debug)]
struct Reader {
    name: String,
    schema: SchemaRef,
    partition: usize,
    partitions: usize,
}

impl PartitionStream for Reader {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, task: Arc<TaskContext>) -> SendableRecordBatchStream {
        let rows =
            task.session_config().get_extension::<VisibleRows>().and_then(|it| it.0.get(&self.name).cloned());
        let (schema, partition, partitions) = (self.schema.clone(), self.partition, self.partitions);
        let batches = async move {
            let rows = rows.ok_or_else(|| failure!(Internal, "shared rows are out of reach"))?;
            let held = rows.await.map_err(DataFusionError::Shared)?;
            let places = (partition..held.0.len()).step_by(partitions);
            let batch = move |place: usize| {
                let whole = &held.0[place];
                let columns =
                    schema.fields().iter().filter_map(|it| whole.column_by_name(it.name()).cloned());
                batch_of(&schema, columns.collect(), whole.num_rows())
            };
            Result::<_>::Ok(stream::iter(places).map(batch))
        };
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches.try_flatten_stream()))
    }
}
