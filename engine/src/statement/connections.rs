//! Carries out CREATE, DROP and SHOW for connections.

use cubegate_base::dialect::options_sql;
use cubegate_base::error::{Result, about, bail};
use cubegate_base::rows::{TEXT, row, table, text_column};
use cubegate_connectors::endpoint::Endpoint;
use cubegate_connectors::registry::{driver_named, endpoint_of};
use cubegate_storage::catalog::{Catalog, Change, Connection, Object, WrittenOptions, check_name};
use cubegate_syntax::command::CreateConnection;
use datafusion::arrow::array::RecordBatch;

use crate::context::StatementContext;

fn user_of(catalog: &Catalog, connection: &str) -> Option<Object> {
    let database = catalog
        .databases()
        .find(|it| it.mirrors.as_ref().is_some_and(|remote| remote.connection == connection));
    let table = || {
        catalog
            .tables()
            .find(|table| table.connection().as_deref() == Some(connection))
            .map(|table| table.object())
    };
    database.map(|database| Object::Database(database.name.clone())).or_else(table)
}

/// Creates a connection. A connection that replaces another keeps that one's grants.
pub fn create(context: &StatementContext, statement: &CreateConnection) -> Result<()> {
    let CreateConnection { name, kind, options, .. } = statement;
    check_name(name)?;
    Endpoint::new(None, driver_named(kind)?.kind(), options.clone())
        .map_err(|error| about(&format!("connection {name}"), error))?;
    context.commit(None, |catalog| {
        let origin = match (catalog.connection(name), user_of(catalog, name)) {
            (Err(_), _) => context.origin(),
            _ if statement.if_not_exists => return Ok(Vec::new()),
            _ if !statement.or_replace => bail!(AlreadyExists, "connection {name} already exists"),
            (Ok(old), Some(user)) if old.kind != *kind => {
                bail!(Invalid, "connection {name} must keep its type while {user} uses it")
            }
            (Ok(old), _) => old.origin.clone(),
        };
        Ok(vec![Change::PutConnection(Connection {
            name: name.clone(),
            origin,
            kind: kind.clone(),
            options: options.clone(),
        })])
    })
}

pub fn drop(context: &StatementContext, name: &str, if_exists: bool) -> Result<()> {
    context.commit(None, |catalog| match (catalog.connection(name), user_of(catalog, name)) {
        (Err(_), _) if if_exists => Ok(Vec::new()),
        (Ok(_), Some(user)) => bail!(Invalid, "{user} uses connection {name}; drop that first"),
        (found, _) => found.map(|_| vec![Change::DropConnection(name.to_owned())]),
    })
}

/// Writes the options as a clause with a space before it, and with the password masked.
pub fn without_password(options: &WrittenOptions) -> String {
    options_sql(
        options.iter().map(|(key, value)| (key.as_str(), if key == "password" { "***" } else { value })),
    )
}

pub fn show(context: &StatementContext) -> Result<RecordBatch> {
    let visible = context.view.rights().visible();
    let rows = visible.connections().map(|Connection { name, kind, options, .. }| {
        let options = context.view.who.is_administrator.then(|| without_password(options));
        row![name.as_str(), kind.to_uppercase(), options.as_deref().map(str::trim)]
    });
    table(&[("connection_name", TEXT), ("type", TEXT), ("options", TEXT)], rows)
}

pub async fn databases(context: &StatementContext, name: &str) -> Result<RecordBatch> {
    let endpoint = endpoint_of(&context.view.catalog, &context.view.who, name)?;
    let names = if context.view.describe_only {
        Vec::new()
    } else {
        context.view.services.connectors.databases(&endpoint).await?
    };
    text_column("database_name", names)
}
