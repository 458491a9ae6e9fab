//! Each kind of server that a connection can name has a [`Driver`] here, which finds and opens its tables.

use std::sync::Arc;

use async_trait::async_trait;
use cubegate_base::error::{Result, bail, failure};
use cubegate_protocol::Principal;
use cubegate_storage::access::{AllowedLocations, Rights};
use cubegate_storage::catalog::{Catalog, Object, Privilege};

use crate::database::{DatabaseSnapshot, DatabaseTable, LinkPool, MYSQL, POSTGRESQL, Server};
use crate::endpoint::{Definition, Endpoint, ServerKind, Tls};
use crate::hive::{Client, HiveTable};
use crate::source::Connector;

/// A new kind of server needs its driver here, and nothing in any other layer.
static DRIVERS: &[&dyn Driver] = &[&Hive, &Kafka, &Database(&MYSQL), &Database(&POSTGRESQL)];

/// A table on a connection's server, with all that a driver may need to open it.
pub struct RemoteTableRequest<'a> {
    pub endpoint: Endpoint,
    pub database: String,
    pub name: String,
    /// Where the table's owner may read files.
    pub allowed: Option<AllowedLocations>,
    pub links: &'a Arc<LinkPool>,
    pub snapshot: Arc<DatabaseSnapshot>,
}

#[async_trait]
pub trait Driver: Sync {
    fn kind(&self) -> &'static ServerKind;

    async fn databases(&self, endpoint: &Endpoint, links: &Arc<LinkPool>) -> Result<Vec<String>>;

    /// Returns the definitions of all of a database's tables, or of the one with that name in any letter case.
    async fn definitions(
        &self,
        endpoint: &Endpoint,
        links: &Arc<LinkPool>,
        database: &str,
        only: Option<&str>,
    ) -> Result<Vec<Definition>>;

    fn open(&self, table: RemoteTableRequest) -> Result<Arc<dyn Connector>>;

    /// Returns a text that changes whenever one of these tables does, or else when the answer to `change_query` does.
    /// Each table comes as its database and its name. Only tables whose listings have no versions are asked about.
    async fn change_mark(
        &self,
        endpoint: Endpoint,
        _: &Arc<LinkPool>,
        _tables: &[(String, String)],
        _change_query: Option<&str>,
    ) -> Result<String> {
        bail!(Unsupported, "a {} connection cannot tell whether its tables have changed", endpoint.kind.name)
    }
}

/// Finds the driver for the word after TYPE, in any letter case.
pub fn driver_named(name: &str) -> Result<&'static dyn Driver> {
    let found = DRIVERS.iter().copied().find(|driver| driver.kind().name.eq_ignore_ascii_case(name));
    found.ok_or_else(|| {
        let (last, others) = DRIVERS.split_last().expect("there are drivers");
        let others = Vec::from_iter(others.iter().map(|driver| driver.kind().name)).join(", ");
        failure!(Syntax, "syntax error: Expected: {others} or {}, found: {name}", last.kind().name)
    })
}

/// Returns the server of a connection in the catalog, if the user may use it.
pub fn endpoint_of(catalog: &Arc<Catalog>, who: &Principal, connection: &str) -> Result<Endpoint> {
    Rights { catalog, who }.require(Privilege::Usage, &Object::Connection(connection.to_owned()))?;
    let stored = catalog.connection(connection)?;
    Endpoint::new(Some(connection.to_owned()), driver_named(&stored.kind)?.kind(), stored.options.clone())
}

struct Hive;

#[async_trait]
impl Driver for Hive {
    fn kind(&self) -> &'static ServerKind {
        &ServerKind {
            name: "HIVE",
            options: &["host", "port", "timeout"],
            required: &["host"],
            default_port: Some(9083),
            default_tls: Tls::Preferred,
        }
    }

    async fn databases(&self, endpoint: &Endpoint, _: &Arc<LinkPool>) -> Result<Vec<String>> {
        Client::connect(endpoint)?.databases()
    }

    async fn definitions(
        &self,
        endpoint: &Endpoint,
        _: &Arc<LinkPool>,
        database: &str,
        only: Option<&str>,
    ) -> Result<Vec<Definition>> {
        Client::connect(endpoint)?.definitions(database, only)
    }

    fn open(&self, table: RemoteTableRequest) -> Result<Arc<dyn Connector>> {
        Ok(Arc::new(HiveTable::new(table.endpoint, table.database, table.name, table.allowed)))
    }
}

struct Database(&'static ServerKind);

#[async_trait]
impl Driver for Database {
    fn kind(&self) -> &'static ServerKind {
        self.0
    }

    async fn databases(&self, endpoint: &Endpoint, links: &Arc<LinkPool>) -> Result<Vec<String>> {
        Server::new(endpoint.clone(), links).databases().await
    }

    async fn definitions(
        &self,
        endpoint: &Endpoint,
        links: &Arc<LinkPool>,
        database: &str,
        only: Option<&str>,
    ) -> Result<Vec<Definition>> {
        Server::new(endpoint.clone(), links).definitions(database, only).await
    }

    fn open(&self, table: RemoteTableRequest) -> Result<Arc<dyn Connector>> {
        let server = Server::new(table.endpoint, table.links);
        Ok(Arc::new(DatabaseTable::new(server, table.database, table.name, table.snapshot)))
    }

    async fn change_mark(
        &self,
        endpoint: Endpoint,
        links: &Arc<LinkPool>,
        tables: &[(String, String)],
        change_query: Option<&str>,
    ) -> Result<String> {
        let server = Server::new(endpoint, links);
        if let Some(query) = change_query {
            return server.digest_of(&tables[0].0, query).await;
        }
        let mut digests = String::new();
        for (database, name) in tables {
            digests += &server.digest_of(database, &server.checksum_query(database, name).await?).await?;
        }
        Ok(digests)
    }
}

pub static KAFKA: ServerKind = ServerKind {
    name: "KAFKA",
    options: &[
        "brokers",
        "ca_file",
        "certificate_file",
        "group",
        "key_file",
        "password",
        "password_file",
        "sasl_mechanism",
        "timeout",
        "tls",
        "user",
    ],
    required: &["brokers"],
    default_port: None,
    default_tls: Tls::Disabled,
};

/// The driver for Kafka opens no tables. Topics are read by streams, which the engine's top layer has.
struct Kafka;

fn only_for_streams<T>() -> Result<T> {
    bail!(Invalid, "a Kafka connection has no databases; use it in CREATE STREAM")
}

#[async_trait]
impl Driver for Kafka {
    fn kind(&self) -> &'static ServerKind {
        &KAFKA
    }

    async fn databases(&self, _: &Endpoint, _: &Arc<LinkPool>) -> Result<Vec<String>> {
        only_for_streams()
    }

    async fn definitions(
        &self,
        _: &Endpoint,
        _: &Arc<LinkPool>,
        _: &str,
        _: Option<&str>,
    ) -> Result<Vec<Definition>> {
        only_for_streams()
    }

    fn open(&self, _: RemoteTableRequest) -> Result<Arc<dyn Connector>> {
        only_for_streams()
    }
}
