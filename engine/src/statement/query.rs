//! Carries out SELECT and EXPLAIN.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use cubegate_base::error::{Result, about, bail, failure};
use cubegate_base::rows::{Outcome, text_column};
use cubegate_conf::{Routing, keys};
use cubegate_cubes::route::{RouteReport, Routed, route};
use cubegate_exec::checkpoints::without_checkpoints;
use cubegate_functions::cast::convert;
use cubegate_functions::time::seen_from;
use cubegate_planner::plan::Planner;
use cubegate_planner::results::ResultKey;
use cubegate_protocol::ErrorKind;
use cubegate_storage::catalog::{Column, INFORMATION_SCHEMA, schema_of};
use cubegate_syntax::normalize::Query;
use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::compute::can_cast_types;
use datafusion::arrow::datatypes::{DataType, Field, IntervalUnit, Schema, SchemaRef, TimeUnit};
use datafusion::common::{DFSchema, TableReference};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::physical_plan::display::DisplayableExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::sql::sqlparser::ast::SetExpr;
use futures::{StreamExt, TryStreamExt};

use crate::context::StatementContext;

/// Answers a query. `length` is the length of its text. `default_limit` holds unless the query has a LIMIT.
pub async fn select(
    context: &StatementContext,
    query: &Query,
    length: usize,
    default_limit: Option<usize>,
) -> Result<Outcome> {
    let mut plan = Planner::new(&context.view).plan_or_reuse(query, length, &context.engine.plans)?;
    if default_limit.is_some() && query.ast.limit_clause.is_none() {
        plan = LogicalPlanBuilder::from(plan).limit(0, default_limit)?.build()?;
    }
    let schema = client_schema(plan.schema(), &query.labels);
    if context.view.describe_only {
        return Ok(RecordBatch::new_empty(schema).into());
    }
    let results = &context.engine.results;
    let key = ResultKey::of(&context.view, &context.state.settings, &plan, &schema);
    let Routed { plan, mode, mut report } = route(&context.cubes(), plan)?;
    // Rows that are served as built depend on the cube, and not only on the tables, so they are not cached.
    let key = key.filter(|_| !report.is_as_built);
    let kept = key.as_ref().and_then(|key| results.get(key));
    report.is_cached = kept.is_some();
    admit(context, report)?;
    if let Some(kept) = kept {
        return Ok(Outcome::Rows(kept));
    }
    let rows = cast_stream(context.runner().run(plan, mode).await?, schema, context);
    Ok(Outcome::Rows(match key {
        Some(key) => results.keeping(key, rows),
        None => rows,
    }))
}

/// Runs a user's query, from cubes as far as `cube.routing` and the cubes allow.
pub async fn run_routed(context: &StatementContext, plan: LogicalPlan) -> Result<SendableRecordBatchStream> {
    let Routed { plan, mode, report } = route(&context.cubes(), plan)?;
    admit(context, report)?;
    context.runner().run(plan, mode).await
}

/// Makes the route known, and fails if it is not one that the session accepts.
fn admit(context: &StatementContext, report: RouteReport) -> Result<()> {
    context.engine.cubes.workload.note(report.needs(context.view.who.user.name()));
    let report = context.operation.note_route(report);
    if report.reads_facts && context.state.settings.get(&keys::CUBE_ROUTING) == Routing::Require {
        bail!(
            Invalid,
            "cube.routing is require, but the query would read the source: {}",
            Vec::from_iter(report.misses.iter().map(ToString::to_string).chain(report.advice_lines()))
                .join("; ")
        );
    }
    if report.is_cached {
        context.operation.notes.log("Answering from the result cache".to_owned());
        return Ok(());
    }
    for warning in BTreeSet::from_iter(&report.warnings) {
        context.operation.notes.warn(ErrorKind::Invalid.error(warning.to_string()));
    }
    for hit in &report.hits {
        context.operation.notes.log(format!("Answering from cube {}, cuboid {}", hit.cube, hit.cuboid));
    }
    Ok(())
}

/// Returns the type in which a result leaves the engine. Arrow's view types would take their whole buffers along with
/// each page.
pub fn client_type(data_type: &DataType) -> DataType {
    match data_type {
        DataType::Utf8View | DataType::LargeUtf8 => DataType::Utf8,
        DataType::BinaryView | DataType::LargeBinary => DataType::Binary,
        // ROW_NUMBER and the like give this type.
        DataType::UInt64 => DataType::Int64,
        // Arrow for Python has neither of these two.
        DataType::Interval(IntervalUnit::DayTime) => DataType::Duration(TimeUnit::Second),
        DataType::Interval(IntervalUnit::YearMonth) => DataType::Interval(IntervalUnit::MonthDayNano),
        DataType::Dictionary(_, values) => client_type(values),
        other => other.clone(),
    }
}

