//! Plans an aggregation, in one step or in two.

use std::sync::Arc;

use cubegate_base::error::Result;
use cubegate_base::passthrough::Role;
use cubegate_base::plans::{named, one_row, project, without_alias};
use cubegate_functions::aggregate::is;
use cubegate_optimizer::cost::Planned;
use cubegate_optimizer::expression::with_decimal_kernels;
use cubegate_scan::BlockScan;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::functions_aggregate::count::Count;
use datafusion::logical_expr::{self as logical, Expr, GroupingSet, LogicalPlan, lit};
use datafusion::physical_expr::Partitioning;
use datafusion::physical_expr::aggregate::{LoweredAggregate, LoweredAggregateBuilder};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::scalar::ScalarValue;

use super::planner::{FEWEST_SPREAD_ROWS, PhysicalPlanner, gathered};
use super::rows::{Rows, packed, renumbered, schema_of};
use crate::checkpoints::Checkpoints;
use crate::operators::aggregate::{Aggregate, Call, Phase, Sets};
use crate::operators::{Expression, Operator, Plan, computed_by_view};

/// Returns a plan that needs no scan, if the node only counts all rows of a table whose footers tell how many they are.
fn counted(it: &logical::Aggregate) -> Option<Result<LogicalPlan>> {
    let mut input = &*it.input;
    while let LogicalPlan::SubqueryAlias(_) | LogicalPlan::Projection(_) = input {
        input = input.inputs()[0];
    }
    let scan = Planned::of(input)?.steps.downcast_ref::<BlockScan>().filter(|scan| !scan.has_conditions())?;
    let counts_rows = |call: &Expr| match without_alias(call) {
        Expr::AggregateFunction(it)
            if is::<Count>(&it.func) && !it.params.distinct && it.params.filter.is_none() =>
        {
            it.params.args.iter().all(|it| it.as_literal().is_some_and(|it| !it.is_null()))
        }
        _ => false,
    };
    let counts = it.schema.columns().into_iter().map(|column| named(lit(scan.most_rows() as i64), &column));
    (it.group_expr.is_empty() && it.aggr_expr.iter().all(counts_rows)).then(|| project(one_row(), counts))
}

/// Numbers each set as DataFusion does, with a bit for each key that it leaves out. Returns `None` if a set is repeated.
fn numbered(sets: &[Vec<Expr>], keys: &[&Expr], id_type: &DataType) -> Option<Sets> {
    let set = |set: &Vec<Expr>| {
        let id = keys.iter().fold(0, |id, key| id << 1 | u64::from(!set.contains(key)));
        Some((
            (0..keys.len()).filter(|key| set.contains(keys[*key])).collect(),
            ScalarValue::from(id).cast_to(id_type).ok()?,
        ))
    };
    let mut sets: Sets = sets.iter().map(set).collect::<Option<_>>()?;
    sets.sort_by(|(one, _), (other, _)| (other.len(), one).cmp(&(one.len(), other)));
    sets.windows(2).all(|pair| pair[0].0 != pair[1].0).then_some(sets)
}

