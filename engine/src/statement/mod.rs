//! Parses a statement, and hands it to the module that carries it out.

mod alter;
mod compact;
mod connections;
mod create;
mod cubes;
mod delete;
mod drop;
mod external;
mod grants;
mod import;
mod mirror;
mod partitions;
mod query;
mod retry;
mod session;
mod show;
mod streams;
mod transactions;
mod write;

use cubegate_base::dialect::SqlDialect;
use cubegate_base::error::Result;
use cubegate_base::rows::{BIGINT, Outcome, TEXT, row, table};
use cubegate_connectors::registry::driver_named;
use cubegate_cubes::design;
use cubegate_storage::catalog::Object;
use cubegate_syntax::command::{Command, Subject, Write};
use cubegate_syntax::grammar::parse;
use cubegate_syntax::variables::substitute;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::DataType;

pub use mirror::refresh_all;

use self::import::import;
use self::streams::{alter, create};
use crate::access::{authorize, local_path, target_path};
use crate::context::StatementContext;
use crate::job;
use crate::maintenance::{FINDINGS, backup, check, clean_up, export};
use crate::system::find_listed;

const DONE: Outcome = Outcome::Done { affected_rows: None };
const JOB_ID: &[(&str, DataType)] = &[("job_id", TEXT)];
const REMOVED: &[(&str, DataType)] = &[("files", BIGINT), ("bytes", BIGINT)];

pub async fn execute(context: &StatementContext, sql: &str) -> Result<Outcome> {
    if let Some(foreign) = context.session.foreign.get() {
        return foreign.execute(&context.view, sql).await;
    }
    let mut again = None;
    let mut retries = 0..retry::MOST_RETRIES;
    loop {
        let context = again.as_ref().unwrap_or(context);
        match attempt(context, sql).await {
            Err(error) if retries.next().is_some() => {
                again = Some(retry::after(context, &error)?.ok_or(error)?)
            }
            outcome => return outcome,
        }
    }
}

async fn attempt(context: &StatementContext, sql: &str) -> Result<Outcome> {
    let without_rows = |batch: RecordBatch| {
        batch.slice(0, if context.view.describe_only { 0 } else { batch.num_rows() }).into()
    };
    let is_mysql = context.view.sql_setting.dialect == SqlDialect::Mysql;
    // MySQL's drivers put values into the text, where `${x}` must stay what it is.
    let sql = if is_mysql { sql.into() } else { substitute(sql, &context.state.variables)? };
    let command = parse(&sql, &context.view.sql_setting, context.view.parameters.as_ref())?;
    // Only the connectors know these words. A wrong one is refused like a syntax error, before a transaction is committed.
    match &command {
        Command::Write(Write::CreateTable(statement)) => create::require_known_format(statement)?,
        Command::Write(Write::CreateConnection(statement)) => _ = driver_named(&statement.kind)?,
        _ => {}
    }
    let fresh = if matches!(command, Command::Query(_) | Command::Explain { .. }) {
        None
    } else {
        context.afresh()?
    };
    let context = fresh.as_ref().unwrap_or(context);
    match command {
        Command::Query(query) => {
            return query::select(context, &query, sql.len(), context.state.mysql.select_limit()).await;
        }
        Command::Explain { query, analyze } => {
            return query::explain(context, &query, analyze && !context.view.describe_only)
                .await
                .map(without_rows);
        }
        Command::Listing { query, subject } => {
            match subject {
                Some(Subject::Database(name)) => {
                    context.view.rights().require_visible(&Object::Database(name))?
                }
                Some(Subject::Table(name)) => drop(find_listed(context, &name)?),
                None => {}
            }
            return query::select(context, &query, usize::MAX, None).await;
        }
        Command::Show(show) => return show::show(context, show).map(without_rows),
        Command::RemoteDatabases(name) => {
            return connections::databases(context, &name).await.map(Outcome::from);
        }
        Command::RecommendCubes if context.view.describe_only => {
            return table(design::RECOMMENDATIONS, []).map(Outcome::from);
        }
        Command::RecommendCubes => return design::recommend(&context.cubes()).await.map(Outcome::from),
        Command::CheckWarehouse => {
            context.view.rights().require_administrator("run CHECK WAREHOUSE")?;
            let findings =
                if context.view.describe_only { table(FINDINGS, []) } else { check(context).await };
            return findings.map(Outcome::from);
        }
        Command::Set { key, value } => {
            if !context.view.describe_only {
                session::set(context, &key, &value)?;
            }
            if !is_mysql {
                return table(&[("key", TEXT), ("value", TEXT)], [row![key, value]]).map(without_rows);
            }
        }
        Command::Write(Write::StartJob { waits: false, .. }) if context.view.describe_only => {
            return table(JOB_ID, []).map(Outcome::from);
        }
        Command::Write(Write::OptimizeCube { .. }) if context.view.describe_only => {
            return table(design::CHANGES, []).map(Outcome::from);
        }
        Command::Write(Write::Vacuum) if context.view.describe_only => {
            return table(REMOVED, []).map(Outcome::from);
        }
        _ if context.view.describe_only => {}
        Command::Assign(assignments) => session::assign(context, assignments).await?,
        Command::Transaction(step) => transactions::step(context, step)?,
        Command::Use(database) => {
            context.view.rights().require_visible(&Object::Database(database.clone()))?;
            context.session.use_database(database);
        }
        Command::Write(write) => {
            let renewed = transactions::before(context, &write)?;
            let mut context = renewed.unwrap_or_else(|| context.clone());
            context.needs_exact_rows = true;
            return change(&context, write).await;
        }
    }
    Ok(DONE)
}

