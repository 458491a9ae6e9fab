//! Lists and reads tables' files on S3 and HDFS. The path of such a file is its address.

use std::io::{self, Read};
use std::path::Path;
use std::time::Duration;

use cubegate_base::error::{Result, bail, on_file};
use cubegate_base::network;
use cubegate_storage::store::{
    Stamp, is_on_s3, list_objects, object_path, object_store, read_object, server_of,
};
use object_store::ObjectMeta;
use object_store::path::Path as ObjectPath;

use super::sink_log::SINK_LOG;
use super::{DEEPEST_FOLDER, FileVersion, is_marker, require_no_log};

/// The timeout of a request to HDFS. S3's client has its own.
const HDFS_TIMEOUT: Duration = Duration::from_secs(10);

/// Adds the file at `location`, or those below it. Returns whether the folder has the log of a streaming sink.
pub fn list(location: &Path, files: &mut Vec<FileVersion>) -> Result<bool> {
    let mut has_log = false;
    let list = if is_on_s3(location) { list_on_s3 } else { list_on_hdfs };
    let objects = list(location, &mut has_log)?;
    let Some(objects) = objects else {
        bail!(Storage, "cannot read {}: there is no such file or folder", location.display());
    };
    let origin = server_of(location).unwrap_or_default();
    let version =
        |it: ObjectMeta| FileVersion::stamped(format!("{origin}/{}", it.location), Stamp::of_object(&it));
    files.extend(objects.into_iter().map(version));
    Ok(has_log)
}

/// Lists the objects that hold data. Empty ones are left out, since other programs make them to stand for folders.
fn list_on_s3(location: &Path, has_log: &mut bool) -> Result<Option<Vec<ObjectMeta>>> {
    let root = object_path(location)?;
    let objects = list_objects(location)?;
    for part in objects.iter().filter_map(|object| object.location.prefix_match(&root)).flatten() {
        require_no_log(location, part.as_ref().as_bytes())?;
    }
    let log = root.clone().join(SINK_LOG);
    *has_log = objects.iter().any(|object| object.location.prefix_matches(&log));
    let is_data = |object: &ObjectMeta| {
        let below = object.location.prefix_match(&root);
        object.size > 0
            && below.is_some_and(|mut parts| parts.all(|part| !is_marker(part.as_ref().as_bytes())))
    };
    Ok((!objects.is_empty()).then(|| objects.into_iter().filter(is_data).collect()))
}

fn list_on_hdfs(location: &Path, has_log: &mut bool) -> Result<Option<Vec<ObjectMeta>>> {
    let store = object_store(location)?;
    let root = object_path(location)?;
    let entries = |folder: &ObjectPath| {
        network::wait_for(network::within(HDFS_TIMEOUT, store.list_with_delimiter(Some(folder))))
            .map_err(on_file("list", location))
    };
    let is_data = |path: &ObjectPath| !is_marker(path.filename().unwrap_or_default().as_bytes());
    let mut objects = Vec::new();
    let mut folders = vec![(root.clone(), 0)];
    while let Some((folder, depth)) = folders.pop() {
        if depth > DEEPEST_FOLDER {
            bail!(Storage, "{} is more than {DEEPEST_FOLDER} folders deep", location.display());
        }
        let found = entries(&folder)?;
        for below in &found.common_prefixes {
            require_no_log(location, below.filename().unwrap_or_default().as_bytes())?;
            *has_log |= depth == 0 && below.filename() == Some(SINK_LOG);
        }
        objects.extend(found.objects.into_iter().filter(|object| is_data(&object.location)));
        folders.extend(found.common_prefixes.into_iter().filter(is_data).map(|folder| (folder, depth + 1)));
    }
    // A file, an empty folder and a missing one all list as empty, so their parent has to tell.
    if let Some(parent) = root.parent().filter(|_| objects.is_empty()) {
        let siblings = entries(&parent)?;
        objects.extend(siblings.objects.into_iter().filter(|object| object.location == root));
        if objects.is_empty() && !siblings.common_prefixes.contains(&root) {
            return Ok(None);
        }
    }
    Ok(Some(objects))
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
        let (store, path) = (object_store(&self.file.path)?, object_path(&self.file.path)?);
        let timeout = if is_on_s3(&self.file.path) { Duration::MAX } else { HDFS_TIMEOUT };
        let read = read_object(store.as_ref(), (&self.file.path, &path), self.file.stamp(), range);
        let bytes = network::wait_for(network::within(timeout, read)).map_err(io::Error::other)?;
        let length = (&bytes[..]).read(buffer)?;
        self.offset += length as u64;
        Ok(length)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use cubegate_storage::catalog::Name;
    use cubegate_storage::store::ObjectStores;
    use datafusion::execution::SessionStateBuilder;
    use datafusion::execution::runtime_env::RuntimeEnvBuilder;

    use cubegate_scan::ScanCache;
    use datafusion::arrow::array::{Int64Array, RecordBatch};
    use datafusion::physical_plan::collect;
    use datafusion::prelude::SessionConfig;
    use object_store::ObjectStoreExt;
    use object_store::memory::InMemory;

    use super::*;
    use crate::files::list_files;
    use crate::format::{FileSplit, Reading, format_named, reader_of};

    #[tokio::test(flavor = "multi_thread")]
    async fn each_kind_of_reader_finds_its_files_in_a_store() {
        let rows = RecordBatch::try_from_iter([("n", Arc::new(Int64Array::from(vec![1, 2])) as _)]).unwrap();
        let (mut in_parquet, mut in_orc) = (Vec::new(), Vec::new());
        let mut writer = parquet::arrow::ArrowWriter::try_new(&mut in_parquet, rows.schema(), None).unwrap();
        writer.write(&rows).and_then(|()| writer.close()).unwrap();
        let mut writer = orc_rust::ArrowWriterBuilder::new(&mut in_orc, rows.schema()).try_build().unwrap();
        writer.write(&rows).and_then(|()| writer.close()).unwrap();
        let runtime =
            RuntimeEnvBuilder::new().with_object_store_registry(Arc::new(ObjectStores)).build_arc().unwrap();
        let store = Arc::new(InMemory::new());
        runtime.register_object_store(&"hdfs://test:1".parse().unwrap(), store.clone());
        let session = SessionStateBuilder::new()
            .with_config(SessionConfig::new().with_extension(Arc::new(ScanCache::new(1 << 26, true))))
            .with_runtime_env(runtime)
            .build();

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
            let reader = reader_of(&format_named(format, &[]).unwrap());
            let reading = Reading {
                table: &Name { database: "d".to_owned(), name: "t".to_owned() },
                splits: &Vec::from_iter(listing.iter().cloned().map(FileSplit::from)),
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
