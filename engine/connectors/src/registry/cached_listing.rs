//! Wraps a connector so that queries reuse its listings from S3, for `s3.listing.lifetime`.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use cubegate_base::error::{Result, bail};
use cubegate_storage::catalog::{Column, Table};
use cubegate_storage::ids::TableId;
use cubegate_storage::store::is_on_s3;
use datafusion::catalog::Session;
use datafusion::logical_expr::Expr;
use datafusion::physical_plan::ExecutionPlan;

use crate::format::FileSplit;
use crate::source::{Connector, Listing, Request, Source};

pub struct CachedListing {
    pub inner: Arc<dyn Connector>,
    pub cache: Arc<ListingCache>,
    /// The table, as the statement's catalog has it.
    pub table: Arc<Table>,
    /// How old a reused listing may be. With zero, the statement reuses none, but still leaves its own for others.
    pub lifetime: Duration,
    pub is_reused: AtomicBool,
}

#[async_trait]
impl Connector for CachedListing {
    fn list(&self, table: &Table) -> Result<Arc<Listing>> {
        let listings = &self.cache;
        let id = table.id();
        let began = Instant::now();
        let known =
            listings.get(&id).filter(|it| Arc::ptr_eq(&it.0, &self.table) && it.2.elapsed() < self.lifetime);
        if let Some(listing) = known.map(|known| known.1.clone()) {
            self.is_reused.store(true, Ordering::Relaxed);
            return Ok(listing);
        }
        let listed = self.inner.list(table);
        listings.remove_if(&id, |_, (.., time)| *time <= began);
        let listing = listed?;
        if !listing.versions.is_empty() && listing.versions.iter().all(|file| is_on_s3(&file.path)) {
            listings.entry(id).or_insert((self.table.clone(), listing.clone(), began));
        }
        Ok(listing)
    }

    /// Only a whole listing is kept for other statements.
    fn lists_by_partition(&self, table: &Table) -> bool {
        self.lifetime.is_zero() && self.inner.lists_by_partition(table)
    }

    fn list_passing(&self, table: &Table, session: &dyn Session, filters: &[Expr]) -> Result<Arc<Listing>> {
        self.inner.list_passing(table, session, filters)
    }

    fn has_versions(&self) -> bool {
        self.inner.has_versions()
    }

    fn takes_filters(&self, table: &Table) -> bool {
        self.inner.takes_filters(table)
    }

    fn splits(&self, source: &Source, constants: &[Column]) -> Result<Vec<FileSplit>> {
        self.inner.splits(source, constants)
    }

    async fn scan(&self, source: &Source, request: Request<'_>) -> Result<Arc<dyn ExecutionPlan>> {
        // An object that was overwritten would be read with its old size and footer, and give rows that it never had.
        if self.is_reused.load(Ordering::Relaxed) {
            let now = self.inner.list(&self.table)?;
            let present = HashSet::<_>::from_iter(now.versions.iter());
            if !source.listing()?.iter().all(|file| present.contains(file)) {
                self.cache.remove(&self.table.id());
                bail!(
                    Conflict,
                    "a file was replaced or removed within s3.listing.lifetime; run the query again"
                );
            }
            self.is_reused.store(false, Ordering::Relaxed);
        }
        self.inner.scan(source, request).await
    }
}

/// The cached listings by their tables' ids, each with the time at which it was asked for.
pub type ListingCache = dashmap::DashMap<TableId, (Arc<Table>, Arc<Listing>, Instant)>;
