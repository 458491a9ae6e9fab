//! These connectors read tables that are just files, either in the warehouse or in a user's folder.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use cubegate_base::error::Result;
use cubegate_storage::access::AllowedLocations;
use cubegate_storage::catalog::{Column, FileFormat, Table};
use cubegate_storage::warehouse::Warehouse;
use datafusion::arrow::datatypes::DataType;
use datafusion::physical_plan::ExecutionPlan;

use crate::files::{FileVersion, list_files};
use crate::format::FileSplit;
use crate::source::{Connector, Listing, Request, Source, folders, scan_files};

/// The connector for a managed table. The table's parts are its writes, wherever their rows are now.
pub struct Managed(pub Warehouse);

#[async_trait]
impl Connector for Managed {
    fn list(&self, table: &Table) -> Result<Arc<Listing>> {
        Ok(Arc::new(Vec::from_iter(table.files().iter().map(|file| FileVersion::from(&file.written))).into()))
    }

    async fn scan(&self, source: &Source, request: Request<'_>) -> Result<Arc<dyn ExecutionPlan>> {
        if request.filters.is_empty() {
            return scan_files(source, request).await;
        }
        let (files, columns) =
            (source.table.files(), Vec::from_iter(source.table.partition_columns().cloned()));
        // The values are stored as text, which does not tell every value of the other types exactly.
        let is_exact = |it: &Column| {
            let data_type = it.column_type.to_arrow();
            data_type.is_integer() || data_type.is_string() || data_type == DataType::Date32
        };
        let exact = Vec::from_iter(columns.iter().filter(|it| is_exact(it)).cloned());
        let (mut chosen, mut known) = (Vec::new(), Vec::new());
        for place in source.chosen()? {
            let texts = files.get(place).map(|file| &file.partition).filter(|it| it.len() == columns.len());
            let values = texts.and_then(|texts| {
                let own = columns.iter().zip(texts).filter(|(column, _)| is_exact(column));
                own.map(|(column, text)| folders::value_of(Path::new(""), column, text.as_deref()).ok())
                    .collect::<Option<Vec<_>>>()
            });
            match values {
                Some(values) => known.push((place, values)),
                None => chosen.push(place),
            }
        }
        let passed = folders::passing(request.session, request.filters, &exact, known, |(_, values)| values);
        chosen.extend(passed.into_iter().map(|(place, _)| place));
        chosen.sort_unstable();
        scan_files(&*source.only(chosen)?, request).await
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

    fn splits(&self, source: &Source, constants: &[Column]) -> Result<Vec<FileSplit>> {
        let listing = source.listing()?;
        let split = |file: &FileVersion| {
            let constants = folders::values_of(&self.location, &file.path, constants)?;
            Ok(FileSplit { constants, format: self.format.clone(), ..file.clone().into() })
        };
        source.chosen()?.into_iter().map(|place| split(&listing[place])).collect()
    }
}
