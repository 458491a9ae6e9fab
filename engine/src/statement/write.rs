//! Writes a query's rows into a managed table.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use cubegate_base::error::{Result, bail, failure, suggestion};
use cubegate_base::rows::Outcome;
use cubegate_conf::{OverwriteMode, keys};
use cubegate_storage::catalog::{
    Catalog, Column, Content, Name, Table, TableFile, require_changeable, schema_of, still_there, writing,
};
use cubegate_storage::transaction::Claim;
use cubegate_storage::warehouse::{Area, Draft, write_split};
use cubegate_syntax::command::Insert;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, ident, lit};
use datafusion::scalar::ScalarValue;

use super::partitions::{Selection, text_of};
use super::query::{cast_stream, plan_rows, run_routed};
use crate::context::StatementContext;

pub struct WrittenRows {
    /// The draft that holds the files, or None if there were no rows.
    pub draft: Option<Draft>,
    pub files: Vec<TableFile>,
}

impl WrittenRows {
    pub fn outcome(&self) -> Outcome {
        Outcome::Done { affected_rows: Some(self.files.iter().map(|file| file.written.rows).sum()) }
    }
}

pub async fn insert(context: &StatementContext, insert: Insert) -> Result<Outcome> {
    let table = managed(&context.view.catalog, &insert.table)?;
    let mut selection = Selection::of(context, table, &insert.partition).await?;
    if insert.overwrite && insert.partition.is_empty() && !table.partitioned_by.is_empty() {
        selection.is_open = overwrites_dynamically(context, table)?;
    }
    let is_fixed =
        |column: &Column| selection.fixed.iter().any(|(place, _)| table.columns[*place].name == column.name);
    let given = match insert.columns.as_slice() {
        [] => table.columns.iter().filter(|column| !is_fixed(column)).cloned().collect(),
        names => named_columns(table, names)?,
    };
    if let Some(twice) = given.iter().find(|column| is_fixed(column)) {
        bail!(Invalid, "column '{}' gets its value from PARTITION, and cannot be named as well", twice.name);
    }
    let written =
        write_rows(context, table, plan_rows(context, &insert.query, &given)?, &given, &selection.fixed)
            .await?;
    let outcome = written.outcome();
    let touched = HashSet::<_>::from_iter(written.files.iter().map(|file| file.partition.clone()));
    let is_replaced = insert.overwrite.then(|| -> Claim {
        Arc::new(
            move |file| {
                if selection.is_open { touched.contains(&file.partition) } else { selection.has(file) }
            },
        )
    });
    let replaced = |table: &Table| {
        let files =
            is_replaced.iter().flat_map(|is_replaced| table.files().iter().filter(|file| is_replaced(file)));
        BTreeSet::from_iter(files.map(|file| file.written.path.clone()))
    };
    context.write(table, is_replaced.clone(), written.draft, |catalog| {
        let removed = replaced(still_there(catalog, table)?);
        // The new rows were made from the old ones, so they would silently replace what came since.
        if context.view.has_read(table) && removed != replaced(table) {
            bail!(
                Conflict,
                "table {} changed while it was being overwritten from itself; try again",
                table.name
            );
        }
        Ok(writing(table, removed.into_iter().collect(), written.files.clone()))
    })?;
    Ok(outcome)
}

/// Without PARTITION, Hive replaces only the partitions that get rows, and Spark all.
fn overwrites_dynamically(context: &StatementContext, table: &Table) -> Result<bool> {
    match context.state.settings.get(&keys::OVERWRITE_MODE) {
        OverwriteMode::Static => Ok(false),
        OverwriteMode::Dynamic => Ok(true),
        OverwriteMode::Unset => bail!(
            Invalid,
            "{} is partitioned, so say what INSERT OVERWRITE replaces: PARTITION ({}) for the partitions that get rows, or SET {} = static for all",
            table.name,
            Vec::from_iter(table.partition_columns().map(|it| it.name.as_str())).join(", "),
            keys::OVERWRITE_MODE.declared.key
        ),
    }
}

pub fn managed<'a>(catalog: &'a Catalog, name: &Name) -> Result<&'a Arc<Table>> {
    require_changeable(&name.database)?;
    let table = catalog.table(name)?;
    match &table.content {
        Content::Managed { .. } => Ok(table),
        Content::External { .. } | Content::Connected { .. } => {
            bail!(Invalid, "{name} is an external table, and those are read-only")
        }
        Content::Stream { .. } => bail!(Invalid, "{name} is a stream, and those are read-only"),
        Content::View { .. } => bail!(Invalid, "{name} is a view, and those are read-only"),
    }
}

fn named_columns(table: &Table, names: &[String]) -> Result<Vec<Column>> {
    let columns = names.iter().enumerate().map(|(index, name)| {
        if names[..index].contains(name) {
            bail!(Invalid, "column '{name}' is named twice");
        }
        table.columns.iter().find(|column| column.name == *name).cloned().ok_or_else(|| {
            let hint = suggestion(name, table.columns.iter().map(|column| column.name.as_str()));
            failure!(ColumnNotFound, "column '{name}' not found in {}{hint}", table.name)
        })
    });
    columns.collect()
}

/// Writes the rows of `plan`, whose columns are `given`. The table's other columns are `fixed`, or NULL.
pub async fn write_rows(
    context: &StatementContext,
    table: &Table,
    plan: LogicalPlan,
    given: &[Column],
    fixed: &[(usize, ScalarValue)],
) -> Result<WrittenRows> {
    let planned = plan.schema().columns();
    let values = table.columns.iter().enumerate().map(|(position, column)| {
        let value = match given.iter().position(|given| given.name == column.name) {
            Some(index) => Expr::Column(planned[index].clone()),
            None if let Some((_, value)) = fixed.iter().find(|(place, _)| *place == position) => {
                lit(value.clone())
            }
            None => lit(ScalarValue::try_from(column.column_type.to_arrow())?),
        };
        Ok(value.alias(format!("Column{position}")))
    });
    let mut plan = LogicalPlanBuilder::from(plan).project(values.collect::<Result<Vec<_>>>()?)?;
    if table.partitioned_by.len() > fixed.len() {
        plan = plan.sort(
            table.partitioned_by.iter().map(|place| ident(format!("Column{place}")).sort(true, true)),
        )?;
    }
    let rows =
        cast_stream(run_routed(context, plan.build()?).await?, schema_of(&table.stored_columns()), context);
    let draft = context.draft(Area::Tables)?;
    let files =
        write_split(&context.engine.warehouse, &draft.file("rows"), rows, &table.partitioned_by).await?;
    let files = files.into_iter().map(|(values, written)| {
        Ok(TableFile {
            written,
            partition: values.iter().map(text_of).collect::<Result<_>>()?,
            moved_to: None,
            window: None,
        })
    });
    let files = files.collect::<Result<Vec<_>>>()?;
    Ok(WrittenRows { draft: Some(draft).filter(|_| !files.is_empty()), files })
}
