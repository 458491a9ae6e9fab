//! Implements the registry for one machine: each entry is a file, alive while its holder keeps it locked.

use std::fmt::Write as _;
use std::fs::{self, File, TryLockError};
use std::io::{self, BufReader, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use async_trait::async_trait;

use crate::{Entry, Lease, Registry, RegistryError, Result, Space};

/// File systems allow 255 bytes in a name.
const LONGEST_NAME: usize = 200;

pub struct LocalRegistry {
    root: PathBuf,
}

struct LockedFile {
    file: File,
    path: PathBuf,
    root: PathBuf,
}

/// A holder's death releases its lock without any file event, so waiting means looking again: often at
/// first, and seldom after a long wait.
async fn pause(since: Instant) {
    tokio::time::sleep((since.elapsed() / 16).clamp(Duration::from_millis(1), Duration::from_millis(400)))
        .await;
}

fn is_at(file: &File, path: &Path) -> bool {
    file.metadata().is_ok_and(|held| fs::metadata(path).is_ok_and(|named| named.ino() == held.ino()))
}

/// Removes a file, and the folders that this leaves empty.
fn prune(path: &Path, root: &Path) {
    let _ = fs::remove_file(path);
    let _ = path.ancestors().skip(1).take_while(|folder| *folder != root).try_for_each(fs::remove_dir);
}

#[async_trait]
impl Lease for LockedFile {
    async fn revoked(&self) {
        let since = Instant::now();
        while is_at(&self.file, &self.path) {
            pause(since).await;
        }
    }

    async fn release(self: Box<Self>) {}
}

impl Drop for LockedFile {
    fn drop(&mut self) {
        if is_at(&self.file, &self.path) {
            prune(&self.path, &self.root);
        }
        // Closing is not enough while a child that is being spawned shares the descriptor.
        let _ = self.file.unlock();
    }
}

/// Turns any text into a relative path that no other text shares, even where names ignore case.
fn escape(segment: &str) -> String {
    let mut name = String::from("_");
    let mut start = 0;
    for byte in segment.bytes() {
        if name.len() - start > LONGEST_NAME {
            name.push_str("+/");
            start = name.len();
        }
        match byte {
            b'a'..=b'z' | b'0'..=b'9' | b'-' => name.push(char::from(byte)),
            _ => drop(write!(name, "%{byte:02x}")),
        }
    }
    name
}

fn at(place: &Path) -> impl Fn(io::Error) -> RegistryError {
    move |cause| RegistryError::Failed { place: place.display().to_string(), cause: cause.to_string() }
}

/// Others prune as we go, so whatever was just there may be gone.
fn unless_gone<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

impl LocalRegistry {
    pub fn new(root: PathBuf) -> Self {
        Self { root }
    }

    fn folder(&self, space: &Space) -> PathBuf {
        let (ours, below) = space.parts();
        below
            .into_iter()
            .fold(self.root.join(escape(&ours.to_lowercase())), |folder, name| folder.join(escape(name)))
    }

    async fn hold(&self, folder: &Path, name: &str) -> io::Result<LockedFile> {
        let (path, since) = (folder.join(name), Instant::now());
        loop {
            let created = fs::create_dir_all(folder).and_then(|()| File::create(&path));
            match created.map(|file| (file.try_lock(), file)) {
                // A lock on a file that its last holder has removed is worth nothing.
                Ok((Ok(()), file)) if is_at(&file, &path) => {
                    return Ok(LockedFile { file, path, root: self.root.clone() });
                }
                Ok((Err(TryLockError::Error(error)), _)) => return Err(error),
                Err(error)
                    if !self.root.is_dir()
                        || !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::AlreadyExists) =>
                {
                    return Err(error);
                }
                _ => pause(since).await,
            }
        }
    }

    async fn publish(&self, folder: &Path, entry: &Entry) -> io::Result<LockedFile> {
        let _so_that_numbers_appear_in_order = self.hold(folder, "numbering").await?;
        let number = self.live(folder)?.last().map_or(0, |(number, ..)| number + 1);
        let subject_to_umask = std::os::unix::fs::PermissionsExt::from_mode(0o666);
        let mut draft = tempfile::Builder::new().permissions(subject_to_umask).tempfile_in(folder)?;
        draft.as_file().lock()?;
        draft.write_all(&serde_json::to_vec(entry)?)?;
        // No name is used twice, so a reader that removes a dead entry cannot hit a new one.
        let path = folder.join(format!("{number}.{}.json", uuid::Uuid::new_v4()));
        Ok(LockedFile { file: draft.persist(&path)?, path, root: self.root.clone() })
    }

    /// Returns the live entries in order, and removes the files of dead holders.
    fn live(&self, folder: &Path) -> io::Result<Vec<(u64, PathBuf, Entry)>> {
        let mut entries = Vec::new();
        for child in unless_gone(fs::read_dir(folder))?.into_iter().flatten() {
            let Some(path) = unless_gone(child)?.map(|child| child.path()) else { continue };
            let number = path.file_name().and_then(|name| name.to_str()?.split_once('.')?.0.parse().ok());
            let (Some(number), Some(file)) = (number, unless_gone(File::open(&path))?) else { continue };
            match file.try_lock_shared() {
                Ok(()) => prune(&path, &self.root),
                Err(TryLockError::WouldBlock) => {
                    entries.push((number, path, serde_json::from_reader(BufReader::new(file))?))
                }
                Err(TryLockError::Error(error)) => return Err(error),
            }
        }
        entries.sort_by_key(|(number, ..)| *number);
        Ok(entries)
    }
}

#[async_trait]
impl Registry for LocalRegistry {
    async fn register(&self, space: &Space, entry: &Entry) -> Result<Box<dyn Lease>> {
        let folder = self.folder(space);
        Ok(Box::new(self.publish(&folder, entry).await.map_err(at(&folder))?))
    }

    async fn list(&self, space: &Space) -> Result<Vec<Entry>> {
        let folder = self.folder(space);
        Ok(self.live(&folder).map_err(at(&folder))?.into_iter().map(|(.., entry)| entry).collect())
    }

    async fn watch(&self, space: &Space, seen: &[Entry]) -> Result<Vec<Entry>> {
        let since = Instant::now();
        loop {
            let entries = self.list(space).await?;
            if entries != seen {
                return Ok(entries);
            }
            pause(since).await;
        }
    }

    async fn remove(&self, space: &Space, id: &str) -> Result<()> {
        let folder = self.folder(space);
        let live = self.live(&folder).map_err(at(&folder))?;
        live.iter().filter(|(.., entry)| entry.id == id).for_each(|(_, path, _)| prune(path, &self.root));
        Ok(())
    }

    async fn lock(&self, space: &Space) -> Result<Box<dyn Lease>> {
        let folder = self.folder(space);
        Ok(Box::new(self.hold(&folder, "lock").await.map_err(at(&folder))?))
    }
}
