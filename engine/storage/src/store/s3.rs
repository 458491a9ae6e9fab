//! Implements [`Store`] on S3, and on the servers that speak its protocol.

use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use cubegate_base::error::{Outage, Result, on_file};
use cubegate_base::network;
use cubegate_conf::keys;
use datafusion::error::DataFusionError;
use futures::TryStreamExt;
use object_store::buffered::BufWriter;
use object_store::path::Path as ObjectPath;
use object_store::{Error, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode};
use tokio::io::AsyncWriteExt;

use super::address::{object_path, server_of};
use super::clients::object_store;
use super::opened::Opened;
use super::s3_client::{Setup, setup};
use super::{Found, Store};

/// How often a creation is tried while its outcome is open: the server refuses it, yet has no such object.
const CREATE_ATTEMPTS: usize = 5;
/// The store rounds times down to this, and nothing must look older than it is.
const TIME_STEP: Duration = Duration::from_secs(1);
const PART_BYTES: usize = 8 << 20;
/// S3 takes no more parts than this for one object.
const MOST_PARTS: u64 = 10_000;
const PARALLEL_PARTS: usize = 4;
const REMEMBERED_SIZES: usize = 200_000;

impl Setup {
    fn name_in_cache(&self, path: &Path, size: u64) -> String {
        format!("{} {} {size}", self.settings.get(&keys::S3_ENDPOINT), path.display())
    }
}

static SIZES: LazyLock<quick_cache::sync::Cache<PathBuf, u64>> =
    LazyLock::new(|| quick_cache::sync::Cache::new(REMEMBERED_SIZES));

pub struct S3;

