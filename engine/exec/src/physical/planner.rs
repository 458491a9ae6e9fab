//! Plans each kind of logical node.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use cubegate_base::error::Result;
use cubegate_base::memory::RowWidth;
use cubegate_base::passthrough::Role;
use cubegate_base::plans::without_alias;
use cubegate_base::work::checkpoint;
use cubegate_optimizer::cost::{Estimate, Estimator, Planned};
use cubegate_optimizer::expression::with_decimal_kernels;
use cubegate_optimizer::unnest::{With, reading_step, sharing_step};
use cubegate_scan::BlockScan;
use datafusion::common::DFSchema;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{self as logical, Expr, FetchType, LogicalPlan, SkipType, TableScan};
use datafusion::physical_expr::{LexOrdering, Partitioning, PhysicalSortExpr, create_physical_expr};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;

use super::rows::{Needed, Rows, Target, mark, packed, places_of, position_of, renumbered, schema_of};
use crate::checkpoints::Checkpoints;
use crate::operators::{Compact, Concatenate, Expression, Filter, Operator, Plan, Project, computed_by_view};

/// Fewer rows are not worth handing to other threads.
pub(super) const FEWEST_SPREAD_ROWS: f64 = 20_000.0;

type SerialState<'a> = dyn Fn() -> Cow<'a, SessionState> + 'a;

pub struct PhysicalPlanner<'a> {
    pub(super) state: &'a SessionState,
    /// The state for nodes that DataFusion plans on one thread.
    pub(super) serial: &'a SerialState<'a>,
    pub(super) width: Option<&'a Arc<RowWidth>>,
    pub(super) estimator: Estimator,
    /// The columns that have been read of each set of shared rows.
    pub(super) shared: HashMap<String, Needed>,
}

pub(super) fn gathered(steps: Plan) -> Plan {
    if steps.output_partitioning().partition_count() > 1 {
        Arc::new(CoalescePartitionsExec::new(steps))
    } else {
        steps
    }
}

impl<'a> PhysicalPlanner<'a> {
    pub fn new(
        state: &'a SessionState,
        serial: &'a SerialState<'a>,
        width: Option<&'a Arc<RowWidth>>,
    ) -> Self {
        Self { state, serial, width, estimator: Estimator::default(), shared: HashMap::new() }
    }

    /// Plans a finalized plan whose tables are [`Planned`].
    pub fn plan(mut self, plan: &LogicalPlan) -> Result<Plan> {
        self.estimator.of(plan);
        let all = vec![true; plan.schema().fields().len()];
        Ok(self.rows(plan, &all)?.narrowed(&all, plan.schema())?.steps)
    }

    pub(super) fn threads(&self) -> usize {
        self.state.config().target_partitions()
    }

    /// Makes an expression over the columns of `schema`, as they are numbered there.
    pub(super) fn expression(&self, value: &Expr, schema: &DFSchema) -> Result<Expression> {
        let value = with_decimal_kernels(without_alias(value).clone(), schema);
        computed_by_view(
            create_physical_expr(&value, schema, self.state.execution_props(), &Default::default())?,
            schema.as_arrow(),
        )
    }

    /// Makes an expression over the output of `rows`, whose node has the schema.
    pub(super) fn value(&self, value: &Expr, rows: &Rows, schema: &DFSchema) -> Result<Expression> {
        renumbered(self.expression(value, schema)?, |column| rows.places[column])
    }

    pub(super) fn gauged(&self, steps: Plan) -> Plan {
        self.width.into_iter().fold(steps, |steps, width| width.gauge(steps))
    }

    /// Deals the batches of one partition out to all threads, if there are enough for that to pay.
    pub(super) fn spread(&self, rows: Rows) -> Result<Rows> {
        if rows.partitions() > 1 || self.threads() == 1 || rows.estimate.rows < 5.0 * FEWEST_SPREAD_ROWS {
            return Ok(rows);
        }
        let steps = RepartitionExec::try_new(rows.steps, Partitioning::RoundRobinBatch(self.threads()))?;
        Ok(Rows { steps: Arc::new(steps), ..rows })
    }