fn client_schema(planned: &DFSchema, labels: &HashMap<String, String>) -> SchemaRef {
    let fields = planned.iter().map(|(table, field)| {
        let label = match labels.get(field.name()) {
            Some(label) => label.clone(),
            None if table.and_then(TableReference::schema) == Some(INFORMATION_SCHEMA) => {
                field.name().to_uppercase()
            }
            None => field.name().clone(),
        };
        // No client is told a zone, so it gets what the session's clock shows.
        let data_type = match field.data_type() {
            DataType::Timestamp(unit, _) => DataType::Timestamp(*unit, None),
            other => client_type(other),
        };
        Field::new(label, data_type, true)
    });
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

/// Casts columns by position. A value that does not fit is an error.
pub fn cast_stream(
    batches: SendableRecordBatchStream,
    schema: SchemaRef,
    context: &StatementContext,
) -> SendableRecordBatchStream {
    let (target, zone) = (schema.clone(), context.view.sql_setting.time_zone.clone());
    let cast = move |batch: Result<RecordBatch>| {
        let batch = batch?;
        let columns = batch.columns().iter().zip(target.fields()).map(|(column, field)| {
            let steps = [
                seen_from(&zone, column.data_type()),
                seen_from(&zone, field.data_type()),
                field.data_type().clone(),
            ];
            let converted = steps.iter().try_fold(column.clone(), |column, step| convert(&column, step));
            converted.map_err(|error| about(&format!("column '{}'", field.name()), error))
        });
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        Ok(RecordBatch::try_new_with_options(target.clone(), columns.collect::<Result<_>>()?, &options)?)
    };
    Box::pin(RecordBatchStreamAdapter::new(schema, batches.map(cast)))
}

/// Explains a query, even under `cube.routing = require`, since that is when the reasons are wanted.
pub async fn explain(context: &StatementContext, query: &Query, analyze: bool) -> Result<RecordBatch> {
    let Routed { plan, mode, report } = route(&context.cubes(), Planner::new(&context.view).plan(query)?)?;
    let steps = if report.is_concealed {
        // The plan and its counts tell of all rows.
        if analyze {
            context.runner().run(plan, mode).await?.try_for_each(async |_| Ok(())).await?;
        }
        vec!["The plan is shown to those who may read all of its tables, and see its cubes.".to_owned()]
    } else if analyze {
        let (batches, physical) = context.runner().start(&plan, mode).await?;
        batches.try_for_each(async |_| Ok(())).await?;
        without_checkpoints(physical.as_ref(), |step| DisplayableExecutionPlan::with_metrics(step))
    } else {
        let physical = context.runner().steps(plan, mode).await?;
        without_checkpoints(physical.as_ref(), |step| DisplayableExecutionPlan::new(step))
    };
    let mut lines = report.lines();
    let lifetime = context.view.listing_lifetime;
    lines.extend((!lifetime.is_zero()).then(|| format!("Listings from S3 may be up to {lifetime:?} old")));
    lines.extend(context.operation.placement.lock().take());
    text_column("plan", lines.iter().map(String::as_str).chain([""]).chain(steps.iter().map(String::as_str)))
}

/// Plans a query that gives one value for each of `columns`.
pub fn plan_rows(context: &StatementContext, query: &Query, columns: &[Column]) -> Result<LogicalPlan> {
    let require_width = |found: usize| match found == columns.len() {
        true => Ok(()),
        false => Err(failure!(Invalid, "{} columns are to be written, but a row has {found}", columns.len())),
    };
    if let SetExpr::Values(values) = query.ast.body.as_ref() {
        values.rows.iter().try_for_each(|row| require_width(row.len()))?;
    }
    let plan = Planner::new(&context.view).inserting_into(schema_of(columns)).plan(query)?;
    require_width(plan.schema().fields().len())?;
    for (field, column) in plan.schema().fields().iter().zip(columns) {
        if !can_cast_types(field.data_type(), &column.column_type.to_arrow()) {
            let found = cubegate_protocol::text::type_name(field.data_type());
            bail!(
                Invalid,
                "column '{}' is {}, and cannot take a value of type {found}",
                column.name,
                column.column_type
            );
        }
    }
    Ok(plan)
}