impl PhysicalPlanner<'_> {
    pub(super) fn lowered(&self, call: &Expr, schema: &DFSchema) -> Result<LoweredAggregate> {
        let (name, call) = (call.schema_name().to_string(), with_decimal_kernels(call.clone(), schema));
        let context = Default::default();
        LoweredAggregateBuilder::new(&call, schema, schema.as_arrow(), self.state.execution_props(), &context)
            .with_name(name)
            .with_human_display("")
            .build()
    }

    pub(super) fn aggregate(
        &mut self,
        node: &LogicalPlan,
        it: &logical::Aggregate,
        needed: &[bool],
    ) -> Result<Option<Rows>> {
        if let Some(counted) = counted(it) {
            return self.rows(&counted?, needed).map(Some);
        }
        let (schema, first_call) = (it.input.schema(), needed.len() - it.aggr_expr.len());
        let (keys, sets) = match &it.group_expr[..] {
            [Expr::GroupingSet(all @ GroupingSet::GroupingSets(sets))] => {
                let keys = all.distinct_expr();
                let Some(sets) = numbered(sets, &keys, it.schema.field(keys.len()).data_type())
                    .filter(|_| !keys.is_empty())
                else {
                    return Ok(None);
                };
                (keys, Some(sets))
            }
            [Expr::GroupingSet(_)] => return Ok(None),
            keys => (Vec::from_iter(keys), None),
        };
        let given = Vec::from_iter((0..needed.len()).map(|place| place < first_call || needed[place]));
        let written =
            Vec::from_iter(it.aggr_expr.iter().zip(&needed[first_call..]).filter(|it| *it.1).map(|it| it.0));
        let lowered = written.iter().map(|call| self.lowered(call, schema)).collect::<Result<Vec<_>>>()?;
        if lowered.iter().any(|it| {
            !it.order_bys.is_empty() || !keys.is_empty() && !it.aggregate.groups_accumulator_supported()
        }) {
            return Ok(None);
        }
        let (input, _) = self.input(&it.input, &[], keys.iter().chain(&written).copied())?;
        let estimate = self.estimate(node, &[&input]);
        let mut targets =
            Vec::from_iter(keys.iter().filter(|_| sets.is_none()).map(|key| input.targets_of(key, schema)));
        targets.resize(needed.len(), Vec::new());
        let input = if keys.is_empty() { input } else { self.spread(input)? };

        let keys = keys.iter().map(|key| self.value(key, &input, schema)).collect::<Result<Vec<_>>>()?;
        let key_types =
            keys.iter().map(|key| key.data_type(&input.steps.schema())).collect::<Result<Vec<_>>>()?;
        let id_type = sets.as_ref().map(|_| it.schema.field(keys.len()).data_type().clone());
        let key_fields = Vec::from_iter(
            it.schema.fields().iter().map(|it| it.name()).zip(key_types.into_iter().chain(id_type)),
        );
        let (mut calls, mut states) = (Vec::new(), Vec::new());
        for LoweredAggregate { aggregate: function, filter, .. } in lowered {
            let placed = |value: Expression| {
                renumbered(computed_by_view(value, schema.as_arrow())?, |column| input.places[column])
            };
            let first = states.len();
            states.extend(function.state_fields()?);
            let arguments = function.expressions().into_iter().map(placed).collect::<Result<_>>()?;
            calls.push(Call {
                arguments,
                filter: filter.map(placed).transpose()?,
                states: first..states.len(),
                function,
            });
        }
        let results = Vec::from_iter(calls.iter().map(|call| call.function.field()));
        let [state_schema, output] = [&states, &results].map(|fields| {
            schema_of(
                key_fields.iter().cloned().chain(fields.iter().map(|it| (it.name(), it.data_type().clone()))),
            )
        });
        let whole = Aggregate {
            phase: Phase::Whole,
            keys,
            calls,
            sets,
            input_schema: input.steps.schema(),
            state_schema: state_schema.clone(),
        };
        let steps = if input.partitions() == 1 && whole.sets.is_none() {
            whole.into_step(vec![input.steps], output, 1)
        } else {
            let keys =
                Vec::from_iter((0..first_call).map(|place| {
                    Arc::new(Column::new(state_schema.field(place).name(), place)) as Expression
                }));
            let last = Aggregate { phase: Phase::Final, keys: keys.clone(), sets: None, ..whole.clone() };
            let states = Aggregate { phase: Phase::Partial, ..whole }.into_step(
                vec![input.steps.clone()],
                state_schema,
                input.partitions(),
            );
            let states: Plan = match input.partitions() > 1 && estimate.rows >= FEWEST_SPREAD_ROWS {
                true => Arc::new(RepartitionExec::try_new(
                    Checkpoints::default().above(states),
                    Partitioning::Hash(keys, self.threads()),
                )?),
                false => gathered(Checkpoints::default().above(states)),
            };
            let partitions = states.output_partitioning().partition_count();
            last.into_step(vec![states], output, partitions)
        };
        Ok(Some(Rows {
            steps: Checkpoints::expecting(&estimate, steps),
            places: packed(&given),
            targets,
            estimate,
        }))
    }
}