    /// Plans an input of which the values are needed, besides the `needed` columns.
    pub(super) fn input<'e>(
        &mut self,
        input: &LogicalPlan,
        needed: &[bool],
        values: impl IntoIterator<Item = &'e Expr>,
    ) -> Result<(Rows, Needed)> {
        let mut needed = needed.to_vec();
        needed.resize(input.schema().fields().len(), false);
        mark(&mut needed, values, input.schema());
        Ok((self.rows(input, &needed)?, needed))
    }

    pub(super) fn estimate(&self, node: &LogicalPlan, inputs: &[&Rows]) -> Estimate {
        self.estimator.of_node(node, &Vec::from_iter(inputs.iter().map(|it| &it.estimate)))
    }

    pub(super) fn rows(&mut self, node: &LogicalPlan, needed: &[bool]) -> Result<Rows> {
        checkpoint()?;
        let ours = match node {
            _ if let Some(table) = Planned::of(node) => Some(self.table(table, needed)),
            _ if let Some(with) = With::of(node) => Some(self.with(with, needed)?),
            LogicalPlan::TableScan(scan) => Some(self.reader(node, scan, needed)?),
            LogicalPlan::SubqueryAlias(it) => Some(self.rows(&it.input, needed)?),
            LogicalPlan::Projection(it) => Some(self.project(node, it, needed)?),
            LogicalPlan::Filter(it) => Some(self.filter(node, it, needed)?),
            LogicalPlan::Union(it) => self.union(node, it, needed)?,
            LogicalPlan::Sort(it) => self.sort(node, it, needed)?,
            LogicalPlan::Limit(it) => self.limit(node, it, needed)?,
            LogicalPlan::Join(it) => self.join(node, it, needed)?,
            LogicalPlan::Aggregate(it) => self.aggregate(node, it, needed)?,
            LogicalPlan::Window(it) => self.window(node, it, needed)?,
            _ => None,
        };
        ours.map_or_else(|| self.stock(node), |rows| Ok(rows.passed_through(node)))
    }

    fn table(&self, table: &Planned, needed: &[bool]) -> Rows {
        let (mut steps, mut places) = (table.steps.clone(), packed(&vec![true; needed.len()]));
        let mut targets = vec![Vec::new(); needed.len()];
        if let Some(scan) = table.steps.downcast_ref::<BlockScan>() {
            let scan = scan.select(
                places_of(needed).into_iter().map(|place| (place, table.schema.field(place).name().as_str())),
            );
            places = packed(needed);
            targets = places
                .iter()
                .map(|place| {
                    Vec::from_iter(place.map(|it| Target { scan: scan.key_target(it), alters_rows: false }))
                })
                .collect();
            steps = Arc::new(scan);
        }
        let steps = self.gauged(Checkpoints::expecting(&table.estimate, steps));
        Rows { steps, places, targets, estimate: table.estimate.clone() }
    }

    fn with(&mut self, with: &With, needed: &[bool]) -> Result<Rows> {
        let outer = self.shared.insert(with.name.clone(), vec![false; with.rows.schema().fields().len()]);
        let body = self.rows(&with.body, needed)?;
        let read = self.shared.remove(&with.name).expect("it has just been added");
        self.shared.extend(outer.map(|outer| (with.name.clone(), outer)));
        let rows = self.rows(&with.rows, &read)?.narrowed(&read, with.rows.schema())?;
        Ok(Rows { steps: sharing_step(&with.name, Compact.above(rows.steps), body.steps.clone()), ..body })
    }

    /// Notes the columns that a scan needs, if it reads shared rows.
    pub(super) fn note_reader(&mut self, scan: &TableScan, needed: &[bool]) {
        if let Some(read) = self.shared.get_mut(scan.table_name.table()) {
            places_of(needed)
                .into_iter()
                .for_each(|place| read[scan.projection.as_ref().map_or(place, |it| it[place])] = true);
        }
    }

    fn reader(&mut self, node: &LogicalPlan, scan: &TableScan, needed: &[bool]) -> Result<Rows> {
        self.note_reader(scan, needed);
        let estimate = self.estimate(node, &[]);
        let fields = places_of(needed).into_iter().map(|place| scan.projected_schema.field(place));
        let schema = schema_of(fields.map(|it| (it.name(), it.data_type().clone())));
        let partitions = if estimate.rows < FEWEST_SPREAD_ROWS { 1 } else { self.threads() };
        let steps =
            Checkpoints::expecting(&estimate, reading_step(scan.table_name.table(), schema, partitions)?);
        Ok(Rows { steps, places: packed(needed), targets: vec![Vec::new(); needed.len()], estimate })
    }

    fn project(&mut self, node: &LogicalPlan, it: &logical::Projection, needed: &[bool]) -> Result<Rows> {
        let (schema, wanted) = (it.input.schema(), places_of(needed));
        let (input, _) = self.input(&it.input, &[], wanted.iter().map(|place| &it.expr[*place]))?;
        let targets = it.expr.iter().map(|value| input.targets_of(value, schema)).collect();
        let estimate = self.estimate(node, &[&input]);
        if wanted.iter().all(|place| without_alias(&it.expr[*place]).try_as_col().is_some()) {
            let place = |(value, is_needed): (&Expr, &bool)| {
                input.places[position_of(value, schema).filter(|_| *is_needed)?]
            };
            return Ok(Rows {
                places: it.expr.iter().zip(needed).map(place).collect(),
                targets,
                estimate,
                steps: input.steps,
            });
        }
        let values = wanted
            .iter()
            .map(|place| self.value(&it.expr[*place], &input, schema))
            .collect::<Result<Vec<_>>>()?;
        let types =
            values.iter().map(|value| value.data_type(&input.steps.schema())).collect::<Result<Vec<_>>>()?;
        let output = schema_of(wanted.iter().map(|place| it.schema.field(*place).name()).zip(types));
        let steps = Project(values).into_step(vec![input.steps.clone()], output, input.partitions());
        Ok(Rows { steps, places: packed(needed), targets, estimate })
    }

    fn filter(&mut self, node: &LogicalPlan, it: &logical::Filter, needed: &[bool]) -> Result<Rows> {
        let (input, _) = self.input(&it.input, needed, [&it.predicate])?;
        let condition = self.value(&it.predicate, &input, it.input.schema())?;
        let output =
            places_of(needed).into_iter().map(|column| input.place(column)).collect::<Result<Vec<_>>>()?;
        let (schema, estimate) =
            (input.steps.schema().project(&output)?.into(), self.estimate(node, &[&input]));
        let steps =
            Filter { condition, output }.into_step(vec![input.steps.clone()], schema, input.partitions());
        Ok(Rows {
            steps: Checkpoints::expecting(&estimate, steps),
            places: packed(needed),
            targets: input.targets,
            estimate,
        })
    }

    fn union(&mut self, node: &LogicalPlan, it: &logical::Union, needed: &[bool]) -> Result<Option<Rows>> {
        let types =
            |schema: &DFSchema| Vec::from_iter(schema.fields().iter().map(|it| it.data_type().clone()));
        if it.inputs.iter().any(|input| types(input.schema()) != types(&it.schema)) {
            return Ok(None);
        }
        let inputs = it
            .inputs
            .iter()
            .map(|input| self.rows(input, needed)?.narrowed(needed, &it.schema))
            .collect::<Result<Vec<_>>>()?;
        let estimate = self.estimate(node, &Vec::from_iter(&inputs));
        let targets = (0..needed.len())
            .map(|place| inputs.iter().flat_map(|it| it.targets[place].clone()).collect())
            .collect();
        let is_large =
            inputs.iter().any(|it| it.partitions() > 1 || it.estimate.work > 10.0 * FEWEST_SPREAD_ROWS);
        let (schema, partitions) = (inputs[0].steps.schema(), if is_large { self.threads() } else { 1 });
        let steps =
            Concatenate.into_step(inputs.into_iter().map(|it| it.steps).collect(), schema, partitions);
        Ok(Some(Rows { steps, places: packed(needed), targets, estimate }))
    }

    fn sort(&mut self, node: &LogicalPlan, it: &logical::Sort, needed: &[bool]) -> Result<Option<Rows>> {
        if it.expr.is_empty() || it.fetch == Some(0) {
            return Ok(None);
        }
        let (input, sorted) = self.input(&it.input, needed, it.expr.iter().map(|key| &key.expr))?;
        let input = input.narrowed(&sorted, it.input.schema())?;
        let key = |key: &logical::SortExpr| {
            let options = datafusion::arrow::compute::SortOptions {
                descending: !key.asc,
                nulls_first: key.nulls_first,
            };
            Ok(PhysicalSortExpr::new(self.value(&key.expr, &input, it.input.schema())?, options))
        };
        let order =
            LexOrdering::new(it.expr.iter().map(key).collect::<Result<Vec<_>>>()?).expect("there are keys");
        let (estimate, is_merged) = (self.estimate(node, &[&input]), input.partitions() > 1);
        let held = if it.fetch.is_some() { input.steps } else { Compact.above(input.steps) };
        let mut steps: Plan = Arc::new(
            SortExec::new(order.clone(), held).with_preserve_partitioning(true).with_fetch(it.fetch),
        );
        if is_merged {
            steps = Arc::new(
                SortPreservingMergeExec::new(order, Checkpoints::default().above(steps)).with_fetch(it.fetch),
            );
        }
        let targets = if it.fetch.is_some() { vec![Vec::new(); needed.len()] } else { input.targets };
        Ok(Some(Rows {
            steps: Checkpoints::expecting(&estimate, steps),
            places: input.places,
            targets,
            estimate,
        }))
    }

    fn limit(&mut self, node: &LogicalPlan, it: &logical::Limit, needed: &[bool]) -> Result<Option<Rows>> {
        let (SkipType::Literal(skip), FetchType::Literal(fetch)) =
            (it.get_skip_type()?, it.get_fetch_type()?)
        else {
            return Ok(None);
        };
        let input = self.rows(&it.input, needed)?;
        let estimate = self.estimate(node, &[&input]);
        let steps = Arc::new(GlobalLimitExec::new(gathered(input.steps), skip, fetch));
        Ok(Some(Rows { steps, places: input.places, targets: vec![Vec::new(); needed.len()], estimate }))
    }
}
