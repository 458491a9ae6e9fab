//! Plans window functions, and chooses the kernel of each.

use std::sync::Arc;

use cubegate_base::error::Result;
use cubegate_base::plans::without_alias;
use cubegate_functions::aggregate::{Adapted, Extreme, StoppableWindow, Total, is};
use cubegate_functions::declared::HasProperties;
use cubegate_functions::property::Property;
use datafusion::arrow::compute::SortOptions;
use datafusion::common::DFSchema;
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::functions_aggregate::count::Count;
use datafusion::functions_window::{nth_value, rank, row_number};
use datafusion::logical_expr::expr::{AggregateFunction, NullTreatment, WindowFunction};
use datafusion::logical_expr::{self as logical, Expr, ExprSchemable, LogicalPlan, WindowFunctionDefinition};
use datafusion::physical_expr::Partitioning;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_planner::create_window_expr;

use super::planner::{FEWEST_SPREAD_ROWS, PhysicalPlanner, gathered};
use super::rows::{Rows, mark, places_of, schema_of};
use crate::checkpoints::Checkpoints;
use crate::operators::aggregate::Call;
use crate::operators::window::{Frame, Kernel, Window};
use crate::operators::{Operator, Plan};

/// About what a window takes for each value that it holds.
const CELL_BYTES: f64 = 32.0;

fn call_in(value: &Expr) -> Option<&WindowFunction> {
    if let Expr::WindowFunction(call) = without_alias(value) { Some(call) } else { None }
}

