//! From a path to the client of its server, and its name there.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use dashmap::DashMap;
use datafusion::execution::object_store::ObjectStoreRegistry;
use hdfs_native_object_store::HdfsObjectStoreBuilder;
use object_store::ObjectStore;
use object_store::local::LocalFileSystem;
use object_store::path::Path as ObjectPath;
use url::{Position, Url};

use super::checked::{self, Checked};
use super::s3;
use crate::error::{Result, on_file};
use crate::network;

const S3: &str = "s3://";
const HDFS: &str = "hdfs://";

/// By origin.
pub static SERVERS: LazyLock<DashMap<String, Arc<dyn ObjectStore>>> = LazyLock::new(DashMap::new);

pub fn is_on_s3(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().starts_with(S3.as_bytes())
}

/// Such as `hdfs://host:8020` or `s3://bucket`. None for a local path.
pub fn origin(path: &Path) -> Option<&str> {
    let path = path.to_str()?;
    let rest = path.strip_prefix(S3).or(path.strip_prefix(HDFS))?;
    Some(&path[..path.len() - rest.len() + rest.find('/').unwrap_or(rest.len())])
}

/// Within its [`object_store`], also for a local path.
pub fn object_path(path: &Path) -> Result<ObjectPath> {
    match origin(path) {
        Some(origin) => ObjectPath::parse(&path.to_string_lossy()[origin.len()..]),
        None => ObjectPath::from_absolute_path(path),
    }
    .map_err(on_file("read", path))
}

pub fn object_store(path: &Path) -> Result<Arc<dyn ObjectStore>> {
    let Some(origin) = origin(path) else { return Ok(Arc::new(LocalFileSystem::new())) };
    let connect = || match origin.strip_prefix(S3) {
        Some(bucket) => s3::connect(bucket),
        None => {
            let builder =
                HdfsObjectStoreBuilder::new().with_url(origin).with_io_runtime(network::runtime().clone());
            builder.build().map(|store| Arc::new(store) as _).map_err(on_file("reach", path))
        }
    };
    Ok(SERVERS.entry(origin.to_owned()).or_try_insert_with(connect)?.clone())
}

/// For DataFusion, which then needs no server registered beforehand.
#[derive(Debug)]
pub struct ObjectStores;

impl ObjectStoreRegistry for ObjectStores {
    fn register_store(&self, url: &Url, store: Arc<dyn ObjectStore>) -> Option<Arc<dyn ObjectStore>> {
        SERVERS.insert(url[..Position::BeforePath].to_owned(), store)
    }

    fn get_store(&self, url: &Url) -> Result<Arc<dyn ObjectStore>> {
        let address = &url[..Position::BeforePath];
        let Some(plain) = address.strip_prefix(checked::SCHEME).map(Path::new) else {
            return object_store(Path::new(address));
        };
        let server = origin(plain).map(|origin| object_store(plain).map(|store| (origin.to_owned(), store)));
        Ok(Arc::new(Checked { server: server.transpose()? }))
    }
}
