//! These connectors read tables that are just files, either in the warehouse or in a user's folder.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use cubegate_base::error::Result;
use cubegate_storage::access::AllowedLocations;
use cubegate_storage::catalog::{Column, FileFormat, Table};
use cubegate_storage::warehouse::Warehouse;

use crate::files::{FileVersion, list_files};
use crate::format::FileSplit;
use crate::source::{Connector, Listing, Source, folders};

/// The connector for a managed table. The table's parts are its writes, wherever their rows are now.
pub struct Managed(pub Warehouse);

impl Connector for Managed {
    fn list(&self, table: &Table) -> Result<Arc<Listing>> {
        Ok(Arc::new(Vec::from_iter(table.files().iter().map(|file| FileVersion::from(&file.written))).into()))
    }

    fn takes_filters(&self, _: &Table) -> bool {
        false
    }

    fn splits(&self, source: &Source, _: &[Column]) -> Result<Vec<FileSplit>> {
        let mut splits = Vec::<FileSplit>::new();
        let mut places = HashMap::new();
        for file in source.chosen()?.into_iter().filter_map(|place| source.table.files().get(place)) {
            let place = *places.entry(&file.holder().path).or_insert_with(|| {
                splits.push(self.0.locate(file.holder()).into());
                splits.len() - 1
            });
            if let Some((_, first)) = file.moved_to {
                splits[place]
                    .rows
                    .get_or_insert_default()
                    .push(first as usize..(first + file.written.rows) as usize);
            }
        }
        Ok(splits)
    }
}

pub struct Folder {
    pub location: PathBuf,
    /// The files' format, or `None` for Parquet.
    pub format: Option<Arc<FileFormat>>,
    /// The allowed locations are checked in every listing, since links can appear in the folder at any time.
    pub allowed: Option<AllowedLocations>,
}

impl Connector for Folder {
    fn list(&self, _: &Table) -> Result<Arc<Listing>> {
        Ok(Arc::new(list_files(&self.location, self.allowed.as_ref())?.into()))
    }

    /// Parquet's reader skips partitions by itself.
    fn takes_filters(&self, table: &Table) -> bool {
        self.format.is_some() && !table.partitioned_by.is_empty()
    }

    fn splits(&self, source: &Source, constants: &[Column]) -> Result<Vec<FileSplit>> {
        let listing = source.listing()?;
        let split = |file: &FileVersion| {
            let constants = folders::values_of(&self.location, &file.path, constants)?;
            Ok(FileSplit { constants, format: self.format.clone(), ..file.clone().into() })
        };
        source.chosen()?.into_iter().map(|place| split(&listing[place])).collect()
    }
}
