//! Gets at the bytes of a Parquet file, on a disk or on a server, and checks them as they are read.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cubegate_base::error::{Result, failure};
use cubegate_storage::store::{Opened, Stamp};
use cubegate_storage::warehouse::StoredFile;
use datafusion::datasource::physical_plan::parquet::metadata::DFParquetMetadata;
use datafusion::error::DataFusionError;
use object_store::{ObjectMeta, ObjectStore};
use parquet::file::metadata::{PageIndexPolicy, ParquetMetaData, ParquetMetaDataReader};

/// Most footers are shorter than this, and then take one request.
const FOOTER_BYTES: usize = 64 << 10;

pub enum FileBytes {
    Warehouse(StoredFile),
    /// A user's file. It has no stamp if it never changes.
    Local {
        path: PathBuf,
        size: u64,
        stamp: Option<Stamp>,
    },
    Remote {
        path: PathBuf,
        store: Arc<dyn ObjectStore>,
        object: ObjectMeta,
    },
}

fn open_local(path: &Path, size: u64, stamp: Option<Stamp>) -> io::Result<Opened> {
    let file = stamp.map_or_else(|| File::open(path), |stamp| stamp.open(path))?;
    let path = path.to_owned();
    Ok(Opened::new(size, move |buffer, offset| {
        let read = file.read_exact_at(buffer, offset);
        stamp.map_or(Ok(()), |stamp| stamp.require_of(&path, &file)).and(read)
    }))
}

impl FileBytes {
    pub(crate) fn is_remote(&self) -> bool {
        matches!(self, Self::Remote { .. })
    }

    pub(crate) fn unreadable(&self, cause: impl std::fmt::Display) -> DataFusionError {
        match self {
            Self::Warehouse(stored) => stored.unreadable(cause),
            Self::Local { path, .. } | Self::Remote { path, .. } => {
                failure!(Storage, "cannot read {} as Parquet: {cause}", path.display())
            }
        }
    }

    /// Opens a file that is not remote. The handle is not cached, so that a deleted file frees its space.
    pub(crate) fn open(&self) -> Result<Opened> {
        match self {
            Self::Warehouse(stored) => stored.open(),
            Self::Local { path, size, stamp } => {
                open_local(path, *size, *stamp).map_err(|it| self.unreadable(it))
            }
            Self::Remote { .. } => Err(failure!(Internal, "a remote file is read by ranges")),
        }
    }

    /// Returns a handle that can read these ranges. Those of a remote file are fetched together.
    pub(crate) async fn open_ranges(&self, ranges: Vec<Range<u64>>) -> Result<Opened> {
        let Self::Remote { store, object, .. } = self else { return self.open() };
        let fetched = store.get_ranges(&object.location, &ranges).await.map_err(|it| self.unreadable(it))?;
        Ok(Opened::new(object.size, move |buffer, offset| {
            let place =
                ranges.iter().position(|it| it.contains(&offset)).ok_or(io::ErrorKind::UnexpectedEof)?;
            let rest = fetched[place].get((offset - ranges[place].start) as usize..).unwrap_or_default();
            // A page's header is read with a buffer, which may reach beyond its column.
            let length = rest.len().min(buffer.len());
            buffer[..length].copy_from_slice(&rest[..length]);
            Ok(())
        }))
    }

    pub(crate) fn local_footer(&self, pages: PageIndexPolicy) -> Result<Arc<ParquetMetaData>> {
        let footer =
            ParquetMetaDataReader::new().with_page_index_policy(pages).parse_and_finish(&self.open()?);
        footer.map(Arc::new).map_err(|cause| self.unreadable(cause))
    }

    pub(crate) async fn footer(&self) -> Result<Arc<ParquetMetaData>> {
        let Self::Remote { store, object, .. } = self else {
            return self.local_footer(PageIndexPolicy::Skip);
        };
        let reader =
            DFParquetMetadata::new(store.as_ref(), object).with_metadata_size_hint(Some(FOOTER_BYTES));
        let footer = reader.with_page_index_policy(Some(PageIndexPolicy::Skip)).fetch_metadata().await;
        footer.map_err(|cause| self.unreadable(cubegate_base::error::for_client(&cause)))
    }
}
