//! Tables that are just files: in the warehouse, or in a user's folder.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use super::{Connector, FileVersion, Listing, Piece, Source, folders, list_files};
use crate::access::Fence;
use crate::catalog::{Column, FileFormat, Table};
use crate::error::Result;
use crate::warehouse::Warehouse;

/// Its parts are its writes, wherever their rows are now.
pub struct Managed(pub Warehouse);

impl Connector for Managed {
    fn list(&self, table: &Table) -> Result<Arc<Listing>> {
        Ok(Arc::new(Vec::from_iter(table.files().iter().map(|file| FileVersion::from(&file.written))).into()))
    }

    fn takes_filters(&self, _: &Table) -> bool {
        false
    }

    fn pieces(&self, source: &Source, _: &[Column]) -> Result<Vec<Piece>> {
        let (mut pieces, mut places) = (Vec::<Piece>::new(), HashMap::new());
        for file in source.chosen()?.into_iter().filter_map(|place| source.table.files().get(place)) {
            let place = *places.entry(&file.holder().path).or_insert_with(|| {
                pieces.push(self.0.locate(file.holder()).into());
                pieces.len() - 1
            });
            if let Some((_, first)) = file.moved_to {
                pieces[place]
                    .rows
                    .get_or_insert_default()
                    .push(first as usize..(first + file.written.rows) as usize);
            }
        }
        Ok(pieces)
    }
}

pub struct Folder {
    pub location: PathBuf,
    /// None for Parquet.
    pub format: Option<Arc<FileFormat>>,
    /// Links can appear in it at any time.
    pub fence: Option<Fence>,
}

impl Connector for Folder {
    fn list(&self, _: &Table) -> Result<Arc<Listing>> {
        Ok(Arc::new(list_files(&self.location, self.fence.as_ref())?.into()))
    }

    /// Parquet's reader skips partitions by itself.
    fn takes_filters(&self, table: &Table) -> bool {
        self.format.is_some() && !table.partitioned_by.is_empty()
    }

    fn pieces(&self, source: &Source, constants: &[Column]) -> Result<Vec<Piece>> {
        let listing = source.listing()?;
        let piece = |file: &FileVersion| {
            let constants = folders::values_of(&self.location, &file.path, constants)?;
            Ok(Piece { constants, format: self.format.clone(), ..file.clone().into() })
        };
        source.chosen()?.into_iter().map(|place| piece(&listing[place])).collect()
    }
}
