//! Keeps one client for each server, which all statements of the process share.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use cubegate_base::error::{Result, on_file};
use cubegate_base::network;
use dashmap::DashMap;
use datafusion::execution::object_store::ObjectStoreRegistry;
use hdfs_native_object_store::HdfsObjectStoreBuilder;
use object_store::ObjectStore;
use object_store::local::LocalFileSystem;
use url::{Position, Url};

use super::address::{S3, server_of};
use super::checked;
use super::checked::Checked;
use super::s3_client::connect_to_s3;

/// The client of each server, by the server's origin, such as `s3://bucket`.
static SERVERS: LazyLock<DashMap<String, Arc<dyn ObjectStore>>> = LazyLock::new(DashMap::new);

pub fn object_store(path: &Path) -> Result<Arc<dyn ObjectStore>> {
    let Some(origin) = server_of(path) else { return Ok(Arc::new(LocalFileSystem::new())) };
    let connect = || match origin.strip_prefix(S3) {
        Some(bucket) => connect_to_s3(bucket),
        None => {
            let builder =
                HdfsObjectStoreBuilder::new().with_url(origin).with_io_runtime(network::runtime().clone());
            builder.build().map(|store| Arc::new(store) as _).map_err(on_file("reach", path))
        }
    };
    Ok(SERVERS.entry(origin.to_owned()).or_try_insert_with(connect)?.clone())
}

/// A registry for DataFusion that connects on demand, so that no server needs to be registered beforehand.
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
        let server =
            server_of(plain).map(|origin| object_store(plain).map(|store| (origin.to_owned(), store)));
        Ok(Arc::new(Checked { server: server.transpose()? }))
    }
}
