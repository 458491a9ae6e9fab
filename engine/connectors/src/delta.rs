//! The connector for Delta Lake lets Delta's kernel replay the log, and our own reader scans the files that it names.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use cubegate_base::digest::digest;
use cubegate_base::error::{Result, about, bail, failure};
use cubegate_storage::access::AllowedLocations;
use cubegate_storage::catalog::{Column, ColumnType, Table};
use cubegate_storage::store::{object_path, object_store, server_of};
use datafusion::arrow::datatypes::Field;
use delta_kernel::engine::arrow_conversion::TryIntoArrow;
use delta_kernel::scan::state::ScanFile;
use delta_kernel::schema::ColumnMetadataKey;
use delta_kernel::table_features::ColumnMappingMode;
use delta_kernel_default_engine::DefaultEngineBuilder;
use percent_encoding::percent_decode_str;
use url::Url;

use crate::files::{FileVersion, list_files};
use crate::format::by_field_id;
use crate::names::column_name;
use crate::source::{Connector, Detail, Listing};

const LOG_FOLDER: &str = "_delta_log";

pub struct DeltaTable {
    pub location: PathBuf,
    pub allowed: Option<AllowedLocations>,
    pub cache: Arc<DeltaCache>,
}

pub struct DeltaSnapshot {
    pub columns: Vec<Column>,
    pub partition_columns: Vec<Column>,
    listing: Arc<Listing>,
}

type Failure = Box<dyn std::error::Error>;

impl DeltaTable {
    /// Returns the table's latest snapshot, which is cached while the log's files stay the same. Those files reveal a
    /// new version, and also a table that was made anew.
    pub fn snapshot(&self) -> Result<Arc<DeltaSnapshot>> {
        let subject = || format!("cannot read {} as a Delta table", self.location.display());
        let log = list_files(&self.location.join(LOG_FOLDER), self.allowed.as_ref())
            .map_err(|error| about(&subject(), error))?;
        let known = self.cache.get_mut(&self.location).filter(|known| known.0 == log).map(|mut known| {
            known.2 = Instant::now();
            known.1.clone()
        });
        let replay = || {
            tokio::task::block_in_place(|| replay(&self.location))
                .map_err(|cause| failure!(Storage, "{}: {cause}", subject()))
        };
        let snapshot = match known {
            Some(known) => known,
            None => {
                let snapshot = Arc::new(replay()?);
                self.cache.insert(self.location.clone(), (log, snapshot.clone(), Instant::now()));
                snapshot
            }
        };
        // A log can name any file.
        if let Some(allowed) = &self.allowed {
            for FileVersion { path, .. } in snapshot.listing.versions.iter() {
                if !path.starts_with(&self.location) {
                    bail!(Forbidden, "its log names {}, which is outside its folder", path.display());
                }
                allowed.require_within(path)?;
            }
        }
        Ok(snapshot)
    }
}

impl Connector for DeltaTable {
    fn list(&self, table: &Table) -> Result<Arc<Listing>> {
        let snapshot = self.snapshot()?;
        let (in_files, partitions) = table.columns.split_at(table.columns.len() - table.partitioned_by.len());
        snapshot.require(in_files, partitions).map(|()| snapshot.listing.clone())
    }
}

impl DeltaSnapshot {
    /// Fails unless the Delta table still has these columns.
    pub fn require(&self, in_files: &[Column], partitions: &[Column]) -> Result<()> {
        for (wanted, present) in [(in_files, &self.columns), (partitions, &self.partition_columns)] {
            for Column { name, column_type, .. } in wanted {
                match present.iter().find(|column| column.name == *name).map(|column| &column.column_type) {
                    Some(found) if found.reads_as(column_type) => {}
                    Some(found) => bail!(
                        Invalid,
                        "column '{name}' is {column_type} in the table but {found} in the Delta log"
                    ),
                    None => bail!(
                        ColumnNotFound,
                        "column '{name}' is not in the Delta log, or is partitioned differently there"
                    ),
                }
            }
        }
        Ok(())
    }
}

