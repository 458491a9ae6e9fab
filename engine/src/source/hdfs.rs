//! Files on HDFS. Their paths are their addresses.

use std::io::{self, Read};
use std::path::Path;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use dashmap::DashMap;
use datafusion::object_store::local::LocalFileSystem;
use datafusion::object_store::path::Path as ObjectPath;
use datafusion::object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};
use hdfs_native_object_store::HdfsObjectStoreBuilder;

use super::files::{DEEPEST_FOLDER, is_marker};
use super::{FileVersion, network};
use crate::error::{Result, bail, on_file};

const SCHEME: &str = "hdfs://";
const TIMEOUT: Duration = Duration::from_secs(10);

static STORES: LazyLock<DashMap<String, Arc<dyn ObjectStore>>> = LazyLock::new(DashMap::new);

/// Such as `hdfs://host:8020`. None for a local path.
pub fn name_node(path: &Path) -> Option<&str> {
    let path = path.to_str()?;
    Some(&path[..path.strip_prefix(SCHEME)?.find('/').map_or(path.len(), |length| SCHEME.len() + length)])
}

/// Within [`store_of`], also for a local path.
pub fn object_path(path: &Path) -> Result<ObjectPath> {
    match name_node(path) {
        Some(name_node) => ObjectPath::parse(&path.to_string_lossy()[name_node.len()..]),
        None => ObjectPath::from_absolute_path(path),
    }
    .map_err(on_file("read", path))
}

pub fn store_of(path: &Path) -> Result<Arc<dyn ObjectStore>> {
    let Some(name_node) = name_node(path) else { return Ok(Arc::new(LocalFileSystem::new())) };
    let connect = || {
        let builder =
            HdfsObjectStoreBuilder::new().with_url(name_node).with_io_runtime(network::runtime().clone());
        builder.build().map(|store| Arc::new(store) as _).map_err(on_file("reach", path))
    };
    Ok(STORES.entry(name_node.to_owned()).or_try_insert_with(connect)?.clone())
}

/// The file at `location`, or those below it.
pub fn list(location: &Path) -> Result<Vec<FileVersion>> {
    let (store, root, name_node) =
        (store_of(location)?, object_path(location)?, name_node(location).unwrap_or_default());
    let entries = |folder: &ObjectPath| {
        network::wait_for(network::within(TIMEOUT, store.list_with_delimiter(Some(folder))))
            .map_err(on_file("list", location))
    };
    let is_data = |path: &ObjectPath| !is_marker(path.filename().unwrap_or_default().as_bytes());
    let (mut objects, mut folders) = (Vec::new(), vec![(root.clone(), 0)]);
    while let Some((folder, depth)) = folders.pop() {
        if depth > DEEPEST_FOLDER {
            bail!(Storage, "{} is more than {DEEPEST_FOLDER} folders deep", location.display());
        }
        let found = entries(&folder)?;
        objects.extend(found.objects.into_iter().filter(|object| is_data(&object.location)));
        folders.extend(found.common_prefixes.into_iter().filter(is_data).map(|folder| (folder, depth + 1)));
    }
    // A file, an empty folder and a missing one all list as empty, so their parent has to tell.
    if let Some(parent) = root.parent().filter(|_| objects.is_empty()) {
        let siblings = entries(&parent)?;
        objects.extend(siblings.objects.into_iter().filter(|object| object.location == root));
        if objects.is_empty() && !siblings.common_prefixes.contains(&root) {
            bail!(Storage, "cannot read {}: there is no such file or folder", location.display());
        }
    }
    let version = |ObjectMeta { location, size, last_modified, .. }| FileVersion {
        changed: last_modified.timestamp_nanos_opt().unwrap_or_default(),
        ..FileVersion::new(format!("{name_node}/{location}"), size)
    };
    Ok(objects.into_iter().map(version).collect())
}

pub struct Reader {
    pub file: FileVersion,
    pub offset: u64,
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let range = self.offset..self.file.size.min(self.offset + buffer.len() as u64);
        if range.is_empty() {
            return Ok(0);
        }
        let (store, path) = (store_of(&self.file.path)?, object_path(&self.file.path)?);
        let bytes = network::wait_for(network::within(TIMEOUT, store.get_range(&path, range)))
            .map_err(io::Error::other)?;
        let length = (&bytes[..]).read(buffer)?;
        self.offset += length as u64;
        Ok(length)
    }
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::{Int64Array, RecordBatch};
    use datafusion::object_store::memory::InMemory;
    use datafusion::physical_plan::collect;
    use datafusion::prelude::SessionContext;

    use super::*;
    use crate::catalog::{FileFormat, Name};
    use crate::source::{Piece, Reading, list_files, reader_of};

    #[tokio::test(flavor = "multi_thread")]
    async fn each_kind_of_reader_finds_its_files_in_a_store() {
        let rows = RecordBatch::try_from_iter([("n", Arc::new(Int64Array::from(vec![1, 2])) as _)]).unwrap();
        let (mut in_parquet, mut in_orc) = (Vec::new(), Vec::new());
        let mut writer = parquet::arrow::ArrowWriter::try_new(&mut in_parquet, rows.schema(), None).unwrap();
        writer.write(&rows).and_then(|()| writer.close()).unwrap();
        let mut writer = orc_rust::ArrowWriterBuilder::new(&mut in_orc, rows.schema()).try_build().unwrap();
        writer.write(&rows).and_then(|()| writer.close()).unwrap();
        let (store, session) = (Arc::new(InMemory::new()), SessionContext::new().state());
        STORES.insert("hdfs://test:1".to_owned(), store.clone());

        for (format, bytes) in [("parquet", in_parquet), ("orc", in_orc), ("csv", b"n\n1\n2\n".to_vec())] {
            for name in ["a=b%3A c/part", "_SUCCESS", ".staging/part"] {
                store
                    .put(&ObjectPath::parse(format!("{format}/{name}")).unwrap(), bytes.clone().into())
                    .await
                    .unwrap();
            }
            let listing =
                Arc::<[_]>::from(list_files(Path::new(&format!("hdfs://test:1/{format}")), None).unwrap());
            assert_eq!(list_files(&listing[0].path, None).unwrap(), *listing);
            let reader = reader_of(&FileFormat::named(format, &[]).unwrap());
            let reading = Reading {
                table: &Name { database: "d".to_owned(), name: "t".to_owned() },
                pieces: &Vec::from_iter(listing.iter().cloned().map(Piece::from)),
                listing: &listing,
                columns: &reader.columns(&session, &listing, Vec::new()).await.unwrap(),
                projection: &[0],
                constants: &[],
                is_strict: true,
            };
            let read =
                collect(reader.scan(&session, reading).await.unwrap(), session.task_ctx()).await.unwrap();
            assert_eq!(Vec::from_iter(read.iter().map(RecordBatch::columns)), [rows.columns()], "{format}");
        }
        assert!(list_files(Path::new("hdfs://test:1/missing"), None).is_err());
    }
}