impl PhysicalPlanner<'_> {
    pub(super) fn window(
        &mut self,
        node: &LogicalPlan,
        it: &logical::Window,
        needed: &[bool],
    ) -> Result<Option<Rows>> {
        let (schema, passed) = (it.input.schema(), it.input.schema().fields().len());
        let written =
            Vec::from_iter(it.window_expr.iter().zip(&needed[passed..]).filter(|it| *it.1).map(|it| it.0));
        let Some(calls) = written.iter().map(|it| call_in(it)).collect::<Option<Vec<_>>>() else {
            return Ok(None);
        };
        let Some(keys) = calls.first().map(|it| &it.params) else { return Ok(None) };
        if calls
            .iter()
            .any(|it| it.params.partition_by != keys.partition_by || it.params.order_by != keys.order_by)
        {
            return Ok(None);
        }
        let mut held = needed[..passed].to_vec();
        mark(&mut held, written.iter().copied(), schema);
        let fields = places_of(&held).into_iter().map(|place| schema.qualified_field(place));
        let own = DFSchema::new_with_metadata(
            fields.map(|(table, field)| (table.cloned(), field.clone())).collect(),
            Default::default(),
        )?;
        let stock = written
            .iter()
            .map(|call| create_window_expr(call, &own, self.state.execution_props(), &Default::default()));
        let stock = stock.collect::<Result<Vec<_>>>()?;
        // DataFusion can stream such calls through sorted rows, however long a partition is.
        let MemoryLimit::Finite(memory) = self.state.runtime_env().memory_pool.memory_limit() else {
            return Ok(None);
        };
        let bytes =
            self.estimator.of(&it.input).rows * CELL_BYTES * (own.fields().len() + calls.len()) as f64;
        let has_keys = !keys.partition_by.is_empty() || !keys.order_by.is_empty();
        if stock.iter().all(|call| call.uses_bounded_memory()) && (!has_keys || bytes > memory as f64 / 2.0) {
            return Ok(None);
        }

        let input = self.rows(&it.input, &held)?.narrowed(&held, schema)?;
        let estimate = self.estimate(node, &[&input]);
        let partition =
            keys.partition_by.iter().map(|key| self.expression(key, &own)).collect::<Result<Vec<_>>>()?;
        let order = keys.order_by.iter().map(|key| {
            Ok((
                self.expression(&key.expr, &own)?,
                SortOptions { descending: !key.asc, nulls_first: key.nulls_first },
            ))
        });
        let kernels = calls
            .iter()
            .zip(stock)
            .map(|(call, stock)| Ok(self.kernel(call, &own)?.unwrap_or(Kernel::Stock(stock))));
        let window = Window {
            partition: partition.clone(),
            order: order.collect::<Result<_>>()?,
            calls: kernels.collect::<Result<_>>()?,
        };
        let rows: Plan =
            match partition.is_empty() || self.threads() == 1 || input.estimate.rows < FEWEST_SPREAD_ROWS {
                true => gathered(input.steps),
                false => Arc::new(RepartitionExec::try_new(
                    input.steps,
                    Partitioning::Hash(partition, self.threads()),
                )?),
            };
        let (given, results) =
            (rows.schema(), places_of(needed).into_iter().filter(|place| *place >= passed));
        let fields = given.fields().iter().chain(results.map(|place| it.schema.field(place)));
        let (output, partitions) = (
            schema_of(fields.map(|it| (it.name(), it.data_type().clone()))),
            rows.output_partitioning().partition_count(),
        );
        // A filter on a key of the partitions drops whole ones, and so may act below the window.
        let targets = it.schema.iter().map(Expr::from).enumerate().map(|(place, column)| {
            if keys.partition_by.contains(&column) { input.targets[place].clone() } else { Vec::new() }
        });
        let places = super::rows::packed(&[&held, &needed[passed..]].concat());
        let steps = Checkpoints::expecting(&estimate, window.into_step(vec![rows], output, partitions));
        Ok(Some(Rows { steps, places, targets: targets.collect(), estimate }))
    }

    fn kernel(&self, call: &WindowFunction, schema: &DFSchema) -> Result<Option<Kernel>> {
        let (params, arguments) = (&call.params, &call.params.args[..]);
        let skips_nulls = params.null_treatment == Some(NullTreatment::IgnoreNulls);
        if let WindowFunctionDefinition::WindowUDF(function) = &call.fun
            && let Some(StoppableWindow(function)) =
                (function.inner().as_ref() as &dyn std::any::Any).downcast_ref()
            && let is_last = *function == nth_value::last_value_udwf()
            && (is_last || *function == nth_value::first_value_udwf())
            && let (Some(frame), [value]) = (Frame::of(&params.window_frame), arguments)
        {
            return Ok(Some(Kernel::Edge {
                value: self.expression(value, schema)?,
                is_last,
                skips_nulls,
                frame,
            }));
        } else if params.distinct || skips_nulls {
            return Ok(None);
        }
        let function = match &call.fun {
            WindowFunctionDefinition::WindowUDF(it) if *it == row_number::row_number_udwf() => {
                return Ok(Some(Kernel::RowNumber));
            }
            WindowFunctionDefinition::WindowUDF(it) if it.has(Property::NumbersRows) => {
                return Ok(Some(Kernel::Rank { is_dense: *it == rank::dense_rank_udwf() }));
            }
            WindowFunctionDefinition::WindowUDF(it) => {
                let direction = it.properties().iter().find_map(|it| {
                    if let Property::Shifts(direction) = it { Some(*direction) } else { None }
                });
                let rows = match arguments {
                    [_] => Some(1),
                    [_, rows] => rows.as_literal().and_then(|it| i64::try_from(it.clone()).ok()),
                    _ => None,
                };
                let Some(after) =
                    direction.zip(rows).and_then(|(direction, rows)| rows.checked_mul(direction.into()))
                else {
                    return Ok(None);
                };
                let is_typed = !arguments[0].get_type(schema)?.is_null();
                return is_typed
                    .then(|| Ok(Kernel::Shifted(self.expression(&arguments[0], schema)?, after)))
                    .transpose();
            }
            WindowFunctionDefinition::AggregateUDF(it) => (it.inner().as_ref() as &dyn std::any::Any)
                .downcast_ref::<Adapted>()
                .map_or(it, |adapted| &adapted.inner),
        };
        let (Some(frame), [value]) = (Frame::of(&params.window_frame), arguments) else { return Ok(None) };
        let data_type = value.get_type(schema)?;
        let lowered = || {
            let call = AggregateFunction::new_udf(
                function.clone(),
                arguments.to_vec(),
                false,
                params.filter.clone(),
                Vec::new(),
                None,
            );
            let lowered = self.lowered(&Expr::AggregateFunction(call), schema)?;
            Result::<_>::Ok(Call {
                arguments: lowered.aggregate.expressions(),
                filter: lowered.filter,
                function: lowered.aggregate,
                states: 0..0,
            })
        };
        Ok(match (function.inner().as_ref() as &dyn std::any::Any).downcast_ref::<Extreme>() {
            Some(Extreme { is_max, .. })
                if frame.only_grows()
                    && params.filter.is_none()
                    && !data_type.is_nested()
                    && !data_type.is_null() =>
            {
                Some(Kernel::Extreme { value: self.expression(value, schema)?, is_max: *is_max, frame })
            }
            _ if !is::<Total>(function) && !is::<Count>(function) => None,
            _ if frame.is_whole_partition() => Some(Kernel::Whole(lowered()?)),
            _ if frame.only_grows() || is::<Count>(function) || !data_type.is_floating() => {
                Some(Kernel::Sum(lowered()?, frame))
            }
            _ => None,
        })
    }
}
