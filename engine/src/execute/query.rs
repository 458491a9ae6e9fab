//! SELECT and EXPLAIN.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use cubegate_conf::{Routing, keys};
use cubegate_protocol::ErrorKind;
use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{DataType, Field, IntervalUnit, Schema, SchemaRef, TimeUnit};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::utils::get_row_at_idx;
use datafusion::common::{DFSchema, TableReference};
use datafusion::error::DataFusionError;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::physical_plan::display::DisplayableExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{StreamExt, TryStreamExt};

use super::{Outcome, retry};
use crate::catalog::INFORMATION_SCHEMA;
use crate::compute::Lane;
use crate::context::Context;
use crate::error::{Result, about, bail, for_client};
use crate::function::{convert, seen_from};
use crate::results::ResultKey;
use crate::route::{RouteReport, Routed, route};
use crate::rows::{Row, text_column};
use crate::source::{Piece, Source, parquet, provider_of};
use crate::sql::{Planner, Query};
use crate::store::CHANGED;
use crate::work::without_leashes;

/// `length` is that of its text. `default_limit` holds unless the query has a LIMIT.
pub async fn select(
    context: &Context,
    query: &Query,
    length: usize,
    default_limit: Option<usize>,
) -> Result<Outcome> {
    let mut plan = Planner::new(context).plan_or_reuse(query, length)?;
    if default_limit.is_some() && query.ast.limit_clause.is_none() {
        plan = LogicalPlanBuilder::from(plan).limit(0, default_limit)?.build()?;
    }
    let schema = client_schema(plan.schema(), &query.labels);
    if context.describe_only {
        return Ok(RecordBatch::new_empty(schema).into());
    }
    let (results, key) = (&context.engine.results, ResultKey::of(context, &plan, &schema));
    let Routed { plan, lane, mut report } = route(context, plan)?;
    // Such rows depend on the cube, and not only on the tables.
    let key = key.filter(|_| !report.is_as_built);
    let kept = key.as_ref().and_then(|key| results.get(key));
    report.is_cached = kept.is_some();
    admit(context, report)?;
    if let Some(kept) = kept {
        return Ok(Outcome::Rows(kept));
    }
    let rows = cast_stream(run_plan(context, plan, lane).await?, schema, context);
    Ok(Outcome::Rows(match key {
        Some(key) => results.keeping(key, rows),
        None => rows,
    }))
}

/// Runs a user's query, from cubes as far as `cube.routing` and the cubes allow.
pub async fn run_routed(context: &Context, plan: LogicalPlan) -> Result<SendableRecordBatchStream> {
    let Routed { plan, lane, report } = route(context, plan)?;
    admit(context, report)?;
    run_plan(context, plan, lane).await
}

/// Makes the route known, and fails if it is not one that the session accepts.
fn admit(context: &Context, report: RouteReport) -> Result<()> {
    context.engine.workload.note(report.needs(context.who.user.name()));
    let report = context.operation.note_route(report);
    if report.reads_facts && context.state.settings.get(&keys::CUBE_ROUTING) == Routing::Require {
        bail!(
            Invalid,
            "cube.routing is require, but the query would read the source: {}",
            Vec::from_iter(report.misses.iter().cloned().chain(report.advice_lines())).join("; ")
        );
    }
    if report.is_cached {
        context.operation.log("Answering from the result cache".to_owned());
        return Ok(());
    }
    for warning in BTreeSet::from_iter(&report.warnings) {
        context.operation.warn(ErrorKind::Invalid.error(warning));
    }
    for hit in &report.hits {
        context.operation.log(format!("Answering from cube {}, cuboid {}", hit.cube, hit.cuboid));
    }
    Ok(())
}

/// Runs an analyzed plan. If a Parquet file turns out to be damaged, the error names it.
pub async fn run_plan(context: &Context, plan: LogicalPlan, lane: Lane) -> Result<SendableRecordBatchStream> {
    let (batches, _) = match retry::run(context, &plan, lane).await {
        Ok(running) => running,
        Err(error) => return Err(name_damaged_file(plan, error).await),
    };
    let schema = batches.schema();
    let batches = batches.or_else(move |error| {
        let plan = plan.clone();
        async move { Err(name_damaged_file(plan, error).await) }
    });
    Ok(Box::pin(RecordBatchStreamAdapter::new(schema, batches)))
}

/// For a small result.
pub async fn all_rows(context: &Context, plan: LogicalPlan, lane: Lane) -> Result<Vec<Row>> {
    let batches: Vec<_> = run_plan(context, plan, lane).await?.try_collect().await?;
    let rows = batches
        .iter()
        .flat_map(|batch| (0..batch.num_rows()).map(move |row| get_row_at_idx(batch.columns(), row)));
    rows.collect()
}

async fn name_damaged_file(plan: LogicalPlan, error: DataFusionError) -> DataFusionError {
    if matches!(error.find_root(), DataFusionError::External(_))
        || for_client(&error).kind != ErrorKind::Storage
        || for_client(&error).message.contains(CHANGED)
    {
        return error;
    }
    let mut suspects: Vec<(String, Vec<Piece>)> = Vec::new();
    let _ = plan.apply_with_subqueries(|node| {
        let LogicalPlan::TableScan(scan) = node else { return Ok(TreeNodeRecursion::Continue) };
        if let Some(source) = provider_of::<Source>(scan).filter(|source| !source.table.is_view()) {
            suspects.push((format!("table {}", source.table.name), source.pieces(&[])?));
        }
        Ok(TreeNodeRecursion::Continue)
    });
    for (subject, files) in suspects {
        for piece in files.into_iter().filter(|it| it.format.is_none() && it.file.path.is_absolute()) {
            if let Err(damage) = parquet::verify(&piece).await {
                return about(&subject, damage);
            }
        }
    }
    error
}

/// The type in which a result leaves the engine. Views would take their whole buffers along with each page.
pub fn client_type(data_type: &DataType) -> DataType {
    match data_type {
        DataType::Utf8View | DataType::LargeUtf8 => DataType::Utf8,
        DataType::BinaryView | DataType::LargeBinary => DataType::Binary,
        // Of ROW_NUMBER and the like.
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
    context: &Context,
) -> SendableRecordBatchStream {
    let (target, zone) = (schema.clone(), context.sql_setting.time_zone.clone());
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

/// Under `require` it still explains, since that is when the reasons are wanted.
pub async fn explain(context: &Context, query: &Query, analyze: bool) -> Result<RecordBatch> {
    let Routed { plan, lane, report } = route(context, Planner::new(context).plan(query)?)?;
    let steps = if report.is_concealed {
        // The plan and its counts tell of all rows.
        if analyze {
            run_plan(context, plan, lane).await?.try_for_each(async |_| Ok(())).await?;
        }
        vec!["The plan is shown to those who may read all of its tables, and see its cubes.".to_owned()]
    } else if analyze {
        let (batches, physical) = retry::run(context, &plan, lane).await?;
        batches.try_for_each(async |_| Ok(())).await?;
        without_leashes(physical.as_ref(), |step| DisplayableExecutionPlan::with_metrics(step))
    } else {
        let physical = context.runner()?.steps(plan, lane).await?;
        without_leashes(physical.as_ref(), |step| DisplayableExecutionPlan::new(step))
    };
    let (mut lines, lifetime) = (report.lines(), context.listing_lifetime);
    lines.extend((!lifetime.is_zero()).then(|| format!("Listings from S3 may be up to {lifetime:?} old")));
    lines.extend(context.whereabouts.lock().take());
    text_column("plan", lines.iter().map(String::as_str).chain([""]).chain(steps.iter().map(String::as_str)))
}
