//! Gives DataFusion's reader a store that returns a file's bytes only if they are those that the plan was made for.
//!
//! What is expected of a file is the first part of its location, and the store's scheme starts with `checked+`. So the
//! check also works on a cluster, whose executors get nothing of a file but its address.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use cubegate_base::error::Result;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path as ObjectPath;
use object_store::{
    CopyOptions, Error, GetOptions, GetRange, GetResult, GetResultPayload, ListResult, MultipartUpload,
    OBJECT_STORE_COALESCE_DEFAULT, ObjectMeta, ObjectStore, PutMultipartOptions, PutOptions, PutPayload,
    PutResult, coalesce_ranges,
};

use super::address::{object_path, server_of};
use super::checksums::{Checksums, Seal};
use super::stamp::{Stamp, changed};

pub(super) const SCHEME: &str = "checked+";

#[derive(Clone, Copy)]
pub enum Expected {
    /// A file of the warehouse must match its checksums.
    Checksums(Seal),
    /// A user's file, which may be replaced at any time, must still have this stamp.
    Stamp(Stamp),
}

/// Returns the address of the store that checks a file, and the file's location in it. If nothing is expected of the
/// file, that is its plain store.
pub fn checked_address(path: &Path, expected: Option<Expected>) -> Result<(String, ObjectPath)> {
    let (origin, location) = (server_of(path).unwrap_or("file://"), object_path(path)?);
    let first = match expected {
        None => return Ok((origin.to_owned(), location)),
        Some(Expected::Checksums(Seal { size, checksum })) => format!("{size}_{checksum}"),
        Some(Expected::Stamp(Stamp { size, changed, inode })) => format!("{size}_{changed}_{inode}"),
    };
    Ok((format!("{SCHEME}{origin}"), [first.into()].into_iter().chain(location.parts()).collect()))
}

#[derive(Debug)]
pub(super) struct Checked {
    /// The origin and the store of the files' server, or `None` for local files.
    pub server: Option<(String, Arc<dyn ObjectStore>)>,
}

struct Located {
    path: PathBuf,
    location: ObjectPath,
    expected: Expected,
}

fn only_reads() -> Error {
    Error::NotSupported { source: "this store only reads ranges of files".into() }
}

fn failed(cause: io::Error) -> Error {
    Error::Generic { store: "file", source: cause.into() }
}

impl Checked {
    fn locate(&self, location: &ObjectPath) -> Option<Located> {
        let (first, rest) = location.as_ref().split_once('/')?;
        let expected = match Vec::from_iter(first.split('_'))[..] {
            [size, changed, inode] => Expected::Stamp(Stamp {
                size: size.parse().ok()?,
                changed: changed.parse().ok()?,
                inode: inode.parse().ok()?,
            }),
            [size, checksum] => {
                Expected::Checksums(Seal { size: size.parse().ok()?, checksum: checksum.parse().ok()? })
            }
            _ => return None,
        };
        let origin = self.server.as_ref().map_or("", |(origin, _)| origin);
        Some(Located {
            path: format!("{origin}/{rest}").into(),
            location: ObjectPath::parse(rest).ok()?,
            expected,
        })
    }

    async fn read(&self, file: &Located, ranges: Vec<Range<u64>>) -> io::Result<Vec<Bytes>> {
        let stamp = if let Expected::Stamp(stamp) = file.expected { Some(stamp) } else { None };
        let Some((_, store)) = &self.server else {
            let path = file.path.clone();
            return tokio::task::spawn_blocking(move || read_locally(&path, stamp, ranges)).await?;
        };
        let read = |range| read_object(store.as_ref(), (&file.path, &file.location), stamp, range);
        coalesce_ranges(&ranges, read, OBJECT_STORE_COALESCE_DEFAULT).await
    }

