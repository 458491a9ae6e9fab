//! Opens a table's Parquet files, side by side, or finds them open in the cache.

use std::sync::Arc;

use cubegate_base::error::{Result, failure};
use cubegate_scan::{FileBytes, OpenFile, ScanCache};
use cubegate_storage::store::{Expected, Stamp, checked_address, server_of};
use datafusion::catalog::Session;
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::DataFusionError;
use datafusion::execution::object_store::ObjectStoreUrl;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectMeta;

use crate::files::{CLOCK_TICK, FileVersion};
use crate::format::FileSplit;

const FOOTERS_AT_ONCE: usize = 32;

/// Returns the address of the store that checks what it reads of the file, and the file's object in that store.
pub fn object(FileSplit { file, stored, .. }: &FileSplit) -> Result<(String, ObjectMeta)> {
    let checksums = stored.as_ref().and_then(|it| it.seal()).map(Expected::Checksums);
    let (address, location) = checked_address(&file.path, checksums.or(file.stamp().map(Expected::Stamp)))?;
    // DataFusion keeps a cached footer while this, the size and the location stay the same.
    let last_modified = chrono::DateTime::from_timestamp_nanos(file.changed & i64::MAX);
    Ok((address, ObjectMeta { location, last_modified, size: file.size, e_tag: None, version: None }))
}

pub fn unreadable(file: &FileVersion, cause: &dyn std::fmt::Display) -> DataFusionError {
    failure!(Storage, "cannot read {} as Parquet: {cause}", file.path.display())
}

fn bytes_of(split: &FileSplit, session: &dyn Session) -> Result<FileBytes> {
    let FileSplit { file, stored, .. } = split;
    if server_of(&file.path).is_none() {
        let local = || FileBytes::Local { path: file.path.clone(), size: file.size, stamp: file.stamp() };
        return Ok(stored.clone().map_or_else(local, FileBytes::Warehouse));
    }
    let (address, object) = object(split)?;
    let store = session.runtime_env().object_store(ObjectStoreUrl::parse(address)?)?;
    Ok(FileBytes::Remote { path: file.path.clone(), store, object })
}

pub async fn open_all(session: &dyn Session, splits: &[FileSplit]) -> Result<Vec<Arc<OpenFile>>> {
    let cache = ScanCache::of(session)?;
    let settled_before = (chrono::Utc::now() - CLOCK_TICK).timestamp_nanos_opt().unwrap_or(i64::MAX);
    let open = async |place: usize| {
        let file = &splits[place].file;
        // A local file that should never change is looked at all the same, so that the cache hides no loss or damage.
        let found = (file.stamp().is_none() && server_of(&file.path).is_none()).then(|| file.path.metadata());
        let Stamp { size, changed, inode } = match found {
            Some(found) => Stamp::of_file(&found.map_err(|cause| unreadable(file, &cause))?),
            None => Stamp { size: file.size, changed: file.changed, inode: file.inode },
        };
        let version = (file.path.clone(), size, changed, inode);
        if let Some(known) = cache.file(&version) {
            return Ok(known);
        }
        // A file that has only just changed could change again without getting another version.
        let is_settled = changed < settled_before;
        let opening = SpawnedTask::spawn(OpenFile::of_table(bytes_of(&splits[place], session)?, is_settled));
        let opened = Arc::new(
            opening.join_unwind().await.map_err(|error| DataFusionError::ExecutionJoin(error.into()))??,
        );
        if is_settled {
            cache.keep_file(version, opened.clone());
        }
        Ok(opened)
    };
    stream::iter(0..splits.len()).map(&open).buffered(FOOTERS_AT_ONCE).try_collect().await
}
