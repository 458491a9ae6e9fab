//! Chooses the connector for each table, and holds what an engine keeps for connectors between statements.

mod cached_listing;
mod drivers;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use cubegate_base::error::{Result, about, bail, suggestion};
use cubegate_protocol::Principal;
use cubegate_storage::access::AllowedLocations;
use cubegate_storage::catalog::{Catalog, Content, FileFormat, Table};
use cubegate_storage::warehouse::Warehouse;

pub use drivers::{KAFKA, driver_named, endpoint_of};

use self::cached_listing::{CachedListing, ListingCache};
use self::drivers::RemoteTableRequest;
use crate::database::{DatabaseSnapshots, LinkPool};
use crate::delta::{DeltaCache, DeltaTable};
use crate::endpoint::{Definition, Endpoint};
use crate::source::Connector;
use crate::stored::{Folder, Managed};

const UNUSED_FOR: Duration = Duration::from_secs(60);

/// Opens tables for one engine.
pub struct Connectors {
    warehouse: Warehouse,
    settings: cubegate_conf::Settings,
    /// The paths that only administrators may name.
    private_paths: Vec<PathBuf>,
    links: Arc<LinkPool>,
    pub delta: Arc<DeltaCache>,
    listings: Arc<ListingCache>,
}

/// What a connector may ask of the statement that opens a table.
pub struct Opener<'a> {
    pub catalog: &'a Arc<Catalog>,
    /// Gives the table's owner. What lies outside the warehouse is read with the rights of the owner, who may have lost
    /// them since.
    pub owner: &'a dyn Fn() -> Result<Arc<Principal>>,
    pub snapshots: &'a DatabaseSnapshots,
    /// How old a listing from S3 may be.
    pub listing_lifetime: Duration,
}

impl Connectors {
    pub fn new(warehouse: Warehouse, settings: cubegate_conf::Settings, private_paths: Vec<PathBuf>) -> Self {
        Self {
            warehouse,
            settings,
            private_paths,
            links: Arc::default(),
            delta: Arc::default(),
            listings: Arc::default(),
        }
    }

    pub fn allowed_locations(&self, who: &Principal) -> Option<AllowedLocations> {
        AllowedLocations::of(who, &self.settings, &self.private_paths)
    }

    /// Opens a table that is neither a view nor a stream.
    pub fn connect(&self, opener: &Opener, table: &Arc<Table>) -> Result<Arc<dyn Connector>> {
        let allowed = || (opener.owner)().map(|owner| self.allowed_locations(&owner));
        let inner: Arc<dyn Connector> = match &table.content {
            Content::Managed { .. } => return Ok(Arc::new(Managed(self.warehouse.clone()))),
            Content::External { location, format: FileFormat::Delta } => Arc::new(DeltaTable {
                location: location.clone(),
                allowed: allowed()?,
                cache: self.delta.clone(),
            }),
            Content::External { location, format } => {
                let format = (*format != FileFormat::Parquet).then(|| format.clone().into());
                Arc::new(Folder { location: location.clone(), format, allowed: allowed()? })
            }
            Content::Connected { remote, table: name } => {
                let endpoint = endpoint_of(opener.catalog, &*(opener.owner)()?, &remote.connection).map_err(
                    |error| about(&format!("table {} is read with its owner's rights", table.name), error),
                )?;
                driver_named(endpoint.kind.name)?.open(RemoteTableRequest {
                    endpoint,
                    database: remote.database.clone(),
                    name: name.clone(),
                    allowed: allowed()?,
                    links: &self.links,
                    snapshot: opener.snapshots.of(&remote.connection),
                })?
            }
            Content::Stream { .. } | Content::View { .. } => {
                bail!(Internal, "{} has no connector", table.name)
            }
        };
        Ok(Arc::new(CachedListing {
            inner,
            cache: self.listings.clone(),
            table: table.clone(),
            lifetime: opener.listing_lifetime,
            is_reused: false.into(),
        }))
    }

    /// Returns the names of a server's databases, in order.
    pub async fn databases(&self, endpoint: &Endpoint) -> Result<Vec<String>> {
        let mut names = driver_named(endpoint.kind.name)?.databases(endpoint, &self.links).await?;
        names.sort();
        Ok(names)
    }

    /// Returns the definitions of all of a database's tables, or of the one with that name in any letter case.
    pub async fn definitions(
        &self,
        endpoint: &Endpoint,
        database: &str,
        only: Option<&str>,
    ) -> Result<Vec<Definition>> {
        let known = self.databases(endpoint).await?;
        if !known.iter().any(|name| name == database) {
            let hint = suggestion(database, known.iter().map(String::as_str));
            let name = endpoint.connection.as_deref().unwrap_or_default();
            bail!(DatabaseNotFound, "connection {name} has no database '{database}'{hint}");
        }
        driver_named(endpoint.kind.name)?.definitions(endpoint, &self.links, database, only).await
    }

    /// Returns what stands in for the versions of tables that have none. See [`drivers::Driver::change_mark`].
    pub async fn change_mark(
        &self,
        endpoint: Endpoint,
        tables: &[(String, String)],
        change_query: Option<&str>,
    ) -> Result<String> {
        driver_named(endpoint.kind.name)?.change_mark(endpoint, &self.links, tables, change_query).await
    }

    pub fn forget_listing(&self, table: &Table) {
        self.listings.remove(&table.id());
    }

    pub fn trim(&self, longest_lifetime: Duration) {
        self.listings.retain(|_, (.., asked)| asked.elapsed() < longest_lifetime);
        self.links.lock().retain(|(.., used)| used.elapsed() < UNUSED_FOR);
        self.delta.retain(|_, (.., used)| used.elapsed() < 10 * UNUSED_FOR);
    }
}