fn outage(action: &str, path: &Path, error: &(dyn std::error::Error + 'static)) -> DataFusionError {
    // The library's words leave out what the system said, such as that a connection was refused.
    let mut text = error.to_string();
    let root = std::iter::successors(Some(error), |it| it.source()).last();
    if let Some(root) = root.map(ToString::to_string).filter(|root| !text.contains(root)) {
        text = format!("{text}: {root}");
    }
    DataFusionError::External(Box::new(Outage(format!("cannot {action} {}: {text}", path.display()))))
}

/// Sends a request and waits for it. The outer error is ours, and any error within `T` is the request's.
fn send<T>(path: &Path, request: impl AsyncFnOnce(Arc<dyn ObjectStore>, ObjectPath) -> T) -> Result<T> {
    Ok(network::wait_for(request(object_store(path)?, object_path(path)?)))
}

fn ask<T>(
    action: &str,
    path: &Path,
    request: impl AsyncFnOnce(Arc<dyn ObjectStore>, ObjectPath) -> Result<T, Error>,
) -> Result<T> {
    send(path, request)?.map_err(|error| outage(action, path, &error))
}

fn unless_missing<T>(outcome: Result<T, Error>) -> Result<Option<T>, Error> {
    match outcome {
        Err(Error::NotFound { .. }) => Ok(None),
        other => other.map(Some),
    }
}

/// Lists the objects below `location`, or else the one at it.
pub fn list_objects(location: &Path) -> Result<Vec<ObjectMeta>> {
    ask("list", location, async |store, name| {
        let mut objects: Vec<_> = store.list(Some(&name)).try_collect().await?;
        if objects.is_empty() && name.filename().is_some() {
            objects.extend(unless_missing(store.head(&name).await)?);
        }
        Ok(objects)
    })
}

fn within(folder: &Path, name: &ObjectPath) -> PathBuf {
    format!("{}/{name}", server_of(folder).unwrap_or_default()).into()
}

fn file(near: &Path, ObjectMeta { location, size, last_modified, .. }: ObjectMeta) -> Found {
    let modified = Some(SystemTime::from(last_modified) + TIME_STEP);
    Found { path: within(near, &location), size, modified, is_folder: false }
}

impl Store for S3 {
    fn read(&self, path: &Path) -> Result<Option<Bytes>> {
        ask("read", path, async |store, name| {
            unless_missing(async { store.get(&name).await?.bytes().await }.await)
        })
    }

    /// A request whose answer was lost may have created the object, and the next try is then refused. So only the
    /// content tells who was first. If a rival's is the very same, it does not matter.
    fn create(&self, path: &Path, content: Bytes) -> Result<bool> {
        let mut attempts = 1..CREATE_ATTEMPTS;
        loop {
            let put = send(path, async |store, name| {
                store.put_opts(&name, content.clone().into(), PutMode::Create.into()).await
            })?;
            let Err(error) = put else { return Ok(true) };
            match self.read(path) {
                Ok(Some(present)) => return Ok(present == content),
                Ok(None) if matches!(error, Error::AlreadyExists { .. }) && attempts.next().is_some() => {}
                Err(unread) if matches!(error, Error::AlreadyExists { .. }) => return Err(unread),
                _ => return Err(outage("write", path, &error)),
            }
        }
    }

    fn replace(&self, path: &Path, content: Bytes) -> Result<()> {
        ask("write", path, async |store, name| store.put(&name, content.into()).await.map(drop))
    }

    fn overwrite(&self, path: &Path, content: Bytes) -> Result<()> {
        self.replace(path, content)
    }

    fn append(&self, path: &Path, content: &[u8]) -> Result<()> {
        self.replace(path, [&self.read(path)?.unwrap_or_default(), content].concat().into())
    }

    fn begin(&self, _: &Path) -> Result<File> {
        let scratch = &setup()?.scratch;
        tempfile::tempfile_in(scratch).map_err(on_file("write to", scratch))
    }

    fn finish(&self, path: &Path, written: &File) -> Result<u64> {
        let upload = async |store, name| {
            let mut file = written.try_clone()?;
            let size = file.seek(SeekFrom::End(0))?;
            file.rewind()?;
            let part_bytes = PART_BYTES.max(size.div_ceil(MOST_PARTS) as usize);
            let mut writer =
                BufWriter::with_capacity(store, name, part_bytes).with_max_concurrency(PARALLEL_PARTS);
            let mut reader = tokio::io::BufReader::with_capacity(1 << 20, tokio::fs::File::from_std(file));
            if let Err(error) = tokio::io::copy_buf(&mut reader, &mut writer).await {
                let _ = writer.abort().await;
                return Err(error);
            }
            writer.shutdown().await.map(|()| size)
        };
        send(path, upload)?.map_err(|error| outage("write", path, &error))
    }

    fn open(&self, path: &Path, size: u64) -> Result<Opened> {
        let (setup, path) = (setup()?, path.to_owned());
        Ok(setup.cache.open(&setup.name_in_cache(&path, size), size, move |range| {
            ask("read", &path, async |store, name| store.get_range(&name, range).await)
                .inspect_err(|_| Self.forget(&path))
        }))
    }

    fn find(&self, path: &Path) -> Result<Option<Found>> {
        let object = ask("read", path, async |store, name| unless_missing(store.head(&name).await))?;
        Ok(object.map(|object| file(path, object)))
    }

    /// Lists the whole folder and remembers all sizes, since the files beside this one will be asked for too.
    fn size(&self, path: &Path) -> Result<Option<u64>> {
        let mut size = SIZES.get(path);
        if size.is_none() {
            for found in self.list(&path.with_file_name(""))? {
                size = size.or((found.path == path).then_some(found.size));
                SIZES.insert(found.path, found.size);
            }
        }
        Ok(size)
    }

    fn drop_copy(&self, path: &Path, size: u64) -> bool {
        setup().map(|setup| setup.cache.drop_pieces(&setup.name_in_cache(path, size), size)).is_ok()
    }

    fn forget(&self, path: &Path) {
        SIZES.remove(path);
    }

    fn list(&self, folder: &Path) -> Result<Vec<Found>> {
        let listed = ask("list", folder, async |store, name| store.list_with_delimiter(Some(&name)).await)?;
        let folders = listed.common_prefixes.iter().map(|name| Found {
            path: within(folder, name),
            size: 0,
            modified: None,
            is_folder: true,
        });
        Ok(folders.chain(listed.objects.into_iter().map(|object| file(folder, object))).collect())
    }

    fn walk(&self, folder: &Path) -> Result<Vec<Found>> {
        ask("list", folder, async |store, name| {
            store.list(Some(&name)).map_ok(|it| file(folder, it)).try_collect().await
        })
    }

    fn remove(&self, path: &Path) -> Result<()> {
        self.forget(path);
        ask("remove", path, async |store, name| store.delete(&name).await)
    }
}