fn replay(location: &Path) -> Result<DeltaSnapshot, Failure> {
    let root = match server_of(location) {
        Some(origin) => {
            let mut root = Url::parse(origin)?;
            let path = object_path(location)?;
            root.path_segments_mut()
                .map_err(|()| "it has no path")?
                .extend(path.as_ref().split('/'))
                .push("");
            root
        }
        None => Url::from_directory_path(location).map_err(|()| "its path is not absolute")?,
    };
    let engine = DefaultEngineBuilder::new(object_store(location)?).build();
    let snapshot = delta_kernel::Snapshot::builder_for(&root).build(&engine)?;
    let (configuration, schema) = (snapshot.table_configuration(), snapshot.schema());
    let mut columns = Vec::new();
    let mut partition_columns = Vec::new();
    let mut renamed = BTreeMap::new();
    let mut partition_names = BTreeMap::new();
    for field in schema.fields() {
        let in_arrow: Field = field.try_into_arrow()?;
        let mode = configuration.column_mapping_mode();
        let column = Column::new(column_name(field.name()), ColumnType::from_arrow(in_arrow.data_type())?);
        let stored = field.physical_name(mode);
        if column.column_type.has_struct() && mode != ColumnMappingMode::None {
            return Err(
                format!("column '{}' has a struct, whose fields may have been renamed", column.name).into()
            );
        } else if configuration.logical_partition_columns().contains(field.name()) {
            partition_names.insert(stored.to_owned(), column.name.clone());
            partition_columns.push(column);
        } else {
            let id = field
                .get_config_value(&ColumnMetadataKey::ColumnMappingId)
                .filter(|_| mode == ColumnMappingMode::Id);
            let stored = id.map_or_else(|| column_name(stored), by_field_id);
            renamed.extend((stored != column.name).then(|| (column.name.clone(), stored)));
            columns.push(column);
        }
    }
    let mut files = Vec::new();
    for found in snapshot.clone().scan_builder().build()?.scan_metadata(&engine)? {
        files = found?.visit_scan_files(files, |files: &mut Vec<ScanFile>, file| files.push(file))?;
    }
    files.sort_by(|one, other| one.path.cmp(&other.path));
    let (mut versions, mut details) = (Vec::new(), Vec::new());
    for file in files {
        let url = root.join(&file.path)?;
        let path = match url.scheme() {
            scheme @ ("hdfs" | "s3" | "s3a") => {
                let scheme = scheme.trim_end_matches('a');
                format!("{scheme}://{}{}", url.authority(), percent_decode_str(url.path()).decode_utf8()?)
                    .into()
            }
            _ => url
                .to_file_path()
                .ok()
                .filter(|_| url.scheme() == "file")
                .ok_or_else(|| format!("it names {url}"))?,
        };
        let rows = match (file.dv_info.get_row_indexes(&engine, &root)?, &file.stats) {
            (Some(deleted), Some(stats)) => Some(remaining(&deleted, stats.num_records)),
            (Some(_), None) => return Err(format!("{url} has deleted rows, but no count of all").into()),
            (None, _) => None,
        };
        let values = file.partition_values.into_iter().filter(|(_, value)| !value.is_empty());
        let partition = BTreeMap::from_iter(
            values.filter_map(|(key, value)| Some((partition_names.get(&key)?.clone(), value))),
        );
        versions.push(FileVersion {
            changed: file.modification_time.saturating_mul(1_000_000),
            tag: Some(digest(serde_json::to_vec(&(&partition, &rows, &renamed))?)),
            ..FileVersion::new(path, file.size.try_into()?)
        });
        details.push(Detail { format: None, partition, rows, failure: None });
    }
    Ok(DeltaSnapshot {
        columns,
        partition_columns,
        listing: Listing { details, renamed, ..versions.into() }.into(),
    })
}

/// Returns the ranges of a file's rows that are not deleted. `deleted` is in ascending order.
fn remaining(deleted: &[u64], rows: u64) -> Vec<Range<usize>> {
    let starts = [0].into_iter().chain(deleted.iter().map(|row| row.saturating_add(1)));
    let ranges = starts.zip(deleted.iter().chain([&rows])).map(|(start, end)| start as usize..*end as usize);
    ranges.filter(|range| !range.is_empty()).collect()
}

/// The cached snapshots by their tables' locations, each with the files of the log that it was read from and the time
/// of its last use.
pub type DeltaCache = dashmap::DashMap<PathBuf, (Vec<FileVersion>, Arc<DeltaSnapshot>, Instant)>;
