//! A [`Source`] is a table as one statement sees it, whatever its connector.

mod connector;
mod detached;
pub mod folders;
mod view;

use std::borrow::Cow;
use std::fmt;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use cubegate_base::digest::digest;
use cubegate_base::error::{Result, about, for_client, wrap};
use cubegate_protocol::Error;
use cubegate_storage::catalog::{Column, Table};
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::datasource::{TableType, provider_as_source};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableProviderFilterPushDown};
use datafusion::physical_plan::ExecutionPlan;

pub use connector::{Connector, Detail, Listing, Request, scan_files};
pub use detached::{detach, detached_table};
pub use folders::{NULL_PARTITION, columns_in, passing, values_of};
pub use view::expand_views;

use crate::files::FileVersion;
use crate::format::FileSplit;

/// A table as one statement sees it. It is listed once, so routing and reading agree on its parts.
#[derive(Clone)]
pub struct Source {
    pub table: Arc<Table>,
    schema: SchemaRef,
    connector: Arc<dyn Connector>,
    /// A failure is kept too, so that a statement waits only once for a server that does not answer.
    listing: OnceLock<Result<Arc<Listing>, Error>>,
    /// The places in the listing of the parts that are read, or `None` for all.
    chosen: Option<Vec<usize>>,
    pub view: Option<LogicalPlan>,
}

impl Source {
    pub fn new(table: Arc<Table>, connector: Arc<dyn Connector>) -> Self {
        Self { schema: table.schema(), table, connector, listing: OnceLock::new(), chosen: None, view: None }
    }

    /// Makes a view pass for a table. `plan` is the view's analyzed plan.
    pub fn of_view(table: Arc<Table>, plan: LogicalPlan) -> Self {
        let fields =
            plan.schema().fields().iter().map(|it| Field::new(it.name(), it.data_type().clone(), true));
        Self {
            schema: Schema::new(Vec::from_iter(fields)).into(),
            view: Some(plan),
            ..Self::new(table, Arc::new(view::View))
        }
    }

    pub fn listed(&self) -> Result<&Listing> {
        let list = || self.connector.list(&self.table).map_err(|error| for_client(&self.blame(error)));
        self.listing.get_or_init(list).as_deref().map_err(|error| wrap(error.clone()))
    }

    /// Whether a filter on partitions can still spare the connector from listing everything.
    pub fn can_narrow(&self) -> bool {
        self.listing.get().is_none() && self.connector.lists_by_partition(&self.table)
    }

    /// Returns the table with at least the parts that can have rows which pass the filters.
    pub fn narrowed(&self, session: &dyn Session, filters: &[Expr]) -> Result<Cow<'_, Self>> {
        if !self.can_narrow() {
            return self.listed().map(|_| Cow::Borrowed(self));
        }
        let listing =
            self.connector.list_passing(&self.table, session, filters).map_err(|error| self.blame(error))?;
        Ok(Cow::Owned(Self { listing: Ok(listing).into(), ..self.clone() }))
    }

    /// Returns the versions of the table's parts. An equal entry means equal rows, unless the table is
    /// [`Source::unversioned`].
    pub fn listing(&self) -> Result<&Arc<[FileVersion]>> {
        Ok(&self.listed()?.versions)
    }

    /// Returns the places in the listing of the parts that are read.
    pub fn chosen(&self) -> Result<Vec<usize>> {
        Ok(self.chosen.clone().unwrap_or((0..self.listing()?.len()).collect()))
    }

    /// Returns the tables, also behind a view, whose servers cannot tell whether their rows have changed.
    pub fn unversioned(&self) -> Vec<Arc<Table>> {
        match &self.view {
            Some(plan) => view::unversioned_behind(plan),
            None => Vec::from_iter((!self.connector.has_versions()).then(|| self.table.clone())),
        }
    }

    /// Returns a digest that stays the same for as long as the table's columns and listing do.
    pub fn version(&self) -> Result<String> {
        let mut parts = match &self.view {
            Some(plan) => view::versions_behind(plan).map_err(|error| self.blame(error))?,
            None => Vec::from_iter(self.listing()?.iter().map(
                |FileVersion { path, size, changed, inode, tag }| {
                    format!(
                        "{size} {changed} {inode} {}{}",
                        path.display(),
                        tag.as_deref().unwrap_or_default()
                    )
                },
            )),
        };
        parts.sort();
        parts.push(self.table.id().to_string());
        parts.extend(self.table.columns.iter().map(|column| column.name.clone()));
        Ok(digest(parts.join("\0")))
    }

    pub fn plan(self: Arc<Self>) -> Result<LogicalPlanBuilder> {
        LogicalPlanBuilder::scan("source", provider_as_source(self), None)
    }

    /// Returns the table as if it had only the parts at these places in its listing.
    pub fn only(&self, chosen: Vec<usize>) -> Result<Arc<Self>> {
        self.listing().map(|_| Arc::new(Self { chosen: Some(chosen), ..self.clone() }))
    }

    /// Returns the file splits of the chosen parts. `constants` are the wanted partition columns.
    pub fn splits(&self, constants: &[Column]) -> Result<Vec<FileSplit>> {
        self.connector.splits(self, constants)
    }

    pub fn blame(&self, error: datafusion::error::DataFusionError) -> datafusion::error::DataFusionError {
        about(&format!("{} {}", if self.table.is_view() { "view" } else { "table" }, self.table.name), error)
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "Source({})", self.table.name)
    }
}

#[async_trait]
impl TableProvider for Source {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    /// The optimizer takes care to read a temporary table only once, since a second read may give other rows.
    fn table_type(&self) -> TableType {
        if self.unversioned().is_empty() { TableType::Base } else { TableType::Temporary }
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        use TableProviderFilterPushDown::{Inexact, Unsupported};
        Ok(vec![if self.connector.takes_filters(&self.table) { Inexact } else { Unsupported }; filters.len()])
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let narrowed = self.narrowed(session, filters)?;
        let columns = &projection.cloned().unwrap_or_else(|| (0..self.table.columns.len()).collect());
        let request = Request { session, columns, filters, limit };
        self.connector.scan(&narrowed, request).await.map_err(|error| self.blame(error))
    }
}