    async fn read_checked(&self, file: &Located, ranges: &[Range<u64>]) -> io::Result<Vec<Bytes>> {
        let Expected::Checksums(seal) = file.expected else { return self.read(file, ranges.to_vec()).await };
        let read = |range| async { Ok(self.read(file, Vec::from_iter([range])).await?.remove(0)) };
        let checksums = Checksums::of(&file.path, seal, read).await?;
        let needed =
            Vec::from_iter(ranges.iter().map(|range| checksums.blocks_of(range)).filter(|it| !it.is_empty()));
        let mut read =
            if needed.is_empty() { Vec::new() } else { self.read(file, needed).await? }.into_iter();
        let checked = |range: &Range<u64>| {
            let blocks = if checksums.blocks_of(range).is_empty() { None } else { read.next() };
            checksums.checked(&file.path, range, blocks.unwrap_or_default())
        };
        ranges.iter().map(checked).collect()
    }
}

fn read_locally(path: &Path, stamp: Option<Stamp>, ranges: Vec<Range<u64>>) -> io::Result<Vec<Bytes>> {
    let named = |cause: io::Error| io::Error::other(format!("cannot read {}: {cause}", path.display()));
    let file = stamp.map_or_else(|| File::open(path).map_err(named), |stamp| stamp.open(path))?;
    let read = |range: Range<u64>| {
        let mut bytes = vec![0; range.end.saturating_sub(range.start) as usize];
        file.read_exact_at(&mut bytes, range.start).map(|()| bytes.into()).map_err(named)
    };
    let read = ranges.into_iter().map(read).collect();
    stamp.map_or(Ok(()), |stamp| stamp.require_of(path, &file)).and(read)
}

/// Reads a range of an object, and fails if the version that the server's answer names does not fit `stamp`.
pub async fn read_object(
    store: &dyn ObjectStore,
    (path, location): (&Path, &ObjectPath),
    stamp: Option<Stamp>,
    range: Range<u64>,
) -> io::Result<Bytes> {
    match store.get_opts(location, GetOptions { range: Some(range.into()), ..GetOptions::default() }).await {
        Ok(found) if stamp.is_none_or(|stamp| stamp.fits(&found.meta)) => Ok(found.bytes().await?),
        Ok(_) => Err(changed(path)),
        Err(Error::NotFound { .. }) if stamp.is_some() => Err(changed(path)),
        Err(error) => Err(error.into()),
    }
}

impl std::fmt::Display for Checked {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("Checked")
    }
}

#[async_trait]
impl ObjectStore for Checked {
    async fn get_ranges(&self, location: &ObjectPath, ranges: &[Range<u64>]) -> Result<Vec<Bytes>, Error> {
        self.read_checked(&self.locate(location).ok_or_else(only_reads)?, ranges).await.map_err(failed)
    }

    async fn get_opts(&self, location: &ObjectPath, options: GetOptions) -> Result<GetResult, Error> {
        let (Some(GetRange::Bounded(range)), Some(file)) = (options.range, self.locate(location)) else {
            return Err(only_reads());
        };
        let parts = self.read_checked(&file, std::slice::from_ref(&range)).await.map_err(failed)?;
        let (Expected::Checksums(Seal { size, .. }) | Expected::Stamp(Stamp { size, .. })) = file.expected;
        let (location, last_modified) = (location.clone(), Default::default());
        Ok(GetResult {
            payload: GetResultPayload::Stream(stream::iter(parts).map(Ok).boxed()),
            meta: ObjectMeta { location, last_modified, size, e_tag: None, version: None },
            range,
            attributes: Default::default(),
        })
    }

    async fn put_opts(&self, _: &ObjectPath, _: PutPayload, _: PutOptions) -> Result<PutResult, Error> {
        Err(only_reads())
    }

    async fn put_multipart_opts(
        &self,
        _: &ObjectPath,
        _: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>, Error> {
        Err(only_reads())
    }

    fn delete_stream(
        &self,
        locations: BoxStream<'static, Result<ObjectPath, Error>>,
    ) -> BoxStream<'static, Result<ObjectPath, Error>> {
        locations.and_then(async |_| Err(only_reads())).boxed()
    }

    fn list(&self, _: Option<&ObjectPath>) -> BoxStream<'static, Result<ObjectMeta, Error>> {
        stream::iter([Err(only_reads())]).boxed()
    }

    async fn list_with_delimiter(&self, _: Option<&ObjectPath>) -> Result<ListResult, Error> {
        Err(only_reads())
    }

    async fn copy_opts(&self, _: &ObjectPath, _: &ObjectPath, _: CopyOptions) -> Result<(), Error> {
        Err(only_reads())
    }
}
