//! Implements [`Store`] on a local or shared file system.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use bytes::Bytes;
use cubegate_base::error::{Result, on_file};
use tempfile::NamedTempFile;

use super::opened::Opened;
use super::{Found, Store};

pub struct Disk;

fn unless_missing<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Writes and syncs a temporary file beside `path`, under a name of its own.
pub(super) fn draft(path: &Path, content: &[u8]) -> io::Result<NamedTempFile> {
    let subject_to_umask = fs::Permissions::from_mode(0o666);
    let mut draft =
        tempfile::Builder::new().permissions(subject_to_umask).tempfile_in(path.with_file_name(""))?;
    draft.write_all(content)?;
    draft.as_file().sync_all().map(|()| draft)
}

fn open_to_write(path: &Path, appends: bool) -> io::Result<File> {
    fs::create_dir_all(path.with_file_name(""))?;
    File::options().create(true).truncate(false).write(true).append(appends).open(path)
}

fn found(path: PathBuf, metadata: Option<Metadata>) -> Found {
    let metadata = metadata.as_ref();
    Found {
        path,
        size: metadata.map_or(0, Metadata::len),
        modified: metadata.and_then(|it| it.modified().ok()),
        is_folder: metadata.is_some_and(Metadata::is_dir),
    }
}

impl Store for Disk {
    fn read(&self, path: &Path) -> Result<Option<Bytes>> {
        unless_missing(fs::read(path).map(Bytes::from)).map_err(on_file("read", path))
    }

    fn create(&self, path: &Path, content: Bytes) -> Result<bool> {
        match draft(path, &content).and_then(|draft| Ok(draft.persist_noclobber(path)?)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
            other => other.map(|_| true).map_err(on_file("write", path)),
        }
    }

    fn replace(&self, path: &Path, content: Bytes) -> Result<()> {
        draft(path, &content)
            .and_then(|draft| Ok(draft.persist(path)?))
            .map(drop)
            .map_err(on_file("write", path))
    }

    fn overwrite(&self, path: &Path, content: Bytes) -> Result<()> {
        open_to_write(path, false)
            .and_then(|mut file| file.write_all(&content))
            .map_err(on_file("write", path))
    }

    fn append(&self, path: &Path, content: &[u8]) -> Result<()> {
        let add = |mut file: File| match content {
            [] => file.set_modified(SystemTime::now()),
            _ => file.write_all(content),
        };
        open_to_write(path, true).and_then(add).map_err(on_file("write", path))
    }

    fn begin(&self, path: &Path) -> Result<File> {
        File::create_new(path).map_err(on_file("create", path))
    }

    fn finish(&self, path: &Path, written: &File) -> Result<u64> {
        Ok(written.sync_all().and_then(|()| written.metadata()).map_err(on_file("sync", path))?.len())
    }

    fn open(&self, path: &Path, size: u64) -> Result<Opened> {
        let file = File::open(path).map_err(on_file("read", path))?;
        Ok(Opened::new(size, move |buffer, offset| file.read_exact_at(buffer, offset)))
    }

    fn find(&self, path: &Path) -> Result<Option<Found>> {
        let metadata = unless_missing(path.metadata()).map_err(on_file("read", path))?;
        Ok(metadata.map(|metadata| found(path.to_owned(), Some(metadata))))
    }

    fn list(&self, folder: &Path) -> Result<Vec<Found>> {
        let describe = |entry: io::Result<fs::DirEntry>| entry.map(|it| found(it.path(), it.metadata().ok()));
        let listed = fs::read_dir(folder).and_then(|entries| entries.map(describe).collect());
        Ok(unless_missing(listed).map_err(on_file("list", folder))?.unwrap_or_default())
    }

    fn walk(&self, folder: &Path) -> Result<Vec<Found>> {
        let mut all = Vec::new();
        for entry in self.list(folder)? {
            if entry.is_folder {
                all.extend(self.walk(&entry.path)?);
            }
            all.push(entry);
        }
        Ok(all)
    }

    fn remove(&self, path: &Path) -> Result<()> {
        let remove =
            |found: Metadata| if found.is_dir() { fs::remove_dir(path) } else { fs::remove_file(path) };
        path.symlink_metadata().and_then(remove).map_err(on_file("remove", path))
    }

    fn create_folder(&self, folder: &Path) -> Result<()> {
        fs::create_dir_all(folder).map_err(on_file("create", folder))
    }

    fn sync_folder(&self, folder: &Path) -> Result<()> {
        File::open(folder).and_then(|opened| opened.sync_all()).map_err(on_file("sync", folder))
    }
}
