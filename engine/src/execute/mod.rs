//! Carries out statements.

mod create;
mod drop;
mod query;
mod show;
mod write;

use cubegate_conf::Effect;
use datafusion::arrow::array::RecordBatch;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;

pub use query::run_plan;

use crate::build::build;
use crate::context::Context;
use crate::error::Result;
use crate::rows::{TEXT, row, table};
use crate::sql::{Command, parse, substitute};

pub enum Outcome {
    Rows(SendableRecordBatchStream),
    Done { affected_rows: Option<u64> },
}

const DONE: Outcome = Outcome::Done { affected_rows: None };

impl From<RecordBatch> for Outcome {
    fn from(batch: RecordBatch) -> Self {
        Self::Rows(Box::pin(RecordBatchStreamAdapter::new(
            batch.schema(),
            futures::stream::iter([Ok(batch)]),
        )))
    }
}

pub async fn execute(context: &Context, sql: &str) -> Result<Outcome> {
    let without_rows =
        |batch: RecordBatch| batch.slice(0, if context.describe_only { 0 } else { batch.num_rows() }).into();
    match parse(&substitute(sql, &context.variables)?, &context.sql_setting)? {
        Command::Query(query) => return query::select(context, &query).await,
        Command::Explain { query, analyze } => {
            return query::explain(context, &query, analyze && !context.describe_only)
                .await
                .map(without_rows);
        }
        Command::Show(show) => return show::show(context, show).map(without_rows),
        Command::Set { key, value } => return set(context, &key, &value).map(without_rows),
        _ if context.describe_only => {}
        Command::Insert(insert) => return write::insert(context, insert).await,
        Command::CreateTable(statement) => return create::table(context, statement).await,
        Command::CreateDatabase { name, if_not_exists } => create::database(context, name, if_not_exists)?,
        Command::CreateView(statement) => create::view(context, statement)?,
        Command::CreateCube(statement) => create::cube(context, &statement)?,
        Command::BuildCube { name, even_if_fresh } => {
            build(context, context.catalog.cube(&name)?, even_if_fresh).await?
        }
        Command::DropDatabase { name, if_exists, cascade } => {
            drop::database(context, &name, if_exists, cascade)?
        }
        Command::DropTable { name, is_view, if_exists, cascade } => {
            drop::table(context, &name, is_view, if_exists, cascade)?
        }
        Command::DropCube { name, if_exists } => drop::cube(context, &name, if_exists)?,
        Command::Use(database) => {
            context.catalog.require_database(&database)?;
            context.session.use_database(database);
        }
    }
    Ok(DONE)
}

fn set(context: &Context, key: &str, value: &str) -> Result<RecordBatch> {
    if !context.describe_only
        && let Effect::Ignored(reason) = context.session.set(key, value)?
    {
        context.operation.warn(format!("{key} {reason}, and has no effect"));
    }
    table(&[("key", TEXT), ("value", TEXT)], [row![key, value]])
}
