//! Carries out DELETE and TRUNCATE. Files that lose no rows stay as they are, and so do the segments that were built
//! from them.

use std::collections::HashSet;
use std::sync::Arc;

use cubegate_base::error::{Result, bail};
use cubegate_base::rows::Outcome;
use cubegate_connectors::source::Source;
use cubegate_exec::mode::RunMode;
use cubegate_planner::plan::Planner;
use cubegate_storage::catalog::{Name, Table, TableFile, schema_of, still_there, writing};
use cubegate_storage::transaction::Claim;
use cubegate_storage::warehouse::{Area, Draft, write_parquet};
use cubegate_syntax::command::PartitionSpec;
use cubegate_syntax::normalize::Query;
use datafusion::arrow::array::{AsArray, BooleanArray, RecordBatch};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::UInt64Type;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::provider_as_source;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::functions_window::row_number::row_number;
use datafusion::logical_expr::{Filter, LogicalPlan, LogicalPlanBuilder, ident};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{StreamExt, TryStreamExt};
use roaring::RoaringTreemap;

use super::partitions::Selection;
use super::query::cast_stream;
use super::write::managed;
use crate::context::StatementContext;

pub async fn truncate(context: &StatementContext, name: &Name, spec: &PartitionSpec) -> Result<()> {
    let table = managed(&context.view.catalog, name)?;
    if let Some((name, _)) = spec.iter().find(|(_, value)| value.is_none()) {
        bail!(Invalid, "PARTITION must give '{name}' a value");
    }
    let selection = Selection::of(context, table, spec).await?;
    let is_doomed: Claim = Arc::new(move |file| selection.has(file));
    context.write(table, Some(is_doomed.clone()), None, |catalog| {
        let files = still_there(catalog, table)?.files().iter().filter(|file| is_doomed(file));
        Ok(writing(table, files.map(|file| file.written.path.clone()).collect(), Vec::new()))
    })
}

pub async fn delete(context: &StatementContext, name: &Name, query: &Query) -> Result<Outcome> {
    let table = managed(&context.view.catalog, name)?;
    let source = context.view.source(name)?;
    let plan = Planner::new(&context.view).plan(query)?;
    let has_condition = query.ast.body.as_select().is_none_or(|select| select.selection.is_some());
    let filter = match plan.inputs()[..] {
        _ if !has_condition => None,
        [LogicalPlan::Filter(filter)] => Some(filter),
        _ => bail!(Invalid, "the WHERE of DELETE must be a condition on one row"),
    };
    let draft = context.draft(Area::Tables)?;
    let mut removed = Vec::new();
    let mut added = Vec::new();
    let mut count = 0;
    for (place, file) in table.files().iter().enumerate() {
        let doomed = match filter {
            Some(filter) => Some(matching_rows(context, filter, source.only(vec![place])?).await?),
            None => None,
        };
        let rows = doomed.as_ref().map_or(file.written.rows, RoaringTreemap::len);
        if let Some(doomed) = doomed.filter(|_| 0 < rows && rows < file.written.rows) {
            let kept = without(rows_in_order(context, &source, place).await?, doomed);
            let written =
                write_parquet(&context.engine.warehouse, draft.file(format!("rows-{place}.parquet")), kept)
                    .await?;
            added.push(TableFile {
                written,
                partition: file.partition.clone(),
                moved_to: None,
                window: None,
            });
        }
        removed.extend((rows > 0).then(|| file.written.path.clone()));
        count += rows;
    }
    replace_files(context, table, Some(draft).filter(|_| !added.is_empty()), removed, added)?;
    Ok(Outcome::Done { affected_rows: Some(count) })
}

/// Replaces some of a table's files. Fails if another statement has removed one of them first.
pub fn replace_files(
    context: &StatementContext,
    table: &Table,
    draft: Option<Draft>,
    removed: Vec<String>,
    added: Vec<TableFile>,
) -> Result<()> {
    context.write(table, None, draft, |catalog| {
        let present = HashSet::<_>::from_iter(
            still_there(catalog, table)?.files().iter().map(|file| &file.written.path),
        );
        if removed.iter().any(|path| !present.contains(path)) {
            bail!(Conflict, "another statement has changed the same rows of {}; try again", table.name);
        }
        Ok(writing(table, removed.clone(), added.clone()))
    })
}

/// Reads the rows of the file at `place` in the listing, in order and with the columns that would be stored now.
pub async fn rows_in_order(
    context: &StatementContext,
    source: &Source,
    place: usize,
) -> Result<SendableRecordBatchStream> {
    let rows = context.runner().run(source.only(vec![place])?.plan()?.build()?, RunMode::Ordered).await?;
    Ok(cast_stream(rows, schema_of(&source.table.stored_columns()), context))
}

/// Returns the numbers, from 1, of the rows in one file that pass the filter. Subqueries still see the whole table.
async fn matching_rows(
    context: &StatementContext,
    filter: &Filter,
    file: Arc<Source>,
) -> Result<RoaringTreemap> {
    let rows = LogicalPlan::clone(&filter.input).transform_up(|mut node| {
        if let LogicalPlan::TableScan(scan) = &mut node {
            scan.source = provider_as_source(file.clone());
        }
        Ok(Transformed::yes(node))
    });
    let numbered = LogicalPlanBuilder::from(rows?.data).window([row_number().alias("Number")])?;
    let plan = numbered.filter(filter.predicate.clone())?.project([ident("Number")])?.build()?;
    let mut batches = context.runner().run(plan, RunMode::Ordered).await?;
    let mut numbers = RoaringTreemap::new();
    while let Some(batch) = batches.try_next().await? {
        numbers.extend(batch.column(0).as_primitive::<UInt64Type>().values());
    }
    Ok(numbers)
}

fn without(rows: SendableRecordBatchStream, doomed: RoaringTreemap) -> SendableRecordBatchStream {
    let schema = rows.schema();
    let mut numbers = 1..;
    let keep = move |batch: Result<RecordBatch>| {
        let batch = batch?;
        let stays =
            Vec::from_iter(numbers.by_ref().take(batch.num_rows()).map(|number| !doomed.contains(number)));
        Ok(filter_record_batch(&batch, &BooleanArray::from(stays))?)
    };
    Box::pin(RecordBatchStreamAdapter::new(schema, rows.map(keep)))
}
