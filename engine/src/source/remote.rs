//! What a connection's server has: its databases, and the definitions of their tables.

use std::sync::Arc;

use super::database::Server;
use super::{Endpoint, SourceCache, hive};
use crate::catalog::{Column, ConnectionKind};
use crate::error::{Result, bail, suggestion};

pub struct Definition {
    /// As the server spells it.
    pub name: String,
    /// With how many of the last are partition columns. An error says why the table cannot be read.
    pub columns: Result<(Vec<Column>, usize)>,
}

pub async fn databases(endpoint: &Endpoint, cache: &Arc<SourceCache>) -> Result<Vec<String>> {
    let mut names = match endpoint.kind {
        ConnectionKind::Kafka => {
            bail!(Invalid, "a Kafka connection has no databases; use it in CREATE STREAM")
        }
        ConnectionKind::Hive => hive::Client::connect(endpoint)?.databases()?,
        _ => Server::new(endpoint.clone(), cache).databases().await?,
    };
    names.sort();
    Ok(names)
}

/// Of all of a database's tables, or of the one with that name in any letter case.
pub async fn definitions(
    endpoint: &Endpoint,
    cache: &Arc<SourceCache>,
    database: &str,
    only: Option<&str>,
) -> Result<Vec<Definition>> {
    let known = databases(endpoint, cache).await?;
    if !known.iter().any(|name| name == database) {
        let (hint, name) = (
            suggestion(database, known.iter().map(String::as_str)),
            endpoint.connection.as_deref().unwrap_or_default(),
        );
        bail!(DatabaseNotFound, "connection {name} has no database '{database}'{hint}");
    }
    match endpoint.kind {
        ConnectionKind::Hive => hive::Client::connect(endpoint)?.definitions(database, only),
        _ => Server::new(endpoint.clone(), cache).definitions(database, only).await,
    }
}