async fn change(context: &StatementContext, write: Write) -> Result<Outcome> {
    match write {
        _ if !authorize(context, &write)? => {}
        Write::Access(object, change) => grants::change(context, &object, &change)?,
        Write::Insert(insert) => return write::insert(context, insert).await,
        Write::CreateTable(statement) => return create::table(context, statement).await,
        Write::CreateDatabase { name, if_not_exists, mirrors: None } => {
            create::database(context, name, if_not_exists)?
        }
        Write::CreateDatabase { name, if_not_exists, mirrors: Some(remote) } => {
            mirror::create_database(context, name, if_not_exists, remote).await?
        }
        Write::CreateConnectedTable { name, if_not_exists, remote, table } => {
            mirror::create_table(context, &name, if_not_exists, &remote, &table).await?
        }
        Write::RefreshDatabase(name) => mirror::refresh_database(context, &name).await?,
        Write::RefreshTable(name) => mirror::refresh_table(context, &name).await?,
        Write::CreateConnection(statement) => connections::create(context, &statement)?,
        Write::DropConnection { name, if_exists } => connections::drop(context, &name, if_exists)?,
        Write::CreateStream(statement) => create(context, statement)?,
        Write::AlterStream(name, change) => alter(context, &name, &change)?,
        Write::CreateView(statement) => create::view(context, statement)?,
        Write::CreateCube(statement) => create::cube(context, &statement)?,
        Write::Delete(table, query) => return delete::delete(context, &table, &query).await,
        Write::Truncate(table, partition) | Write::DropPartition(table, partition) => {
            delete::truncate(context, &table, &partition).await?
        }
        Write::OptimizeTable(table) => compact::compact(context, &table).await?,
        Write::AlterTable(table, change) => alter::alter(context, &table, &change).await?,
        Write::StartJob { cube, task, waits } => {
            let id = cubes::start_job(context, &cube, task).await?;
            if !waits {
                return table(JOB_ID, [row![id.to_string()]]).map(Outcome::from);
            }
            job::follow(context, id).await?
        }
        Write::SteerJob(id, steering) => job::steer(&context.engine, id, steering).await?,
        Write::AlterCube(name, change) => drop(cubes::alter(context, &name, &change).await?),
        Write::OptimizeCube { cube, waits } => {
            return cubes::optimize(context, &cube, waits).await.map(Outcome::from);
        }
        Write::PurgeCube(name) => cubes::purge(context, &name)?,
        Write::Vacuum => {
            context.operation.stand_aside();
            let (files, bytes) = clean_up(&context.engine).await?;
            return table(REMOVED, [row![files, bytes]]).map(Outcome::from);
        }
        Write::Backup(folder) => backup(context, &target_path(context, &folder)?).await?,
        Write::ExportCube(name, folder) => export(context, &name, &target_path(context, &folder)?).await?,
        Write::ImportCube(folder) => import(context, &local_path(context, &folder)?).await?,
        Write::DropDatabase { name, if_exists, cascade } => {
            drop::database(context, &name, if_exists, cascade)?
        }
        Write::DropTable { name, kind, if_exists, cascade } => {
            drop::table(context, &name, kind, if_exists, cascade)?
        }
        Write::DropCube { name, if_exists } => drop::cube(context, &name, if_exists)?,
    }
    Ok(DONE)
}
