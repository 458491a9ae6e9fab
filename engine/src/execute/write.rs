//! Writes a query's rows into a managed table.

use datafusion::arrow::compute::can_cast_types;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, lit};
use datafusion::scalar::ScalarValue;
use datafusion::sql::sqlparser::ast::SetExpr;
use uuid::Uuid;

use super::Outcome;
use super::query::{cast_stream, run_routed};
use crate::catalog::{Catalog, Change, Column, Content, DataFile, Table, schema_of};
use crate::context::Context;
use crate::error::{Result, bail, failure, suggestion};
use crate::sql::{Insert, Planner, Query};
use crate::storage::{Draft, Layout, write_parquet};

pub struct Written {
    /// None if there were no rows.
    pub draft: Option<Draft>,
    pub files: Vec<DataFile>,
}

impl Written {
    pub fn outcome(&self) -> Outcome {
        Outcome::Done { affected_rows: Some(self.files.iter().map(|file| file.rows).sum()) }
    }
}

pub async fn insert(context: &Context, insert: Insert) -> Result<Outcome> {
    let table = context.catalog.table(&insert.table)?;
    let files_before = managed_files(table)?;
    let given = match insert.columns.as_slice() {
        [] => table.columns.clone(),
        names => named_columns(table, names)?,
    };
    let written = write_rows(context, table, plan_rows(context, &insert.query, &given)?, &given).await?;
    let outcome = written.outcome();
    context.engine.log.commit(written.draft, |catalog: &Catalog| {
        let Some(current) =
            catalog.find_table(&table.name).filter(|current| current.origin.id == table.origin.id)
        else {
            bail!(Conflict, "table {} was dropped while rows were being written", table.name);
        };
        // The new rows were made from the old ones, so they would silently replace what came since.
        if insert.overwrite && context.has_read(table) && managed_files(current)? != files_before {
            bail!(
                Conflict,
                "table {} changed while it was being overwritten from itself; try again",
                table.name
            );
        }
        let change = Change::WriteFiles {
            table: table.name.clone(),
            overwrite: insert.overwrite,
            files: written.files.clone(),
        };
        Ok(if insert.overwrite || !written.files.is_empty() { vec![change] } else { Vec::new() })
    })?;
    Ok(outcome)
}

fn managed_files(table: &Table) -> Result<&[DataFile]> {
    match &table.content {
        Content::Managed { files } => Ok(files),
        Content::External { .. } => {
            bail!(Invalid, "{} is an external table, and those are read-only", table.name)
        }
        Content::View { .. } => bail!(Invalid, "{} is a view, and those are read-only", table.name),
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

/// Plans a query that gives one value for each of `columns`.
pub fn plan_rows(context: &Context, query: &Query, columns: &[Column]) -> Result<LogicalPlan> {
    let require_width = |found: usize| match found == columns.len() {
        true => Ok(()),
        false => Err(failure!(Invalid, "{} columns are to be written, but a row has {found}", columns.len())),
    };
    if let SetExpr::Values(values) = query.ast.body.as_ref() {
        values.rows.iter().try_for_each(|row| require_width(row.len()))?;
    }
    let plan = Planner::new(context).inserting_into(schema_of(columns)).plan(query)?;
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

/// Writes the rows of `plan`, whose columns are `given`. The table's other columns are NULL.
pub async fn write_rows(
    context: &Context,
    table: &Table,
    plan: LogicalPlan,
    given: &[Column],
) -> Result<Written> {
    let planned = plan.schema().columns();
    let values = table.columns.iter().enumerate().map(|(position, column)| {
        let value = match given.iter().position(|given| given.name == column.name) {
            Some(index) => Expr::Column(planned[index].clone()),
            None => lit(ScalarValue::try_from(column.column_type.to_arrow())?),
        };
        Ok(value.alias(format!("Column{position}")))
    });
    let plan = LogicalPlanBuilder::from(plan).project(values.collect::<Result<Vec<_>>>()?)?.build()?;
    let rows = cast_stream(run_routed(context, plan).await?, table.schema(), context);
    let warehouse = &context.engine.warehouse;
    let draft = warehouse.draft(format!("tables/{}/{}", table.origin.id, Uuid::new_v4()))?;
    let file =
        write_parquet(warehouse, format!("{}/rows.parquet", draft.relative), Layout::Table, rows).await?;
    Ok(match file.rows {
        0 => Written { draft: None, files: Vec::new() },
        _ => Written { draft: Some(draft), files: vec![file] },
    })
}
